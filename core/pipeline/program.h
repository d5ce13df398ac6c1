// A plan compiled for a goal: which steps run, forward and backward, and how long each tensor
// lives. Remote calls, in-process calls and fits all compile one, and run it with an Execution.

#ifndef CORE_PIPELINE_PROGRAM_H_
#define CORE_PIPELINE_PROGRAM_H_

#include <string>
#include <vector>

#include "core/pipeline/fusion.h"
#include "core/pipeline/plan.h"

namespace bitraster {

struct Goal {
  // The loss's gradient with respect to `tensor`: the one that `gradient` names, or else `given`,
  // or else `fill` everywhere.
  struct Upstream {
    std::string tensor;
    std::string gradient;
    Tensor given;
    float fill = 1;
  };

  std::vector<std::string> outputs;
  std::vector<Upstream> upstream;
  std::vector<std::string> gradients;
  // Leaves out a gradient that does not exist, which is otherwise an error.
  bool skip_missing_gradients = false;
};

// Vectors are indexed by tensor id, or by step.
struct Program {
  struct Seed {
    int tensor;
    int gradient;  // -1 if it has no name.
    Tensor given;
    float fill;
  };

  static absl::StatusOr<std::shared_ptr<const Program>> Compile(std::shared_ptr<const Plan> plan,
                                                                const Goal& goal);

  // For one of `outputs`.
  bool IsReadByAStep(int id) const { return reader_counts[id] > 2; }

  std::shared_ptr<const Plan> plan;
  std::vector<int> outputs;
  std::vector<Seed> seeds;
  std::vector<int> gradients;

  std::vector<bool> needed;        // The tensor is computed.
  std::vector<bool> has_gradient;  // It lies on a path from a seed to a wanted gradient.
  std::vector<bool> runs_forward;
  std::vector<bool> runs_backward;
  std::vector<int> last_reader;  // The step after whose Forward it is freed; -1 if it is kept.
  // How many inputs of the steps that run it fills. A caller who sees it counts as two.
  std::vector<int> reader_counts;
  std::vector<int> value_masks;  // The face ids outside which nothing reads it, or -1.
  std::vector<std::vector<int>> prepared_beside;  // The later steps whose Prepare runs beside it.
  Fusion fusion;
  int64_t memory_estimate = 0;  // Bytes beyond the inputs.
  int64_t merge_estimate = 0;   // For a piece: bytes beyond those, for merging with the others.
};

}  // namespace bitraster

#endif  // CORE_PIPELINE_PROGRAM_H_
