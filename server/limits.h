// The server's limits, from its flags and from the size of the host's memory.

#ifndef SERVER_LIMITS_H_
#define SERVER_LIMITS_H_

#include <grpcpp/server_builder.h>

#include <vector>

#include "absl/flags/flag.h"
#include "engine/engine.h"

namespace bitraster {

inline int64_t Bytes(const absl::Flag<uint32_t>& mebibytes) {
  return int64_t{absl::GetFlag(mebibytes)} << 20;
}

absl::StatusOr<EngineOptions> ChooseLimits(const std::vector<Siblings>& devices, int64_t host_size);

// Bounds the memory and the threads that the gRPC library takes for itself.
void LimitGrpc(grpc::ServerBuilder& builder, int64_t host_size);

}  // namespace bitraster

#endif  // SERVER_LIMITS_H_
