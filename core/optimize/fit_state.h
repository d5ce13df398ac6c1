// All that a fit's next step depends on, beyond its problem.

#ifndef CORE_OPTIMIZE_FIT_STATE_H_
#define CORE_OPTIMIZE_FIT_STATE_H_

#include <set>

#include "core/optimize/checkpoint.h"
#include "core/optimize/optimizer.h"

namespace bitraster {

// Digests of a problem's parts, under the names that errors give them. A checkpoint can be restored
// only into a problem with the same digests.
using ProblemIdentity = std::map<std::string, std::string>;

struct FitSetup;

// Tensors never change, so a copy is cheap and stays as it was.
struct FitState {
  int64_t step = 0;
  TensorMap tensors;                       // Every input.
  std::map<std::string, Moments> moments;  // Of each parameter.
  std::set<std::string> replaced;          // Other inputs that are no longer the problem's.
  std::set<std::string> resized;           // Any inputs whose shapes or indices may differ too.
  std::vector<float> learning_rates;
  std::vector<float> weights;
  Tensor statistics;  // [N, 2] sums that densification has gathered since it last acted, if any.
  // Of the last step in pieces and the changes since, for ranks to compare.
  uint64_t fingerprint = 0;
  std::shared_ptr<const FitSetup> setup;

  // Gives an input a value of any shape. A parameter's moments are left to the caller.
  void Resize(const std::string& name, Tensor value);

  // Bytes of the tensors that steps and commands change, which a checkpoint holds.
  int64_t changing_size() const;

  // Bytes that it holds on the device, with an earlier state beside it.
  int64_t held_size() const;

  Checkpoint Save(Device& device, const ProblemIdentity& identity) const;
  // Call it on the state at step 0 of the problem with `identity`. It does not check that the
  // problem accepts the tensors that were resized.
  absl::StatusOr<FitState> Restored(Device& device, const ProblemIdentity& identity,
                                    const Checkpoint& checkpoint) const;
};

}  // namespace bitraster

#endif  // CORE_OPTIMIZE_FIT_STATE_H_
