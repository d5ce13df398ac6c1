// Decides whose turn it is on one device.
//
// Calls and fits each wait in order, and share the device's time evenly when both want it, so any
// number of fits hold a short call up for about one turn. Audits get what is left over.

#ifndef SERVER_TURN_QUEUE_H_
#define SERVER_TURN_QUEUE_H_

#include <list>

#include "absl/synchronization/mutex.h"
#include "server/call.h"

namespace bitraster {

// Thread-safe.
class TurnQueue {
 public:
  // Waits for a turn, or until the call is no longer wanted.
  absl::Status Enter(const Call& call);
  // Ends a turn that took `seconds`.
  void Leave(const Call& call, double seconds);

 private:
  struct Waiter {
    absl::CondVar woken;
    bool has_turn = false;
  };

  std::list<Waiter*>& Line(Call::Priority priority) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    return lines_[static_cast<int>(priority)];
  }

  absl::Mutex mutex_;
  bool busy_ ABSL_GUARDED_BY(mutex_) = false;
  std::list<Waiter*> lines_[3] ABSL_GUARDED_BY(mutex_);
  double fits_lead_ ABSL_GUARDED_BY(mutex_) = 0;  // In seconds of the device, over calls.
  int turns_since_audit_ ABSL_GUARDED_BY(mutex_) = 0;
};

}  // namespace bitraster

#endif  // SERVER_TURN_QUEUE_H_
