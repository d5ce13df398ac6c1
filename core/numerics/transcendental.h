// The functions that array programs offer beyond those of elementary.h, for every float. They too
// use IEEE operations alone. docs/arrays.md gives their errors.

#ifndef CORE_NUMERICS_TRANSCENDENTAL_H_
#define CORE_NUMERICS_TRANSCENDENTAL_H_

#include <bit>

#include "core/numerics/elementary.h"

namespace bitraster {

BR_HD bool IsNan(float x) { return x != x; }
BR_HD bool HasSignBit(float x) { return (BitsOf(x) & kSignBit) != 0; }
BR_HD float WithSignOf(float magnitude, float x) {
  return FloatFromBits((BitsOf(magnitude) & ~kSignBit) | (BitsOf(x) & kSignBit));
}

namespace transcendental_internal {

inline constexpr float kRounder = 0x1.8p23f;  // Adding it leaves an integer in the lowest bits.

// e^x as (1 + fraction) 2^twos.
struct SplitPower {
  float fraction;
  int twos;
};

BR_HD SplitPower SplitExp(float x) {
  namespace internal = elementary_internal;
  const float rounded = Fma(x, kLog2E, kRounder);
  const float n = rounded - kRounder;
  return {internal::Expm1Reduced(Fma(-n, internal::kLn2Low, Fma(-n, internal::kLn2High, x))),
          static_cast<int16_t>(BitsOf(rounded))};
}

// An angle as quarter_turns pi/2 + rest, modulo whole turns, with |rest| at most about pi/4.
struct ReducedAngle {
  int quarter_turns;
  float rest;
};

// Payne and Hanek 1983, for a finite |x| of at least 2. x is an integer times a power of two, so
// only a window of the bits of 2/pi can affect x 2/pi modulo 4.
BR_HD_RARE inline ReducedAngle ReduceLargeAngle(float x) {
  using Wide = unsigned __int128;
  constexpr Wide kFirstBits = Wide{0xa2f9836e4e441529ull} << 64 | 0xfc2757d1f534ddc0ull;
  constexpr Wide kNextBits = Wide{0xdb6295993c439041ull} << 64 | 0xfe5163abdebbc561ull;
  const uint32_t integer = (BitsOf(x) & 0x7fffffu) | 0x800000u;
  const int skipped =
      static_cast<int>(BiasedExponent(x)) - 152;  // Leaves two bits before the point.
  const Wide window =
      skipped <= 0 ? kFirstBits >> -skipped : kFirstBits << skipped | kNextBits >> (128 - skipped);
  const Wide turns = window * integer;
  const int quarter_turns = static_cast<int>((turns + (Wide{1} << 125)) >> 126);
  const auto fraction = static_cast<int64_t>(static_cast<uint64_t>(turns >> 62));
  const auto rest = static_cast<float>(static_cast<double>(fraction) * 0x1.921fb54442d18p-64);
  return x < 0 ? ReducedAngle{-quarter_turns, -rest} : ReducedAngle{quarter_turns, rest};
}

// Cody and Waite 1980: pi/2 in three parts, which are enough while the multiple is small.
BR_HD ReducedAngle ReduceAngle(float x) {
  if (!(Abs(x) < 0x1p15f)) return IsFinite(x) ? ReduceLargeAngle(x) : ReducedAngle{0, QuietNan()};
  const float rounded = Fma(x, 2 / kPi, kRounder);
  const float n = rounded - kRounder;
  return {static_cast<int>(BitsOf(rounded) & 3),
          Fma(-n, -0x1.ee59dap-50f, Fma(-n, -0x1.777a5cp-25f, Fma(-n, 0x1.921fb6p0f, x)))};
}

// x^y for a positive, finite x and a finite y. An error in y ln x is a relative error of the
// result, so that product needs more bits than a float has.
BR_HD float PositivePower(float x, float y) {
  constexpr double kLn2 = 0.6931471805599453;
  constexpr uint64_t kSqrtHalfBits = 0x3fe6a09e667f3bcdull;
  const auto bits = std::bit_cast<uint64_t>(static_cast<double>(x));
  // x = m 2^n with m in [sqrt(1/2), sqrt(2)), and ln m = 2 atanh(s).
  const int64_t n = static_cast<int64_t>(bits - kSqrtHalfBits) >> 52;
  const auto m = std::bit_cast<double>(bits - (static_cast<uint64_t>(n) << 52));
  const double s = (m - 1) / (m + 1);
  double series = 0;
  BR_UNROLL
  for (int k = 13; k >= 1; k -= 2) series = series * (s * s) + 2.0 / k;
  // Past these bounds every float result is 0 or infinite.
  const double exponent = Clamp(y * (static_cast<double>(n) * kLn2 + s * series), -110.0, 90.0);
  const double twos = rint(exponent * (1 / kLn2));
  const double r = exponent - twos * kLn2;
  double power = 1;
  BR_UNROLL
  for (int k = 9; k >= 1; --k) power = 1 + power * r * (1.0 / k);
  const auto scale = std::bit_cast<double>(static_cast<uint64_t>(twos + 1023) << 52);
  return static_cast<float>(power * scale);
}

}  // namespace transcendental_internal

// Without a branch, a GPU overlaps the work on a thread's elements. A NaN comes through both.
BR_HD float BranchlessExp(float x) {
  const auto [fraction, twos] = transcendental_internal::SplitExp(Min(Max(x, -104.0f), 89.0f));
  return (1 + fraction) * PowerOfTwo(twos >> 1) * PowerOfTwo(twos - (twos >> 1));
}

// e^x - 1, for |x| < 87.
BR_HD float BranchlessExpm1(float x) {
  const auto [fraction, twos] = transcendental_internal::SplitExp(x);
  return Fma(PowerOfTwo(twos), fraction, PowerOfTwo(twos) - 1);
}

BR_HD SinCos SinCosRadians(float x) {
  using elementary_internal::Horner;
  const auto [quarter_turns, r] = transcendental_internal::ReduceAngle(x);
  const float r2 = r * r;
  const float s = Fma(r * r2, Horner(r2, -1.0f / 6, 1.0f / 120, -1.0f / 5040, 1.0f / 362880), r);
  const float c = Horner(r2, 1.0f, -0.5f, 1.0f / 24, -1.0f / 720, 1.0f / 40320, -1.0f / 3628800);
  const SinCos turned = (quarter_turns & 1) != 0 ? SinCos{c, -s} : SinCos{s, c};
  return (quarter_turns & 2) != 0 ? SinCos{-turned.sin, -turned.cos} : turned;
}

// ln(1 + x). The quotient makes up for the rounding of the sum (Goldberg 1991, theorem 4).
BR_HD_RARE inline float Log1p(float x) {
  const float sum = 1 + x;
  if (sum == 1) return x;
  return x < 0x1p24f ? Log(sum) * (x / (sum - 1)) : Log(x);
}

// With the signed zeros and the infinities of C's atan2.
BR_HD_RARE inline float Atan2(float y, float x) {
  if (IsNan(x) || IsNan(y)) return QuietNan();
  const float ratio = y == 0 ? 0 : (Abs(y) == Abs(x) ? 1 : Abs(y / x));
  return WithSignOf(HasSignBit(x) ? kPi - Atan(ratio) : Atan(ratio), y);
}

// With the special cases of C's pow. A negative x needs a whole y.
BR_HD_RARE inline float Power(float x, float y) {
  if (y == 2) return x * x;
  if (y == 1) return x;
  if (y == 0 || x == 1 || (x == -1 && Abs(y) == Infinity())) return 1;
  const bool is_whole = Floor(y) == y;
  if (IsNan(x) || IsNan(y) || (x < 0 && IsFinite(x) && !is_whole)) return QuietNan();
  const float size = x != 0 && IsFinite(x) && IsFinite(y)
                         ? transcendental_internal::PositivePower(Abs(x), y)
                         : ((Abs(x) > 1) == (y > 0) ? Infinity() : 0);
  const bool is_odd = is_whole && Floor(y / 2) != y / 2;
  return is_odd ? WithSignOf(size, x) : size;
}

// x - y floor(x / y), with the sign of y, as in Python. IEEE 754 defines fmod exactly.
BR_HD_RARE inline float Remainder(float x, float y) {
  const float rest = fmodf(x, y);
  if (rest == 0) return WithSignOf(0, y);
  return (rest < 0) != (y < 0) ? rest + y : rest;
}

}  // namespace bitraster

#endif  // CORE_NUMERICS_TRANSCENDENTAL_H_
