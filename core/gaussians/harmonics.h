// Colours that depend on the direction of view, as real spherical harmonics.

#ifndef CORE_GAUSSIANS_HARMONICS_H_
#define CORE_GAUSSIANS_HARMONICS_H_

#include "core/numerics/dual.h"

namespace bitraster {

inline constexpr int kMaxDegree = 4;
inline constexpr int kMaxHarmonics = (kMaxDegree + 1) * (kMaxDegree + 1);

// Calls take(k, value) for each harmonic up to `degree`, in a unit direction of floats or of Duals.
template <typename T, typename Take>
BR_HD void ForEachHarmonic(int degree, Vector3<T> direction, const Take& take) {
  const auto [x, y, z] = direction;
  take(0, T{0.28209479f});
  if (degree < 1) return;
  take(1, y * -0.48860251f);
  take(2, z * 0.48860251f);
  take(3, x * -0.48860251f);
  if (degree < 2) return;
  // The real and imaginary parts of (x + i y)^m carry the azimuth.
  const T z2 = z * z, cos2 = x * x - y * y, sin2 = x * y * 2;
  take(4, sin2 * 0.54627422f);
  take(5, y * z * -1.09254843f);
  take(6, (z2 * 3 - T{1}) * 0.31539157f);
  take(7, x * z * -1.09254843f);
  take(8, cos2 * 0.54627422f);
  if (degree < 3) return;
  const T cos3 = x * cos2 - y * sin2, sin3 = x * sin2 + y * cos2;
  const T order1 = (z2 * 5 - T{1}) * -0.45704580f;
  take(9, sin3 * -0.59004359f);
  take(10, sin2 * z * 1.44530572f);
  take(11, y * order1);
  take(12, z * (z2 * 5 - T{3}) * 0.37317633f);
  take(13, x * order1);
  take(14, cos2 * z * 1.44530572f);
  take(15, cos3 * -0.59004359f);
  if (degree < 4) return;
  const T first = z * (z2 * 7 - T{3}) * -0.66904654f, second = (z2 * 7 - T{1}) * 0.47308735f;
  take(16, (x * sin3 + y * cos3) * 0.62583574f);
  take(17, sin3 * z * -1.77013077f);
  take(18, sin2 * second);
  take(19, y * first);
  take(20, (z2 * (z2 * 35 - T{30}) + T{3}) * 0.10578555f);
  take(21, x * first);
  take(22, cos2 * second);
  take(23, cos3 * z * -1.77013077f);
  take(24, (x * cos3 - y * sin3) * 0.62583574f);
}

// One Gaussian's coefficients.
struct Harmonics {
  const float* coefficients;  // [K, channels].
  int degree;
  int channels;

  BR_HD Vec4 Color(Vec3 direction, ChannelGroup group) const {
    Vec4 sum{0.5f, 0.5f, 0.5f, 0.5f};
    ForEachHarmonic(degree, direction, [&](int k, float value) {
      sum = Fma(group.Load(coefficients, k), value, sum);
    });
    const auto at = [&](int c) { return c < group.count() ? Max(0.0f, sum[c]) : 0.0f; };
    return {at(0), at(1), at(2), at(3)};
  }

  // What one group of channels adds to the direction's gradient. `d_sum` is zero where the colour
  // was clamped.
  BR_HD Vec3 DirectionBackward(Vec3 direction, ChannelGroup group, Vec4 d_sum) const {
    float weights[kMaxHarmonics] = {};
    ForEachHarmonic(degree, direction, [&](int k, float /*value*/) {
      weights[k] = DotPlus(group.Load(coefficients, k), d_sum, 0);
    });
    const auto along = [&](Vec3 step) {
      float total = 0;
      const Dual3 varied{{direction.x, step.x}, {direction.y, step.y}, {direction.z, step.z}};
      ForEachHarmonic(degree, varied,
                      [&](int k, Dual value) { total = Fma(weights[k], value.derivative, total); });
      return total;
    };
    return {along({1, 0, 0}), along({0, 1, 0}), along({0, 0, 1})};
  }
};

}  // namespace bitraster

#endif  // CORE_GAUSSIANS_HARMONICS_H_
