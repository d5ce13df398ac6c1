// One Optimize stream. It owns its fit, so all is freed when the stream ends, however it ends.

#ifndef SERVER_FIT_SESSION_H_
#define SERVER_FIT_SESSION_H_

#include "bitraster/v1/service.pb.h"
#include "server/chunks.h"
#include "server/engine.h"

namespace bitraster {

using FitStream = MessageStream<v1::OptimizeResponse, v1::OptimizeRequest>;

absl::Status ServeFit(Engine& engine, const Call& call, FitStream& stream);

}  // namespace bitraster

#endif  // SERVER_FIT_SESSION_H_
