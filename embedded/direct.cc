#include "embedded/direct.h"

#include <set>

#include "core/device/status_macros.h"
#include "core/device/transfer.h"
#include "server/operators.h"

namespace bitraster {
namespace {

constexpr size_t kMaxPlans = 256;

}  // namespace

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
  if (auto pass = TryForward(program, arguments, /*is_hopeful=*/true); pass.ok()) return pass;
  return TryForward(program, arguments, /*is_hopeful=*/false);
}

absl::StatusOr<std::unique_ptr<Pass>> Direct::TryForward(
    const std::shared_ptr<const Program>& program, const std::vector<Argument>& arguments,
    bool is_hopeful) {
  auto pass = std::make_unique<Pass>();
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
    BR_ASSIGN_OR_RETURN(pass->planned, PlanFor(program, arguments, tensors));
    const PlannedProgram& planned = *pass->planned;
    device_->StartClock();
    const RunResult& run =
        pass->recording.emplace(*device_, planned.plan, planned.schedule, tensors).forward();
    device_->StopClock();
    BR_RETURN_IF_ERROR(device_->status());
    for (const std::string& name : planned.goal.outputs)
      pass->outputs.push_back(run.outputs.at(name));
    for (const auto& [name, tensor] : tensors) given.push_back(tensor);
    Separate(pass->outputs, given);

    absl::Status finite;
    if (program->inspects_outputs)
      finite = Deliver(*device_, "output", program->request.outputs(), run.outputs,
                       *pass->summary.mutable_outputs())
                   .status();
    if (!admission.Confirm()) return absl::AbortedError("an input is not what was hoped");
    BR_ASSIGN_OR_RETURN(const std::vector<Count> counts,
                        ReadCounters(*device_, planned.plan, planned.schedule, run));
    AddCounts(counts, *pass->summary.mutable_report());
    return finite;
  };
  BR_ASSIGN_OR_RETURN(const JobReport report, RunJob(program->request.options(), job));
  Describe(report, device_->info(), program->request.options(), *pass->summary.mutable_report());
  if (pass->planned->schedule.gradients.empty()) pass->recording.reset();
  return pass;
}

absl::StatusOr<std::shared_ptr<const PlannedProgram>> Direct::PlanFor(
    const std::shared_ptr<const Program>& program, const std::vector<Argument>& arguments,
    const TensorMap& tensors) {
  std::pair key{program.get(), std::vector<int64_t>{}};
  for (size_t i = 0; i < arguments.size(); ++i) {
    const TensorType& type = tensors.at(program->inputs[i]).type();
    key.second.insert(key.second.end(),
                      {arguments[i].wants_gradient ? 1 : 0, static_cast<int64_t>(type.dtype),
                       type.range.min, type.range.max, std::ssize(type.shape)});
    key.second.insert(key.second.end(), type.shape.begin(), type.shape.end());
  }
  if (const auto found = plans_.find(key); found != plans_.end()) return found->second;

  const auto planned = std::make_shared<PlannedProgram>(PlannedProgram{program});
  BR_ASSIGN_OR_RETURN(std::vector<ListedOperator> operators,
                      ConvertOperators(program->request.graph().operators()));
  BR_ASSIGN_OR_RETURN(planned->plan, Plan::Create(*device_, tensors, std::move(operators)));
  Goal& goal = planned->goal;
  goal.skip_missing_gradients = true;
  for (size_t i = 0; i < arguments.size(); ++i) {
    if (arguments[i].wants_gradient) goal.gradients.push_back(program->inputs[i]);
  }
  for (const v1::OutputRequest& output : program->request.outputs()) {
    BR_ASSIGN_OR_RETURN(const int id, planned->plan.Find(output.name()));
    goal.outputs.push_back(output.name());
    if (planned->plan.slots[id].type.dtype == DType::kFloat32)
      goal.upstream.push_back({output.name()});
  }
  BR_ASSIGN_OR_RETURN(planned->schedule, Schedule::Create(planned->plan, goal));
  if (plans_.size() == kMaxPlans) plans_.clear();
  return plans_[std::move(key)] = planned;
}

absl::StatusOr<std::vector<Tensor>> Direct::Backward(const Pass& pass,
                                                     const std::vector<Tensor>& upstream) {
  const Program& program = *pass.planned->program;
  std::vector<Tensor> gradients(program.inputs.size());
  if (!pass.recording) return gradients;
  const auto job = [&]() -> absl::Status {
    Goal goal = pass.planned->goal;
    goal.upstream.clear();
    std::vector<std::string> names;
    std::vector<Tensor> given;
    for (size_t i = 0; i < upstream.size(); ++i) {
      if (!upstream[i].exists()) continue;
      given.push_back(Aligned(*device_, upstream[i]));
      goal.upstream.push_back({.tensor = goal.outputs.at(i), .given = given.back()});
      names.push_back("d_" + goal.outputs[i]);
    }
    BR_ASSIGN_OR_RETURN(const Schedule schedule, Schedule::Create(pass.planned->plan, goal));
    std::vector<Delivery> deliveries;
    for (const auto& [name, gradient] : pass.recording->Backward(schedule)) {
      gradients[std::ranges::find(program.inputs, name) - program.inputs.begin()] = gradient;
      deliveries.push_back({name, gradient});
    }
    Separate(gradients, given);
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
  device_->BeginJob({LaunchShape::FromSeed(options.schedule_seed()), options.profile()});
  const absl::Status status = job();
  absl::StatusOr<JobReport> report = device_->EndJob();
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
