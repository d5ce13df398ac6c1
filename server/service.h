// The gRPC handlers: receive, delegate, send, record.

#ifndef SERVER_SERVICE_H_
#define SERVER_SERVICE_H_

#include "bitraster/v1/service.grpc.pb.h"
#include "server/access.h"
#include "server/call_threads.h"
#include "server/handlers.h"

namespace bitraster {

// Unary calls arrive as callbacks, so that a flood of them is refused without taking a thread each.
class Service final
    : public v1::RendererService::WithCallbackMethod_Render<
          v1::RendererService::WithCallbackMethod_Backward<v1::RendererService::Service>> {
 public:
  Service(Engine& engine, const Access& access) : engine_(engine), access_(access) {}

  grpc::ServerUnaryReactor* Render(grpc::CallbackServerContext* context,
                                   const v1::RenderRequest* request,
                                   v1::RenderResponse* response) override;
  grpc::ServerUnaryReactor* Backward(grpc::CallbackServerContext* context,
                                     const v1::BackwardRequest* request,
                                     v1::BackwardResponse* response) override;
  grpc::Status RenderStream(
      grpc::ServerContext* context,
      grpc::ServerReaderWriter<v1::RenderStreamResponse, v1::RenderStreamRequest>* stream) override;
  grpc::Status BackwardStream(grpc::ServerContext* context,
                              grpc::ServerReaderWriter<v1::BackwardStreamResponse,
                                                       v1::BackwardStreamRequest>* stream) override;
  grpc::Status Optimize(
      grpc::ServerContext* context,
      grpc::ServerReaderWriter<v1::OptimizeResponse, v1::OptimizeRequest>* stream) override;
  grpc::Status CheckDeterminism(grpc::ServerContext* context,
                                const v1::CheckDeterminismRequest* request,
                                v1::CheckDeterminismResponse* response) override;
  grpc::Status GetServerInfo(grpc::ServerContext* context, const v1::GetServerInfoRequest* request,
                             v1::GetServerInfoResponse* response) override;

 private:
  grpc::Status Handle(const char* method, grpc::ServerContext& context,
                      absl::FunctionRef<absl::Status(Call&)> handler);
  template <typename Request, typename Response>
  grpc::ServerUnaryReactor* HandleUnary(const char* method, grpc::CallbackServerContext& context,
                                        const Request& request, Response& response);
  absl::StatusOr<Call> Begin(const grpc::ServerContextBase& context) const;
  grpc::Status End(const char* method, grpc::ServerContextBase& context, absl::Time start,
                   const absl::Status& status);
  void LogFailure(const char* method, grpc::ServerContextBase& context, const absl::Status& status);

  Engine& engine_;
  const Access& access_;
  std::atomic<int64_t> failure_count_ = 0;
  CallThreads threads_;
};

}  // namespace bitraster

#endif  // SERVER_SERVICE_H_
