#include "embedded/activity.h"

#include <pthread.h>
#include <unistd.h>

#include <atomic>

#include "absl/time/clock.h"

namespace bitraster {
namespace {

std::atomic<int> activity_count = 0;
std::atomic<bool> is_exiting = false;

// A forked child has none of the threads that were at work.
const int kForkHandler = pthread_atfork(nullptr, nullptr, [] { activity_count = 0; });

}  // namespace

Activity::Activity() {
  ++activity_count;
  if (!is_exiting) return;
  --activity_count;
  while (true) pause();
}

Activity::~Activity() { --activity_count; }

absl::Status Activity::CheckNotExiting() {
  return is_exiting ? absl::CancelledError("the process is exiting") : absl::OkStatus();
}

void Activity::StopAll() {
  is_exiting = true;
  const absl::Time deadline = absl::Now() + absl::Seconds(5);
  while (activity_count > 0 && absl::Now() < deadline) absl::SleepFor(absl::Milliseconds(1));
}

}  // namespace bitraster
