#include "embedded/direct.h"

#include <set>

#include "core/device/status_macros.h"
#include "core/device/transfer.h"
#include "core/numerics/vector.h"
#include "server/operators.h"

namespace bitraster {
namespace {

constexpr size_t kMaxTables = 16;

}  // namespace

absl::StatusOr<Tensor> Direct::Keep(const std::string& name, const Tensor& on_host) {
  Tensor kept;
  BR_RETURN_IF_ERROR(RunJob({}, [&]() -> absl::Status {
                       BR_ASSIGN_OR_RETURN(kept, Upload(name, on_host));
                       return absl::OkStatus();
                     }).status());
  return kept;
}

absl::StatusOr<std::unique_ptr<Pass>> Direct::Forward(const Program& program,
                                                      const std::vector<Argument>& arguments) {
  auto pass = std::make_unique<Pass>(Pass{program.inputs, program.request.options()});
  const auto job = [&]() -> absl::Status {
    TensorMap tensors;
    std::vector<std::string> names;
    std::vector<Tensor> unchecked;
    for (size_t i = 0; i < arguments.size(); ++i) {
      const std::string& name = program.inputs.at(i);
      if (arguments[i].wants_gradient) pass->goal.gradients.push_back(name);
      tensors[name] = arguments[i].tensor;
      if (arguments[i].place == Argument::Place::kHost) {
        BR_ASSIGN_OR_RETURN(tensors[name], Upload(name, arguments[i].tensor));
      } else if (arguments[i].place == Argument::Place::kDevice) {
        names.push_back(name);
        unchecked.push_back(arguments[i].tensor);
      }
    }
    BR_ASSIGN_OR_RETURN(const std::vector<Tensor> checked, Check(names, unchecked));
    for (size_t i = 0; i < names.size(); ++i) tensors[names[i]] = checked[i];

    BR_ASSIGN_OR_RETURN(std::vector<ListedOperator> operators,
                        ConvertOperators(program.request.graph().operators()));
    BR_ASSIGN_OR_RETURN(pass->plan, Plan::Create(*device_, tensors, std::move(operators)));
    pass->goal.skip_missing_gradients = true;
    for (const v1::OutputRequest& output : program.request.outputs()) {
      BR_ASSIGN_OR_RETURN(const int id, pass->plan.Find(output.name()));
      pass->goal.outputs.push_back(output.name());
      if (pass->plan.slots[id].type.dtype == DType::kFloat32)
        pass->goal.upstream.push_back({output.name()});
    }
    BR_ASSIGN_OR_RETURN(pass->schedule, Schedule::Create(pass->plan, pass->goal));
    device_->StartClock();
    const RunResult& run =
        pass->recording.emplace(*device_, pass->plan, pass->schedule, tensors).forward();
    device_->StopClock();
    BR_ASSIGN_OR_RETURN(const std::vector<Count> counts,
                        ReadCounters(*device_, pass->plan, pass->schedule, run));
    AddCounts(counts, *pass->summary.mutable_report());
    for (const std::string& name : pass->goal.outputs)
      pass->outputs.push_back(run.outputs.at(name));
    Separate(pass->outputs, unchecked);
    return Deliver(*device_, "output", program.request.outputs(), run.outputs,
                   *pass->summary.mutable_outputs())
        .status();
  };
  BR_ASSIGN_OR_RETURN(const JobReport report, RunJob(pass->options, job));
  Describe(report, device_->info(), pass->options, *pass->summary.mutable_report());
  if (pass->schedule.gradients.empty()) pass->recording.reset();
  return pass;
}

absl::StatusOr<std::vector<Tensor>> Direct::Backward(const Pass& pass,
                                                     const std::vector<Tensor>& upstream) {
  std::vector<Tensor> gradients(pass.inputs.size());
  if (!pass.recording) return gradients;
  const auto job = [&]() -> absl::Status {
    Goal goal = pass.goal;
    goal.upstream.clear();
    std::vector<std::string> names;
    std::vector<Tensor> given;
    for (size_t i = 0; i < upstream.size(); ++i) {
      if (!upstream[i].exists()) continue;
      given.push_back(Aligned(upstream[i]));
      goal.upstream.push_back({.tensor = goal.outputs.at(i), .given = given.back()});
      names.push_back("d_" + goal.outputs[i]);
    }
    BR_ASSIGN_OR_RETURN(const Schedule schedule, Schedule::Create(pass.plan, goal));
    std::vector<Delivery> deliveries;
    for (const auto& [name, gradient] : pass.recording->Backward(schedule)) {
      gradients[std::ranges::find(pass.inputs, name) - pass.inputs.begin()] = gradient;
      deliveries.push_back({name, gradient});
    }
    Separate(gradients, given);
    absl::Status finite = Fingerprint(*device_, "the gradient of", deliveries).status();
    // Upstream gradients are large, so they are read again only to explain a failure.
    if (!finite.ok()) BR_RETURN_IF_ERROR(Check(names, given).status());
    return finite;
  };
  BR_RETURN_IF_ERROR(RunJob(pass.options, job).status());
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

absl::StatusOr<std::vector<Tensor>> Direct::Check(const std::vector<std::string>& names,
                                                  std::vector<Tensor> tensors) {
  const std::vector<Inspection> inspections = Inspect(*device_, tensors);
  BR_RETURN_IF_ERROR(device_->status());
  for (size_t i = 0; i < tensors.size(); ++i) {
    const Inspection& found = inspections[i];
    if (found.first_non_finite >= 0)
      return WithContext("tensor " + Quote(names[i]),
                         NonFiniteError(tensors[i].shape(), found.first_non_finite));
    const Tensor given = tensors[i];
    const bool is_table = given.type().dtype == DType::kInt32 && given.shape().size() == 2;
    if (const auto kept = tables_.find(found.fingerprint);
        is_table && kept != tables_.end() && kept->second.shape() == given.shape()) {
      tensors[i] = kept->second;
      continue;
    }
    const auto held = std::make_shared<Tensor>(is_table ? Copy(given) : Aligned(given));
    tensors[i] = {{given.type().dtype, given.shape(), found.range},
                  Buffer<void>(held, held->data<void>())};
    if (!is_table || !device_->ok()) continue;
    if (tables_.size() == kMaxTables) tables_.clear();
    tables_[found.fingerprint] = tensors[i];
  }
  BR_RETURN_IF_ERROR(device_->status());
  return tensors;
}

Tensor Direct::Aligned(const Tensor& tensor) {
  const auto address = reinterpret_cast<uintptr_t>(tensor.data<void>());
  return address != 0 && address % alignof(Vec4) == 0 ? tensor : Copy(tensor);
}

Tensor Direct::Copy(const Tensor& tensor) {
  Tensor copy(*device_, tensor.type());
  if (tensor.count() > 0)
    device_->Copy(copy.data<void>(), tensor.data<void>(), tensor.type().size());
  return copy;
}

void Direct::Separate(std::vector<Tensor>& results, const std::vector<Tensor>& given) {
  std::set<void*> taken;
  for (const Tensor& tensor : given) taken.insert(tensor.data<void>());
  for (Tensor& result : results) {
    if (result.exists() && !taken.insert(result.data<void>()).second) result = Copy(result);
  }
}

}  // namespace bitraster
