// A camera's intrinsics, for kernels that follow a pixel's ray.

#ifndef CORE_CAMERA_LENS_H_
#define CORE_CAMERA_LENS_H_

#include "core/numerics/vector.h"

namespace bitraster {

struct Lens {
  Vec2 focal;
  Vec2 centre;

  BR_HD static Lens Of(const float* intrinsics) {
    return {{intrinsics[0], intrinsics[1]}, {intrinsics[2], intrinsics[3]}};
  }

  BR_HD bool is_valid() const { return focal.x > 0 && focal.y > 0; }

  // Where a pixel's centre lies in camera space: at depth 1, or at any if it is orthographic.
  BR_HD Vec2 Unproject(int row, int column) const {
    return {(ToFloat(column) + 0.5f - centre.x) / focal.x,
            (ToFloat(row) + 0.5f - centre.y) / focal.y};
  }

  BR_HD Vec2 Project(Vec2 point) const {
    return {Fma(point.x, focal.x, centre.x), Fma(point.y, focal.y, centre.y)};
  }

  // The gradient of the intrinsics, from that of an unprojected `point`.
  BR_HD Vec4 UnprojectBackward(Vec2 point, Vec2 d_point) const {
    const Vec2 d_centre{-d_point.x / focal.x, -d_point.y / focal.y};
    return {d_centre.x * point.x, d_centre.y * point.y, d_centre.x, d_centre.y};
  }
};

inline constexpr const char* kBadLens = "camera.intrinsics: fx and fy must be positive";

}  // namespace bitraster

#endif  // CORE_CAMERA_LENS_H_
