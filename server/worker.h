// One lane of a device, with its queue.

#ifndef SERVER_WORKER_H_
#define SERVER_WORKER_H_

#include <memory>

#include "bitraster/v1/call.pb.h"
#include "server/metrics.h"
#include "server/plan_cache.h"
#include "server/tensors.h"
#include "server/turn_queue.h"

namespace bitraster {

struct WorkerOptions {
  int profile_every = 16;  // One job in this many has its kernels timed for the metrics. 0: none.
  // Told when the device has failed for good.
  std::function<void(const absl::Status&)> on_fault = [](const absl::Status&) {};
};

void Describe(const JobReport& job, const DeviceInfo& device, const v1::CallOptions& options,
              v1::Report& report);

// Siblings, which run jobs side by side.
using Lanes = std::vector<std::unique_ptr<Device>>;

// What the workers of one device have in common.
struct SharedDevice {
  SharedDevice(Lanes opened, int64_t cache_size)
      : lanes(std::move(opened)),
        cache(cache_size > 0 ? cache_size : lanes[0]->info().memory_limit / 4) {}

  const Lanes lanes;
  TensorCache cache;
  // Jobs hold it together, but one that needs more than its share of the memory holds it alone.
  absl::Mutex memory;
};

// Thread-safe.
class Worker {
 public:
  Worker(SharedDevice& shared, int lane, WorkerOptions options, Metrics& metrics);

  const DeviceInfo& info() const { return device_.info(); }
  int64_t memory_in_use() const { return device_.memory_in_use(); }
  bool SharesDeviceWith(const Worker& other) const { return &shared_ == &other.shared_; }

  // Whether the cache holds each of `tensors` that has only a digest.
  bool Holds(const Call& call, const Repeated<v1::Tensor>& tensors);
  absl::StatusOr<Inputs> Resolve(const Call& call, const Repeated<v1::Tensor>& tensors);
  // The bytes of a cached tensor as they were sent, or none if it is not cached.
  absl::StatusOr<std::string> Lend(const Call& call, const std::string& digest);

  // Runs `job` with the device to itself, and describes it in `report`.
  absl::Status RunJob(const Call& call, const v1::CallOptions& options, v1::Report& report,
                      absl::FunctionRef<absl::Status(Device&)> job);

  // These two are for use within a job.
  PlanCache& plans() { return plans_; }
  TensorMap Upload(const Inputs& inputs);
  // Waits for other lanes' jobs, and gives up the cache, if `size` more bytes may not fit beside
  // them.
  void MakeRoom(int64_t size);

 private:
  SharedDevice& shared_;
  Device& device_;
  const WorkerOptions options_;
  Metrics& metrics_;
  PlanCache plans_;
  TurnQueue queue_;

  // Only the job whose turn it is uses these.
  int64_t job_count_ = 0;
  bool runs_alone_ = false;
  absl::Status fault_;
};

}  // namespace bitraster

#endif  // SERVER_WORKER_H_
