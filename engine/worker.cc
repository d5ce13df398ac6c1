#include "engine/worker.h"

#include "absl/cleanup/cleanup.h"
#include "absl/time/clock.h"
#include "core/base/status_macros.h"
#include "core/numerics/version.h"
#include "core/pipeline/transfer.h"
#include "engine/errors.h"

namespace bitraster {

void Describe(const JobReport& job, const DeviceInfo& device, const v1::CallOptions& options,
              v1::Report& report) {
  report.set_numerics_version(kNumericsVersion);
  report.set_device(device.id);
  report.set_device_seconds(job.seconds);
  report.set_peak_memory_bytes(job.peak_memory);
  report.set_pieces(1);
  report.set_devices(1);
  if (!options.profile()) return;
  for (const KernelTime& kernel : job.kernels) {
    v1::KernelTime& time = *report.add_kernels();
    time.set_name(kernel.name);
    time.set_seconds(kernel.seconds);
  }
}

Worker::Worker(SharedDevice& shared, int index, WorkerOptions options, Metrics& metrics)
    : shared_(shared),
      device_(*shared.siblings[index]),
      options_(std::move(options)),
      metrics_(metrics) {}

bool Worker::Holds(const Call& call, const Repeated<v1::Tensor>& tensors) {
  return std::ranges::all_of(tensors, [&](const v1::Tensor& tensor) {
    return tensor.digest().empty() || !tensor.data().empty() ||
           shared_.cache.Find({call.identity, tensor.digest()});
  });
}

absl::StatusOr<Inputs> Worker::Resolve(const Call& call, const Repeated<v1::Tensor>& tensors,
                                       const Placement& placement) {
  return Inputs::Resolve(tensors, call, shared_.cache, info().memory_limit, placement);
}

absl::Status Worker::CopyFromCache(const Call& call, Inputs::Input& input) {
  const std::optional<TensorCache::Entry> entry =
      shared_.cache.Find({call.identity, input.message->digest()});
  if (!entry) return absl::OkStatus();
  BR_RETURN_IF_ERROR(input.CheckMatches(*entry));
  HostClaim claim(call.host_account);
  BR_RETURN_IF_ERROR(claim.Resize(input.type.size(), call));
  HostBytes bytes;
  const auto job = [&](Device& device) {
    bytes = DownloadTensor(device, Narrow(device, entry->tensor, entry->sent_as));
    return absl::OkStatus();
  };
  v1::Report ignored;
  BR_RETURN_IF_ERROR(RunJob(call, {}, [&] { return entry->tensor.footprint(); }, job, ignored));
  return input.streamed.Append(bytes.view, call);
}

absl::Status Worker::RunJob(const Call& call, const v1::CallOptions& options, HeldSize held_size,
                            Job job, v1::Report& report) {
  const absl::Time asked = absl::Now();
  absl::Time started;
  absl::StatusOr<JobReport> ended;
  // Some lists are counted only as the job runs, so no estimate foresees every lack of memory.
  int64_t held = 0;
  const auto run = [&](bool with_all_memory) {
    held = held_size();
    ended = RunOnce(call, options, job, with_all_memory);
  };
  const auto others_hold_its_memory = [&] {
    return absl::IsResourceExhausted(ended.status()) && device_.is_out_of_memory() &&
           device_.memory_needed() <= info().memory_limit - held;
  };
  BR_RETURN_IF_ERROR(queue_.Take(call, [&] {
    started = absl::Now();
    run(/*with_all_memory=*/false);
    if (others_hold_its_memory() && call.priority != Call::Priority::kAudit)
      run(/*with_all_memory=*/true);
    if (!others_hold_its_memory() || !options_.shares_device) return ended.status();
    return WithReason(
        absl::ResourceExhaustedError(absl::StrCat(ended.status().message(),
                                                  "; or try later, since the server is busy: other "
                                                  "calls, fits or processes hold the rest")),
        v1::ERROR_REASON_BUSY);
  }));

  if (call.priority != Call::Priority::kAudit)
    metrics_.RecordQueueTime(absl::ToDoubleSeconds(started - asked));
  metrics_.RecordJob(info().id, *ended, memory_in_use());
  Describe(*ended, info(), options, report);
  return absl::OkStatus();
}

absl::StatusOr<JobReport> Worker::RunOnce(const Call& call, const v1::CallOptions& options, Job job,
                                          bool with_all_memory) {
  if (!fault_.ok()) return WithReason(fault_, v1::ERROR_REASON_SHUTTING_DOWN);
  call_ = &call;
  BR_RETURN_IF_ERROR(EnterGate(with_all_memory));
  const absl::Cleanup leave = [&] {
    LeaveGate();
    shared_.cache.Trim();
  };
  const bool sampled = options_.profile_every > 0 && job_count_++ % options_.profile_every == 0;
  device_.BeginJob({LaunchShape::FromSeed(options.schedule_seed()), sampled || options.profile(),
                    call.check_wanted});
  if (with_all_memory) {
    shared_.cache.Clear();
    for (const auto& sibling : shared_.siblings) sibling->ReleaseSpareMemory();
  }
  const absl::Status status = Attempt([&] { return job(device_); });
  absl::StatusOr<JobReport> report = device_.EndJob();
  if (absl::IsUnavailable(report.status())) {
    options_.on_fault(fault_ = report.status());
    return WithReason(fault_, v1::ERROR_REASON_DEVICE_FAULT);
  }
  return report.ok() && !status.ok() ? status : report;
}

absl::Status Worker::EnterGate(bool alone) {
  BR_RETURN_IF_ERROR(shared_.gate.Enter(*call_, alone));
  gate_access_ = alone ? GateAccess::kAlone : GateAccess::kBesideOthers;
  return absl::OkStatus();
}

void Worker::LeaveGate() {
  if (std::exchange(gate_access_, GateAccess::kNone) != GateAccess::kNone) shared_.gate.Leave();
}

TensorMap Worker::Upload(Inputs& inputs) {
  MakeRoom(inputs.upload_size());
  return inputs.Upload(device_, shared_.cache);
}

void Worker::MakeRoom(int64_t size) {
  if (size > info().memory_limit || !device_.ok()) return;
  if (gate_access_ != GateAccess::kAlone && !device_.HasRoom(size * std::ssize(shared_.siblings))) {
    LeaveGate();
    device_.Fail(EnterGate(/*alone=*/true));
  }
  if (device_.ok() && !device_.HasRoom(size)) shared_.cache.Clear();
}

}  // namespace bitraster
