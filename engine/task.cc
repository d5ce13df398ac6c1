#include "engine/task.h"

#include "core/base/status_macros.h"

namespace bitraster {
namespace {

std::vector<std::string> Names(const Repeated<v1::OutputRequest>& requests) {
  std::vector<std::string> names;
  for (const v1::OutputRequest& request : requests) names.push_back(request.name());
  return names;
}

// An output is attributed to the operator that wrote it, and a gradient to the first that reads its
// tensor, which is the last to add to it.
void ShowResults(const Plan& plan, const TensorMap& outputs, const TensorMap& gradients,
                 const Observer& observer) {
  for (const auto& [name, tensor] : outputs) {
    const int step = plan.slots[plan.ids.at(name)].producer;
    if (step >= 0) observer({plan.steps[step].operator_index, name, false, tensor});
  }
  for (const auto& [name, gradient] : gradients) {
    const auto reader = std::ranges::find_if(plan.steps, [&](const Plan::Step& step) {
      return std::ranges::count(step.inputs, plan.ids.at(name)) > 0;
    });
    if (reader != plan.steps.end()) observer({reader->operator_index, name, true, gradient});
  }
}

}  // namespace

absl::StatusOr<Task> Task::From(const v1::RenderRequest& request) {
  if (request.outputs().empty())
    return absl::InvalidArgumentError("outputs: name at least one tensor");
  Task task;
  task.operators_ = request.graph().operators();
  task.outputs_ = request.outputs();
  task.goal_ = {.outputs = Names(request.outputs())};
  return task;
}

absl::StatusOr<Task> Task::From(const v1::BackwardRequest& request) {
  if (request.upstream().empty())
    return absl::InvalidArgumentError("upstream: name at least one tensor");
  if (request.gradients().empty())
    return absl::InvalidArgumentError("gradients: name at least one tensor");
  Task task;
  task.operators_ = request.graph().operators();
  task.outputs_ = request.outputs();
  task.gradients_ = request.gradients();
  task.goal_ = {.outputs = Names(request.outputs()),
                .gradients = Names(request.gradients()),
                .skip_missing_gradients = request.skip_missing_gradients()};
  for (const v1::Upstream& upstream : request.upstream())
    task.goal_.upstream.push_back({upstream.tensor(), upstream.gradient()});
  return task;
}

absl::Status Task::Compute(Cutter& cutter, Device& device, const TensorMap& tensors,
                           v1::BackwardResponse& response, Downloads& downloads,
                           const Observers& observers) const {
  response.clear_outputs();
  response.clear_gradients();
  response.mutable_report()->Clear();
  downloads.Restart();
  BR_RETURN_IF_ERROR(device.status());
  int64_t held = 0;
  for (const auto& [name, tensor] : tensors) held += tensor.footprint();
  const Resources resources = cutter.ResourcesFor(device, operators_);
  BR_ASSIGN_OR_RETURN(
      const Division division,
      Division::Choose(tensors, goal_, Division::Room::Of(device, held), resources));
  cutter.worker().MakeRoom(division.memory_estimate);
  if (division.is_cut()) {
    Downloads::Sink sink(downloads, outputs_, gradients_);
    device.StartClock();
    BR_ASSIGN_OR_RETURN(const JobResults results,
                        RunInPieces(device, division, tensors, goal_, resources,
                                    {.sink = observers.results ? nullptr : &sink}));
    device.StopClock();
    if (observers.results)
      ShowResults(division.plan(), results.outputs, results.gradients, observers.results);
    AddCounts(results.counts, *response.mutable_report());
    return Deliver(device, results.outputs, results.gradients, response, downloads);
  }
  const TensorMap staged = StageWhole(device, *division.program, tensors);
  device.StartClock();
  Execution run(device, division.program, staged, {.observer = observers.steps});
  device.StopClock();
  if (observers.results && device.ok())
    ShowResults(division.plan(), run.outputs(), run.gradients(), observers.results);
  run.StartReadingCounts();  // They arrive with the first results, and need no wait of their own.
  absl::Status delivered = Deliver(device, run.outputs(), run.gradients(), response, downloads);
  BR_ASSIGN_OR_RETURN(const std::vector<Count> counts, run.ReadCounts());
  AddCounts(counts, *response.mutable_report());
  return delivered;
}

absl::Status Task::Deliver(Device& device, const TensorMap& outputs, const TensorMap& gradients,
                           v1::BackwardResponse& response, Downloads& downloads) const {
  BR_RETURN_IF_ERROR(device.status());
  BR_ASSIGN_OR_RETURN(*response.mutable_output_fingerprint(),
                      downloads.Deliver(device, /*are_gradients=*/false, outputs_, outputs,
                                        *response.mutable_outputs()));
  BR_ASSIGN_OR_RETURN(*response.mutable_fingerprint(),
                      downloads.Deliver(device, /*are_gradients=*/true, gradients_, gradients,
                                        *response.mutable_gradients()));
  return absl::OkStatus();
}

Task Task::WithFingerprintsOnly() const {
  Task task = *this;
  for (v1::OutputRequest& output : task.outputs_) output.set_fingerprint_only(true);
  for (v1::OutputRequest& gradient : task.gradients_) gradient.set_fingerprint_only(true);
  return task;
}

void AddCounts(const std::vector<Count>& counts, v1::Report& report) {
  for (const Count& count : counts) {
    v1::Count& message = *report.add_counts();
    message.set_operator_index(count.operator_index);
    message.set_name(count.name);
    message.mutable_per_view()->Assign(count.per_view.begin(), count.per_view.end());
  }
}

}  // namespace bitraster
