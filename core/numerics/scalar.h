// Scalar operations with one result on every device, signed zeros and NaN included.

#ifndef CORE_NUMERICS_SCALAR_H_
#define CORE_NUMERICS_SCALAR_H_

#include <cmath>
#include <cstdint>
#include <cstring>

#include "core/numerics/host_device.h"

namespace bitraster {

inline constexpr float kMaxFloat = 3.402823466e38f;
inline constexpr uint32_t kSignBit = 0x80000000u;
inline constexpr uint32_t kNonFiniteExponent = 255;

BR_HD uint32_t BitsOf(float x) {
  uint32_t bits;
  memcpy(&bits, &x, sizeof(bits));
  return bits;
}

BR_HD float FloatFromBits(uint32_t bits) {
  float x;
  memcpy(&x, &bits, sizeof(x));
  return x;
}

BR_HD float QuietNan() { return FloatFromBits(0x7fc00000u); }
BR_HD float Infinity() { return FloatFromBits(0x7f800000u); }
template <typename Real>
BR_HD auto BiasedExponent(Real x) {
  return (BitsOf(x) >> 23) & 0xffu;
}
BR_HD bool IsFinite(float x) { return BiasedExponent(x) != kNonFiniteExponent; }

// 2^n, for n in [-126, 127].
BR_HD float PowerOfTwo(int n) { return FloatFromBits(static_cast<uint32_t>(n + 127) << 23); }

// x * 2^n, for n in [-252, 254].
BR_HD float ScaleByPowerOfTwo(float x, int n) {
  return x * PowerOfTwo(n / 2) * PowerOfTwo(n - n / 2);
}

// A formula that also takes packets (packet.h) branches with these.
BR_HD bool AnyOf(bool test) { return test; }
BR_HD bool AllOf(bool test) { return test; }
template <typename T>
BR_HD T Where(bool test, T a, T b) {
  return test ? a : b;
}

// An integer that sorts as `x` does. Both zeros give the same key.
BR_HD uint32_t OrderedKey(float x) {
  const uint32_t bits = BitsOf(x + 0.0f);
  return (bits & kSignBit) != 0 ? ~bits : bits | kSignBit;
}

BR_HD float FloatFromOrderedKey(uint32_t key) {
  return FloatFromBits((key & kSignBit) != 0 ? key & ~kSignBit : ~key);
}

// Unlike fmin and fmax, these return `a` whenever the comparison fails.
template <typename T>
BR_HD T Min(T a, T b) {
  return b < a ? b : a;
}
template <typename T>
BR_HD T Max(T a, T b) {
  return a < b ? b : a;
}

// NaN becomes `low`, so the result is always safe to convert to an index.
template <typename T>
BR_HD T Clamp(T x, T low, T high) {
  return x > low ? (x < high ? x : high) : low;
}

template <typename T>
BR_HD void Swap(T& a, T& b) {
  const T first = a;
  a = b;
  b = first;
}

// IEEE 754 defines each of these exactly.
BR_HD float Abs(float x) { return fabsf(x); }
BR_HD double Abs(double x) { return fabs(x); }
BR_HD float Sqrt(float x) { return sqrtf(x); }
BR_HD float Floor(float x) { return floorf(x); }
BR_HD float Ceil(float x) { return ceilf(x); }
BR_HD float RoundHalfEven(float x) { return rintf(x); }
BR_HD float Fma(float a, float b, float c) {
  float result = fmaf(a, b, c);
#ifndef __CUDA_ARCH__
  // GCC would turn -fma(a, b, c) into fma(-a, b, -c), whose zero has the other sign.
  asm("" : "+x"(result));
#endif
  return result;
}

BR_HD float ToFloat(int64_t x) { return static_cast<float>(x); }
BR_HD float ToFloat(int x) { return static_cast<float>(x); }

// For an `x` that an int can hold.
BR_HD int Truncate(float x) { return static_cast<int>(x); }
// Saturates at +-2^30, where a plain cast would differ between devices.
BR_HD int ToInt(float x) { return static_cast<int>(Clamp(x, -0x1p30f, 0x1p30f)); }

template <typename T>
BR_HD T DivideRoundingUp(T a, T b) {
  return (a + b - 1) / b;
}

BR_HD int PopCount(uint32_t x) {
#ifdef __CUDA_ARCH__
  return __popc(x);
#else
  return __builtin_popcount(x);
#endif
}

// The position of the lowest bit that is set, in an `x` that is not zero.
BR_HD int LowestBit(uint32_t x) {
#ifdef __CUDA_ARCH__
  return __ffs(static_cast<int>(x)) - 1;
#else
  return __builtin_ctz(x);
#endif
}

// Calls body(position) for each bit that is set, from the lowest.
template <typename Body>
BR_HD void ForEachBit(uint32_t bits, const Body& body) {
  for (; bits != 0; bits &= bits - 1) body(LowestBit(bits));
}

}  // namespace bitraster

#endif  // CORE_NUMERICS_SCALAR_H_
