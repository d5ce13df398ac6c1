#include "core/device/interrupt.h"

#include <algorithm>
#include <ctime>

#include "absl/cleanup/cleanup.h"

namespace bitraster {
namespace {

// Asking can cost as much as a short job's kernels, so a short job never asks.
constexpr int64_t kNanosecondsBetweenChecks = 10'000'000;

// A CPU's loops read it very often. This clock ticks only every few milliseconds, but costs little.
int64_t SteadyNanoseconds() {
  timespec now{};
  clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
  return now.tv_sec * 1'000'000'000 + now.tv_nsec;
}

}  // namespace

void Interrupt::Arm(std::function<absl::Status()> check_wanted) {
  const absl::MutexLock lock(mutex_);
  check_wanted_ = std::move(check_wanted);
  reason_ = absl::OkStatus();
  is_requested_ = false;
  first_check_ = check_wanted_ ? SteadyNanoseconds() + kNanosecondsBetweenChecks : INT64_MAX;
}

void Interrupt::Disarm() {
  const absl::MutexLock lock(mutex_);
  check_wanted_ = nullptr;
  first_check_ = INT64_MAX;
}

bool Interrupt::Poll() {
  if (is_requested_) return true;
  // Each thread asks for itself, since some can see what others cannot, such as Python's signals.
  static thread_local int64_t next_check = 0;
  if (is_shielded_ || SteadyNanoseconds() < std::max(first_check_.load(), next_check)) return false;
  if (!mutex_.try_lock()) return is_requested_;
  const absl::Cleanup unlock = [&]() ABSL_NO_THREAD_SAFETY_ANALYSIS { mutex_.unlock(); };
  if (!check_wanted_ || is_requested_) return is_requested_;
  reason_ = check_wanted_();
  next_check = SteadyNanoseconds() + kNanosecondsBetweenChecks;
  if (reason_.ok()) return false;
  is_requested_ = true;  // First, so that whoever sees a kernel's early end also sees this.
  if (mirror_ != nullptr) std::atomic_ref(*mirror_).store(1);
  return true;
}

absl::Status Interrupt::reason() const {
  const absl::MutexLock lock(mutex_);
  return reason_;
}

}  // namespace bitraster
