// The engine's work that is going on outside Python, so that the process can stop it before it
// exits. Otherwise a daemon thread's job would run on while the libraries under it are torn down.

#ifndef EMBEDDED_ACTIVITY_H_
#define EMBEDDED_ACTIVITY_H_

#include "absl/status/status.h"

namespace bitraster {

// Marks work for as long as it lives. After StopAll, the constructor blocks forever.
class Activity {
 public:
  Activity();
  Activity(const Activity&) = delete;
  Activity& operator=(const Activity&) = delete;
  ~Activity();

  // An error once StopAll has been called. Work that is marked asks now and then.
  static absl::Status CheckNotExiting();
  // Waits, for a few seconds at most, until all work has ended.
  static void StopAll();
};

}  // namespace bitraster

#endif  // EMBEDDED_ACTIVITY_H_
