// How the jobs and the fits of one device share its memory.

#ifndef SERVER_DEVICE_SHARING_H_
#define SERVER_DEVICE_SHARING_H_

#include <map>

#include "absl/synchronization/mutex.h"
#include "server/call.h"

namespace bitraster {

// Jobs run side by side, but one that needs more than its share of the memory runs alone. This is a
// reader-writer lock whose waits end when a call is no longer wanted. Thread-safe.
class JobGate {
 public:
  // A job that waits to be alone comes before any that could run beside others.
  absl::Status Enter(const Call& call, bool alone);
  void Leave();

 private:
  absl::Mutex mutex_;
  int running_count_ ABSL_GUARDED_BY(mutex_) = 0;
  int waiting_alone_count_ ABSL_GUARDED_BY(mutex_) = 0;
  bool is_taken_alone_ ABSL_GUARDED_BY(mutex_) = false;
};

// The device's memory that one fit needs, in bytes.
struct FitFootprint {
  std::map<const void*, int64_t> tensors;  // Those of its state, by address. Fits may share them.
  int64_t earlier_state = 0;               // What it keeps in order to go back.
  int64_t turn = 0;                        // What it takes besides, during a turn.

  int64_t between_turns() const;
};

// Any fit's turn can run alone, with the cache emptied. So all fits can go on for as long as what
// they keep between turns leaves room for the largest turn. Thread-safe.
class FitReservations {
 public:
  explicit FitReservations(int64_t limit) : limit_(limit) {}

  // Refuses a fit that would take that room from the others, or that they leave no room for.
  absl::Status Add(const void* fit, FitFootprint footprint);
  void Update(const void* fit, FitFootprint footprint);
  void Remove(const void* fit);

 private:
  const int64_t limit_;
  absl::Mutex mutex_;
  std::map<const void*, FitFootprint> fits_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace bitraster

#endif  // SERVER_DEVICE_SHARING_H_
