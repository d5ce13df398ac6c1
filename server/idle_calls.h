// Calls that wait for their clients with no thread and no lease: for a first message to arrive, or
// for a unary response to be read. Each has a deadline, and their number has a limit.

#ifndef SERVER_IDLE_CALLS_H_
#define SERVER_IDLE_CALLS_H_

#include <list>
#include <optional>
#include <thread>

#include "absl/synchronization/mutex.h"
#include "engine/metrics.h"

namespace bitraster {

// Thread-safe.
class IdleCalls {
 public:
  // Past this many, the oldest is ended, so idle calls never keep a new one out.
  static constexpr size_t kMaxCount = 4096;

  class Entry {
   public:
    enum class Cause : uint8_t { kDeadline, kTooMany };

    // Ends the call. It must not wait, or use the list.
    virtual void Expire(Cause cause) = 0;

   protected:
    ~Entry() = default;

   private:
    friend class IdleCalls;

    absl::Time deadline_;
    std::optional<std::list<Entry*>::iterator> position_;
  };

  explicit IdleCalls(Metrics& metrics);
  ~IdleCalls();

  void Add(Entry& entry, absl::Duration limit);
  // False if the entry is not in the list, as after it has expired.
  bool Remove(Entry& entry);

 private:
  void Erase(Entry& entry) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void Sweep();

  Metrics& metrics_;
  absl::Mutex mutex_;
  absl::CondVar stop_requested_;
  std::list<Entry*> entries_ ABSL_GUARDED_BY(mutex_);  // The oldest first.
  bool stopping_ ABSL_GUARDED_BY(mutex_) = false;
  std::thread sweeper_;
};

}  // namespace bitraster

#endif  // SERVER_IDLE_CALLS_H_
