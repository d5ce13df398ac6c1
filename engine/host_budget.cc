#include "engine/host_budget.h"

#include "absl/cleanup/cleanup.h"
#include "absl/time/clock.h"
#include "core/base/status_macros.h"
#include "engine/errors.h"

namespace bitraster {

absl::Status HostBudget::CheckPossible(int64_t size) const {
  if (size <= std::max(limit_, kAllowance)) return absl::OkStatus();
  return absl::ResourceExhaustedError(
      absl::StrCat("the call needs ", size, " bytes of the host's memory, over the limit of ",
                   limit_, " (", flag_, ")"));
}

absl::Status HostBudget::Add(HostAccount& account, int64_t change, const Call* waiting) {
  const absl::MutexLock lock(mutex_);
  const auto fits = [&]() ABSL_SHARED_LOCKS_REQUIRED(mutex_) {
    return change <= 0 || account.size + change <= kAllowance || change <= limit_ - used_;
  };
  if (!fits()) {
    BR_RETURN_IF_ERROR(CheckPossible(account.size + change));
    const int64_t held = account.size;
    held_by_waiters_ += held;
    const absl::Cleanup stop_waiting = [&]() ABSL_NO_THREAD_SAFETY_ANALYSIS {
      held_by_waiters_ -= held;
    };
    // Calls that wait for each other would never go on, so the last to come gives way.
    if (waiting != nullptr && change <= limit_ - held_by_waiters_) {
      const absl::Time deadline = absl::Now() + waiting->stall_limit;
      BR_RETURN_IF_ERROR(WaitWhileWanted(*waiting, [&](absl::Duration timeout) {
        return mutex_.AwaitWithTimeout(absl::Condition(&fits), timeout) || absl::Now() > deadline;
      }));
    }
    if (!fits()) {
      return Busy(absl::StrCat("the call needs ", held + change,
                               " bytes of the host's memory, and other calls hold ", used_ - held,
                               " of the limit of ", limit_, " (", flag_, ")"));
    }
  }
  account.size += change;
  used_ += change;
  if (on_change_) on_change_(used_);
  return absl::OkStatus();
}

absl::Status HostClaim::Change(int64_t size, const Call* waiting) {
  if (account_ != nullptr && size != size_)
    BR_RETURN_IF_ERROR(account_->budget.Add(*account_, size - size_, waiting));
  size_ = size;
  return absl::OkStatus();
}

}  // namespace bitraster
