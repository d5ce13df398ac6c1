#include "core/pipeline/boundaries.h"

#include <algorithm>
#include <ranges>

#include "absl/strings/str_cat.h"
#include "core/pipeline/context.h"

namespace bitraster {
namespace {

constexpr std::string_view kMixesViewsPayload = "bitraster/mixes_views";

class Boundary : public Operator {
 public:
  Boundary(Ref from, Ref to) : from_(from), to_(to) {}

  void Declare(Declaration& /*plan*/) override {}

  void Forward(Context& context) const override {
    context.Set(to_, context.InFormOf(to_, context.tensor(from_)));
  }

  void Backward(Context& context) const override {
    for (const Tensor& term : context.UpstreamTerms(to_))
      context.AddGradient(from_, context.InFormOf(from_, term));
  }

 private:
  Ref from_, to_;
};

std::string OtherFormKey(int id) { return absl::StrCat("#other form/", id); }

// For each tensor, how often it is read by steps whose work a caller could ask for. Compositions
// also name inputs, but only to check them.
std::vector<int> CountReaders(const Plan& plan) {
  std::vector<int> counts(plan.slots.size());
  for (const Plan::Step& step : std::views::reverse(plan.steps)) {
    if (step.outputs.empty() || (step.is_boundary && counts[step.outputs[0]] == 0)) continue;
    for (const int id : step.inputs) ++counts[id];
  }
  return counts;
}

}  // namespace

int FindOtherForm(Plan& plan, int id, int operator_index) {
  const auto [found, is_new] = plan.ids.emplace(OtherFormKey(id), plan.slots.size());
  if (!is_new) return found->second;
  const Ref from{.id = id, .role = 0}, to{found->second};
  Plan::Slot slot{.name = plan.slots[id].name,
                  .type = plan.slots[id].type,
                  .producer = static_cast<int>(plan.steps.size()),
                  .is_piece = !plan.slots[id].is_piece};
  slot.type.shape[0] = slot.is_piece ? plan.cut.piece_views : plan.cut.views;
  if (slot.type.dtype == DType::kFloat32) slot.sources = {from};
  plan.slots.push_back(std::move(slot));
  plan.steps.push_back({.op = std::make_unique<Boundary>(from, to),
                        .operator_index = operator_index,
                        .inputs = {id},
                        .input_masks = {-1},
                        .outputs = {to.id},
                        .is_piece = true,
                        .is_boundary = true});
  return to.id;
}

void CutInputs(Plan& plan) {
  const std::vector<int> reader_counts = CountReaders(plan);
  for (auto& [name, id] : plan.ids) {
    Plan::Slot& slot = plan.slots[id];
    if (name.starts_with('#') || slot.producer >= 0 || !plan.cut.Divides(slot.type.shape)) continue;
    const auto piece = plan.ids.find(OtherFormKey(id));
    if (reader_counts[id] == 0) {
      slot.is_piece = true;
      slot.type.shape[0] = plan.cut.piece_views;
    } else if (reader_counts[id] == 1 && piece != plan.ids.end() &&
               reader_counts[piece->second] > 0) {
      id = piece->second;
      Plan::Step& boundary = plan.steps[std::exchange(plan.slots[id].producer, -1)];
      boundary = {.operator_index = boundary.operator_index};
      plan.slots[id].sources.clear();
    }
  }
}

Tensor CopyRows(Device& device, const Tensor& whole, int64_t first, int64_t count) {
  TensorType type = whole.type();
  type.shape[0] = count;
  Tensor rows(device, type);
  if (device.ok())
    device.Copy(rows.data<void>(), whole.data<char>() + first * type.row_size(), type.size());
  return rows;
}

absl::Status AsMixingViews(absl::Status error) {
  error.SetPayload(kMixesViewsPayload, {});
  return error;
}

bool IsOfMixingViews(const absl::Status& error) {
  return error.GetPayload(kMixesViewsPayload).has_value();
}

}  // namespace bitraster
