#include "engine/turn_queue.h"

#include <algorithm>

#include "absl/time/clock.h"
#include "engine/errors.h"

namespace bitraster {
namespace {

using Priority = Call::Priority;

// Neither side can save up more than this while the other is idle.
constexpr double kMaxLeadSeconds = 0.05;
// A server that is always busy is still audited.
constexpr int kMaxTurnsBetweenAudits = 100;

}  // namespace

TurnQueue::~TurnQueue() {
  {
    const absl::MutexLock lock(mutex_);
    stopping_ = true;
    has_next_.Signal();
  }
  if (thread_.joinable()) thread_.join();
}

absl::Status TurnQueue::Take(const Call& call, absl::FunctionRef<absl::Status()> turn) {
  Waiter waiter{call.priority, turn};
  const absl::MutexLock lock(mutex_);
  if (!std::exchange(busy_, true)) {
    Run(waiter);
    if (next_ != nullptr) has_next_.Signal();
    return waiter.status;
  }
  if (!thread_.joinable()) thread_ = std::thread(&TurnQueue::RunWaitingTurns, this);
  Waiters(call.priority).push_back(&waiter);
  absl::Status wanted = WaitWhileWanted(call, [&](absl::Duration timeout) {
    waiter.done.WaitWithTimeout(&mutex_, timeout);
    return waiter.state != Waiter::State::kWaiting;
  });
  if (!wanted.ok()) {
    Waiters(call.priority).remove(&waiter);
    return wanted;
  }
  while (waiter.state != Waiter::State::kDone) waiter.done.Wait(&mutex_);
  return waiter.status;
}

void TurnQueue::RunWaitingTurns() {
  const absl::MutexLock lock(mutex_);
  while (!stopping_) {
    Waiter* waiter = std::exchange(next_, nullptr);
    if (waiter == nullptr) {
      has_next_.Wait(&mutex_);
      continue;
    }
    Run(*waiter);
    waiter->state = Waiter::State::kDone;
    waiter->done.Signal();
  }
}

void TurnQueue::Run(Waiter& waiter) {
  mutex_.unlock();
  const absl::Time start = absl::Now();
  waiter.status = Attempt(waiter.turn);
  const double seconds = absl::ToDoubleSeconds(absl::Now() - start);
  mutex_.lock();
  if (waiter.priority == Priority::kAudit) {
    turns_since_audit_ = 0;
  } else {
    fits_lead_ = std::clamp(fits_lead_ + (waiter.priority == Priority::kFit ? seconds : -seconds),
                            -kMaxLeadSeconds, kMaxLeadSeconds);
    turns_since_audit_ = std::min(turns_since_audit_ + 1, kMaxTurnsBetweenAudits);
  }
  next_ = ChooseNext();
  busy_ = next_ != nullptr;
}

TurnQueue::Waiter* TurnQueue::ChooseNext() {
  const Priority behind = fits_lead_ < 0 ? Priority::kFit : Priority::kCall;
  const Priority first = turns_since_audit_ == kMaxTurnsBetweenAudits ? Priority::kAudit : behind;
  for (const Priority priority :
       {first, behind, Priority::kCall, Priority::kFit, Priority::kAudit}) {
    if (Waiters(priority).empty()) continue;
    Waiter* next = Waiters(priority).front();
    Waiters(priority).pop_front();
    next->state = Waiter::State::kRunning;
    return next;
  }
  return nullptr;
}

}  // namespace bitraster
