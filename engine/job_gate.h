// How the jobs of one device share its memory.

#ifndef ENGINE_JOB_GATE_H_
#define ENGINE_JOB_GATE_H_

#include "absl/synchronization/mutex.h"
#include "engine/call.h"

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

}  // namespace bitraster

#endif  // ENGINE_JOB_GATE_H_
