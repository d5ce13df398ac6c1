// Gradient descent on a plan. It knows operators only through their contract.

#ifndef CORE_OPTIMIZE_FIT_H_
#define CORE_OPTIMIZE_FIT_H_

#include "core/optimize/batch_rows.h"
#include "core/optimize/fit_state.h"
#include "core/optimize/resize.h"
#include "core/optimize/step_log.h"
#include "core/pieces/job.h"

namespace bitraster {

// Keeps the records of a turn well within the size of a message.
inline constexpr int64_t kMaxRecordedRows = 4096;

struct StepRecord {
  int64_t step;               // How many have been taken, with this one.
  std::vector<float> losses;  // Before its update, and without their weights.
  float loss;                 // Their weighted sum.
  uint64_t fingerprint;       // Of the parameters after it.
  std::vector<int32_t> rows;  // Of its mini-batch, if that has at most kMaxRecordedRows.
};

// Every method that takes the device must be called within one of its jobs. A method that fails
// leaves a state that can still be used.
class Fit {
 public:
  struct Progress {
    std::vector<StepRecord> records;
    std::vector<Count> counts;  // Of the last step.
    absl::Status status;        // If not OK, the records are those of the good steps before.
  };

  // `identity` covers the operators and `problem`; the inputs are added to it. Inputs on the
  // host are brought to the device if they fit there.
  static absl::StatusOr<Fit> Create(Device& device, Problem problem, const TensorMap& inputs,
                                    const Resources& resources, ProblemIdentity identity);

  const FitState& state() const { return state_; }
  // To a copy of an earlier state().
  void Rewind(const FitState& state) { state_ = state; }

  std::string Save(Device& device) const { return state_.Save(device, identity_).Encode(); }
  // Only before anything else has changed the state.
  absl::Status Restore(Device& device, std::string_view checkpoint, const Resources& resources);

  // An empty list leaves that setting as it is.
  absl::Status Adjust(const std::vector<float>& learning_rates, const std::vector<float>& weights);
  absl::Status Replace(const TensorMap& tensors);

  // A copy whose inputs have other sizes, as fit.proto's ResizeCommand says.
  absl::StatusOr<Fit> Resized(Device& device, const TensorMap& tensors,
                              const std::vector<RowSources>& rows,
                              const Resources& resources) const;

  // Bytes that a step takes, beyond the state.
  int64_t memory_estimate() const;

  // Takes `count` steps. `upstream` holds further gradients, by the names of their tensors. A step
  // that diverges is not taken.
  Progress Advance(Device& device, int count, const TensorMap& upstream,
                   const Resources& resources);

  // Any tensors, as the next step will compute them. If the job is cut, those with a row for each
  // view go to `sink`. `resources` have no ranks.
  absl::StatusOr<JobResults> Evaluate(Device& device, const std::vector<std::string>& names,
                                      const Resources& resources, RowSink& sink) const;
  // The inputs, as its operators will see them. Some may be on the host.
  TensorMap NextInputs(Device& device) const;

 private:
  // Makes all that depends on the shapes and the indices of the state's tensors. It adds any
  // moments that the state lacks.
  absl::Status Prepare(Device& device, const Resources& resources);
  absl::Status CheckResults(const Plan& plan) const;
  // True if it has moved any input to the device.
  bool UploadWhatFits(Device& device);
  // Steps that no densification comes between. It waits for the device once.
  Progress AdvanceInOnePlan(Device& device, int count, const TensorMap& upstream);
  absl::Status Densify(Device& device, const Densification& settings, const Resources& resources);
  // One step of a fit that is cut.
  Progress AdvanceInPieces(Device& device, const TensorMap& upstream, const Resources& resources);
  Goal GoalOfStep(const TensorMap& upstream, bool skip_missing = false) const;
  Execution QueueStep(Device& device, const std::shared_ptr<const Program>& program, StepLog& log,
                      int index);
  // The rest of a step, given its results and the rows of its mini-batch.
  void QueueUpdate(Device& device, const TensorMap& outputs, const TensorMap& gradients,
                   const std::optional<BatchRows>& rows, StepLog& log, int index);
  std::vector<Tensor> LossesOf(const TensorMap& outputs) const;
  // Densification's part in every step.
  void TrackOrPerturb(Device& device, const Densification& settings, const TensorMap& outputs,
                      const TensorMap& gradients, const StepLog& log, int index);
  absl::StatusOr<StepRecord> Review(const StepLog::Entry& entry, int64_t step) const;

  const FitSetup& setup() const { return *state_.setup; }

  Problem problem_;
  ProblemIdentity identity_;
  FitState state_;
  // Copies of a fit share them. Each is checked against its source before it is used.
  std::shared_ptr<std::deque<PieceInputs>> kept_inputs_ =
      std::make_shared<std::deque<PieceInputs>>();
};

}  // namespace bitraster

#endif  // CORE_OPTIMIZE_FIT_H_
