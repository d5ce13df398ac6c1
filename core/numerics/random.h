// Counter-based random numbers that need elementary functions. hash.h has the others.

#ifndef CORE_NUMERICS_RANDOM_H_
#define CORE_NUMERICS_RANDOM_H_

#include "core/numerics/elementary.h"
#include "core/numerics/hash.h"

namespace bitraster {

// Standard normal (Box and Muller 1958). The radius has 32 bits of its own, which is what bounds
// the tails.
BR_HD float RandomNormal(uint64_t seed, uint64_t step, uint64_t index) {
  const uint64_t bits = RandomBits(seed, step, index);
  const float uniform = ToFloat(static_cast<int64_t>(bits >> 32) + 1) * 0x1p-32f;
  const float degrees = ToFloat(static_cast<int>(bits & 0xffffff)) * (360 * 0x1p-24f);
  return Sqrt(Abs(2 * Log(uniform))) * SinCosDegrees(degrees).cos;
}

}  // namespace bitraster

#endif  // CORE_NUMERICS_RANDOM_H_
