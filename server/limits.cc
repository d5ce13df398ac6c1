#include "server/limits.h"

#include <grpcpp/resource_quota.h>

#include "engine/message_stream.h"

ABSL_FLAG(uint32_t, cache_mb, 0,
          "Device memory for cached tensors, in MiB. 0: a quarter of the limit.");
ABSL_FLAG(uint16_t, profile_every, 16,
          "Time the kernels of one job in this many, for /metrics. 0: never.");
ABSL_FLAG(double, audit_fraction, 0,
          "The share of Render and Backward calls to run again and compare, from 0 to 1.");
ABSL_FLAG(uint16_t, max_calls, 256,
          "Calls that may be in progress or waiting. More are refused at once.");
ABSL_FLAG(uint16_t, max_fits, 64, "Fits that may be open. More are refused at once.");
ABSL_FLAG(uint32_t, max_upload_mb, 0,
          "Host memory for all calls' streamed tensors, in MiB. 0: half of the host's.");
ABSL_FLAG(uint32_t, host_memory_mb, 0,
          "Host memory for all calls' requests and results, in MiB. 0: a quarter of the host's, or "
          "if that is less, twice the devices' limits but at least 1024.");
ABSL_FLAG(uint16_t, stall_seconds, 60,
          "How long a call may wait for its client to move data, or for memory. 0: no limit.");

namespace bitraster {

absl::StatusOr<EngineOptions> ChooseLimits(const std::vector<Siblings>& devices,
                                           int64_t host_size) {
  if (const double share = absl::GetFlag(FLAGS_audit_fraction); !(share >= 0 && share <= 1))
    return absl::InvalidArgumentError("--audit_fraction: must lie in [0, 1]");
  const uint16_t stall_seconds = absl::GetFlag(FLAGS_stall_seconds);
  EngineOptions options;
  options.cache_size = Bytes(FLAGS_cache_mb);
  options.max_calls = absl::GetFlag(FLAGS_max_calls);
  options.max_fits = absl::GetFlag(FLAGS_max_fits);
  options.host_memory_limit = Bytes(FLAGS_host_memory_mb);
  options.max_upload_size = Bytes(FLAGS_max_upload_mb);
  if (stall_seconds > 0) options.stall_limit = absl::Seconds(stall_seconds);
  options.cpu.host_memory_size = host_size;
  options.audit_fraction = absl::GetFlag(FLAGS_audit_fraction);
  options.worker.profile_every = absl::GetFlag(FLAGS_profile_every);
  if (options.max_upload_size == 0) options.max_upload_size = host_size / 2;
  if (options.host_memory_limit == 0) {
    // Enough for the largest unary call, which holds two copies of its request and of its results.
    constexpr int64_t kLeast = int64_t{4} * kMaxMessageSize;
    int64_t on_devices = 0;
    for (const Siblings& siblings : devices) on_devices += siblings[0]->info().memory_limit;
    options.host_memory_limit = std::min(host_size / 4, std::max(2 * on_devices, kLeast));
  }
  return options;
}

// The library reads a message in full before we see any of it, and serves health checks and
// reflection to anyone. Only its own quota bounds those. That is a last resort: past it, gRPC
// cancels calls, and refuses connections for some seconds.
void LimitGrpc(grpc::ServerBuilder& builder, int64_t host_size) {
  constexpr int kMaxReflectionThreads = 16;
  const int64_t given = Bytes(FLAGS_host_memory_mb);
  const int64_t least = std::min(int64_t{2} * kMaxMessageSize, host_size / 4);
  grpc::ResourceQuota quota;
  quota.Resize(std::max(given > 0 ? given / 2 : host_size / 8, least));
  quota.SetMaxThreads(kMaxReflectionThreads);
  builder.SetResourceQuota(quota);
  builder.SetMaxReceiveMessageSize(kMaxMessageSize);
  // It would inflate a compressed message without limit, so ParseMessage does that instead.
  builder.AddChannelArgument(GRPC_ARG_ENABLE_PER_MESSAGE_DECOMPRESSION, 0);
  // Channelz keeps statistics that no one reads.
  builder.AddChannelArgument(GRPC_ARG_ENABLE_CHANNELZ, 0);
}

}  // namespace bitraster
