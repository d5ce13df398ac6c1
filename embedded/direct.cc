#include "embedded/direct.h"

#include <set>

#include "core/base/status_macros.h"
#include "core/pipeline/report.h"
#include "core/pipeline/transfer.h"
#include "engine/errors.h"

namespace bitraster {

absl::StatusOr<Tensor> Direct::Keep(const std::string& name, const Tensor& on_host) {
  Tensor kept;
  BR_RETURN_IF_ERROR(RunJob({}, [&]() -> absl::Status {
                       BR_ASSIGN_OR_RETURN(kept, Upload(name, on_host));
                       return absl::OkStatus();
                     }).status());
  return kept;
}

absl::StatusOr<std::unique_ptr<Pass>> Direct::Forward(
    const std::shared_ptr<const DirectRequest>& source, const std::vector<Argument>& arguments) {
  auto pass = TryForward(source, arguments, InputCheck::Policy::kSpeculative);
  if (pass.ok() || absl::IsCancelled(pass.status())) return pass;
  return TryForward(source, arguments, InputCheck::Policy::kBeforeRunning);
}

absl::StatusOr<std::unique_ptr<Pass>> Direct::TryForward(
    const std::shared_ptr<const DirectRequest>& source, const std::vector<Argument>& arguments,
    InputCheck::Policy policy) {
  auto pass = std::make_unique<Pass>(Pass{source});
  const auto job = [&]() -> absl::Status {
    InputCheck check(*device_, tables_, std::ssize(arguments), policy);
    TensorMap tensors;
    std::vector<Tensor> given;
    for (const Argument& argument : arguments) {
      const std::string& name = source->inputs.at(given.size());
      Tensor& tensor = tensors[name] = given.emplace_back(argument.tensor);
      if (argument.location == Argument::Location::kHost) {
        BR_ASSIGN_OR_RETURN(tensor, Upload(name, argument.tensor));
      } else if (argument.location == Argument::Location::kDevice) {
        BR_ASSIGN_OR_RETURN(tensor, check.Check(name, argument.tensor));
      }
    }
    check.Close();
    BR_RETURN_IF_ERROR(Prepare(arguments, tensors, *pass));
    const bool is_timed = source->request.options().profile();
    if (is_timed) device_->StartClock();
    Execution& run = pass->execution.emplace(*device_, pass->program, tensors,
                                             ExecutionOptions{.defers_backward = true});
    if (is_timed) device_->StopClock();
    BR_RETURN_IF_ERROR(device_->status());
    for (const std::string& name : pass->goal.outputs)
      pass->outputs.push_back(run.outputs().at(name));
    for (const auto& [name, tensor] : tensors) given.push_back(tensor);
    Separate(pass->outputs, given);

    if (!source->is_stage) {
      pass->inspector.emplace(*device_, std::ssize(pass->outputs));
      for (const Tensor& output : pass->outputs)
        pass->inspector->Queue(output, InspectionKind::kFingerprint);
    }
    if (!check.Confirm()) return absl::AbortedError("speculative validation failed");
    BR_ASSIGN_OR_RETURN(pass->counts, run.ReadCounts());
    return absl::OkStatus();
  };
  BR_ASSIGN_OR_RETURN(pass->report, RunJob(source->request.options(), job));
  if (pass->program->gradients.empty()) pass->execution.reset();
  return pass;
}

absl::Status Direct::Prepare(const std::vector<Argument>& arguments, const TensorMap& tensors,
                             Pass& pass) {
  const DirectRequest& source = *pass.source;
  BR_ASSIGN_OR_RETURN(const auto plan,
                      plans_.Get(*device_, tensors, source.request.graph().operators()));
  pass.goal.skip_missing_gradients = true;
  for (size_t i = 0; i < arguments.size(); ++i) {
    if (arguments[i].wants_gradient) pass.goal.gradients.push_back(source.inputs[i]);
  }
  for (const v1::OutputRequest& output : source.request.outputs()) {
    BR_ASSIGN_OR_RETURN(const int id, plan->Find(output.name()));
    pass.goal.outputs.push_back(output.name());
    if (plan->slots[id].type.dtype == DType::kFloat32)
      pass.goal.upstream.push_back({output.name()});
  }
  BR_ASSIGN_OR_RETURN(pass.program, Program::Compile(plan, pass.goal));
  return absl::OkStatus();
}

absl::StatusOr<v1::RenderResponse> Direct::Summarize(Pass& pass) {
  v1::RenderResponse summary;
  Describe(pass.report, device_->info(), pass.source->request.options(), *summary.mutable_report());
  AddCounts(pass.counts, *summary.mutable_report());
  const auto job = [&]() -> absl::Status {
    if (!pass.inspector) return absl::OkStatus();
    for (const Inspection& found : pass.inspector->Finish()) {
      const int id = pass.program->outputs.at(summary.outputs_size());
      const Plan::Slot& slot = pass.program->plan->slots[id];
      BR_RETURN_IF_ERROR(CheckOverflow("output", slot.name, slot.type, found));
      summary.add_outputs()->set_fingerprint(FormatFingerprint(found.fingerprint));
    }
    return absl::OkStatus();
  };
  BR_RETURN_IF_ERROR(RunJob({}, job).status());
  return summary;
}

absl::StatusOr<std::vector<Tensor>> Direct::Backward(const Pass& pass,
                                                     const std::vector<Tensor>& upstream) {
  const DirectRequest& source = *pass.source;
  std::vector<Tensor> gradients(source.inputs.size());
  if (!pass.execution) return gradients;
  const auto job = [&]() -> absl::Status {
    Goal goal = pass.goal;
    goal.upstream.clear();
    std::vector<std::string> names;
    std::vector<Tensor> given;
    for (size_t i = 0; i < upstream.size(); ++i) {
      if (!upstream[i].exists()) continue;
      given.push_back(Aligned(*device_, upstream[i]));
      goal.upstream.push_back({.tensor = goal.outputs.at(i), .given = given.back()});
      names.push_back("d_" + goal.outputs[i]);
    }
    BR_ASSIGN_OR_RETURN(const TensorMap by_name, pass.execution->Backward(goal));
    std::vector<Delivery> deliveries;
    for (const auto& [name, gradient] : by_name) {
      gradients[std::ranges::find(source.inputs, name) - source.inputs.begin()] = gradient;
      deliveries.push_back({name, gradient});
    }
    Separate(gradients, given);
    if (source.is_stage) return absl::OkStatus();
    absl::Status finite = CheckFinite(*device_, "the gradient of", deliveries);
    // Upstream gradients are large, so they are read again only to explain a failure.
    for (size_t i = 0; i < given.size() && !finite.ok(); ++i)
      BR_RETURN_IF_ERROR(InputCheck(*device_, tables_, 0, InputCheck::Policy::kBeforeRunning)
                             .Check(names[i], given[i])
                             .status());
    return finite;
  };
  BR_RETURN_IF_ERROR(RunJob(source.request.options(), job).status());
  return gradients;
}

absl::StatusOr<JobReport> Direct::RunJob(const v1::CallOptions& options,
                                         absl::FunctionRef<absl::Status()> job) {
  const absl::MutexLock lock(mutex_);
  BR_RETURN_IF_ERROR(fault_);
  device_->BeginJob(
      {LaunchShape::FromSeed(options.schedule_seed()), options.profile(), check_wanted_});
  const absl::Status status = Attempt(job);
  absl::StatusOr<JobReport> report = options.profile() ? device_->EndJob() : device_->LeaveJob();
  if (absl::IsUnavailable(report.status())) fault_ = report.status();
  return report.ok() && !status.ok() ? status : report;
}

absl::StatusOr<Tensor> Direct::Upload(const std::string& name, const Tensor& on_host) {
  const std::string_view bytes(on_host.data<char>(), on_host.type().size());
  const absl::StatusOr<TensorType> type = CheckBytes(on_host.type().dtype, on_host.shape(), bytes);
  BR_RETURN_IF_ERROR(WithContext("tensor " + Quote(name), type.status()));
  return UploadTensor(*device_, *type, bytes);
}

void Direct::Separate(std::vector<Tensor>& results, const std::vector<Tensor>& given) {
  std::set<void*> taken;
  for (const Tensor& tensor : given) taken.insert(tensor.data<void>());
  for (Tensor& result : results) {
    if (result.exists() && !taken.insert(result.data<void>()).second)
      result = CopyOf(*device_, result);
  }
}

}  // namespace bitraster
