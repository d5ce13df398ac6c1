// Decides whose turn it is on one worker.
//
// Calls and fits each wait in order, and share the worker's time evenly when both want it, so any
// number of fits hold a short call up for about one turn. Audits get what is left over.

#ifndef ENGINE_TURN_QUEUE_H_
#define ENGINE_TURN_QUEUE_H_

#include <list>
#include <thread>

#include "absl/functional/function_ref.h"
#include "absl/synchronization/mutex.h"
#include "engine/call.h"

namespace bitraster {

// Thread-safe.
class TurnQueue {
 public:
  ~TurnQueue();

  // Calls `turn` when the worker is the call's, or returns an error once the call is no longer
  // wanted.
  //
  // On an idle worker, `turn` runs on this thread. Turns that have to wait run one after another on
  // the queue's own thread: on a busy host, waking a thread for each takes as long as a short turn,
  // and the worker would stand idle meanwhile.
  absl::Status Take(const Call& call, absl::FunctionRef<absl::Status()> turn);

 private:
  struct Waiter {
    enum class State : uint8_t { kWaiting, kRunning, kDone };

    Call::Priority priority;
    absl::FunctionRef<absl::Status()> turn;
    State state = State::kWaiting;
    absl::Status status;
    absl::CondVar done;
  };

  std::list<Waiter*>& Waiters(Call::Priority priority) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    return waiters_[static_cast<int>(priority)];
  }
  // Runs a turn, with the mutex released, and chooses the next.
  void Run(Waiter& waiter) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  Waiter* ChooseNext() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void RunWaitingTurns();

  absl::Mutex mutex_;
  bool busy_ ABSL_GUARDED_BY(mutex_) = false;
  bool stopping_ ABSL_GUARDED_BY(mutex_) = false;
  std::list<Waiter*> waiters_[3] ABSL_GUARDED_BY(mutex_);
  Waiter* next_ ABSL_GUARDED_BY(mutex_) = nullptr;  // Chosen, and for the thread to run.
  double fits_lead_ ABSL_GUARDED_BY(mutex_) = 0;    // In seconds of the worker, over calls.
  int turns_since_audit_ ABSL_GUARDED_BY(mutex_) = 0;
  absl::CondVar has_next_;
  std::thread thread_;  // Started when a turn first has to wait.
};

}  // namespace bitraster

#endif  // ENGINE_TURN_QUEUE_H_
