// Health checks on an address of their own, for probes that have no certificate.

#ifndef SERVER_HEALTH_H_
#define SERVER_HEALTH_H_

#include <grpcpp/server.h>
#include <grpcpp/server_builder.h>

#include <memory>
#include <string>

#include "absl/status/statusor.h"

namespace bitraster {

// For a server that accepts large messages. gRPC's health service copies a request before it parses
// it, and its quota does not count that copy.
void RefuseLargeHealthChecks(grpc::ServerBuilder& builder);

// Serves gRPC's health checks in plain text, and no call of the renderer. `port` gets its port.
absl::StatusOr<std::unique_ptr<grpc::Server>> ListenForHealthChecks(const std::string& address,
                                                                    int& port);

}  // namespace bitraster

#endif  // SERVER_HEALTH_H_
