// What a Render or a Backward asks for, apart from its tensors.

#ifndef ENGINE_TASK_H_
#define ENGINE_TASK_H_

#include "bitraster/v1/service.pb.h"
#include "core/pipeline/execution.h"
#include "engine/cutter.h"
#include "engine/downloads.h"

namespace bitraster {

class Task {
 public:
  struct Observers {
    Observer steps;    // As in ExecutionOptions. It sees nothing of a job that is cut.
    Observer results;  // Shown the outputs and the gradients at the end. It changes no kernel.
  };

  static absl::StatusOr<Task> From(const v1::RenderRequest& request);
  static absl::StatusOr<Task> From(const v1::BackwardRequest& request);

  // Within a job of `cutter`. It first forgets any earlier results. A Render's results are the
  // response's outputs.
  absl::Status Compute(Cutter& cutter, Device& device, const TensorMap& tensors,
                       v1::BackwardResponse& response, Downloads& downloads,
                       const Observers& observers = {}) const;

  Task WithFingerprintsOnly() const;

 private:
  absl::Status Deliver(Device& device, const TensorMap& outputs, const TensorMap& gradients,
                       v1::BackwardResponse& response, Downloads& downloads) const;

  Repeated<v1::Operator> operators_;
  Goal goal_;
  Repeated<v1::OutputRequest> outputs_;
  Repeated<v1::OutputRequest> gradients_;
};

void AddCounts(const std::vector<Count>& counts, v1::Report& report);

}  // namespace bitraster

#endif  // ENGINE_TASK_H_
