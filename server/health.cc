#include "server/health.h"

#include <grpcpp/grpcpp.h>

#include "absl/strings/str_cat.h"
#include "core/base/status_macros.h"
#include "server/process.h"

namespace bitraster {

absl::StatusOr<std::unique_ptr<grpc::Server>> ListenForHealthChecks(const std::string& address,
                                                                    int& port) {
  constexpr int kMaxMessageSize = 4 << 10;
  constexpr int kMaxMemory = 16 << 20;
  constexpr int kMaxThreads = 4;
  BR_RETURN_IF_ERROR(CheckCanListen(address, "--health_listen"));
  grpc::ServerBuilder builder;
  builder.AddListeningPort(address, grpc::InsecureServerCredentials(), &port);
  builder.AddChannelArgument(GRPC_ARG_ALLOW_REUSEPORT, 0);
  builder.AddChannelArgument(GRPC_ARG_ENABLE_PER_MESSAGE_DECOMPRESSION, 0);
  builder.SetMaxReceiveMessageSize(kMaxMessageSize);
  builder.SetResourceQuota(grpc::ResourceQuota().Resize(kMaxMemory).SetMaxThreads(kMaxThreads));
  std::unique_ptr<grpc::Server> server = builder.BuildAndStart();
  if (server != nullptr) return server;
  return absl::UnavailableError(absl::StrCat("cannot serve health checks on ", address,
                                             ": choose a free address with --health_listen"));
}

}  // namespace bitraster
