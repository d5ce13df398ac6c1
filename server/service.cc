#include "server/service.h"

#include <chrono>

#include "server/chunks.h"

namespace bitraster {
namespace {

template <typename Request, typename Response>
absl::Status ServeUnary(Engine& engine, const Request& request, Response& response) {
  BR_ASSIGN_OR_RETURN(Inputs inputs,
                      engine.Accept(request, request.options(), request.graph().tensors()));
  BR_RETURN_IF_ERROR(engine.Execute(request, inputs, response));
  if (response.ByteSizeLong() <= kMaxMessageSize) return absl::OkStatus();
  return absl::ResourceExhaustedError(absl::StrCat("the results take ", response.ByteSizeLong(),
                                                   " bytes, over the limit of ", kMaxMessageSize,
                                                   " for a unary call: use the streaming call"));
}

template <typename Out, typename In>
absl::Status ServeStream(Engine& engine, grpc::ServerReaderWriter<Out, In>& stream) {
  In first;
  if (!stream.Read(&first) || !first.has_request())
    return absl::InvalidArgumentError("the first message must hold the request");
  const auto& request = first.request();
  BR_ASSIGN_OR_RETURN(Inputs inputs,
                      engine.Accept(request, request.options(), request.graph().tensors()));
  BR_RETURN_IF_ERROR(ReceiveMissing(stream, inputs));
  Out head;
  auto& response = *head.mutable_response();
  BR_RETURN_IF_ERROR(engine.Execute(request, inputs, response));
  std::vector<std::string> data;
  DetachData(*response.mutable_outputs(), data);
  if constexpr (requires { response.gradients(); }) DetachData(*response.mutable_gradients(), data);
  return SendWithChunks(stream, head, data);
}

}  // namespace

grpc::Status Service::Render(grpc::ServerContext* /*context*/, const v1::RenderRequest* request,
                             v1::RenderResponse* response) {
  return Handle("Render", [&] { return ServeUnary(engine_, *request, *response); });
}

grpc::Status Service::Backward(grpc::ServerContext* /*context*/, const v1::BackwardRequest* request,
                               v1::BackwardResponse* response) {
  return Handle("Backward", [&] { return ServeUnary(engine_, *request, *response); });
}

grpc::Status Service::RenderStream(
    grpc::ServerContext* /*context*/,
    grpc::ServerReaderWriter<v1::RenderStreamResponse, v1::RenderStreamRequest>* stream) {
  return Handle("RenderStream", [&] { return ServeStream(engine_, *stream); });
}

grpc::Status Service::BackwardStream(
    grpc::ServerContext* /*context*/,
    grpc::ServerReaderWriter<v1::BackwardStreamResponse, v1::BackwardStreamRequest>* stream) {
  return Handle("BackwardStream", [&] { return ServeStream(engine_, *stream); });
}

grpc::Status Service::Optimize(grpc::ServerContext* context, FitStream* stream) {
  return Handle("Optimize", [&] { return ServeFit(engine_, *context, *stream); });
}

grpc::Status Service::GetServerInfo(grpc::ServerContext* /*context*/,
                                    const v1::GetServerInfoRequest* /*request*/,
                                    v1::GetServerInfoResponse* response) {
  return Handle("GetServerInfo", [&] {
    *response = engine_.Describe();
    return absl::OkStatus();
  });
}

grpc::Status Service::Handle(const char* method, absl::FunctionRef<absl::Status()> handler) {
  const auto start = std::chrono::steady_clock::now();
  absl::Status status;
  try {
    status = handler();
  } catch (const std::bad_alloc&) {
    status = absl::ResourceExhaustedError("the server's host is out of memory");
  }
  const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start;
  engine_.metrics().RecordCall(method, status.code(), elapsed.count());
  return {static_cast<grpc::StatusCode>(status.code()), std::string(status.message())};
}

}  // namespace bitraster
