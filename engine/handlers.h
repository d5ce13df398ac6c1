// A handler for each of the service's methods, whether gRPC carries the call or it comes from this
// process.

#ifndef ENGINE_HANDLERS_H_
#define ENGINE_HANDLERS_H_

#include <span>

#include "absl/functional/any_invocable.h"
#include "engine/engine.h"
#include "engine/message_stream.h"

namespace bitraster {

// One of the service's methods. A call has two parts, so that only an admitted one takes a thread.
struct Method {
  enum class Kind : uint8_t {
    kInstant,  // Unary, and its work never waits.
    kUnary,
    kStream,
    kFit,
  };
  // Fills in the call's first message, and resizes the claim to the memory that it takes.
  using Parse = absl::FunctionRef<absl::Status(google::protobuf::Message&, HostClaim&)>;
  // The rest of a call. Until it is destroyed, it holds the request and the call's lease.
  using Work = absl::AnyInvocable<absl::Status(MessageStream&)>;

  const char* name;
  Kind kind;
  // Admits the call, or refuses it, without waiting. `call` must outlive the result.
  absl::StatusOr<Work> (*admit)(Engine& engine, const Call& call, Parse parse);

  bool streams() const { return kind == Kind::kStream || kind == Kind::kFit; }
  Call::Priority priority() const {
    return kind == Kind::kFit ? Call::Priority::kFit : Call::Priority::kCall;
  }
  // What a call ends with if its client sends no message at all.
  absl::Status EmptyCallStatus() const;
};

std::span<const Method> Methods();

}  // namespace bitraster

#endif  // ENGINE_HANDLERS_H_
