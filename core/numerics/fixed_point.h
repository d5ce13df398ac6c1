// The arithmetic of order-free sums.
//
// A sum first finds the largest exponent among its terms, then scales each term by it to an integer
// below 2^32, and adds those. Maximum and integer addition are associative, so the result does not
// depend on the order. For n terms the error is at most n 2^-32 times the largest term, plus the
// final rounding to float.

#ifndef CORE_NUMERICS_FIXED_POINT_H_
#define CORE_NUMERICS_FIXED_POINT_H_

#include <array>

#include "core/numerics/scalar.h"

namespace bitraster {

// More terms than this at one destination could overflow 64 bits.
inline constexpr int64_t kMaxSumTerms = int64_t{1} << 31;

// Subnormals share the scale of the smallest normal numbers. NaN and Inf give kNonFiniteExponent.
template <typename Real>
BR_HD auto SumExponent(Real term) {
  return Max(BiasedExponent(term), 1u);
}

// `term` in units of 2^(largest_exponent - 158), for one term or a packet.
template <typename Real, typename Word>
BR_HD Real InFixedPointUnits(Real term, Word largest_exponent) {
  // In two steps, since one factor could overflow. Both are exact, unless the result is zero.
  return term * FloatFromBits((kNonFiniteExponent - Max(largest_exponent, 1u)) << 23) * 0x1p30f;
}

// That, rounded half to even. If any term of the sum is not finite, the result means nothing.
BR_HD int64_t ToFixedPoint(float term, uint32_t largest_exponent) {
  const float scaled = InFixedPointUnits(term, largest_exponent);
#ifdef __CUDA_ARCH__
  return __float2ll_rn(scaled);
#else
  return largest_exponent == kNonFiniteExponent ? 0 : llrintf(scaled);
#endif
}

// The sum as a float: NaN if any term was not finite, Inf if the total overflows.
BR_HD float FromFixedPoint(int64_t total, uint32_t largest_exponent) {
  if (largest_exponent == kNonFiniteExponent) return QuietNan();
  return ScaleByPowerOfTwo(ToFloat(total), static_cast<int>(largest_exponent) - 158);
}

// The order-free sums of terms(0)[k] ... terms(count - 1)[k], within one thread. Evaluates each
// twice.
template <int kSums, typename Terms>
BR_HD void SumEachInAnyOrder(int count, const Terms& terms, float (&sums)[kSums]) {
  uint32_t largest[kSums] = {};
  int64_t totals[kSums] = {};
  for (int i = 0; i < count; ++i) {
    const auto own = terms(i);
    BR_UNROLL
    for (int k = 0; k < kSums; ++k) largest[k] = Max(largest[k], SumExponent(own[k]));
  }
  for (int i = 0; i < count; ++i) {
    const auto own = terms(i);
    BR_UNROLL
    for (int k = 0; k < kSums; ++k) totals[k] += ToFixedPoint(own[k], largest[k]);
  }
  BR_UNROLL
  for (int k = 0; k < kSums; ++k) sums[k] = FromFixedPoint(totals[k], largest[k]);
}

// The same for one sum.
template <typename Term>
BR_HD float SumInAnyOrder(int count, const Term& term) {
  float sum[1];
  SumEachInAnyOrder(count, [&](int i) { return std::array{term(i)}; }, sum);
  return sum[0];
}

}  // namespace bitraster

#endif  // CORE_NUMERICS_FIXED_POINT_H_
