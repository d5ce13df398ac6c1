#include "engine/fit_reservations.h"

#include "absl/strings/str_cat.h"
#include "engine/errors.h"

namespace bitraster {

FitFootprint FitFootprint::Of(const FitState& state, int64_t turn) {
  FitFootprint footprint{.earlier_state = state.changing_size(), .turn = turn};
  const auto add = [&](const Tensor& tensor) {
    if (tensor.host_rows() == nullptr) footprint.tensors[tensor.data<void>()] = tensor.footprint();
  };
  for (const auto& [name, tensor] : state.tensors) add(tensor);
  for (const auto& [name, moments] : state.moments) {
    add(moments.first);
    add(moments.second);
  }
  if (state.statistics.exists()) add(state.statistics);
  return footprint;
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
    if (other == fit) continue;
    all.tensors.insert(its.tensors.begin(), its.tensors.end());
    all.earlier_state += its.earlier_state;
    all.turn = std::max(all.turn, its.turn);
  }
  // A fit that is alone is not refused on an estimate: its first step tells.
  const int64_t needed = all.between_turns() + all.turn;
  const size_t other_count = fits_.size() - fits_.count(fit);
  if (other_count == 0 || needed <= limit_) {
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
      explain(absl::StrCat("this fit and the ", other_count, " in progress need "), needed));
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
