// Gradient descent on a plan. It knows operators only through their contract.

#ifndef CORE_OPTIMIZE_FIT_H_
#define CORE_OPTIMIZE_FIT_H_

#include "core/optimize/fit_state.h"
#include "core/optimize/resize.h"
#include "core/optimize/step_log.h"
#include "core/pipeline/execution.h"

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

  struct Preview {
    TensorMap outputs;
    std::vector<Count> counts;
  };

  // Plans the operators for inputs of these types, as Plan::Create does.
  using Planner = absl::FunctionRef<absl::StatusOr<std::shared_ptr<const Plan>>(const TensorMap&)>;

  // `identity` covers the operators and `problem`; the inputs are added to it.
  static absl::StatusOr<Fit> Create(Device& device, Problem problem, const TensorMap& inputs,
                                    Planner planner, ProblemIdentity identity);

  const FitState& state() const { return state_; }
  // To a copy of an earlier state().
  void Rewind(const FitState& state) { state_ = state; }

  std::string Save(Device& device) const { return state_.Save(device, identity_).Encode(); }
  // Only before anything else has changed the state.
  absl::Status Restore(Device& device, std::string_view checkpoint, Planner planner);

  // An empty list leaves that setting as it is.
  absl::Status Adjust(const std::vector<float>& learning_rates, const std::vector<float>& weights);
  absl::Status Replace(const TensorMap& tensors);

  // A copy whose inputs have other sizes, as fit.proto's ResizeCommand says.
  absl::StatusOr<Fit> Resized(Device& device, const TensorMap& tensors,
                              const std::vector<RowSources>& rows, Planner planner) const;

  // Bytes that a step takes, beyond the state.
  int64_t memory_estimate() const;

  // Takes `count` steps. `upstream` holds further gradients, by the names of their tensors. A step
  // that diverges is not taken.
  Progress Advance(Device& device, int count, const TensorMap& upstream, Planner planner);

  // Any tensors, as the next step will compute them.
  absl::StatusOr<Preview> Evaluate(Device& device, const std::vector<std::string>& names) const;
  // The inputs, as its operators will see them.
  TensorMap NextInputs(Device& device) const;

 private:
  // Makes all that depends on the shapes and the indices of the state's tensors. It adds any
  // moments that the state lacks.
  absl::Status Prepare(Device& device, Planner planner);
  absl::Status CheckResults() const;
  // Steps that no densification comes between. It waits for the device once.
  Progress AdvanceInOnePlan(Device& device, int count, const TensorMap& upstream);
  absl::Status Densify(Device& device, const Densification& settings, Planner planner);
  absl::StatusOr<std::shared_ptr<const Program>> CompileStep(const TensorMap& upstream,
                                                             bool skip_missing = false) const;
  Execution QueueStep(Device& device, const std::shared_ptr<const Program>& program, StepLog& log,
                      int index);
  // Densification's part in every step.
  void TrackOrPerturb(Device& device, const Densification& settings, const TensorMap& outputs,
                      const TensorMap& gradients, const StepLog& log, int index);
  absl::StatusOr<StepRecord> Review(const StepLog::Entry& entry, int64_t step) const;

  const FitSetup& setup() const { return *state_.setup; }

  Problem problem_;
  ProblemIdentity identity_;
  FitState state_;
};

}  // namespace bitraster

#endif  // CORE_OPTIMIZE_FIT_H_
