#include "server/device_sharing.h"

#include "absl/strings/str_cat.h"
#include "server/errors.h"

namespace bitraster {

absl::Status JobGate::Enter(const Call& call, bool alone) {
  const absl::MutexLock lock(mutex_);
  const auto is_open = [&]() ABSL_SHARED_LOCKS_REQUIRED(mutex_) {
    return alone ? running_count_ == 0 : !is_taken_alone_ && waiting_alone_count_ == 0;
  };
  waiting_alone_count_ += alone ? 1 : 0;
  absl::Status wanted;
  while (wanted.ok() && !is_open() &&
         !mutex_.AwaitWithTimeout(absl::Condition(&is_open), kWantedInterval))
    wanted = call.check_wanted();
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

int64_t FitFootprint::between_turns() const {
  int64_t size = earlier_state;
  for (const auto& [address, tensor_size] : tensors) size += tensor_size;
  return size;
}

absl::Status FitReservations::Add(const void* fit, FitFootprint footprint) {
  const absl::MutexLock lock(mutex_);
  FitFootprint all = footprint;
  for (const auto& [other, its] : fits_) {
    all.tensors.insert(its.tensors.begin(), its.tensors.end());
    all.earlier_state += its.earlier_state;
    all.turn = std::max(all.turn, its.turn);
  }
  // A fit that is alone is not refused on an estimate: its first step tells.
  const int64_t needed = all.between_turns() + all.turn;
  if (fits_.empty() || needed <= limit_) {
    fits_[fit] = std::move(footprint);
    return absl::OkStatus();
  }
  const auto explain = [&](std::string_view who, int64_t size) {
    return absl::StrCat(who, size, " bytes of the device's memory, over its limit of ", limit_,
                        " (--memory_limit_mb)");
  };
  if (const int64_t own = footprint.between_turns() + footprint.turn; own > limit_)
    return absl::ResourceExhaustedError(explain("the fit needs ", own));
  return Busy(
      explain(absl::StrCat("this fit and the ", fits_.size(), " in progress need "), needed));
}

void FitReservations::Update(const void* fit, FitFootprint footprint) {
  const absl::MutexLock lock(mutex_);
  fits_[fit] = std::move(footprint);
}

void FitReservations::Remove(const void* fit) {
  const absl::MutexLock lock(mutex_);
  fits_.erase(fit);
}

}  // namespace bitraster
