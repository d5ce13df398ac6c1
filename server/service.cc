#include "server/service.h"

#include "absl/log/log.h"
#include "absl/strings/escaping.h"
#include "absl/time/clock.h"
#include "server/chunks.h"
#include "server/determinism.h"

namespace bitraster {
namespace {

constexpr char kRequestIdKey[] = "x-request-id";

void MoveResults(v1::BackwardResponse&& computed, v1::BackwardResponse& response) {
  response = std::move(computed);
}

void MoveResults(v1::BackwardResponse&& computed, v1::RenderResponse& response) {
  response.mutable_outputs()->Swap(computed.mutable_outputs());
  response.mutable_report()->Swap(computed.mutable_report());
  response.set_fingerprint(computed.output_fingerprint());
}

// Admits `request`, lets `receive` complete its inputs, and hands all to `use`.
template <typename Request, typename Receive, typename Use>
absl::Status Prepare(Engine& engine, const Call& call, const Request& request,
                     const Receive& receive, const Use& use) {
  BR_ASSIGN_OR_RETURN(const Engine::Place worker,
                      engine.Admit(call, request, request.options(), request.graph().tensors()));
  BR_ASSIGN_OR_RETURN(const Task task, Task::From(request));
  BR_ASSIGN_OR_RETURN(Inputs inputs, engine.Resolve(call, *worker, request.graph().tensors()));
  BR_RETURN_IF_ERROR(receive(inputs));
  BR_RETURN_IF_ERROR(inputs.Check());
  return use(*worker, task, inputs);
}

absl::Status ReceiveNothing(Inputs& /*inputs*/) { return absl::OkStatus(); }

// The call keeps its place until `send` has returned, since until then it holds its results.
template <typename Request, typename Response, typename Receive, typename Send>
absl::Status Execute(Engine& engine, const Call& call, const Request& request, Response& response,
                     const Receive& receive, const Send& send) {
  return Prepare(engine, call, request, receive,
                 [&](Worker& worker, const Task& task, const Inputs& inputs) -> absl::Status {
                   v1::BackwardResponse computed;
                   BR_RETURN_IF_ERROR(worker.RunJob(
                       call, request.options(), *computed.mutable_report(),
                       [&](Device& device) -> absl::Status {
                         const TensorMap tensors = worker.Upload(inputs);
                         BR_RETURN_IF_ERROR(task.Compute(worker, device, tensors, computed));
                         engine.auditor().Consider(worker, task, tensors,
                                                   request.options().schedule_seed(), computed);
                         return absl::OkStatus();
                       }));
                   MoveResults(std::move(computed), response);
                   return send();
                 });
}

template <typename Request, typename Response>
absl::Status ServeUnary(Engine& engine, const Call& call, const Request& request,
                        Response& response) {
  return Execute(engine, call, request, response, ReceiveNothing, [&] {
    if (response.ByteSizeLong() <= kMaxMessageSize) return absl::OkStatus();
    return absl::ResourceExhaustedError(absl::StrCat("the results take ", response.ByteSizeLong(),
                                                     " bytes, over the limit of ", kMaxMessageSize,
                                                     " for a unary call: use the streaming call"));
  });
}

template <typename Out, typename In>
absl::Status ServeStream(Engine& engine, const Call& call,
                         grpc::ServerReaderWriter<Out, In>& stream) {
  In first;
  if (!stream.Read(&first) || !first.has_request())
    return absl::InvalidArgumentError("the first message must hold the request");
  Out head;
  auto& response = *head.mutable_response();
  return Execute(
      engine, call, first.request(), response,
      [&](Inputs& inputs) { return ReceiveMissing(stream, inputs); },
      [&] {
        std::vector<std::string> data;
        DetachData(*response.mutable_outputs(), data);
        if constexpr (requires { response.gradients(); })
          DetachData(*response.mutable_gradients(), data);
        return SendWithChunks(stream, head, data);
      });
}

absl::Status ServeCheck(Engine& engine, const Call& call,
                        const v1::CheckDeterminismRequest& request,
                        v1::CheckDeterminismResponse& response) {
  const uint32_t runs = request.runs() == 0 ? 10 : request.runs();
  if (runs > kMaxCheckedRuns)
    return absl::ResourceExhaustedError(absl::StrCat("runs: the limit is ", kMaxCheckedRuns));
  const auto check = [&](Worker& worker, const Task& task, const Inputs& inputs) {
    return CheckDeterminism(call, task, inputs, runs, worker,
                            request.against_cpu() ? &engine.cpu() : nullptr, response);
  };
  if (request.has_render()) return Prepare(engine, call, request.render(), ReceiveNothing, check);
  if (request.has_backward())
    return Prepare(engine, call, request.backward(), ReceiveNothing, check);
  return absl::InvalidArgumentError("give a render or a backward request to check");
}

absl::Status CheckWanted(const grpc::ServerContext& context) {
  if (std::chrono::system_clock::now() > context.deadline())
    return absl::DeadlineExceededError("the deadline passed");
  return context.IsCancelled() ? absl::CancelledError("the call was cancelled") : absl::OkStatus();
}

}  // namespace

grpc::Status Service::Render(grpc::ServerContext* context, const v1::RenderRequest* request,
                             v1::RenderResponse* response) {
  return Handle("Render", *context,
                [&](Call& call) { return ServeUnary(engine_, call, *request, *response); });
}

grpc::Status Service::Backward(grpc::ServerContext* context, const v1::BackwardRequest* request,
                               v1::BackwardResponse* response) {
  return Handle("Backward", *context,
                [&](Call& call) { return ServeUnary(engine_, call, *request, *response); });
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
  const absl::Status status = [&]() -> absl::Status {
    Call call{.check_wanted = [&] { return CheckWanted(context); }};
    BR_ASSIGN_OR_RETURN(call.identity, access_.Identify(context));
    try {
      return handler(call);
    } catch (const std::bad_alloc&) {
      return absl::ResourceExhaustedError("the server's host is out of memory");
    }
  }();
  engine_.metrics().RecordCall(method, status.code(), absl::ToDoubleSeconds(absl::Now() - start));
  if (!status.ok()) LogFailure(method, context, status);
  return {static_cast<grpc::StatusCode>(status.code()), std::string(status.message())};
}

void Service::LogFailure(const char* method, grpc::ServerContext& context,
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
