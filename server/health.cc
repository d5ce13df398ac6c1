#include "server/health.h"

#include <grpcpp/grpcpp.h>
#include <grpcpp/support/server_interceptor.h>

#include "absl/strings/str_cat.h"
#include "core/base/status_macros.h"
#include "server/process.h"

namespace bitraster {
namespace {

namespace intercept = grpc::experimental;

// A check holds only the name of a service.
constexpr int kMaxCheckSize = 4 << 10;

// Empties the request, which the health service then answers with INVALID_ARGUMENT.
class LargeCheckDropper final : public intercept::Interceptor {
 public:
  void Intercept(intercept::InterceptorBatchMethods* batch) override {
    if (batch->QueryInterceptionHookPoint(intercept::InterceptionHookPoints::POST_RECV_MESSAGE)) {
      auto* request = static_cast<grpc::ByteBuffer*>(batch->GetRecvMessage());
      if (request != nullptr && request->Length() > kMaxCheckSize) request->Clear();
    }
    batch->Proceed();
  }
};

class LargeCheckDropperFactory final : public intercept::ServerInterceptorFactoryInterface {
 public:
  intercept::Interceptor* CreateServerInterceptor(intercept::ServerRpcInfo* call) override {
    const std::string_view method = call->method() == nullptr ? "" : call->method();
    return method == "/grpc.health.v1.Health/Check" || method == "/grpc.health.v1.Health/Watch"
               ? new LargeCheckDropper
               : nullptr;
  }
};

}  // namespace

void RefuseLargeHealthChecks(grpc::ServerBuilder& builder) {
  std::vector<std::unique_ptr<intercept::ServerInterceptorFactoryInterface>> factories;
  factories.push_back(std::make_unique<LargeCheckDropperFactory>());
  builder.experimental().SetInterceptorCreators(std::move(factories));
}

absl::StatusOr<std::unique_ptr<grpc::Server>> ListenForHealthChecks(const std::string& address,
                                                                    int& port) {
  constexpr int kMaxMemory = 16 << 20;
  constexpr int kMaxThreads = 4;
  BR_RETURN_IF_ERROR(CheckCanListen(address, "--health_listen"));
  grpc::ServerBuilder builder;
  builder.AddListeningPort(address, grpc::InsecureServerCredentials(), &port);
  builder.AddChannelArgument(GRPC_ARG_ALLOW_REUSEPORT, 0);
  builder.AddChannelArgument(GRPC_ARG_ENABLE_PER_MESSAGE_DECOMPRESSION, 0);
  builder.SetMaxReceiveMessageSize(kMaxCheckSize);
  builder.SetResourceQuota(grpc::ResourceQuota().Resize(kMaxMemory).SetMaxThreads(kMaxThreads));
  std::unique_ptr<grpc::Server> server = builder.BuildAndStart();
  if (server != nullptr) return server;
  return absl::UnavailableError(absl::StrCat("cannot serve health checks on ", address,
                                             ": choose a free address with --health_listen"));
}

}  // namespace bitraster
