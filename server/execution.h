// The way of a Render or a Backward through the engine, whatever carried it.

#ifndef SERVER_EXECUTION_H_
#define SERVER_EXECUTION_H_

#include "core/device/status_macros.h"
#include "server/engine.h"

namespace bitraster {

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
                     Response& response, const Receive& receive) {
  return Prepare(engine, call, worker, request, receive,
                 [&](const Task& task, const Inputs& inputs) {
                   v1::BackwardResponse computed;
                   const auto job = [&](Device& device) -> absl::Status {
                     const TensorMap tensors = worker.Upload(inputs);
                     BR_RETURN_IF_ERROR(task.Compute(worker, device, tensors, computed));
                     engine.auditor().Consider(worker, task, tensors,
                                               request.options().schedule_seed(), computed);
                     return absl::OkStatus();
                   };
                   absl::Status status =
                       worker.RunJob(call, request.options(), *computed.mutable_report(), job);
                   MoveResults(std::move(computed), response);
                   return status;
                 });
}

}  // namespace bitraster

#endif  // SERVER_EXECUTION_H_
