// A worker runs one job at a time, from its own queue. A GPU has several, each with its own CUDA
// stream, and the flag --lanes sets how many.

#ifndef ENGINE_WORKER_H_
#define ENGINE_WORKER_H_

#include <memory>

#include "bitraster/v1/call.pb.h"
#include "engine/fit_reservations.h"
#include "engine/inputs.h"
#include "engine/job_gate.h"
#include "engine/metrics.h"
#include "engine/plan_cache.h"
#include "engine/turn_queue.h"

namespace bitraster {

struct WorkerOptions {
  int profile_every = 16;  // One job in this many has its kernels timed for the metrics. 0: none.
  // Whether memory that a job lacks may be freed while it waits. Within a caller's own process, it
  // is the caller that holds it.
  bool shares_device = true;
  // Told when the device has failed for good.
  std::function<void(const absl::Status&)> on_fault = [](const absl::Status&) {};
};

void Describe(const JobReport& job, const DeviceInfo& device, const v1::CallOptions& options,
              v1::Report& report);

// Devices that stand for one processor. They run jobs side by side, within one limit on memory.
using Siblings = std::vector<std::unique_ptr<Device>>;

// What the workers of one device have in common.
struct SharedDevice {
  SharedDevice(Siblings opened, int64_t cache_size)
      : siblings(std::move(opened)),
        cache(cache_size > 0 ? cache_size : siblings[0]->info().memory_limit / 4),
        fits(siblings[0]->info().memory_limit) {}

  const Siblings siblings;
  TensorCache cache;
  JobGate gate;
  FitReservations fits;
};

// Thread-safe.
class Worker {
 public:
  using Job = absl::FunctionRef<absl::Status(Device&)>;
  // The bytes of the device's memory that a call holds already.
  using HeldSize = absl::FunctionRef<int64_t()>;

  Worker(SharedDevice& shared, int index, WorkerOptions options, Metrics& metrics);

  const DeviceInfo& info() const { return device_.info(); }
  int64_t memory_in_use() const { return device_.memory_in_use(); }
  FitReservations& fits() { return shared_.fits; }
  bool SharesDeviceWith(const Worker& other) const { return &shared_ == &other.shared_; }

  // Whether the cache holds each of `tensors` that has only a digest.
  bool Holds(const Call& call, const Repeated<v1::Tensor>& tensors);
  absl::StatusOr<Inputs> Resolve(const Call& call, const Repeated<v1::Tensor>& tensors,
                                 const Placement& placement);
  // Completes another device's missing input, if this one has it cached.
  absl::Status CopyFromCache(const Call& call, Inputs::Input& input);

  // Runs `job` with the worker to itself, and describes it in `report`. It may run on another
  // thread.
  //
  // If others hold the memory that it needs, `job` runs a second time, alone on the device and with
  // the cache emptied. If they still do, the error says that the server is busy.
  absl::Status RunJob(const Call& call, const v1::CallOptions& options, HeldSize held_size, Job job,
                      v1::Report& report);

  // These two are for use within a job.
  PlanCache& plans() { return plans_; }
  TensorMap Upload(Inputs& inputs);
  // Waits for other workers' jobs, and gives up the cache, if `size` more bytes may not fit beside
  // them.
  void MakeRoom(int64_t size);

 private:
  enum class GateAccess : uint8_t { kNone, kBesideOthers, kAlone };

  absl::StatusOr<JobReport> RunOnce(const Call& call, const v1::CallOptions& options, Job job,
                                    bool with_all_memory);
  absl::Status EnterGate(bool alone);
  void LeaveGate();

  SharedDevice& shared_;
  Device& device_;
  const WorkerOptions options_;
  Metrics& metrics_;
  PlanCache plans_;
  TurnQueue queue_;

  // Only the job whose turn it is uses these.
  int64_t job_count_ = 0;
  const Call* call_ = nullptr;
  GateAccess gate_access_ = GateAccess::kNone;
  absl::Status fault_;
};

}  // namespace bitraster

#endif  // ENGINE_WORKER_H_
