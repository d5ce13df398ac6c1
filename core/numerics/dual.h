// Forward-mode differentiation, for small formulas such as a camera's pose.

#ifndef CORE_NUMERICS_DUAL_H_
#define CORE_NUMERICS_DUAL_H_

#include "core/numerics/elementary.h"
#include "core/numerics/vector.h"

namespace bitraster {

// A value, and its derivative with respect to one chosen input.
struct Dual {
  float value = 0;
  float derivative = 0;
};

using Dual3 = Vector3<Dual>;

BR_HD Dual operator+(Dual a, Dual b) { return {a.value + b.value, a.derivative + b.derivative}; }
BR_HD Dual operator-(Dual a, Dual b) { return {a.value - b.value, a.derivative - b.derivative}; }
BR_HD Dual operator-(Dual a) { return {-a.value, -a.derivative}; }
BR_HD Dual operator*(Dual a, float s) { return {a.value * s, a.derivative * s}; }
BR_HD Dual operator*(Dual a, Dual b) {
  return {a.value * b.value, Fma(a.derivative, b.value, a.value * b.derivative)};
}
BR_HD Dual operator/(Dual a, Dual b) {
  const float quotient = a.value / b.value;
  return {quotient, Fma(-quotient, b.derivative, a.derivative) / b.value};
}
BR_HD Dual Fma(Dual a, Dual b, Dual c) {
  return {Fma(a.value, b.value, c.value), (a * b).derivative + c.derivative};
}
BR_HD Dual Sqrt(Dual a) {
  const float root = Sqrt(a.value);
  return {root, a.derivative / (2.0f * root)};
}
BR_HD Dual Atan(Dual a) { return {Atan(a.value), a.derivative / Fma(a.value, a.value, 1)}; }

struct DualSinCos {
  Dual sin;
  Dual cos;
};

BR_HD DualSinCos SinCosDegrees(Dual degrees) {
  const SinCos angle = SinCosDegrees(degrees.value);
  const float derivative = degrees.derivative * (kPi / 180.0f);
  return {{angle.sin, angle.cos * derivative}, {angle.cos, -angle.sin * derivative}};
}

BR_HD Dual3 Unit(Dual3 a) {
  const Normalized n = Normalize({a.x.value, a.y.value, a.z.value});
  const Vec3 derivative =
      n.Backward({a.x.derivative, a.y.derivative, a.z.derivative});  // The Jacobian is symmetric.
  return {{n.unit.x, derivative.x}, {n.unit.y, derivative.y}, {n.unit.z, derivative.z}};
}

}  // namespace bitraster

#endif  // CORE_NUMERICS_DUAL_H_
