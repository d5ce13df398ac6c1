// Elementary functions from IEEE operations alone, because libm and CUDA round differently.
// Each reduces its argument and sums a Taylor series; the tests hold them to a few ULPs.

#ifndef CORE_NUMERICS_ELEMENTARY_H_
#define CORE_NUMERICS_ELEMENTARY_H_

#include "core/numerics/scalar.h"

namespace bitraster {

inline constexpr float kPi = 3.14159265358979f;
inline constexpr float kLog2E = 1.44269504088896f;

namespace elementary_internal {

// ln 2 in two parts; the first has few enough bits that its multiples are exact.
inline constexpr float kLn2High = 0.693359375f;
inline constexpr float kLn2Low = -2.12194440e-4f;

// c0 + x (c1 + x (c2 + ...)).
template <typename Real, typename... Rest>
BR_HD Real Horner(Real x, float c0, Rest... rest) {
  if constexpr (sizeof...(rest) == 0) {
    return c0;
  } else {
    return Fma(Horner(x, rest...), x, c0);
  }
}

// e^r - 1, for |r| <= ln(2) / 2.
BR_HD float Expm1Reduced(float r) {
  return Fma(r * r, Horner(r, 0.5f, 1.0f / 6, 1.0f / 24, 1.0f / 120, 1.0f / 720, 1.0f / 5040), r);
}

// The bits of sqrt(1/2). A positive normal number is m 2^n with m from there to sqrt(2).
inline constexpr uint32_t kSqrtHalfBits = 0x3f3504f3u;

// ln(m 2^n), from ln m = 2 atanh(s).
template <typename Real>
BR_HD Real LogReduced(Real m, Real n) {
  const Real s = (m - 1.0f) / (m + 1.0f);
  const Real tail = s * s * Horner(s * s, 2.0f / 3, 2.0f / 5, 2.0f / 7, 2.0f / 9);
  return Fma(n, kLn2High, Fma(n, kLn2Low, Fma(s, tail, 2.0f * s)));
}

}  // namespace elementary_internal

BR_HD float Exp(float x) {
  namespace internal = elementary_internal;
  if (!(x > -104.0f)) return x < 0 ? 0.0f : QuietNan();
  if (x > 89.0f) return Infinity();
  const float n = RoundHalfEven(x * kLog2E);
  const float r = Fma(-n, internal::kLn2Low, Fma(-n, internal::kLn2High, x));
  return ScaleByPowerOfTwo(1.0f + internal::Expm1Reduced(r), static_cast<int>(n));
}

// 2^x for x <= 1, without a branch, from a least-squares fit. It is never below 2^-125.
template <typename Real>
BR_HD Real Exp2OfSmall(Real x) {
  constexpr float kRounder = 0x1.8p23f;  // Adding it leaves an integer in the lowest bits.
  const Real bounded = Max(x, -125.0f);
  const Real rounded = bounded + kRounder;
  const Real power = elementary_internal::Horner(bounded - (rounded - kRounder), 1.0f,
                                                 6.93147206e-01f, 2.40226485e-01f, 5.55032904e-02f,
                                                 9.61837325e-03f, 1.33998483e-03f, 1.53707048e-04f);
  return FloatFromBits(BitsOf(power) + (BitsOf(rounded) << 23));
}

// e^x - 1, accurate near zero.
BR_HD float Expm1(float x) {
  return Abs(x) < 0.34f ? elementary_internal::Expm1Reduced(x) : Exp(x) - 1.0f;
}

BR_HD float Log(float x) {
  namespace internal = elementary_internal;
  if (!(x > 0)) return x == 0 ? -Infinity() : QuietNan();
  if (!IsFinite(x)) return x;
  const bool subnormal = BiasedExponent(x) == 0;
  const uint32_t bits = BitsOf(subnormal ? x * 0x1p24f : x);
  const int shift = static_cast<int32_t>(bits - internal::kSqrtHalfBits) >> 23;
  return internal::LogReduced(FloatFromBits(bits - (static_cast<uint32_t>(shift) << 23)),
                              ToFloat(subnormal ? shift - 24 : shift));
}

BR_HD float Log2(float x) { return Log(x) * kLog2E; }

BR_HD float Logit(float p) { return Log(p / (1 - p)); }

// x^y, for x > 0.
BR_HD float Pow(float x, float y) { return Exp(y * Log(x)); }

BR_HD float Atan(float x) {
  // atan(a) = pi/2 + atan(-1 / a) = pi/4 + atan((a - 1) / (a + 1)), which leaves |r| <= tan(pi/8).
  const float a = Abs(x);
  const float eighths = a > 2.41421356f ? 2.0f : (a > 0.41421356f ? 1.0f : 0.0f);
  const float r = eighths == 2 ? -1 / a : (eighths == 1 ? (a - 1) / (a + 1) : a);
  const float tail = elementary_internal::Horner(r * r, -1.0f / 3, 1.0f / 5, -1.0f / 7, 1.0f / 9,
                                                 -1.0f / 11, 1.0f / 13, -1.0f / 15, 1.0f / 17);
  const float angle = Fma(eighths, kPi / 4, Fma(r * (r * r), tail, r));
  return x < 0 ? -angle : angle;
}

struct SinCos {
  float sin;
  float cos;
};

// Degrees reduce exactly, so right angles give exact zeros and ones. Accurate for |degrees| < 2^24.
BR_HD SinCos SinCosDegrees(float degrees) {
  using elementary_internal::Horner;
  const float quarter_turns = RoundHalfEven(degrees / 90.0f);
  const float r = Fma(-90.0f, quarter_turns, degrees) * (kPi / 180.0f);
  const float r2 = r * r;
  const float s = Fma(r * r2, Horner(r2, -1.0f / 6, 1.0f / 120, -1.0f / 5040, 1.0f / 362880), r);
  const float c = Horner(r2, 1.0f, -0.5f, 1.0f / 24, -1.0f / 720, 1.0f / 40320, -1.0f / 3628800);
  switch (ToInt(quarter_turns) & 3) {
    case 0:
      return {s, c};
    case 1:
      return {c, -s};
    case 2:
      return {-s, -c};
    default:
      return {-c, s};
  }
}

}  // namespace bitraster

#endif  // CORE_NUMERICS_ELEMENTARY_H_
