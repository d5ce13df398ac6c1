// The server's devices, and which calls get onto them.

#ifndef ENGINE_ENGINE_H_
#define ENGINE_ENGINE_H_

#include <atomic>
#include <deque>
#include <memory>
#include <vector>

#include "engine/auditor.h"
#include "engine/errors.h"

namespace bitraster {

inline constexpr int kMaxWorkersPerDevice = 16;

struct EngineOptions {
  WorkerOptions worker;
  int64_t cache_size = 0;  // In bytes, for each device. 0: a quarter of its limit.
  int max_calls = 256;     // In progress or waiting, fits apart.
  int max_fits = 64;
  // In bytes, for all calls together: their requests and results, and their streamed tensors alone.
  int64_t host_memory_limit = INT64_MAX;
  int64_t max_upload_size = INT64_MAX;
  absl::Duration stall_limit = absl::InfiniteDuration();
  DeviceOptions cpu;  // For the CPU that a GPU is compared with.
  double audit_fraction = 0;
};

// Thread-safe.
class Engine {
 public:
  // Counts a call against the limits and its worker's load, until the last copy is gone.
  using Lease = std::shared_ptr<Worker>;

  Engine(std::vector<Siblings> devices, const EngineOptions& options);

  Metrics& metrics() { return metrics_; }
  Auditor& auditor() { return auditor_; }
  // For comparing with, whatever the other devices are.
  Worker& cpu() { return *cpu_; }
  v1::GetServerInfoResponse Describe() const;

  // A call with this engine's limits.
  Call NewCall(std::string identity, Call::Priority priority,
               std::function<absl::Status()> check_wanted);

  // Fits apart.
  int open_call_count() const { return calls_; }
  // Whether Admit would refuse any call now. It is cheap, and needs no request.
  absl::Status CheckRoom(Call::Priority priority) const;
  // Refuses at once if there is no room. Otherwise checks `request` for unknown fields and
  // `options` for the version, and picks a worker for `tensors`.
  absl::StatusOr<Lease> Admit(const Call& call, const google::protobuf::Message& request,
                              const v1::CallOptions& options, const Repeated<v1::Tensor>& tensors);

  // Looks `tensors` up in the cache of `worker`, and then in those of the other devices. The
  // rest are ready to be received.
  absl::StatusOr<Inputs> Resolve(const Call& call, Worker& worker,
                                 const Repeated<v1::Tensor>& tensors, const Placement& placement);
  // Inputs::Check, which also counts the cache's hits.
  absl::Status Check(Inputs& inputs);

  // How many devices are of the same kind as that of `worker`, with it.
  int CountDevicesLike(const Worker& worker) const;
  // Lends up to `count` of those to a job of `leader`. Null while they are lent to another, since
  // two jobs could otherwise wait for each other's workers.
  std::unique_ptr<Helpers> Recruit(const Call& call, const v1::CallOptions& options,
                                   const Worker& leader, int count);

  // Admits nothing more, and tells fits to hand over their checkpoints. After `grace_period`, no
  // call is wanted any longer.
  void Drain(absl::Duration grace_period);
  bool draining() const { return draining_; }

 private:
  struct LoadedWorker {
    std::unique_ptr<Worker> worker;
    int load = 0;
  };

  absl::StatusOr<Lease> TakeLease(const Call& call, const Repeated<v1::Tensor>& tensors);

  const EngineOptions options_;
  Metrics metrics_;
  HostBudget host_budget_;
  HostBudget upload_budget_;
  std::deque<SharedDevice> devices_;
  std::vector<LoadedWorker> workers_;
  std::optional<SharedDevice> spare_cpu_device_;  // Unless one of `devices_` is the CPU.
  std::optional<Worker> spare_cpu_;
  Worker* cpu_ = nullptr;
  Auditor auditor_;
  std::atomic<bool> is_lending_ = false;
  std::atomic<bool> draining_ = false;
  absl::Time drain_deadline_;  // Set before `draining_`.

  absl::Mutex mutex_;  // Guards each worker's load, and changes to the counts.
  std::atomic<int> calls_ = 0;
  std::atomic<int> fits_ = 0;
};

// Solves problems with known answers.
absl::Status CheckBeforeUse(Device& device);

}  // namespace bitraster

#endif  // ENGINE_ENGINE_H_
