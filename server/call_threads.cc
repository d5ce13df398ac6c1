#include "server/call_threads.h"

namespace bitraster {

CallThreads::~CallThreads() {
  std::vector<std::thread> threads;
  {
    const absl::MutexLock lock(mutex_);
    stopping_ = true;
    for (Inbox* inbox : idle_) inbox->woken.Signal();
    threads.swap(threads_);
  }
  for (std::thread& thread : threads) thread.join();
}

void CallThreads::Run(absl::AnyInvocable<void()> work) {
  const absl::MutexLock lock(mutex_);
  if (idle_.empty()) {
    threads_.emplace_back(&CallThreads::Serve, this, std::move(work));
    return;
  }
  idle_.back()->work = std::move(work);
  idle_.back()->woken.Signal();
  idle_.pop_back();
}

void CallThreads::Serve(absl::AnyInvocable<void()> work) {
  for (Inbox inbox{.work = std::move(work)}; inbox.work;) {
    std::exchange(inbox.work, nullptr)();
    const absl::MutexLock lock(mutex_);
    if (stopping_) return;
    idle_.push_back(&inbox);
    while (!inbox.work && !stopping_) inbox.woken.Wait(&mutex_);
  }
}

}  // namespace bitraster
