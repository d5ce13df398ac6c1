// Runs a share of live calls again, with another launch shape, and counts those that differ.

#ifndef ENGINE_AUDITOR_H_
#define ENGINE_AUDITOR_H_

#include <deque>
#include <thread>

#include "engine/task.h"

namespace bitraster {

// Thread-safe.
class Auditor {
 public:
  Auditor(double fraction, Metrics& metrics);
  ~Auditor();

  // Call it for each call that succeeded, of which it picks a share. `worker` must outlive the
  // auditor.
  void Consider(Worker& worker, const Task& task, const TensorMap& tensors, uint64_t schedule_seed,
                const v1::BackwardResponse& response);

 private:
  struct Audit {
    Worker* worker;
    Task task;
    TensorMap tensors;
    uint64_t schedule_seed;
    std::string fingerprints;
  };

  void Work();
  void Repeat(const Audit& audit);

  const double fraction_;
  Metrics& metrics_;
  absl::Mutex mutex_;
  double owed_ ABSL_GUARDED_BY(mutex_) = 0;
  std::deque<Audit> waiting_ ABSL_GUARDED_BY(mutex_);
  bool stopping_ ABSL_GUARDED_BY(mutex_) = false;
  std::thread thread_;
};

}  // namespace bitraster

#endif  // ENGINE_AUDITOR_H_
