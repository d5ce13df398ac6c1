// The way of each call through the engine, whether gRPC carried it or it came from this process.

#ifndef SERVER_HANDLERS_H_
#define SERVER_HANDLERS_H_

#include "core/device/status_macros.h"
#include "server/determinism.h"
#include "server/fit_session.h"

namespace bitraster {

// The largest message in either direction. The streaming calls have no such limit.
inline constexpr int kMaxMessageSize = 256 << 20;

template <typename Request>
absl::StatusOr<Engine::Place> Admit(Engine& engine, const Call& call, const Request& request) {
  return engine.Admit(call, request, request.options(), request.graph().tensors());
}

inline absl::Status ReceiveNothing(Inputs& /*inputs*/) { return absl::OkStatus(); }

// Lets `receive` complete the inputs of `request`, and calls use(task, inputs).
template <typename Request, typename Receive, typename Use>
absl::Status Prepare(Engine& engine, const Call& call, Worker& worker, const Request& request,
                     const Receive& receive, const Use& use) {
  BR_ASSIGN_OR_RETURN(const Task task, Task::From(request));
  BR_ASSIGN_OR_RETURN(Inputs inputs, engine.Resolve(call, worker, request.graph().tensors()));
  BR_RETURN_IF_ERROR(receive(inputs));
  BR_RETURN_IF_ERROR(inputs.Check());
  return use(task, inputs);
}

inline void MoveResults(v1::BackwardResponse&& computed, v1::BackwardResponse& response) {
  response = std::move(computed);
}

inline void MoveResults(v1::BackwardResponse&& computed, v1::RenderResponse& response) {
  response.mutable_outputs()->Swap(computed.mutable_outputs());
  response.mutable_report()->Swap(computed.mutable_report());
  response.set_fingerprint(computed.output_fingerprint());
}

template <typename Request, typename Response, typename Receive>
absl::Status Execute(Engine& engine, const Call& call, Worker& worker, const Request& request,
                     Response& response, const Receive& receive, DetachedData* detached = nullptr) {
  return Prepare(
      engine, call, worker, request, receive, [&](const Task& task, const Inputs& inputs) {
        v1::BackwardResponse computed;
        const auto job = [&](Device& device) -> absl::Status {
          const TensorMap tensors = worker.Upload(inputs);
          BR_RETURN_IF_ERROR(task.Compute(worker, device, tensors, computed, nullptr, detached));
          engine.auditor().Consider(worker, task, tensors, request.options().schedule_seed(),
                                    computed);
          return absl::OkStatus();
        };
        absl::Status status =
            worker.RunJob(call, request.options(), *computed.mutable_report(), job);
        MoveResults(std::move(computed), response);
        return status;
      });
}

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
absl::Status ServeStream(Engine& engine, const Call& call, MessageStream<Out, In>& stream) {
  In first;
  if (!stream.Read(&first) || !first.has_request())
    return absl::InvalidArgumentError("the first message must hold the request");
  BR_ASSIGN_OR_RETURN(const Engine::Place worker, Admit(engine, call, first.request()));
  Out head;
  DetachedData data;
  BR_RETURN_IF_ERROR(Execute(
      engine, call, *worker, first.request(), *head.mutable_response(),
      [&](Inputs& inputs) { return ReceiveMissing(stream, inputs); }, &data));
  return SendWithChunks(stream, head, data);
}

inline absl::Status ServeCheck(Engine& engine, const Call& call,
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

inline absl::Status Attempt(absl::FunctionRef<absl::Status()> work) {
  try {
    return work();
  } catch (const std::bad_alloc&) {
    return absl::ResourceExhaustedError("the server's host is out of memory");
  }
}

}  // namespace bitraster

#endif  // SERVER_HANDLERS_H_
