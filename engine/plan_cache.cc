#include "engine/plan_cache.h"

#include "core/base/status_macros.h"
#include "engine/convert/operators.h"

namespace bitraster {
namespace {

constexpr size_t kMaxPlanKeySize = 16 << 10;

// All that planning reads. Each part follows its length, so no two requests share a key.
std::string PlanKey(const TensorMap& inputs, const Repeated<v1::Operator>& operators, Cut cut) {
  std::string key;
  const auto add = [&](int64_t number) {
    key.append(reinterpret_cast<const char*>(&number), sizeof(number));
  };
  add(cut.views);
  add(cut.piece_views);
  add(std::ssize(inputs));
  for (const auto& [name, tensor] : inputs) {
    const TensorType& type = tensor.type();
    for (const int64_t number :
         {std::ssize(name), std::ssize(type.shape), static_cast<int64_t>(type.dtype),
          int64_t{type.range.min}, int64_t{type.range.max}, int64_t{type.range.is_unchecked}})
      add(number);
    key += name;
    for (const int64_t size : type.shape) add(size);
  }
  for (const v1::Operator& op : operators) {
    add(static_cast<int64_t>(op.ByteSizeLong()));
    key += op.SerializeAsString();
  }
  return key;
}

}  // namespace

absl::StatusOr<std::shared_ptr<const Plan>> PlanCache::Get(Device& device, const TensorMap& inputs,
                                                           const Repeated<v1::Operator>& operators,
                                                           Cut cut) {
  const std::string key = PlanKey(inputs, operators, cut);
  if (const auto* found = plans_.Find(key)) return *found;
  BR_ASSIGN_OR_RETURN(std::vector<ListedOperator> listed, ConvertOperators(operators));
  BR_ASSIGN_OR_RETURN(auto plan, Plan::Create(device, inputs, std::move(listed), cut));
  if (key.size() <= kMaxPlanKeySize) plans_[key] = plan;
  return plan;
}

}  // namespace bitraster
