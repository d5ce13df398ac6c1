// What a fit derives from the shapes and the indices of its tensors.

#ifndef CORE_OPTIMIZE_FIT_SETUP_H_
#define CORE_OPTIMIZE_FIT_SETUP_H_

#include "core/optimize/optimizer.h"
#include "core/pieces/division.h"

namespace bitraster {

struct FitSetup {
  struct Parameter {
    std::string name;
    int group;
    Optimizer optimizer;
  };

  const Plan& plan() const { return division.plan(); }

  Division division;
  int64_t failed_piece_count = 0;  // That of the resources that it was made with.
  std::vector<Parameter> parameters;
  int64_t batch_size = 0;  // In bytes, of the rows that a step gathers on the device.
  int64_t memory_estimate = 0;
};

}  // namespace bitraster

#endif  // CORE_OPTIMIZE_FIT_SETUP_H_
