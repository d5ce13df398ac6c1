#include "server/worker.h"

#include "absl/cleanup/cleanup.h"
#include "absl/time/clock.h"
#include "core/device/status_macros.h"
#include "core/device/transfer.h"
#include "core/numerics/version.h"

namespace bitraster {

void Describe(const JobReport& job, const DeviceInfo& device, const v1::CallOptions& options,
              v1::Report& report) {
  report.set_numerics_version(kNumericsVersion);
  report.set_device(device.id);
  report.set_device_seconds(job.seconds);
  report.set_peak_memory_bytes(job.peak_memory);
  if (!options.profile()) return;
  for (const KernelTime& kernel : job.kernels) {
    v1::KernelTime& time = *report.add_kernels();
    time.set_name(kernel.name);
    time.set_seconds(kernel.seconds);
  }
}

Worker::Worker(SharedDevice& shared, int lane, WorkerOptions options, Metrics& metrics)
    : shared_(shared),
      device_(*shared.lanes[lane]),
      options_(std::move(options)),
      metrics_(metrics) {}

bool Worker::Holds(const Call& call, const Repeated<v1::Tensor>& tensors) {
  return std::ranges::all_of(tensors, [&](const v1::Tensor& tensor) {
    return tensor.digest().empty() || !tensor.data().empty() ||
           shared_.cache.Find({call.identity, tensor.digest()});
  });
}

absl::StatusOr<Inputs> Worker::Resolve(const Call& call, const Repeated<v1::Tensor>& tensors) {
  return Inputs::Resolve(tensors, call.identity, shared_.cache, info().memory_limit);
}

absl::StatusOr<std::string> Worker::Lend(const Call& call, const std::string& digest) {
  std::string bytes;
  const std::optional<TensorCache::Entry> entry = shared_.cache.Find({call.identity, digest});
  if (!entry) return bytes;
  v1::Report ignored;
  BR_RETURN_IF_ERROR(RunJob(call, {}, ignored, [&](Device& device) {
    bytes = DownloadTensor(device, Narrow(device, entry->tensor, entry->sent_as));
    return absl::OkStatus();
  }));
  return bytes;
}

absl::Status Worker::RunJob(const Call& call, const v1::CallOptions& options, v1::Report& report,
                            absl::FunctionRef<absl::Status(Device&)> job) {
  const absl::Time asked = absl::Now();
  BR_RETURN_IF_ERROR(queue_.Enter(call));
  const absl::Time started = absl::Now();
  JobReport ended;
  {
    shared_.memory.lock_shared();
    const absl::Cleanup leave = [&] {
      std::exchange(runs_alone_, false) ? shared_.memory.unlock() : shared_.memory.unlock_shared();
      shared_.cache.Trim();
      queue_.Leave(call, absl::ToDoubleSeconds(absl::Now() - started));
    };
    if (!fault_.ok()) return fault_;
    const bool sampled = options_.profile_every > 0 && job_count_++ % options_.profile_every == 0;
    device_.BeginJob({LaunchShape::FromSeed(options.schedule_seed()), sampled || options.profile(),
                      call.check_wanted});
    absl::Status status = job(device_);
    absl::StatusOr<JobReport> outcome = device_.EndJob();
    if (absl::IsUnavailable(outcome.status())) options_.on_fault(fault_ = outcome.status());
    if (!outcome.ok()) return outcome.status();
    if (!status.ok()) return status;
    ended = *std::move(outcome);
  }

  if (call.priority != Call::Priority::kAudit)
    metrics_.RecordQueueTime(absl::ToDoubleSeconds(started - asked));
  metrics_.RecordJob(info().id, ended, memory_in_use());
  Describe(ended, info(), options, report);
  return absl::OkStatus();
}

TensorMap Worker::Upload(const Inputs& inputs) {
  MakeRoom(inputs.upload_size());
  metrics_.RecordCacheUse(inputs.cache_hits(), inputs.cache_misses());
  return inputs.Upload(device_, shared_.cache);
}

void Worker::MakeRoom(int64_t size) {
  if (size > info().memory_limit) return;
  if (!runs_alone_ && !device_.CheckRoom(size * std::ssize(shared_.lanes)).ok()) {
    shared_.memory.unlock_shared();
    shared_.memory.lock();
    runs_alone_ = true;
  }
  if (!device_.CheckRoom(size).ok()) shared_.cache.Clear();
}

}  // namespace bitraster
