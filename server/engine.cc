#include "server/engine.h"

#include "absl/cleanup/cleanup.h"
#include "core/device/status_macros.h"
#include "core/numerics/version.h"
#include "server/operators.h"

namespace bitraster {
namespace {

std::vector<std::string> Names(const Repeated<v1::OutputRequest>& requests) {
  std::vector<std::string> names;
  for (const v1::OutputRequest& request : requests) names.push_back(request.name());
  return names;
}

}  // namespace

Engine::Engine(std::unique_ptr<Device> device, const EngineOptions& options)
    : device_(std::move(device)),
      profile_every_(options.profile_every),
      cache_(options.cache_size > 0 ? options.cache_size : device_->info().memory_limit / 4),
      metrics_(device_->info()) {}

v1::GetServerInfoResponse Engine::Describe() const {
  v1::GetServerInfoResponse info;
  info.set_version(BITRASTER_VERSION);
  info.set_numerics_version(kNumericsVersion);
  info.set_architectures(BuiltArchitectures());
  for (const std::string& kind : OperatorKinds()) info.add_operators(kind);
  v1::DeviceInfo& device = *info.add_devices();
  device.set_id(device_->info().id);
  device.set_name(device_->info().name);
  device.set_memory_limit_bytes(device_->info().memory_limit);
  device.set_memory_in_use_bytes(device_->memory_in_use());
  return info;
}

absl::StatusOr<Inputs> Engine::Accept(const google::protobuf::Message& request,
                                      const v1::CallOptions& options,
                                      const Repeated<v1::Tensor>& tensors) {
  if (options.numerics_version() != 0 && options.numerics_version() != kNumericsVersion) {
    return absl::FailedPreconditionError(absl::StrCat("the request pins numerics version ",
                                                      options.numerics_version(),
                                                      ", and this server has ", kNumericsVersion));
  }
  BR_RETURN_IF_ERROR(CheckAllKnown(request));
  return Resolve(tensors);
}

absl::StatusOr<Inputs> Engine::Resolve(const Repeated<v1::Tensor>& tensors) {
  return Inputs::Resolve(tensors, cache_, device_->info().memory_limit);
}

absl::Status Engine::Execute(const v1::RenderRequest& request, Inputs& inputs,
                             v1::RenderResponse& response) {
  if (request.outputs().empty())
    return absl::InvalidArgumentError("outputs: name at least one tensor");
  return Compute(request.graph(), request.options(), {.outputs = Names(request.outputs())}, inputs,
                 *response.mutable_report(), [&](const RunResult& run) -> absl::Status {
                   BR_ASSIGN_OR_RETURN(*response.mutable_fingerprint(),
                                       Deliver(*device_, "output", request.outputs(), run.outputs,
                                               *response.mutable_outputs()));
                   return absl::OkStatus();
                 });
}

absl::Status Engine::Execute(const v1::BackwardRequest& request, Inputs& inputs,
                             v1::BackwardResponse& response) {
  if (request.upstream().empty())
    return absl::InvalidArgumentError("upstream: name at least one tensor");
  if (request.gradients().empty())
    return absl::InvalidArgumentError("gradients: name at least one tensor");
  Goal goal{.outputs = Names(request.outputs()),
            .gradients = Names(request.gradients()),
            .skip_missing_gradients = request.skip_missing_gradients()};
  for (const v1::Upstream& upstream : request.upstream())
    goal.upstream.push_back({upstream.tensor(), upstream.gradient()});
  return Compute(request.graph(), request.options(), goal, inputs, *response.mutable_report(),
                 [&](const RunResult& run) -> absl::Status {
                   BR_ASSIGN_OR_RETURN(*response.mutable_output_fingerprint(),
                                       Deliver(*device_, "output", request.outputs(), run.outputs,
                                               *response.mutable_outputs()));
                   BR_ASSIGN_OR_RETURN(*response.mutable_fingerprint(),
                                       Deliver(*device_, "the gradient of", request.gradients(),
                                               run.gradients, *response.mutable_gradients()));
                   return absl::OkStatus();
                 });
}

absl::Status Engine::Compute(const v1::Graph& graph, const v1::CallOptions& options,
                             const Goal& goal, Inputs& inputs, v1::Report& report,
                             absl::FunctionRef<absl::Status(const RunResult&)> deliver) {
  BR_RETURN_IF_ERROR(inputs.Check());
  BR_ASSIGN_OR_RETURN(std::vector<ListedOperator> operators, ConvertOperators(graph));
  return RunJob(options, report, [&](Device& device) -> absl::Status {
    const TensorMap tensors = Upload(inputs);
    BR_RETURN_IF_ERROR(device.status());
    BR_ASSIGN_OR_RETURN(const Plan plan, Plan::Create(device, tensors, std::move(operators)));
    BR_ASSIGN_OR_RETURN(const Schedule schedule, Schedule::Create(plan, goal));
    MakeRoom(schedule.memory_estimate);
    device.StartClock();
    const RunResult run = Run(device, plan, schedule, tensors);
    device.StopClock();
    BR_ASSIGN_OR_RETURN(const std::vector<Count> counts, ReadCounters(device, plan, schedule, run));
    AddCounts(counts, report);
    return deliver(run);
  });
}

absl::Status Engine::RunJob(const v1::CallOptions& options, v1::Report& report,
                            absl::FunctionRef<absl::Status(Device&)> job) {
  int64_t ticket = 0;
  {
    const absl::MutexLock lock(mutex_);
    ticket = tickets_taken_++;
    const auto is_turn = [&]() ABSL_SHARED_LOCKS_REQUIRED(mutex_) {
      return tickets_served_ == ticket;
    };
    mutex_.Await(absl::Condition(&is_turn));
  }
  const absl::Cleanup pass_on = [&] {
    cache_.Trim();
    metrics_.SetMemoryInUse(device_->memory_in_use());
    const absl::MutexLock lock(mutex_);
    ++tickets_served_;
  };

  const bool sampled = profile_every_ > 0 && ticket % profile_every_ == 0;
  device_->BeginJob({LaunchShape::FromSeed(options.schedule_seed()), sampled || options.profile()});
  absl::Status status = job(*device_);
  BR_ASSIGN_OR_RETURN(const JobReport ended, device_->EndJob());
  if (!status.ok()) return status;

  metrics_.RecordKernels(ended.kernels);
  report.set_numerics_version(kNumericsVersion);
  report.set_device(device_->info().id);
  report.set_device_seconds(ended.seconds);
  report.set_peak_memory_bytes(ended.peak_memory);
  if (!options.profile()) return absl::OkStatus();
  for (const KernelTime& kernel : ended.kernels) {
    v1::KernelTime& time = *report.add_kernels();
    time.set_name(kernel.name);
    time.set_seconds(kernel.seconds);
  }
  return absl::OkStatus();
}

TensorMap Engine::Upload(const Inputs& inputs) {
  MakeRoom(inputs.upload_size());
  return inputs.Upload(*device_, cache_);
}

void Engine::MakeRoom(int64_t size) {
  if (size <= device_->info().memory_limit && !device_->CheckRoom(size).ok()) cache_.Clear();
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
