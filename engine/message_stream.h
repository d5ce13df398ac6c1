// The server's end of a call, whether gRPC carries it or it comes from this process.

#ifndef ENGINE_MESSAGE_STREAM_H_
#define ENGINE_MESSAGE_STREAM_H_

#include <google/protobuf/message.h>

#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "core/pipeline/transfer.h"
#include "engine/host_budget.h"

namespace bitraster {

// The largest message in either direction. The streaming calls move larger tensors in chunks.
inline constexpr int kMaxMessageSize = 256 << 20;

// One thread may read while another writes. A wait that lasts past its `limit` is an error.
class MessageStream {
 public:
  virtual ~MessageStream() = default;

  // False at the end of the stream. `claim` is resized to the memory that the message takes.
  virtual absl::StatusOr<bool> Read(google::protobuf::Message& message, HostClaim& claim,
                                    absl::Duration limit) = 0;
  // Ends a Read that is waiting, and every later one.
  virtual void StopReading() = 0;

  virtual absl::Status Write(const google::protobuf::Message& message, absl::Duration limit) = 0;
  // Writes the serialized message that is `head` followed by `rest`, if it can without a copy.
  virtual absl::Status WriteBytes(std::string_view head, const HostBytes& rest,
                                  absl::Duration limit) = 0;
  // Gives a unary call its response, without waiting. The stream keeps `claim` until that is sent.
  virtual absl::Status Reply(const google::protobuf::Message& response, HostClaim claim) = 0;
};

// How long a client has to move a message of `size` bytes, whose progress cannot be seen.
inline absl::Duration LimitForMessage(absl::Duration stall_limit, int64_t size) {
  return stall_limit * (1 + (size >> 26));
}

inline absl::Status Stalled(std::string_view doing, absl::Duration limit) {
  return absl::DeadlineExceededError(absl::StrCat(
      "the client stalled in ", doing, " for ", absl::FormatDuration(limit), " (--stall_seconds)"));
}

}  // namespace bitraster

#endif  // ENGINE_MESSAGE_STREAM_H_
