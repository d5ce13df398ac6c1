#include "embedded/direct.h"

#include <set>

#include "core/device/status_macros.h"
#include "core/device/transfer.h"
#include "server/errors.h"

namespace bitraster {

absl::StatusOr<Tensor> Direct::Keep(const std::string& name, const Tensor& on_host) {
  Tensor kept;
  BR_RETURN_IF_ERROR(RunJob({}, [&]() -> absl::Status {
                       BR_ASSIGN_OR_RETURN(kept, Upload(name, on_host));
                       return absl::OkStatus();
                     }).status());
  return kept;
}

absl::StatusOr<std::unique_ptr<Pass>> Direct::Forward(const std::shared_ptr<const Program>& program,
                                                      const std::vector<Argument>& arguments) {
  auto pass = TryForward(program, arguments, /*is_hopeful=*/true);
  if (pass.ok() || absl::IsCancelled(pass.status())) return pass;
  return TryForward(program, arguments, /*is_hopeful=*/false);
}

absl::StatusOr<std::unique_ptr<Pass>> Direct::TryForward(
    const std::shared_ptr<const Program>& program, const std::vector<Argument>& arguments,
    bool is_hopeful) {
  auto pass = std::make_unique<Pass>(Pass{program});
  const auto job = [&]() -> absl::Status {
    Admission admission(*device_, tables_, std::ssize(arguments), is_hopeful);
    TensorMap tensors;
    std::vector<Tensor> given;
    for (const Argument& argument : arguments) {
      const std::string& name = program->inputs.at(given.size());
      Tensor& tensor = tensors[name] = given.emplace_back(argument.tensor);
      if (argument.place == Argument::Place::kHost) {
        BR_ASSIGN_OR_RETURN(tensor, Upload(name, argument.tensor));
      } else if (argument.place == Argument::Place::kDevice) {
        BR_ASSIGN_OR_RETURN(tensor, admission.Admit(name, argument.tensor));
      }
    }
    admission.Close();
    BR_RETURN_IF_ERROR(Prepare(arguments, tensors, *pass));
    const bool is_timed = program->request.options().profile();
    if (is_timed) device_->StartClock();
    const RunResult& run =
        pass->recording.emplace(*device_, *pass->plan, pass->schedule, tensors).forward();
    if (is_timed) device_->StopClock();
    BR_RETURN_IF_ERROR(device_->status());
    for (const std::string& name : pass->goal.outputs)
      pass->outputs.push_back(run.outputs.at(name));
    for (const auto& [name, tensor] : tensors) given.push_back(tensor);
    Separate(pass->outputs, given);

    if (!program->is_stage) {
      pass->inspector.emplace(*device_, std::ssize(pass->outputs));
      for (const Tensor& output : pass->outputs)
        pass->inspector->Queue(output, Scrutiny::kFingerprint);
    }
    if (!admission.Confirm()) return absl::AbortedError("an input is not what was hoped");
    BR_ASSIGN_OR_RETURN(pass->counts, ReadCounters(*device_, *pass->plan, pass->schedule, run));
    return absl::OkStatus();
  };
  BR_ASSIGN_OR_RETURN(pass->report, RunJob(program->request.options(), job));
  if (pass->schedule.gradients.empty()) pass->recording.reset();
  return pass;
}

absl::Status Direct::Prepare(const std::vector<Argument>& arguments, const TensorMap& tensors,
                             Pass& pass) {
  const Program& program = *pass.program;
  BR_ASSIGN_OR_RETURN(pass.plan,
                      plans_.Get(*device_, tensors, program.request.graph().operators()));
  pass.goal.skip_missing_gradients = true;
  for (size_t i = 0; i < arguments.size(); ++i) {
    if (arguments[i].wants_gradient) pass.goal.gradients.push_back(program.inputs[i]);
  }
  for (const v1::OutputRequest& output : program.request.outputs()) {
    BR_ASSIGN_OR_RETURN(const int id, pass.plan->Find(output.name()));
    pass.goal.outputs.push_back(output.name());
    if (pass.plan->slots[id].type.dtype == DType::kFloat32)
      pass.goal.upstream.push_back({output.name()});
  }
  BR_ASSIGN_OR_RETURN(pass.schedule, Schedule::Create(*pass.plan, pass.goal));
  return absl::OkStatus();
}

absl::StatusOr<v1::RenderResponse> Direct::Summarize(Pass& pass) {
  v1::RenderResponse summary;
  Describe(pass.report, device_->info(), pass.program->request.options(),
           *summary.mutable_report());
  AddCounts(pass.counts, *summary.mutable_report());
  const auto job = [&]() -> absl::Status {
    if (!pass.inspector) return absl::OkStatus();
    for (const Inspection& found : pass.inspector->Finish()) {
      const int id = pass.schedule.outputs.at(summary.outputs_size());
      const Plan::Slot& slot = pass.plan->slots[id];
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
  const Program& program = *pass.program;
  std::vector<Tensor> gradients(program.inputs.size());
  if (!pass.recording) return gradients;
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
    BR_ASSIGN_OR_RETURN(const Schedule schedule, Schedule::Create(*pass.plan, goal));
    std::vector<Delivery> deliveries;
    for (const auto& [name, gradient] : pass.recording->Backward(schedule)) {
      gradients[std::ranges::find(program.inputs, name) - program.inputs.begin()] = gradient;
      deliveries.push_back({name, gradient});
    }
    Separate(gradients, given);
    if (program.is_stage) return absl::OkStatus();
    absl::Status finite = CheckFinite(*device_, "the gradient of", deliveries);
    // Upstream gradients are large, so they are read again only to explain a failure.
    for (size_t i = 0; i < given.size() && !finite.ok(); ++i)
      BR_RETURN_IF_ERROR(Admission(*device_, tables_, 0, false).Admit(names[i], given[i]).status());
    return finite;
  };
  BR_RETURN_IF_ERROR(RunJob(program.request.options(), job).status());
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
