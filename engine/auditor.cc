#include "engine/auditor.h"

#include "absl/log/log.h"

namespace bitraster {
namespace {

// Each holds its inputs on the device.
constexpr size_t kMaxWaiting = 4;

std::string Fingerprints(const v1::BackwardResponse& response) {
  return response.output_fingerprint() + " " + response.fingerprint();
}

}  // namespace

Auditor::Auditor(double fraction, Metrics& metrics)
    : fraction_(fraction), metrics_(metrics), thread_([this] { Work(); }) {}

Auditor::~Auditor() {
  {
    const absl::MutexLock lock(mutex_);
    stopping_ = true;
  }
  thread_.join();
}

void Auditor::Consider(Worker& worker, const Task& task, const TensorMap& tensors,
                       uint64_t schedule_seed, const v1::BackwardResponse& response) {
  if (fraction_ == 0) return;
  const absl::MutexLock lock(mutex_);
  owed_ += fraction_;
  if (owed_ < 1) return;
  owed_ -= 1;
  if (waiting_.size() == kMaxWaiting) return metrics_.RecordAudit(Metrics::Audit::kSkipped);
  waiting_.push_back(
      {&worker, task.WithFingerprintsOnly(), tensors, schedule_seed + 1, Fingerprints(response)});
}

void Auditor::Work() {
  const auto has_work = [this]() ABSL_SHARED_LOCKS_REQUIRED(mutex_) {
    return stopping_ || !waiting_.empty();
  };
  while (true) {
    absl::ReleasableMutexLock lock(mutex_, absl::Condition(&has_work));
    if (stopping_) return;
    const Audit audit = std::move(waiting_.front());
    waiting_.pop_front();
    lock.Release();
    Repeat(audit);
  }
}

void Auditor::Repeat(const Audit& audit) {
  v1::CallOptions options;
  options.set_schedule_seed(audit.schedule_seed);
  v1::BackwardResponse again;
  const Call call{.priority = Call::Priority::kAudit, .check_wanted = [this] {
                    const absl::MutexLock lock(mutex_);
                    return stopping_ ? absl::CancelledError("stopping") : absl::OkStatus();
                  }};
  Downloads downloads(call, Downloads::Form::kInMessage);
  Cutter cutter(call, *audit.worker, options, /*lender=*/nullptr);
  const auto job = [&](Device& device) {
    return audit.task.Compute(cutter, device, audit.tensors, again, downloads);
  };
  const absl::Status status = cutter.RunJob([] { return 0; }, job, *again.mutable_report());
  if (absl::IsResourceExhausted(status) || absl::IsUnavailable(status) || absl::IsCancelled(status))
    return metrics_.RecordAudit(Metrics::Audit::kSkipped);
  if (Fingerprints(again) == audit.fingerprints)
    return metrics_.RecordAudit(Metrics::Audit::kMatch);
  metrics_.RecordAudit(Metrics::Audit::kMismatch);
  LOG(ERROR) << "audit mismatch on " << audit.worker->info().id << ": " << audit.fingerprints
             << " became "
             << (status.ok() ? Fingerprints(again) : absl::StatusCodeToString(status.code()));
}

}  // namespace bitraster
