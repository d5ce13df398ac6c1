#include "engine/engine.h"

#include "absl/time/clock.h"
#include "core/base/status_macros.h"
#include "core/mesh/self_check.h"
#include "core/numerics/version.h"
#include "core/parallel/self_check.h"
#include "engine/convert/known_fields.h"
#include "engine/convert/operators.h"

namespace bitraster {
namespace {

// A worker that lacks a call's cached tensors takes it only if it has this many fewer calls.
constexpr int kCacheMissCost = 2;

class LentWorkers final : public Helpers {
 public:
  LentWorkers(const Call& call, const v1::CallOptions& options, std::vector<Worker*> workers,
              std::atomic<bool>& is_lending)
      : call_(call), options_(options), workers_(std::move(workers)), is_lending_(is_lending) {}
  LentWorkers(const LentWorkers&) = delete;
  LentWorkers& operator=(const LentWorkers&) = delete;
  ~LentWorkers() override { is_lending_ = false; }

  int count() const override { return static_cast<int>(workers_.size()); }

  absl::Status Run(int helper, int64_t size,
                   absl::FunctionRef<absl::Status(Device&)> work) override {
    Worker& worker = *workers_[helper];
    const auto job = [&](Device& device) {
      worker.MakeRoom(size);
      return work(device);
    };
    v1::Report ignored;
    return worker.RunJob(call_, options_, [] { return 0; }, job, ignored);
  }

