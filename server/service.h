// The gRPC service.

#ifndef SERVER_SERVICE_H_
#define SERVER_SERVICE_H_

#include <grpcpp/impl/service_type.h>

#include <deque>

#include "engine/engine.h"
#include "server/access.h"
#include "server/call_log.h"
#include "server/call_threads.h"
#include "server/idle_calls.h"

namespace bitraster {

inline constexpr char kServiceName[] = "bitraster.v1.RendererService";

// The generated service would read a unary call's whole request before it let us see the call. This
// one takes every method as a stream of raw messages, which is the same on the wire. So a call with
// no token, or with no room, is refused on its headers alone.
class Service final : public grpc::Service {
 public:
  Service(Engine& engine, const Access& access);

 private:
  friend class GrpcCall;

  Engine& engine_;
  const Access& access_;
  std::deque<std::string> paths_;  // gRPC keeps pointers to these.
  CallLog log_;
  IdleCalls idle_calls_;
  CallThreads threads_;
};

}  // namespace bitraster

#endif  // SERVER_SERVICE_H_
