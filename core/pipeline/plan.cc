#include "core/pipeline/plan.h"

#include <algorithm>

#include "absl/strings/escaping.h"
#include "core/base/status_macros.h"
#include "core/pipeline/boundaries.h"
#include "core/pipeline/counters.h"
#include "core/pipeline/declaration.h"

namespace bitraster {

absl::StatusOr<std::shared_ptr<const Plan>> Plan::Create(Device& device, const TensorMap& inputs,
                                                         std::vector<ListedOperator> operators,
                                                         Cut cut) {
  Plan plan{.cut = cut};
  plan.slots.reserve(2 * inputs.size() + operators.size());
  for (const auto& [name, tensor] : inputs) {
    BR_RETURN_IF_ERROR(WithContext("tensors", CheckTensorName(name)));
    plan.ids.emplace(name, plan.slots.size());
    plan.slots.push_back({.name = name, .type = tensor.type()});
  }
  for (int i = 0; i < std::ssize(operators); ++i) {
    Declaration::Listing listing{
        .plan = plan,
        .device = device,
        .inputs = inputs,
        .index = i,
        .label = absl::StrCat("operators[", i, "] (", operators[i].kind, ")")};
    plan.kinds.push_back(operators[i].kind);
    Declaration(listing).Add(std::move(operators[i].op));
    BR_RETURN_IF_ERROR(listing.status);
  }
  if (cut.exists()) CutInputs(plan);
  return std::make_shared<const Plan>(std::move(plan));
}

TensorType Plan::WholeType(int id) const {
  TensorType type = slots[id].type;
  if (slots[id].is_piece) type.shape[0] = cut.views;
  return type;
}

absl::StatusOr<int> Plan::Find(std::string_view name) const {
  const auto found = ids.find(name);
  if (found != ids.end() && !name.starts_with('#')) return found->second;
  return absl::InvalidArgumentError(
      absl::StrCat("no input or operator gives a tensor named ", Quote(name)));
}

bool Plan::Accepts(int input, const Shape& shape) const {
  const Shape& planned = slots[input].type.shape;
  if (shape == planned) return true;
  if (shape.size() != planned.size() || shape.size() < 2) return false;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] != planned[axis] && axis != shape.size() - 2) return false;
  }
  return std::ranges::all_of(steps, [&](const Step& step) {
    return std::ranges::count(step.inputs, input) ==
           std::ranges::count(step.resizable_inputs, input);
  });
}

std::vector<int64_t> Plan::Tally::Read(const std::vector<uint32_t>& words, int counter) const {
  std::vector<int64_t> per_view(views);
  for (int64_t i = 0; i < int64_t{copies} * views; ++i)
    per_view[i % views] += words[first + i * Counters::kPerView + counter];
  return per_view;
}

absl::Status Plan::Guard::ErrorAt(int64_t element) const {
  const std::string place =
      shape ? absl::StrCat("element ", FormatElement(*shape, element), " ") : "";
  return {code, absl::StrCat(subject, ": ", place, complaint)};
}

std::string Quote(std::string_view text) {
  constexpr size_t kMaxShown = 80;
  return absl::StrCat("\"", absl::CHexEscape(text.substr(0, kMaxShown)),
                      text.size() > kMaxShown ? "...\"" : "\"");
}

}  // namespace bitraster
