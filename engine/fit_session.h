// One Optimize stream. It owns its fit, so all is freed when the stream ends, however it ends.

#ifndef ENGINE_FIT_SESSION_H_
#define ENGINE_FIT_SESSION_H_

#include "bitraster/v1/service.pb.h"
#include "engine/engine.h"
#include "engine/message_stream.h"

namespace bitraster {

// A message from the client, with the claim on its memory.
struct FitCommand {
  HostClaim claim;
  v1::OptimizeRequest request;
};

// Serves the commands of a fit that has been admitted to `worker`.
absl::Status ServeFit(Engine& engine, const Call& call, Worker& worker, MessageStream& stream,
                      FitCommand start);

inline absl::Status MisplacedCommand() {
  return absl::InvalidArgumentError("expected a command, with start as the first and only then");
}

}  // namespace bitraster

#endif  // ENGINE_FIT_SESSION_H_
