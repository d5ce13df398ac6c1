// Gives a fit's tensors other sizes, and carries their moments to the new rows.

#ifndef CORE_OPTIMIZE_RESIZE_H_
#define CORE_OPTIMIZE_RESIZE_H_

#include "core/optimize/fit_state.h"

namespace bitraster {

// fit.proto documents it.
struct RowSources {
  std::string tensor;
  int64_t axis = 0;
  std::string sources;
};

// As fit.proto's ResizeCommand says, except that moments which start at 0 are left absent. It does
// not check that the problem accepts the result.
absl::StatusOr<FitState> ResizeState(Device& device, const FitState& state,
                                     const TensorMap& tensors, const std::vector<RowSources>& rows);

}  // namespace bitraster

#endif  // CORE_OPTIMIZE_RESIZE_H_
