#include "core/pipeline/plan.h"

#include "absl/strings/escaping.h"
#include "core/base/status_macros.h"
#include "core/pipeline/declaration.h"

namespace bitraster {

absl::StatusOr<std::shared_ptr<const Plan>> Plan::Create(Device& device, const TensorMap& inputs,
                                                         std::vector<ListedOperator> operators) {
  Plan plan;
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
  return std::make_shared<const Plan>(std::move(plan));
}

absl::StatusOr<int> Plan::Find(std::string_view name) const {
  const auto found = ids.find(name);
  if (found != ids.end() && !name.starts_with('#')) return found->second;
  return absl::InvalidArgumentError(
      absl::StrCat("no input or operator gives a tensor named ", Quote(name)));
}

absl::Status Plan::Guard::Error(uint32_t word) const {
  const std::string element =
      shape ? absl::StrCat("element ", FormatElement(*shape, ~word), " ") : "";
  return {code, absl::StrCat(subject, ": ", element, complaint)};
}

std::string Quote(std::string_view text) {
  constexpr size_t kMaxShown = 80;
  return absl::StrCat("\"", absl::CHexEscape(text.substr(0, kMaxShown)),
                      text.size() > kMaxShown ? "...\"" : "\"");
}

}  // namespace bitraster
