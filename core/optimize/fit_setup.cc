// The methods of Fit that make its set-up.

#include "core/optimize/fit_setup.h"

#include <algorithm>

#include "core/base/status_macros.h"
#include "core/numerics/float_mode.h"
#include "core/optimize/fit.h"
#include "core/pieces/host_tensors.h"

namespace bitraster {

absl::Status Fit::Prepare(Device& device, const Resources& resources) {
  const ScopedFloatMode mode;
  const TensorMap& inputs = state_.tensors;
  BR_RETURN_IF_ERROR(problem_.Check(inputs));
  const auto made = std::make_shared<FitSetup>();
  state_.setup = made;
  for (int i = 0; i < std::ssize(problem_.groups); ++i) {
    const ParameterGroup& group = problem_.groups[i];
    for (const std::string& name : group.tensors) {
      made->parameters.push_back({name, i, {device, group, inputs.at(name).shape(), inputs}});
      Moments& moments = state_.moments[name];
      if (!moments.first.exists()) moments = made->parameters.back().optimizer.ZeroMoments(device);
      // The value and its moments, before and after; the second moment, which starts out sharing
      // the first's zeros; and the six vectors of Large Steps' solver.
      const int64_t copies = group.optimizer == ParameterGroup::Optimizer::kLargeSteps ? 13 : 7;
      made->memory_estimate +=
          copies * inputs.at(name).type().size() + made->parameters.back().optimizer.held_size();
    }
  }
  const TensorMap batch = NextInputs(device);
  BR_RETURN_IF_ERROR(device.status());
  for (const std::string& name : problem_.batch.tensors) {
    made->batch_size += batch.at(name).footprint();
    // A parameter's gradient is scattered back to all of its rows.
    if (state_.moments.contains(name)) made->memory_estimate += inputs.at(name).type().size();
  }
  for (const Update& update : problem_.updates)
    made->memory_estimate += inputs.at(update.tensor).type().size();
  const auto room =
      Division::Room::Of(device, state_.held_size() + made->batch_size, made->memory_estimate);
  // A step may bring the gradient that a parameter lacks.
  const absl::StatusOr<Division> division =
      Division::Choose(batch, GoalOfStep({}, /*skip_missing=*/true), room, resources);
  if (!division.ok()) {  // A wrong name is better told by its place in the problem.
    const auto plan = resources.planner(batch, {});
    if (plan.ok()) BR_RETURN_IF_ERROR(CheckResults(**plan));
    return division.status();
  }
  made->division = *division;
  if (!division->is_cut()) kept_inputs_->clear();
  made->failed_piece_count = resources.failed_piece_count;
  made->memory_estimate += made->batch_size + division->memory_estimate;
  return CheckResults(made->plan());
}

bool Fit::UploadWhatFits(Device& device) {
  int64_t room = device.info().memory_limit - state_.held_size() - setup().memory_estimate;
  bool has_moved = false;
  for (auto& [name, tensor] : state_.tensors) {
    if (tensor.host_rows() == nullptr || tensor.host_rows()->is_lazy()) continue;
    const int id = setup().plan().ids.at(name);
    const bool is_batched = std::ranges::count(problem_.batch.tensors, name) > 0;
    // The estimate counts an input that every step uploads whole.
    const bool is_counted =
        !is_batched && setup().division.program->needed[id] && !setup().plan().slots[id].is_piece;
    int64_t size = is_counted ? 0 : tensor.type().size();
    // From the device, a step gathers all the rows of its batch at once, and may then widen them.
    if (is_batched && setup().division.is_cut())
      size += setup().plan().WholeType(id).size() + problem_.batch.size * tensor.type().row_size();
    if (!is_counted && size > room) continue;
    room -= size;
    tensor = OnDevice(device, tensor);
    has_moved = true;
  }
  return has_moved;
}

int64_t Fit::memory_estimate() const { return setup().memory_estimate; }

absl::Status Fit::CheckResults(const Plan& plan) const {
  for (const LossTerm& term : problem_.losses) {
    const absl::StatusOr<int> id = plan.Find(term.tensor);
    BR_RETURN_IF_ERROR(WithContext("losses", id.status()));
    if (const Shape shape = plan.WholeType(*id).shape; ElementCount(shape) != 1) {
      return absl::InvalidArgumentError(absl::StrCat("losses: ", Quote(term.tensor), " has shape ",
                                                     FormatShape(shape), "; expected one number"));
    }
  }
  for (const Update& update : problem_.updates) {
    const absl::StatusOr<int> id = plan.Find(update.source);
    BR_RETURN_IF_ERROR(WithContext("updates", id.status()));
    const TensorType type = plan.WholeType(*id);
    if (type.dtype != DType::kFloat32 || type.shape != state_.tensors.at(update.tensor).shape()) {
      return absl::InvalidArgumentError(absl::StrCat("updates: ", Quote(update.source),
                                                     " must hold floats in the shape of ",
                                                     Quote(update.tensor)));
    }
  }
  if (!problem_.densification || problem_.densification->probe.empty()) return absl::OkStatus();
  const Densification& densification = *problem_.densification;
  const absl::StatusOr<int> id = plan.Find(densification.radii);
  BR_RETURN_IF_ERROR(WithContext("densification: radii", id.status()));
  const TensorType type = plan.WholeType(*id);
  if (type.dtype == DType::kInt32 && type.shape == state_.tensors.at(densification.probe).shape())
    return absl::OkStatus();
  return absl::InvalidArgumentError(
      absl::StrCat("densification: the probe must have a row for each view of a step, as the "
                   "integer radii of shape ",
                   FormatShape(type.shape), " do"));
}

}  // namespace bitraster
