// Checks that nobody waits for. A job's last kernel leaves its first fault in the device's mailbox,
// and the host turns that into an error whenever it looks. A replay of a captured job does the
// same.

#ifndef CORE_PIPELINE_DEFERRED_CHECKS_H_
#define CORE_PIPELINE_DEFERRED_CHECKS_H_

#include <atomic>
#include <memory>
#include <string>
#include <vector>

#include "core/pipeline/execution.h"

namespace bitraster {

// For the jobs of one device, so for one thread at a time.
class DeferredChecks {
 public:
  // A float tensor that must hold no NaN and no Inf.
  struct Subject {
    enum class Kind : uint8_t { kInput, kGradient };

    Kind kind;
    std::string name;
    Tensor tensor;
  };

  explicit DeferredChecks(Device& device) : device_(device) {}

  // Within a job, after its other work. Of several faults, one in an input comes first, then one of
  // the guards of `run`, which may be null, and then one in a gradient. List the inputs first.
  void Queue(const std::vector<Subject>& subjects, const Execution* run);

  // The first fault that the device has found since the last call. It does not wait.
  absl::Status TakeError();
  // Whether there is one. Any thread may ask.
  bool has_error() const { return std::atomic_ref(*device_.mailbox()).load() != 0; }

 private:
  // What the numbers in the mailbox mean for one job.
  struct Legend {
    struct Entry {
      Subject::Kind kind;
      std::string name;
      TensorType type;
    };

    std::vector<Entry> subjects;
    std::shared_ptr<const Plan> plan;
  };

  // A CUDA stream holds about a thousand launches, so no job that has yet to run loses its legend.
  static constexpr size_t kRecentCount = 4096;
  // A captured job may be replayed at any time. Past this many, its faults are not described.
  static constexpr size_t kMaxCapturedCount = 16384;

  // Returns the legend's number.
  uint32_t Keep(Legend legend);

  Device& device_;
  std::vector<Legend> recent_;
  std::vector<Legend> captured_;
  size_t next_recent_ = 0;
};

}  // namespace bitraster

#endif  // CORE_PIPELINE_DEFERRED_CHECKS_H_
