// Rotations by quaternions (w, x, y, z) of any length.

#ifndef CORE_NUMERICS_QUATERNION_H_
#define CORE_NUMERICS_QUATERNION_H_

#include "core/numerics/vector.h"

namespace bitraster {

struct UnitQuaternion {
  float w;
  Vec3 axis;
  float inverse_length;  // Of the quaternion that it was made from; 0 if that has no direction.

  BR_HD static UnitQuaternion Of(const float* q) {
    const Vec3 axis{q[1], q[2], q[3]};
    const float largest = Max(Abs(q[0]), LargestMagnitude(axis));
    if (BiasedExponent(largest) == 0) return {1, {}, 0};
    const float scale = UnitScale(largest), w = q[0] * scale;
    const Vec3 scaled = axis * scale;
    const float inverse = 1 / Sqrt(Fma(w, w, Dot(scaled, scaled)));
    return {w * inverse, scaled * inverse, inverse * scale};
  }

  BR_HD Vec3 Rotate(Vec3 v) const { return Turn(w, v); }
  BR_HD Vec3 Unrotate(Vec3 v) const { return Turn(-w, v); }

  // The gradient of the original quaternion, from that of a small turn about its own axes.
  BR_HD Vec4 Backward(Vec3 torque) const {
    const Vec3 d_axis = Fma(torque, w, Cross(axis, torque));
    return Vec4{-Dot(axis, torque), d_axis.x, d_axis.y, d_axis.z} * (2 * inverse_length);
  }

 private:
  BR_HD Vec3 Turn(float real, Vec3 v) const {
    return Fma(Cross(axis, Fma(v, real, Cross(axis, v))), 2, v);
  }
};

}  // namespace bitraster

#endif  // CORE_NUMERICS_QUATERNION_H_
