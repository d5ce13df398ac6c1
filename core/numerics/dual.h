// Forward-mode differentiation, for small formulas such as a camera's pose.

#ifndef CORE_NUMERICS_DUAL_H_
#define CORE_NUMERICS_DUAL_H_

#include "core/numerics/elementary.h"
#include "core/numerics/vector.h"

namespace bitraster {

// A value, and its derivative with respect to one chosen input.
struct Dual {
  float value = 0;
  float slope = 0;
};

using Dual3 = Vector3<Dual>;

BR_HD Dual operator+(Dual a, Dual b) { return {a.value + b.value, a.slope + b.slope}; }
BR_HD Dual operator-(Dual a, Dual b) { return {a.value - b.value, a.slope - b.slope}; }
BR_HD Dual operator-(Dual a) { return {-a.value, -a.slope}; }
BR_HD Dual operator*(Dual a, float s) { return {a.value * s, a.slope * s}; }
BR_HD Dual operator*(Dual a, Dual b) {
  return {a.value * b.value, Fma(a.slope, b.value, a.value * b.slope)};
}
BR_HD Dual operator/(Dual a, Dual b) {
  const float quotient = a.value / b.value;
  return {quotient, Fma(-quotient, b.slope, a.slope) / b.value};
}
BR_HD Dual Fma(Dual a, Dual b, Dual c) {
  return {Fma(a.value, b.value, c.value), (a * b).slope + c.slope};
}
BR_HD Dual Sqrt(Dual a) {
  const float root = Sqrt(a.value);
  return {root, a.slope / (2.0f * root)};
}

struct DualSinCos {
  Dual sin;
  Dual cos;
};

BR_HD DualSinCos SinCosDegrees(Dual degrees) {
  const SinCos angle = SinCosDegrees(degrees.value);
  const float slope = degrees.slope * (kPi / 180.0f);
  return {{angle.sin, angle.cos * slope}, {angle.cos, -angle.sin * slope}};
}

BR_HD Dual3 Unit(Dual3 a) {
  const Normalized n = Normalize({a.x.value, a.y.value, a.z.value});
  const Vec3 slope = n.Backward({a.x.slope, a.y.slope, a.z.slope});  // The Jacobian is symmetric.
  return {{n.unit.x, slope.x}, {n.unit.y, slope.y}, {n.unit.z, slope.z}};
}

}  // namespace bitraster

#endif  // CORE_NUMERICS_DUAL_H_
