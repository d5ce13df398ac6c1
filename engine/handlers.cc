#include "engine/handlers.h"

#include "core/base/status_macros.h"
#include "engine/chunks.h"
#include "engine/determinism.h"
#include "engine/fit_session.h"

namespace bitraster {
namespace {

absl::Status MissingRequest() {
  return absl::InvalidArgumentError("the first message must hold the request");
}

// A call's first message, with what the call holds on its account.
template <typename Message>
struct Admitted {
  static absl::StatusOr<std::unique_ptr<Admitted>> Parse(const Call& call, Method::Parse parse) {
    auto admitted = std::make_unique<Admitted>(HostClaim(call.host_account));
    BR_RETURN_IF_ERROR(parse(admitted->message, admitted->claim));
    return admitted;
  }

  template <typename Request>
  absl::Status TakeLease(Engine& engine, const Call& call, const Request& request) {
    BR_ASSIGN_OR_RETURN(worker,
                        engine.Admit(call, request, request.options(), request.graph().tensors()));
    return absl::OkStatus();
  }

  HostClaim claim;
  Message message;
  Engine::Lease worker;
};

using Receive = absl::FunctionRef<absl::Status(Inputs&)>;

absl::Status ReceiveNothing(Inputs& /*inputs*/) { return absl::OkStatus(); }

// Lets `receive` complete the inputs of `request`, and then calls `use`.
template <typename Request>
absl::Status Prepare(Engine& engine, const Call& call, Worker& worker, const Request& request,
                     Receive receive, absl::FunctionRef<absl::Status(const Task&, Inputs&)> use) {
  BR_ASSIGN_OR_RETURN(const Task task, Task::From(request));
  BR_ASSIGN_OR_RETURN(Inputs inputs, engine.Resolve(call, worker, request.graph().tensors(),
                                                    {.may_stay_on_host = true}));
  BR_RETURN_IF_ERROR(receive(inputs));
  BR_RETURN_IF_ERROR(engine.Check(inputs));
  return use(task, inputs);
}

void MoveResults(v1::BackwardResponse&& computed, v1::BackwardResponse& response) {
  response = std::move(computed);
}

void MoveResults(v1::BackwardResponse&& computed, v1::RenderResponse& response) {
  response.mutable_outputs()->Swap(computed.mutable_outputs());
  response.mutable_report()->Swap(computed.mutable_report());
  response.set_fingerprint(computed.output_fingerprint());
}

template <typename Request, typename Response>
absl::Status Execute(Engine& engine, const Call& call, Worker& worker, const Request& request,
                     Receive receive, Response& response, Downloads& downloads) {
  v1::BackwardResponse computed;
  Cutter cutter(call, worker, request.options(), &engine);
  const auto compute = [&](const Task& task, Inputs& inputs) {
    const auto job = [&](Device& device) -> absl::Status {
      const TensorMap tensors = worker.Upload(inputs);
      BR_RETURN_IF_ERROR(task.Compute(cutter, device, tensors, computed, downloads));
      engine.auditor().Consider(worker, task, tensors, request.options().schedule_seed(), computed);
      return absl::OkStatus();
    };
    return downloads.Collect([&] {
      return cutter.RunJob([&] { return inputs.cached_size(); }, job, *computed.mutable_report());
    });
  };
  BR_RETURN_IF_ERROR(Prepare(engine, call, worker, request, receive, compute));
  MoveResults(std::move(computed), response);
  return absl::OkStatus();
}

template <typename Request, typename Response>
absl::StatusOr<Method::Work> AdmitUnary(Engine& engine, const Call& call, Method::Parse parse) {
  BR_ASSIGN_OR_RETURN(auto first, Admitted<Request>::Parse(call, parse));
  BR_RETURN_IF_ERROR(first->TakeLease(engine, call, first->message));
  return [&engine, &call, first = std::move(first)](MessageStream& stream) -> absl::Status {
    Downloads downloads(call, Downloads::Form::kInMessage);
    Response response;
    BR_RETURN_IF_ERROR(
        Execute(engine, call, *first->worker, first->message, ReceiveNothing, response, downloads));
    BR_RETURN_IF_ERROR(CheckUnarySize(static_cast<int64_t>(response.ByteSizeLong())));
    return stream.Reply(response, downloads.TakeClaim());
  };
}

template <typename In, typename Out>
absl::StatusOr<Method::Work> AdmitStream(Engine& engine, const Call& call, Method::Parse parse) {
  BR_ASSIGN_OR_RETURN(auto first, Admitted<In>::Parse(call, parse));
  if (!first->message.has_request()) return MissingRequest();
  BR_RETURN_IF_ERROR(first->TakeLease(engine, call, first->message.request()));
  return [&engine, &call, first = std::move(first)](MessageStream& stream) -> absl::Status {
    Downloads downloads(call, Downloads::Form::kInChunks);
    Out head;
    BR_RETURN_IF_ERROR(Execute(
        engine, call, *first->worker, first->message.request(),
        [&](Inputs& inputs) { return ReceiveMissing<Out, In>(stream, call, inputs); },
        *head.mutable_response(), downloads));
    return SendWithChunks(stream, call, head, downloads.chunked());
  };
}

absl::StatusOr<Method::Work> AdmitFit(Engine& engine, const Call& call, Method::Parse parse) {
  BR_ASSIGN_OR_RETURN(auto first, Admitted<v1::OptimizeRequest>::Parse(call, parse));
  if (!first->message.has_start()) return MisplacedCommand();
  const v1::StartCommand& start = first->message.start();
  BR_ASSIGN_OR_RETURN(first->worker, engine.Admit(call, first->message, start.options(),
                                                  start.problem().graph().tensors()));
  return [&engine, &call, first = std::move(first)](MessageStream& stream) {
    return ServeFit(engine, call, *first->worker, stream,
                    {std::move(first->claim), std::move(first->message)});
  };
}

absl::StatusOr<Method::Work> AdmitCheck(Engine& engine, const Call& call, Method::Parse parse) {
  BR_ASSIGN_OR_RETURN(auto first, Admitted<v1::CheckDeterminismRequest>::Parse(call, parse));
  const v1::CheckDeterminismRequest& request = first->message;
  const uint32_t runs = request.runs() == 0 ? 10 : request.runs();
  if (runs > kMaxCheckedRuns)
    return absl::ResourceExhaustedError(absl::StrCat("runs: the limit is ", kMaxCheckedRuns));
  const auto admit = [&](const auto& checked) -> absl::StatusOr<Method::Work> {
    BR_RETURN_IF_ERROR(first->TakeLease(engine, call, checked));
    return [&engine, &call, &checked, runs,
            first = std::move(first)](MessageStream& stream) -> absl::Status {
      Worker* cpu = first->message.against_cpu() ? &engine.cpu() : nullptr;
      v1::CheckDeterminismResponse response;
      BR_RETURN_IF_ERROR(Prepare(engine, call, *first->worker, checked, ReceiveNothing,
                                 [&](const Task& task, Inputs& inputs) {
                                   return CheckDeterminism(call, task, inputs, runs, *first->worker,
                                                           cpu, response);
                                 }));
      return stream.Reply(response, HostClaim(call.host_account));
    };
  };
  if (request.has_render()) return admit(request.render());
  if (request.has_backward()) return admit(request.backward());
  return absl::InvalidArgumentError("give a render or a backward request to check");
}

absl::StatusOr<Method::Work> AdmitInfo(Engine& engine, const Call& call, Method::Parse parse) {
  BR_RETURN_IF_ERROR(Admitted<v1::GetServerInfoRequest>::Parse(call, parse).status());
  return [&engine, &call](MessageStream& stream) {
    return stream.Reply(engine.Describe(), HostClaim(call.host_account));
  };
}

}  // namespace

absl::Status Method::EmptyCallStatus() const {
  return kind == Kind::kFit ? absl::OkStatus() : MissingRequest();
}

std::span<const Method> Methods() {
  using enum Method::Kind;
  static constexpr Method kMethods[] = {
      {"Render", kUnary, AdmitUnary<v1::RenderRequest, v1::RenderResponse>},
      {"Backward", kUnary, AdmitUnary<v1::BackwardRequest, v1::BackwardResponse>},
      {"RenderStream", kStream, AdmitStream<v1::RenderStreamRequest, v1::RenderStreamResponse>},
      {"BackwardStream", kStream,
       AdmitStream<v1::BackwardStreamRequest, v1::BackwardStreamResponse>},
      {"Optimize", kFit, AdmitFit},
      {"CheckDeterminism", kUnary, AdmitCheck},
      {"GetServerInfo", kInstant, AdmitInfo}};
  return kMethods;
}

}  // namespace bitraster
