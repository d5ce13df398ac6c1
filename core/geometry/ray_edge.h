// On which side a ray passes an edge, for ends that are sheared so that the ray is the axis
// x = y = 0 (Woop, Benthin and Wald 2013). The side is exact, and exactly opposite for the reversed
// edge, so a ray along an edge belongs to just one of the two shapes that share it.

#ifndef CORE_GEOMETRY_RAY_EDGE_H_
#define CORE_GEOMETRY_RAY_EDGE_H_

#include "core/numerics/vector.h"

namespace bitraster {

struct RayEdge {
  float area;  // Twice that of the triangle of the ray and the two ends, signed.
  int side;    // Of the ray, as if that were moved a little to the right, and far less downward.

  BR_HD static RayEdge Of(Vec2 a, Vec2 b) {
    const float product = a.y * b.x;  // Kahan's difference of products has the right sign.
    const float area = Fma(a.x, b.y, -product) - Fma(a.y, b.x, -product);
    const float lean = area != 0 ? area : (a.y != b.y ? a.y - b.y : b.x - a.x);
    return {area, (lean > 0 ? 1 : 0) - (lean < 0 ? 1 : 0)};
  }
};

}  // namespace bitraster

#endif  // CORE_GEOMETRY_RAY_EDGE_H_