 private:
  const Call& call_;
  const v1::CallOptions& options_;
  const std::vector<Worker*> workers_;
  std::atomic<bool>& is_lending_;
};

}  // namespace

absl::Status CheckBeforeUse(Device& device) {
  BR_RETURN_IF_ERROR(CheckKnownAnswers(device));
  return CheckKnownRender(device);
}

Engine::Engine(std::vector<Siblings> devices, const EngineOptions& options)
    : options_(options),
      host_budget_(options.host_memory_limit, "--host_memory_mb",
                   [this](int64_t size) { metrics_.SetHostMemory(size); }),
      upload_budget_(options.max_upload_size, "--max_upload_mb"),
      auditor_(options.audit_fraction, metrics_) {
  metrics_.SetHostMemoryLimit(options.host_memory_limit);
  for (Siblings& siblings : devices) {
    metrics_.AddDevice(siblings[0]->info());
    devices_.emplace_back(std::move(siblings), options.cache_size);
  }
  // Every device's first worker comes before any second one, and so is taken first.
  for (int index = 0; index < kMaxWorkersPerDevice; ++index) {
    for (SharedDevice& device : devices_) {
      if (index < std::ssize(device.siblings))
        workers_.push_back({std::make_unique<Worker>(device, index, options.worker, metrics_)});
    }
  }
  for (const LoadedWorker& entry : workers_) {
    if (!entry.worker->info().is_gpu) cpu_ = entry.worker.get();
  }
  if (cpu_ != nullptr) return;
  Siblings siblings;
  siblings.push_back(OpenCpuDevice(options.cpu));
  cpu_ = &spare_cpu_.emplace(spare_cpu_device_.emplace(std::move(siblings), 0), 0,
                             WorkerOptions{.profile_every = 0}, metrics_);
}

Call Engine::NewCall(std::string identity, Call::Priority priority,
                     std::function<absl::Status()> check_wanted) {
  const auto check = [this, check_wanted = std::move(check_wanted)] {
    if (!draining_ || absl::Now() < drain_deadline_) return check_wanted();
    // Within a job, UNAVAILABLE would mean a fault.
    return WithReason(absl::CancelledError(ShuttingDown().message()),
                      v1::ERROR_REASON_SHUTTING_DOWN);
  };
  return {std::move(identity), priority, check, options_.stall_limit, host_budget_.OpenAccount()};
}

void Engine::Drain(absl::Duration grace_period) {
  drain_deadline_ = absl::Now() + grace_period;
  draining_ = true;
}

absl::Status Engine::CheckRoom(Call::Priority priority) const {
  if (draining_) return ShuttingDown();
  const bool is_fit = priority == Call::Priority::kFit;
  const int limit = is_fit ? options_.max_fits : options_.max_calls;
  if ((is_fit ? fits_ : calls_) < limit) return absl::OkStatus();
  return Busy(absl::StrCat("it is at its limit of ", limit,
                           is_fit ? " fits (--max_fits)" : " calls (--max_calls)"));
}

v1::GetServerInfoResponse Engine::Describe() const {
  v1::GetServerInfoResponse info;
  info.set_version(BITRASTER_VERSION);
  info.set_numerics_version(kNumericsVersion);
  info.set_architectures(BuiltArchitectures());
  for (const std::string& kind : OperatorKinds()) info.add_operators(kind);
  for (const SharedDevice& shared : devices_) {
    const Device& first = *shared.siblings[0];
    v1::DeviceInfo& device = *info.add_devices();
    device.set_id(first.info().id);
    device.set_name(first.info().name);
    device.set_memory_limit_bytes(first.info().memory_limit);
    device.set_fallback_reason(first.info().fallback_reason);
    device.set_memory_in_use_bytes(first.memory_in_use());
  }
  return info;
}

absl::StatusOr<Engine::Lease> Engine::Admit(const Call& call,
                                            const google::protobuf::Message& request,
                                            const v1::CallOptions& options,
                                            const Repeated<v1::Tensor>& tensors) {
  if (options.numerics_version() != 0 && options.numerics_version() != kNumericsVersion) {
    return absl::FailedPreconditionError(absl::StrCat("the request pins numerics version ",
                                                      options.numerics_version(),
                                                      ", and this server has ", kNumericsVersion));
  }
  BR_ASSIGN_OR_RETURN(Lease lease, TakeLease(call, tensors));
  BR_RETURN_IF_ERROR(CheckAllKnown(request));
  return lease;
}

absl::StatusOr<Engine::Lease> Engine::TakeLease(const Call& call,
                                                const Repeated<v1::Tensor>& tensors) {
  std::vector<int> costs(workers_.size());
  for (size_t i = 0; i < workers_.size() && devices_.size() > 1; ++i)
    costs[i] = workers_[i].worker->Holds(call, tensors) ? 0 : kCacheMissCost;

  const absl::MutexLock lock(mutex_);
  BR_RETURN_IF_ERROR(CheckRoom(call.priority));
  std::atomic<int>& count = call.priority == Call::Priority::kFit ? fits_ : calls_;
  for (size_t i = 0; i < workers_.size(); ++i) costs[i] += workers_[i].load;
  LoadedWorker& entry = workers_[std::ranges::min_element(costs) - costs.begin()];
  const auto add = [this, &count, &entry](int change) {
    count += change;
    entry.load += change;
    metrics_.SetOpen(calls_, fits_);
  };
  add(1);
  return Lease(entry.worker.get(), [this, add](Worker* /*worker*/) {
    const absl::MutexLock lock(mutex_);
    add(-1);
  });
}

absl::StatusOr<Inputs> Engine::Resolve(const Call& call, Worker& worker,
                                       const Repeated<v1::Tensor>& tensors,
                                       const Placement& placement) {
  BR_ASSIGN_OR_RETURN(Inputs inputs, worker.Resolve(call, tensors, placement));
  const std::vector<Inputs::Input*> missing = inputs.Missing();
  if (missing.empty()) return inputs;
  int64_t size = 0;
  for (const Inputs::Input* input : missing) size += input->type.size();
  BR_RETURN_IF_ERROR(upload_budget_.CheckPossible(size));
  BR_RETURN_IF_ERROR(host_budget_.CheckPossible(size));
  const std::shared_ptr<HostAccount> account = upload_budget_.OpenAccount();
  for (Inputs::Input* input : missing) {
    input->streamed = PartialUpload(input->type.size(), call, account);
    if (input->message->digest().empty()) continue;
    for (size_t i = 0; i < devices_.size() && input->is_missing(); ++i) {
      if (workers_[i].worker->SharesDeviceWith(worker)) continue;
      BR_RETURN_IF_ERROR(WithContext("tensor " + Quote(input->message->name()),
                                     workers_[i].worker->CopyFromCache(call, *input)));
    }
  }
  return inputs;
}

int Engine::CountDevicesLike(const Worker& worker) const {
  return static_cast<int>(std::ranges::count(
      devices_, worker.info().is_gpu,
      [](const SharedDevice& device) { return device.siblings[0]->info().is_gpu; }));
}

std::unique_ptr<Helpers> Engine::Recruit(const Call& call, const v1::CallOptions& options,
                                         const Worker& leader, int count) {
  if (is_lending_.exchange(true)) return nullptr;
  std::vector<Worker*> lent;
  const absl::MutexLock lock(mutex_);
  for (size_t i = 0; i < devices_.size() && std::ssize(lent) < count; ++i) {
    const LoadedWorker* least = &workers_[i];
    if (least->worker->SharesDeviceWith(leader) ||
        least->worker->info().is_gpu != leader.info().is_gpu)
      continue;
    for (const LoadedWorker& entry : workers_) {
      if (entry.worker->SharesDeviceWith(*least->worker) && entry.load < least->load)
        least = &entry;
    }
    lent.push_back(least->worker.get());
  }
  return std::make_unique<LentWorkers>(call, options, std::move(lent), is_lending_);
}

absl::Status Engine::Check(Inputs& inputs) {
  BR_RETURN_IF_ERROR(inputs.Check());
  metrics_.RecordCacheUse(inputs.cache_hits(), inputs.cache_misses());
  return absl::OkStatus();
}

}  // namespace bitraster
