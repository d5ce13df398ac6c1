#include "server/service.h"

#include <grpcpp/impl/server_callback_handlers.h>

#include "server/grpc_call.h"

namespace bitraster {

Service::Service(Engine& engine, const Access& access)
    : engine_(engine), access_(access), idle_calls_(engine.metrics()) {
  namespace rpc = grpc::internal;  // As the generated code uses it.
  for (const Method& method : Methods()) {
    const auto index = static_cast<int>(paths_.size());
    const std::string& path =
        paths_.emplace_back(absl::StrCat("/", kServiceName, "/", method.name));
    AddMethod(new rpc::RpcServiceMethod(path.c_str(), rpc::RpcMethod::BIDI_STREAMING, nullptr));
    MarkMethodRawCallback(index, new rpc::CallbackBidiHandler<grpc::ByteBuffer, grpc::ByteBuffer>(
                                     [this, &method](grpc::CallbackServerContext* context) {
                                       return new GrpcCall(*this, method, *context);
                                     }));
  }
}

}  // namespace bitraster
