#include "server/service.h"

#include "absl/log/log.h"
#include "absl/strings/escaping.h"
#include "absl/time/clock.h"
#include "server/chunks.h"
#include "server/determinism.h"
#include "server/execution.h"

namespace bitraster {
namespace {

constexpr char kRequestIdKey[] = "x-request-id";

template <typename Request, typename Response>
absl::Status ServeUnary(Engine& engine, const Call& call, Worker& worker, const Request& request,
                        Response& response) {
  BR_RETURN_IF_ERROR(Execute(engine, call, worker, request, response, ReceiveNothing));
  if (response.ByteSizeLong() <= kMaxMessageSize) return absl::OkStatus();
  return absl::ResourceExhaustedError(absl::StrCat("the results take ", response.ByteSizeLong(),
                                                   " bytes, over the limit of ", kMaxMessageSize,
                                                   " for a unary call: use the streaming call"));
}

// The call keeps its place until it has sent its results, since until then it holds them.
template <typename Out, typename In>
absl::Status ServeStream(Engine& engine, const Call& call,
                         grpc::ServerReaderWriter<Out, In>& stream) {
  In first;
  if (!stream.Read(&first) || !first.has_request())
    return absl::InvalidArgumentError("the first message must hold the request");
  BR_ASSIGN_OR_RETURN(const Engine::Place worker, Admit(engine, call, first.request()));
  Out head;
  auto& response = *head.mutable_response();
  BR_RETURN_IF_ERROR(Execute(engine, call, *worker, first.request(), response,
                             [&](Inputs& inputs) { return ReceiveMissing(stream, inputs); }));
  std::vector<std::string> data;
  DetachData(*response.mutable_outputs(), data);
  if constexpr (requires { response.gradients(); }) DetachData(*response.mutable_gradients(), data);
  return SendWithChunks(stream, head, data);
}

absl::Status ServeCheck(Engine& engine, const Call& call,
                        const v1::CheckDeterminismRequest& request,
                        v1::CheckDeterminismResponse& response) {
  const uint32_t runs = request.runs() == 0 ? 10 : request.runs();
  if (runs > kMaxCheckedRuns)
    return absl::ResourceExhaustedError(absl::StrCat("runs: the limit is ", kMaxCheckedRuns));
  const auto check = [&](const auto& checked) -> absl::Status {
    BR_ASSIGN_OR_RETURN(const Engine::Place worker, Admit(engine, call, checked));
    return Prepare(engine, call, *worker, checked, ReceiveNothing,
                   [&](const Task& task, const Inputs& inputs) {
                     return CheckDeterminism(call, task, inputs, runs, *worker,
                                             request.against_cpu() ? &engine.cpu() : nullptr,
                                             response);
                   });
  };
  if (request.has_render()) return check(request.render());
  if (request.has_backward()) return check(request.backward());
  return absl::InvalidArgumentError("give a render or a backward request to check");
}

absl::Status CheckWanted(const grpc::ServerContextBase& context) {
  if (std::chrono::system_clock::now() > context.deadline())
    return absl::DeadlineExceededError("the deadline passed");
  return context.IsCancelled() ? absl::CancelledError("the call was cancelled") : absl::OkStatus();
}

absl::Status Attempt(absl::FunctionRef<absl::Status()> work) {
  try {
    return work();
  } catch (const std::bad_alloc&) {
    return absl::ResourceExhaustedError("the server's host is out of memory");
  }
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
  return Handle("RenderStream", *context,
                [&](Call& call) { return ServeStream(engine_, call, *stream); });
}

grpc::Status Service::BackwardStream(
    grpc::ServerContext* context,
    grpc::ServerReaderWriter<v1::BackwardStreamResponse, v1::BackwardStreamRequest>* stream) {
  return Handle("BackwardStream", *context,
                [&](Call& call) { return ServeStream(engine_, call, *stream); });
}

grpc::Status Service::Optimize(grpc::ServerContext* context, FitStream* stream) {
  return Handle("Optimize", *context, [&](Call& call) {
    call.priority = Call::Priority::kFit;
    return ServeFit(engine_, call, *context, *stream);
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
