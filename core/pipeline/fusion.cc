#include "core/pipeline/fusion.h"

#include <algorithm>
#include <map>
#include <numeric>

namespace bitraster {

Fusion Fusion::Find(const Plan& plan, const std::vector<bool>& runs_forward,
                    const std::vector<int>& reader_counts, const std::vector<int>& gradients) {
  if (std::ranges::count(plan.steps, true, &Plan::Step::is_elementwise) < 2) return {};
  Fusion fusion{std::vector<int>(plan.steps.size()),
                std::vector<std::vector<int>>(plan.steps.size())};
  std::iota(fusion.roots.begin(), fusion.roots.end(), 0);

  struct Chain {
    int root = -1;
    int operand_count = 0;
    std::vector<int> reads;
  };
  // Only steps of one size can add to the same running gradient. So each size has one open chain,
  // which ends at the first step of that size that cannot join it.
  std::map<int64_t, Chain> open;
  // Whole, so that pieces of every size have the same chains, and so the same merges.
  const auto shape_of = [&](int step) { return plan.WholeType(plan.steps[step].outputs[0]).shape; };
  for (int i = static_cast<int>(plan.steps.size()) - 1; i >= 0; --i) {
    const Plan::Step& step = plan.steps[i];
    if (!step.is_elementwise || !runs_forward[i]) continue;
    const int output = step.outputs[0];
    const int operand_count = std::max(1, static_cast<int>(step.inputs.size()));
    Chain& chain = open[ElementCount(shape_of(i))];
    if (std::ranges::count(chain.reads, output) == reader_counts[output] &&
        shape_of(i) == shape_of(chain.root) && step.is_piece == plan.steps[chain.root].is_piece &&
        std::ranges::count(gradients, output) == 0 &&
        chain.operand_count + operand_count <= kMaxFusedOperands) {
      fusion.roots[i] = chain.root;
      std::vector<int>& absorbed = fusion.absorbed[chain.root];
      absorbed.insert(absorbed.begin(), i);
    } else {
      chain = {.root = i};
    }
    chain.operand_count += operand_count;
    chain.reads.insert(chain.reads.end(), step.inputs.begin(), step.inputs.end());
  }
  return fusion;
}

}  // namespace bitraster
