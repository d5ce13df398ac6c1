#include "server/engine.h"

#include "core/device/status_macros.h"
#include "core/numerics/version.h"
#include "server/operators.h"

namespace bitraster {
namespace {

// A worker that lacks a call's cached tensors takes it only if it has this many fewer calls.
constexpr int kCacheMissCost = 2;

}  // namespace

Engine::Engine(std::vector<std::unique_ptr<Device>> devices, const EngineOptions& options)
    : options_(options),
      cpu_(OpenCpuDevice(), {.profile_every = 0}, metrics_),
      auditor_(options.audit_fraction, metrics_) {
  for (std::unique_ptr<Device>& device : devices) {
    metrics_.AddDevice(device->info());
    posts_.push_back({std::make_unique<Worker>(std::move(device), options.worker, metrics_)});
  }
}

v1::GetServerInfoResponse Engine::Describe() const {
  v1::GetServerInfoResponse info;
  info.set_version(BITRASTER_VERSION);
  info.set_numerics_version(kNumericsVersion);
  info.set_architectures(BuiltArchitectures());
  for (const std::string& kind : OperatorKinds()) info.add_operators(kind);
  for (const Post& post : posts_) {
    v1::DeviceInfo& device = *info.add_devices();
    device.set_id(post.worker->info().id);
    device.set_name(post.worker->info().name);
    device.set_memory_limit_bytes(post.worker->info().memory_limit);
    device.set_memory_in_use_bytes(post.worker->memory_in_use());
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
  for (size_t i = 0; i < posts_.size() && posts_.size() > 1; ++i)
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
  for (Inputs::Input* input : inputs.Missing()) {
    for (const Post& post : posts_) {
      if (!input->streamed.empty()) break;
      BR_ASSIGN_OR_RETURN(input->streamed, post.worker->Lend(call, input->message->digest()));
    }
  }
  return inputs;
}

}  // namespace bitraster
