// How a learning rate, or a Ramp's value, changes with the step of a fit.

#ifndef CORE_ARRAYS_RATE_SCHEDULE_H_
#define CORE_ARRAYS_RATE_SCHEDULE_H_

#include <cstdint>

#include "core/arrays/settings.h"

namespace bitraster {

struct RateSchedule {
  uint64_t warmup_steps = 0;
  uint64_t decay_steps = 0;
  Decay decay = Decay::kExponential;
  float final_factor = 0;

  // What multiplies the learning rate after `step` steps.
  float Factor(int64_t step) const;
};

}  // namespace bitraster

#endif  // CORE_ARRAYS_RATE_SCHEDULE_H_
