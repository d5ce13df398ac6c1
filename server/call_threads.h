// Threads for calls that block. There are as many as have been busy at once, which admission
// bounds.

#ifndef SERVER_CALL_THREADS_H_
#define SERVER_CALL_THREADS_H_

#include <thread>
#include <vector>

#include "absl/functional/any_invocable.h"
#include "absl/synchronization/mutex.h"

namespace bitraster {

// Thread-safe.
class CallThreads {
 public:
  // Waits for all work.
  ~CallThreads();

  // Starts `work` at once.
  void Run(absl::AnyInvocable<void()> work);

 private:
  struct Inbox {
    absl::CondVar woken;
    absl::AnyInvocable<void()> work;
  };

  void Serve(absl::AnyInvocable<void()> work);

  absl::Mutex mutex_;
  std::vector<std::thread> threads_ ABSL_GUARDED_BY(mutex_);
  std::vector<Inbox*> idle_ ABSL_GUARDED_BY(mutex_);  // The last is the likeliest to be in a cache.
  bool stopping_ ABSL_GUARDED_BY(mutex_) = false;
};

}  // namespace bitraster

#endif  // SERVER_CALL_THREADS_H_
