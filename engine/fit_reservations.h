// How the fits of one device share its memory.

#ifndef ENGINE_FIT_RESERVATIONS_H_
#define ENGINE_FIT_RESERVATIONS_H_

#include <map>

#include "absl/status/status.h"
#include "absl/synchronization/mutex.h"
#include "core/optimize/fit_state.h"

namespace bitraster {

// The device's memory that one fit needs, in bytes.
struct FitFootprint {
  static FitFootprint Of(const FitState& state, int64_t turn);

  std::map<const void*, int64_t> tensors;  // Those of its state, by address. Fits may share them.
  int64_t earlier_state = 0;               // What it keeps in order to rewind.
  int64_t turn = 0;                        // What it takes besides, during a turn.

  int64_t between_turns() const;
};

// Any fit's turn can run alone, with the cache emptied. So all fits can go on for as long as what
// they keep between turns leaves room for the largest turn. Thread-safe.
class FitReservations {
 public:
  explicit FitReservations(int64_t limit) : limit_(limit) {}

  // Refuses a fit that would take that room from the others, or that they leave no room for. For a
  // fit that is there already, the footprint takes the place of its old one.
  absl::Status Add(const void* fit, FitFootprint footprint);
  void Update(const void* fit, FitFootprint footprint);
  void Remove(const void* fit);

 private:
  const int64_t limit_;
  absl::Mutex mutex_;
  std::map<const void*, FitFootprint> fits_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace bitraster

#endif  // ENGINE_FIT_RESERVATIONS_H_
