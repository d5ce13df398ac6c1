// One device, with its cache and its queue.

#ifndef SERVER_WORKER_H_
#define SERVER_WORKER_H_

#include <memory>

#include "bitraster/v1/call.pb.h"
#include "server/metrics.h"
#include "server/tensors.h"
#include "server/turn_queue.h"

namespace bitraster {

struct WorkerOptions {
  int64_t cache_size = 0;  // In bytes. 0: a quarter of the device's limit.
  int profile_every = 16;  // One job in this many has its kernels timed for the metrics. 0: none.
  // Told when the device has failed for good.
  std::function<void(const absl::Status&)> on_fault = [](const absl::Status&) {};
};

// Thread-safe.
class Worker {
 public:
  Worker(std::unique_ptr<Device> device, WorkerOptions options, Metrics& metrics);

  const DeviceInfo& info() const { return device_->info(); }
  int64_t memory_in_use() const { return device_->memory_in_use(); }

  // Whether the cache holds each of `tensors` that has only a digest.
  bool Holds(const Call& call, const Repeated<v1::Tensor>& tensors);
  absl::StatusOr<Inputs> Resolve(const Call& call, const Repeated<v1::Tensor>& tensors);
  // The bytes of a cached tensor as they were sent, or none if it is not cached.
  absl::StatusOr<std::string> Lend(const Call& call, const std::string& digest);

  // Runs `job` with the device to itself, and describes it in `report`.
  absl::Status RunJob(const Call& call, const v1::CallOptions& options, v1::Report& report,
                      absl::FunctionRef<absl::Status(Device&)> job);

  // These two are for use within a job.
  TensorMap Upload(const Inputs& inputs);
  // Gives up the cache if `size` more bytes would not fit beside it.
  void MakeRoom(int64_t size);

 private:
  const std::unique_ptr<Device> device_;
  const WorkerOptions options_;
  Metrics& metrics_;
  TensorCache cache_;
  TurnQueue queue_;

  // Only the job whose turn it is uses these.
  int64_t job_count_ = 0;
  absl::Status fault_;
};

}  // namespace bitraster

#endif  // SERVER_WORKER_H_
