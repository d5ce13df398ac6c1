// Which of a piece's values and gradients are final. When pieces run one after another, a merge
// lacks the later pieces, and the steps that depend on it are left for a later run.

#ifndef CORE_PIPELINE_READINESS_H_
#define CORE_PIPELINE_READINESS_H_

#include <vector>

#include "core/pipeline/program.h"

namespace bitraster {

// Steps are those that run, so a chain of fused steps goes by its last.
class Readiness {
 public:
  explicit Readiness(const Program& program);

  bool HasValue(int id) const { return values_[id] == State::kFinal; }
  bool HasGradient(int id) const { return !lacks_gradient_[id]; }
  // Whether everything so far was final.
  bool is_complete() const { return is_complete_; }

  // Each of these says whether to run the step, and takes note if not.
  bool BeginForward(int step);
  bool BeginBackward(int step);
  // For a step that ran with an incomplete merge.
  void DoubtOutputs(int step);
  void DoubtGradients(int step);
  void DoubtGradient(int id);

 private:
  // A provisional tensor exists, but its elements are wrong.
  enum class State : uint8_t { kFinal, kProvisional, kAbsent };

  std::vector<const Plan::Step*> ChainOf(int step) const;

  const Program& program_;
  std::vector<State> values_;
  std::vector<bool> lacks_gradient_;
  std::vector<bool> was_skipped_;
  bool is_complete_ = true;
};

}  // namespace bitraster

#endif  // CORE_PIPELINE_READINESS_H_
