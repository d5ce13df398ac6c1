// Finds the chains of elementwise steps that can run as one kernel.
//
// Fusion changes no bit. A value is the same wherever it is computed. And the terms that
// elementwise steps send to a gradient are added as floats in reverse order of the steps, fused or
// not (see Context::ContinueGradient), so a chain only has to keep that order.

#ifndef CORE_PIPELINE_FUSION_H_
#define CORE_PIPELINE_FUSION_H_

#include <span>
#include <vector>

#include "core/pipeline/plan.h"

namespace bitraster {

// A chain reads at most this many tensors, its own among them, counting each use. A step that reads
// none counts as one. It bounds a kernel's arguments and its shared memory.
inline constexpr int kMaxFusedOperands = 20;

// Both vectors are indexed by step, and are empty if nothing is fused.
struct Fusion {
  // `reader_counts` and `runs_forward` are a Program's. The steps that write `gradients` stay
  // apart.
  static Fusion Find(const Plan& plan, const std::vector<bool>& runs_forward,
                     const std::vector<int>& reader_counts, const std::vector<int>& gradients);

  // Whether a later step does this one's work, so that its output is never stored.
  bool IsAbsorbed(int step) const { return !roots.empty() && roots[step] != step; }
  std::span<const int> AbsorbedBy(int root) const {
    return absorbed.empty() ? std::span<const int>() : absorbed[root];
  }

  std::vector<int> roots;                  // The last step of its chain.
  std::vector<std::vector<int>> absorbed;  // For a root: the other steps of its chain, in order.
};

}  // namespace bitraster

#endif  // CORE_PIPELINE_FUSION_H_
