#include "core/arrays/rate_schedule.h"

#include "core/numerics/elementary.h"

namespace bitraster {

float RateSchedule::Factor(int64_t step) const {
  const auto done = static_cast<uint64_t>(step);
  if (done < warmup_steps) return static_cast<float>(done + 1) / static_cast<float>(warmup_steps);
  if (decay_steps == 0) return 1;
  const float t =
      Min(static_cast<float>(done - warmup_steps) / static_cast<float>(decay_steps), 1.0f);
  if (decay == Decay::kExponential) return Pow(final_factor, t);
  const float left = decay == Decay::kLinear ? 1 - t : 0.5f * (1 + SinCosDegrees(180 * t).cos);
  return Fma(left, 1 - final_factor, final_factor);
}

}  // namespace bitraster
