// From gRPC's bytes to a message, within the limit on the host's memory.

#ifndef SERVER_PARSING_H_
#define SERVER_PARSING_H_

#include <google/protobuf/message.h>
#include <grpcpp/support/byte_buffer.h>

#include "engine/host_budget.h"

namespace bitraster {

// Inflates the message if need be. Resizes `claim` to the memory that the message will take, parses
// it, and empties `bytes`. It waits for that memory only if it is given the `waiting` call.
absl::Status ParseMessage(grpc::ByteBuffer& bytes, google::protobuf::Message& message,
                          HostClaim& claim, const Call* waiting);

}  // namespace bitraster

#endif  // SERVER_PARSING_H_
