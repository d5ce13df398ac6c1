// Lower bounds on a squared distance, for where axis-aligned bounds are too loose.
//
// Each is never more than what Closest computes, so a search that prunes by them keeps its result.

#ifndef CORE_DISTANCE_SEPARATION_H_
#define CORE_DISTANCE_SEPARATION_H_

#include "core/distance/closest.h"

namespace bitraster {

// `gap` bounds the true distance between things within `a` and `b`, but for rounding. With `reach`
// the largest difference of their coordinates, rounding moves a gap of this file and Closest's
// offset by less than 2^-17 reach together, and twice that is taken off. Where a square could
// overflow or underflow, the result is 0.
BR_HD float SquareWithMargin(float gap, const Bounds& a, const Bounds& b) {
  const float reach = LargestMagnitude(Highest(a.high - b.low, b.high - a.low));
  const float safe = gap - 0x1p-16f * reach;
  return safe > 0x1p-50f && reach < 0x1p60f ? safe * safe : 0;
}

// From any point within `box` to `t`. The gap is the width of the empty slab between the two along
// one direction, which bounds their distance however inexact that direction is.
BR_HD float SquaredSeparation(const Bounds& box, const Triangle& t, int corners) {
  const Vec3 middle = Fma(box.low, 0.5f, box.high * 0.5f);
  const Vec3 direction = Normalize(Closest::Find(middle, t, corners).offset).unit;
  const Vec3 nearest{direction.x > 0 ? box.low.x : box.high.x,
                     direction.y > 0 ? box.low.y : box.high.y,
                     direction.z > 0 ? box.low.z : box.high.z};
  const auto from = [&](Vec3 corner) { return Dot(direction, nearest - corner); };
  return SquareWithMargin(Min(from(t.x), Min(from(t.y), from(t.z))), box, Bounds::Of(t));
}

// Bounds along the axes of one edge or face. They are tight around a bundle of slivers, such as
// part of a fan, whose axis-aligned bounds are mostly empty.
struct OrientedBounds {
  bool exists;
  Vec3 origin;
  Vector3<Vec3> axes;  // Orthonormal, or zeros.
  Bounds local;

  // The first axis follows the longest edge of `t`, and the second points to whichever corner of
  // `others` is farthest from that edge's line. `local` is left for the caller to set.
  BR_HD static OrientedBounds Along(const Triangle& t, const Triangle (&others)[2]) {
    const auto longer = [](Vec3 a, Vec3 b) {
      return LargestMagnitude(a) < LargestMagnitude(b) ? b : a;
    };
    const Vec3 along = Normalize(longer(t.y - t.x, longer(t.z - t.x, t.z - t.y))).unit;
    Vec3 normal{};
    for (const Triangle& other : others) {
      for (int k = 0; k < 3; ++k) normal = longer(normal, Cross(along, other[k] - t.x));
    }
    Vec3 across = Cross(Normalize(normal).unit, along);
    if (!(Dot(across, across) > 0.5f))
      across = Cross(Abs(along.x) < 0.7f ? Vec3{1, 0, 0} : Vec3{0, 1, 0}, along);
    across = Normalize(across).unit;
    return {true, t.x, {along, across, Cross(along, across)}, {}};
  }

  BR_HD Vec3 ToLocal(Vec3 p) const {
    return {Dot(axes.x, p - origin), Dot(axes.y, p - origin), Dot(axes.z, p - origin)};
  }

  // From `p` to any primitive that lies within these bounds and within `aligned`.
  BR_HD float SquaredDistance(Vec3 p, const Bounds& aligned) const {
    const Vec3 at = ToLocal(p);
    return SquareWithMargin(Sqrt(local.SquaredDistance({at, at})), aligned, {p, p});
  }
};

}  // namespace bitraster

#endif  // CORE_DISTANCE_SEPARATION_H_
