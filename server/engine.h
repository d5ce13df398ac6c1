// The device, shared by all calls.

#ifndef SERVER_ENGINE_H_
#define SERVER_ENGINE_H_

#include <memory>

#include "absl/synchronization/mutex.h"
#include "bitraster/v1/service.pb.h"
#include "core/pipeline/report.h"
#include "server/metrics.h"
#include "server/tensors.h"

namespace bitraster {

struct EngineOptions {
  int64_t cache_size = 0;  // In bytes. 0: a quarter of the device's limit.
  int profile_every = 16;  // One job in this many has its kernels timed for the metrics. 0: none.
};

// Thread-safe. Jobs take the device one at a time, in the order in which they ask.
class Engine {
 public:
  Engine(std::unique_ptr<Device> device, const EngineOptions& options);

  Metrics& metrics() { return metrics_; }
  v1::GetServerInfoResponse Describe() const;

  // Checks `request` for unknown fields and `options` for the version, and looks up `tensors`.
  absl::StatusOr<Inputs> Accept(const google::protobuf::Message& request,
                                const v1::CallOptions& options,
                                const Repeated<v1::Tensor>& tensors);
  absl::StatusOr<Inputs> Resolve(const Repeated<v1::Tensor>& tensors);

  absl::Status Execute(const v1::RenderRequest& request, Inputs& inputs,
                       v1::RenderResponse& response);
  absl::Status Execute(const v1::BackwardRequest& request, Inputs& inputs,
                       v1::BackwardResponse& response);

  // Runs `job` with the device to itself, and describes it in `report`.
  absl::Status RunJob(const v1::CallOptions& options, v1::Report& report,
                      absl::FunctionRef<absl::Status(Device&)> job);

  // The rest is for use within a job.
  TensorMap Upload(const Inputs& inputs);
  // Gives up the cache if `size` more bytes would not fit beside it.
  void MakeRoom(int64_t size);

 private:
  absl::Status Compute(const v1::Graph& graph, const v1::CallOptions& options, const Goal& goal,
                       Inputs& inputs, v1::Report& report,
                       absl::FunctionRef<absl::Status(const RunResult&)> deliver);

  const std::unique_ptr<Device> device_;
  const int profile_every_;
  TensorCache cache_;
  Metrics metrics_;

  absl::Mutex mutex_;
  int64_t tickets_taken_ ABSL_GUARDED_BY(mutex_) = 0;
  int64_t tickets_served_ ABSL_GUARDED_BY(mutex_) = 0;
};

void AddCounts(const std::vector<Count>& counts, v1::Report& report);

}  // namespace bitraster

#endif  // SERVER_ENGINE_H_
