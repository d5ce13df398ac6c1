// Roots and reciprocals of numbers from 2^-100 to 2^100, for the innermost loops.
//
// They are IEEE 754's results. On a GPU they leave out the branch that other numbers need: one
// Newton step on its estimate rounds correctly (Markstein 1990), as the tests check for every
// significand.

#ifndef CORE_NUMERICS_MODERATE_H_
#define CORE_NUMERICS_MODERATE_H_

#include "core/numerics/scalar.h"

namespace bitraster {

BR_HD float ModerateSqrt(float x) {
#ifdef __CUDA_ARCH__
  float estimate;
  asm("rsqrt.approx.ftz.f32 %0, %1;" : "=f"(estimate) : "f"(x));
  const float root = x * estimate;
  return Fma(Fma(-root, root, x), 0.5f * estimate, root);
#else
  return Sqrt(x);
#endif
}

BR_HD float ModerateReciprocal(float x) {
#ifdef __CUDA_ARCH__
  float estimate;
  asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(estimate) : "f"(x));
  return Fma(estimate, Fma(-x, estimate, 1), estimate);
#else
  return 1 / x;
#endif
}

}  // namespace bitraster

#endif  // CORE_NUMERICS_MODERATE_H_
