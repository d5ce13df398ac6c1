#include "server/engine.h"

#include "core/device/self_check.h"
#include "core/device/status_macros.h"
#include "core/mesh/self_check.h"
#include "core/numerics/version.h"
#include "server/operators.h"

namespace bitraster {
namespace {

// A worker that lacks a call's cached tensors takes it only if it has this many fewer calls.
constexpr int kCacheMissCost = 2;

Lanes OneCpuLane() {
  Lanes lanes;
  lanes.push_back(OpenCpuDevice());
  return lanes;
}

}  // namespace

absl::Status CheckBeforeUse(Device& device) {
  BR_RETURN_IF_ERROR(CheckKnownAnswers(device));
  return CheckKnownRender(device);
}

Engine::Engine(std::vector<Lanes> devices, const EngineOptions& options)
    : options_(options),
      cpu_device_(OneCpuLane(), 0),
      cpu_(cpu_device_, 0, {.profile_every = 0}, metrics_),
      auditor_(options.audit_fraction, metrics_) {
  for (Lanes& lanes : devices) {
    metrics_.AddDevice(lanes[0]->info());
    devices_.emplace_back(std::move(lanes), options.cache_size);
  }
  // Every device's first lane comes before any second one, and so is taken first.
  for (int lane = 0; lane < kMaxLanes; ++lane) {
    for (SharedDevice& device : devices_) {
      if (lane < std::ssize(device.lanes))
        posts_.push_back({std::make_unique<Worker>(device, lane, options.worker, metrics_)});
    }
  }
}

v1::GetServerInfoResponse Engine::Describe() const {
  v1::GetServerInfoResponse info;
  info.set_version(BITRASTER_VERSION);
  info.set_numerics_version(kNumericsVersion);
  info.set_architectures(BuiltArchitectures());
  for (const std::string& kind : OperatorKinds()) info.add_operators(kind);
  for (const SharedDevice& shared : devices_) {
    const Device& lane = *shared.lanes[0];
    v1::DeviceInfo& device = *info.add_devices();
    device.set_id(lane.info().id);
    device.set_name(lane.info().name);
    device.set_memory_limit_bytes(lane.info().memory_limit);
    device.set_memory_in_use_bytes(lane.memory_in_use());
  }
  return info;
}

absl::StatusOr<Engine::Place> Engine::Admit(const Call& call,
                                            const google::protobuf::Message& request,
                                            const v1::CallOptions& options,
                                            const Repeated<v1::Tensor>& tensors) {
  if (draining_) return ShuttingDown();
  if (options.numerics_version() != 0 && options.numerics_version() != kNumericsVersion) {
    return absl::FailedPreconditionError(absl::StrCat("the request pins numerics version ",
                                                      options.numerics_version(),
                                                      ", and this server has ", kNumericsVersion));
  }
  BR_ASSIGN_OR_RETURN(Place place, TakePlace(call, tensors));
  BR_RETURN_IF_ERROR(CheckAllKnown(request));
  return place;
}

absl::StatusOr<Engine::Place> Engine::TakePlace(const Call& call,
                                                const Repeated<v1::Tensor>& tensors) {
  std::vector<int> costs(posts_.size());
  for (size_t i = 0; i < posts_.size() && devices_.size() > 1; ++i)
    costs[i] = posts_[i].worker->Holds(call, tensors) ? 0 : kCacheMissCost;

  const absl::MutexLock lock(mutex_);
  const bool is_fit = call.priority == Call::Priority::kFit;
  int& count = is_fit ? fits_ : calls_;
  if (count >= (is_fit ? options_.max_fits : options_.max_calls)) {
    return absl::ResourceExhaustedError(
        absl::StrCat("the server is busy: it is at its limit of ", count,
                     is_fit ? " fits (--max_fits)" : " calls (--max_calls)"));
  }
  for (size_t i = 0; i < posts_.size(); ++i) costs[i] += posts_[i].load;
  Post& post = posts_[std::ranges::min_element(costs) - costs.begin()];
  const auto add = [this, &count, &post](int change) {
    count += change;
    post.load += change;
    metrics_.SetOpen(calls_, fits_);
  };
  add(1);
  return Place(post.worker.get(), [this, add](Worker* /*worker*/) {
    const absl::MutexLock lock(mutex_);
    add(-1);
  });
}

absl::StatusOr<Inputs> Engine::Resolve(const Call& call, Worker& worker,
                                       const Repeated<v1::Tensor>& tensors) {
  BR_ASSIGN_OR_RETURN(Inputs inputs, worker.Resolve(call, tensors));
  int64_t size = 0;
  for (Inputs::Input* input : inputs.Missing()) {
    size += input->type.size();
    const std::string& digest = input->message->digest();
    for (size_t i = 0; i < devices_.size() && !digest.empty() && input->is_missing(); ++i) {
      if (posts_[i].worker->SharesDeviceWith(worker)) continue;
      BR_ASSIGN_OR_RETURN(input->streamed, posts_[i].worker->Lend(call, digest));
    }
  }
  if (size == 0) return inputs;
  const int64_t claimed = upload_size_ += size;
  inputs.Keep({nullptr, [this, size](void* /*nothing*/) { upload_size_ -= size; }});
  if (claimed > options_.max_upload_size) {
    return absl::ResourceExhaustedError(absl::StrCat(
        "the call would stream ", size, " bytes beside ", claimed - size,
        " of other calls, over the limit of ", options_.max_upload_size, " (--max_upload_mb)"));
  }
  return inputs;
}

}  // namespace bitraster
