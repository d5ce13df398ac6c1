#include "server/service.h"

#include "absl/log/log.h"
#include "absl/strings/escaping.h"
#include "absl/time/clock.h"

namespace bitraster {
namespace {

constexpr char kRequestIdKey[] = "x-request-id";

template <typename Out, typename In>
class GrpcStream final : public MessageStream<Out, In> {
 public:
  GrpcStream(grpc::ServerContext& context, grpc::ServerReaderWriter<Out, In>& stream)
      : context_(context), stream_(stream) {}

  bool Read(In* message) override { return stream_.Read(message); }
  bool Write(const Out& message) override { return stream_.Write(message); }
  void Cancel() override { context_.TryCancel(); }

 private:
  grpc::ServerContext& context_;
  grpc::ServerReaderWriter<Out, In>& stream_;
};

absl::Status CheckWanted(const grpc::ServerContextBase& context) {
  if (std::chrono::system_clock::now() > context.deadline())
    return absl::DeadlineExceededError("the deadline passed");
  return context.IsCancelled() ? absl::CancelledError("the call was cancelled") : absl::OkStatus();
}

}  // namespace

grpc::ServerUnaryReactor* Service::Render(grpc::CallbackServerContext* context,
                                          const v1::RenderRequest* request,
                                          v1::RenderResponse* response) {
  return HandleUnary("Render", *context, *request, *response);
}

grpc::ServerUnaryReactor* Service::Backward(grpc::CallbackServerContext* context,
                                            const v1::BackwardRequest* request,
                                            v1::BackwardResponse* response) {
  return HandleUnary("Backward", *context, *request, *response);
}

grpc::Status Service::RenderStream(
    grpc::ServerContext* context,
    grpc::ServerReaderWriter<v1::RenderStreamResponse, v1::RenderStreamRequest>* stream) {
  return Handle("RenderStream", *context, [&](Call& call) {
    GrpcStream messages(*context, *stream);
    return ServeStream(engine_, call, messages);
  });
}

grpc::Status Service::BackwardStream(
    grpc::ServerContext* context,
    grpc::ServerReaderWriter<v1::BackwardStreamResponse, v1::BackwardStreamRequest>* stream) {
  return Handle("BackwardStream", *context, [&](Call& call) {
    GrpcStream messages(*context, *stream);
    return ServeStream(engine_, call, messages);
  });
}

grpc::Status Service::Optimize(
    grpc::ServerContext* context,
    grpc::ServerReaderWriter<v1::OptimizeResponse, v1::OptimizeRequest>* stream) {
  return Handle("Optimize", *context, [&](Call& call) {
    GrpcStream messages(*context, *stream);
    return ServeFit(engine_, call, messages);
  });
}

grpc::Status Service::CheckDeterminism(grpc::ServerContext* context,
                                       const v1::CheckDeterminismRequest* request,
                                       v1::CheckDeterminismResponse* response) {
  return Handle("CheckDeterminism", *context,
                [&](Call& call) { return ServeCheck(engine_, call, *request, *response); });
}

grpc::Status Service::GetServerInfo(grpc::ServerContext* context,
                                    const v1::GetServerInfoRequest* /*request*/,
                                    v1::GetServerInfoResponse* response) {
  return Handle("GetServerInfo", *context, [&](Call& /*call*/) {
    *response = engine_.Describe();
    return absl::OkStatus();
  });
}

grpc::Status Service::Handle(const char* method, grpc::ServerContext& context,
                             absl::FunctionRef<absl::Status(Call&)> handler) {
  const absl::Time start = absl::Now();
  absl::StatusOr<Call> call = Begin(context);
  return End(method, context, start,
             call.ok() ? Attempt([&] { return handler(*call); }) : call.status());
}

template <typename Request, typename Response>
grpc::ServerUnaryReactor* Service::HandleUnary(const char* method,
                                               grpc::CallbackServerContext& context,
                                               const Request& request, Response& response) {
  const absl::Time start = absl::Now();
  grpc::ServerUnaryReactor* reactor = context.DefaultReactor();
  absl::StatusOr<Call> call = Begin(context);
  absl::StatusOr<Engine::Place> place = call.ok() ? Admit(engine_, *call, request) : call.status();
  if (!place.ok()) {
    reactor->Finish(End(method, context, start, place.status()));
    return reactor;
  }
  threads_.Run([=, this, &context, &request, &response, call = *std::move(call),
                worker = *std::move(place)]() mutable {
    const absl::Status status =
        Attempt([&] { return ServeUnary(engine_, call, *worker, request, response); });
    worker.reset();
    reactor->Finish(End(method, context, start, status));
  });
  return reactor;
}

absl::StatusOr<Call> Service::Begin(const grpc::ServerContextBase& context) const {
  Call call{.check_wanted = [&context] { return CheckWanted(context); }};
  BR_ASSIGN_OR_RETURN(call.identity, access_.Identify(context));
  return call;
}

grpc::Status Service::End(const char* method, grpc::ServerContextBase& context, absl::Time start,
                          const absl::Status& status) {
  engine_.metrics().RecordCall(method, status.code(), absl::ToDoubleSeconds(absl::Now() - start));
  if (!status.ok()) LogFailure(method, context, status);
  return {static_cast<grpc::StatusCode>(status.code()), std::string(status.message())};
}

void Service::LogFailure(const char* method, grpc::ServerContextBase& context,
                         const absl::Status& status) {
  const auto given = context.client_metadata().find(kRequestIdKey);
  const std::string id = given == context.client_metadata().end()
                             ? absl::StrCat(getpid(), "-", ++failure_count_)
                             : std::string(given->second.data(), given->second.size());
  context.AddTrailingMetadata(kRequestIdKey, id);
  const std::string line =
      absl::StrCat("request ", Quote(id), " ", method, " ", absl::StatusCodeToString(status.code()),
                   ": ", absl::CHexEscape(status.message()));
  // These come in floods, when the server is busiest.
  if (absl::IsResourceExhausted(status) || absl::IsUnauthenticated(status) ||
      absl::IsNotFound(status)) {
    LOG_EVERY_N_SEC(WARNING, 1) << line;
    return;
  }
  LOG(WARNING) << line;
}

}  // namespace bitraster
