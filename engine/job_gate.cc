#include "engine/job_gate.h"

namespace bitraster {

absl::Status JobGate::Enter(const Call& call, bool alone) {
  const absl::MutexLock lock(mutex_);
  const auto is_open = [&]() ABSL_SHARED_LOCKS_REQUIRED(mutex_) {
    return alone ? running_count_ == 0 : !is_taken_alone_ && waiting_alone_count_ == 0;
  };
  waiting_alone_count_ += alone ? 1 : 0;
  absl::Status wanted = WaitWhileWanted(call, [&](absl::Duration timeout) {
    return mutex_.AwaitWithTimeout(absl::Condition(&is_open), timeout);
  });
  waiting_alone_count_ -= alone ? 1 : 0;
  if (!wanted.ok()) return wanted;
  ++running_count_;
  is_taken_alone_ = alone;
  return absl::OkStatus();
}

void JobGate::Leave() {
  const absl::MutexLock lock(mutex_);
  --running_count_;
  is_taken_alone_ = false;
}

}  // namespace bitraster
