// The server's devices, and which calls get onto them.

#ifndef SERVER_ENGINE_H_
#define SERVER_ENGINE_H_

#include <atomic>
#include <deque>
#include <memory>
#include <vector>

#include "server/auditor.h"

namespace bitraster {

inline constexpr int kMaxLanes = 16;

struct EngineOptions {
  WorkerOptions worker;
  int64_t cache_size = 0;  // In bytes, for each device. 0: a quarter of its limit.
  int max_calls = 256;     // In progress or waiting, fits apart.
  int max_fits = 64;
  int64_t max_upload_size = INT64_MAX;  // In bytes, of all calls' streamed tensors together.
  double audit_fraction = 0;
};

// Thread-safe.
class Engine {
 public:
  // A call's place under the limits and on a worker, until the last copy is gone.
  using Place = std::shared_ptr<Worker>;

  Engine(std::vector<Lanes> devices, const EngineOptions& options);

  Metrics& metrics() { return metrics_; }
  Auditor& auditor() { return auditor_; }
  // For comparing with, whatever the other devices are.
  Worker& cpu() { return cpu_; }
  v1::GetServerInfoResponse Describe() const;

  // Refuses at once if there is no room. Otherwise checks `request` for unknown fields and
  // `options` for the version, and picks a worker for `tensors`.
  absl::StatusOr<Place> Admit(const Call& call, const google::protobuf::Message& request,
                              const v1::CallOptions& options, const Repeated<v1::Tensor>& tensors);

  // Looks `tensors` up in the cache of `worker`, and then in those of the other devices. Claims
  // room on the host for the rest.
  absl::StatusOr<Inputs> Resolve(const Call& call, Worker& worker,
                                 const Repeated<v1::Tensor>& tensors);

  // Admits nothing more, and tells fits to hand over their checkpoints.
  void Drain() { draining_ = true; }
  bool draining() const { return draining_; }

 private:
  struct Post {
    std::unique_ptr<Worker> worker;
    int load = 0;
  };

  absl::StatusOr<Place> TakePlace(const Call& call, const Repeated<v1::Tensor>& tensors);

  const EngineOptions options_;
  Metrics metrics_;
  std::deque<SharedDevice> devices_;
  std::vector<Post> posts_;
  SharedDevice cpu_device_;
  Worker cpu_;
  Auditor auditor_;
  std::atomic<bool> draining_ = false;
  std::atomic<int64_t> upload_size_ = 0;

  absl::Mutex mutex_;  // Also guards each post's load.
  int calls_ ABSL_GUARDED_BY(mutex_) = 0;
  int fits_ ABSL_GUARDED_BY(mutex_) = 0;
};

// Solves problems with known answers.
absl::Status CheckBeforeUse(Device& device);

inline absl::Status ShuttingDown() { return absl::UnavailableError("the server is shutting down"); }

}  // namespace bitraster

#endif  // SERVER_ENGINE_H_
