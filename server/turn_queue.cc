#include "server/turn_queue.h"

#include <algorithm>

namespace bitraster {
namespace {

using Priority = Call::Priority;

// Neither side can save up more than this while the other is idle.
constexpr double kMaxLeadSeconds = 0.05;
// A server that is always busy is still audited.
constexpr int kMaxTurnsBetweenAudits = 100;

}  // namespace

absl::Status TurnQueue::Enter(const Call& call) {
  const absl::MutexLock lock(mutex_);
  if (!std::exchange(busy_, true)) return absl::OkStatus();
  Waiter waiter;
  Line(call.priority).push_back(&waiter);
  absl::Status wanted;
  while (!waiter.has_turn && wanted.ok()) {
    const bool timed_out = waiter.woken.WaitWithTimeout(&mutex_, kWantedInterval);
    if (timed_out && !waiter.has_turn) wanted = call.check_wanted();
  }
  if (!waiter.has_turn) Line(call.priority).remove(&waiter);
  return wanted;
}

void TurnQueue::Leave(const Call& call, double seconds) {
  const absl::MutexLock lock(mutex_);
  if (call.priority == Priority::kAudit) {
    turns_since_audit_ = 0;
  } else {
    fits_lead_ = std::clamp(fits_lead_ + (call.priority == Priority::kFit ? seconds : -seconds),
                            -kMaxLeadSeconds, kMaxLeadSeconds);
    turns_since_audit_ = std::min(turns_since_audit_ + 1, kMaxTurnsBetweenAudits);
  }
  const Priority behind = fits_lead_ < 0 ? Priority::kFit : Priority::kCall;
  const Priority first = turns_since_audit_ == kMaxTurnsBetweenAudits ? Priority::kAudit : behind;
  for (const Priority priority :
       {first, behind, Priority::kCall, Priority::kFit, Priority::kAudit}) {
    if (Line(priority).empty()) continue;
    Waiter& next = *Line(priority).front();
    Line(priority).pop_front();
    next.has_turn = true;
    next.woken.Signal();
    return;
  }
  busy_ = false;
}

}  // namespace bitraster
