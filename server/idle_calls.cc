#include "server/idle_calls.h"

#include "absl/time/clock.h"

namespace bitraster {

IdleCalls::IdleCalls(Metrics& metrics) : metrics_(metrics), sweeper_([this] { Sweep(); }) {}

IdleCalls::~IdleCalls() {
  {
    const absl::MutexLock lock(mutex_);
    stopping_ = true;
    stop_requested_.Signal();
  }
  sweeper_.join();
}

void IdleCalls::Add(Entry& entry, absl::Duration limit) {
  const absl::Time deadline = absl::Now() + limit;
  const absl::MutexLock lock(mutex_);
  if (entries_.size() == kMaxCount) {
    Entry& oldest = *entries_.front();
    Erase(oldest);
    oldest.Expire(Entry::Cause::kTooMany);
  }
  entry.deadline_ = deadline;
  entry.position_ = entries_.insert(entries_.end(), &entry);
}

bool IdleCalls::Remove(Entry& entry) {
  const absl::MutexLock lock(mutex_);
  if (!entry.position_) return false;
  Erase(entry);
  return true;
}

void IdleCalls::Erase(Entry& entry) {
  if (entry.position_) entries_.erase(*entry.position_);
  entry.position_.reset();
}

void IdleCalls::Sweep() {
  const absl::MutexLock lock(mutex_);
  while (!stopping_) {
    const absl::Time now = absl::Now();
    for (auto next = entries_.begin(); next != entries_.end();) {
      Entry& entry = **next++;
      if (now < entry.deadline_) continue;
      Erase(entry);
      entry.Expire(Entry::Cause::kDeadline);
    }
    metrics_.SetIdleCalls(static_cast<int>(entries_.size()));
    stop_requested_.WaitWithTimeout(&mutex_, absl::Milliseconds(200));
  }
}

}  // namespace bitraster
