// The point of a point, a segment or a triangle that is closest to another point.

#ifndef CORE_DISTANCE_CLOSEST_H_
#define CORE_DISTANCE_CLOSEST_H_

#include "core/numerics/dual.h"

namespace bitraster {

// A segment repeats its last corner, and a point has three alike.
using Triangle = Vector3<Vec3>;

struct Bounds {
  Vec3 low, high;

  BR_HD static Bounds Of(const Triangle& t) {
    return {Lowest(t.x, Lowest(t.y, t.z)), Highest(t.x, Highest(t.y, t.z))};
  }

  BR_HD static Bounds Empty() {
    const Vec3 far{Infinity(), Infinity(), Infinity()};
    return {far, -far};
  }

  BR_HD float LongestSide() const { return LargestMagnitude(high - low); }

  // Never more than the distance that Closest computes between things within them: each component
  // of its offset is kept within the same differences, and rounding keeps order.
  BR_HD float SquaredDistance(const Bounds& other) const {
    const Vec3 gap = Highest({}, Highest(low - other.high, other.low - high));
    return Dot(gap, gap);
  }
};

// The part of a primitive that the closest point is on, perhaps at its end.
enum class Part : uint8_t { kAB, kAC, kBC, kInside, kPoint };

BR_HD float ValueOf(float x) { return x; }
BR_HD float ValueOf(Dual x) { return x.value; }

// The corners' weights for the closest point of one part. T is float, or Dual for derivatives.
template <typename T>
BR_HD Vector3<T> WeightsOn(Part part, Vector3<T> p, const Vector3<Vector3<T>>& t, float scale) {
  if (part == Part::kPoint) return {T{1}, T{}, T{}};
  if (part == Part::kInside) {
    const Vector3<T> b = (t.y - t.x) * scale, c = (t.z - t.x) * scale, to_p = (p - t.x) * scale;
    const Vector3<T> normal = Cross(b, c);
    const T v = Dot(Cross(to_p, c), normal) / Dot(normal, normal);
    const T w = Dot(Cross(b, to_p), normal) / Dot(normal, normal);
    return {T{1} - v - w, v, w};
  }
  const Vector3<T> from = part == Part::kBC ? t.y : t.x;
  const Vector3<T> edge = ((part == Part::kAB ? t.y : t.z) - from) * scale;
  const T square = Dot(edge, edge);
  T u = ValueOf(square) > 0 ? Dot((p - from) * scale, edge) / square : T{0.5f};
  if (!(ValueOf(u) > 0)) u = T{};
  if (ValueOf(u) >= 1) u = T{1};
  if (part == Part::kBC) return {T{}, T{1} - u, u};
  return {T{1} - u, part == Part::kAB ? u : T{}, part == Part::kAB ? T{} : u};
}

struct Closest {
  float distance;  // Squared.
  Vec3 offset;     // From the closest point to the other.
  Vec3 weights;
  Part part;
  float scale;  // Brings the primitive's size to about 1, so that no unit of length matters.

  // `corners` is 1, 2 or 3.
  BR_HD static Closest Find(Vec3 p, const Triangle& t, int corners) {
    if (corners == 1) return {Dot(p - t.x, p - t.x), p - t.x, {1, 0, 0}, Part::kPoint, 1};
    const Bounds bounds = Bounds::Of(t);
    const float scale = UnitScale(bounds.LongestSide());
    const auto on = [&](Part part) {
      const Vec3 w = WeightsOn(part, p, t, scale);
      // From a corner that has weight: at a corner this is exact, so that neighbours tie there.
      const Vec3 base = w.x > 0 ? t.x : (w.y > 0 ? t.y : t.z);
      const Vec3 free = Fma(t.z - base, -w.z, Fma(t.y - base, -w.y, p - base));
      const Vec3 offset = Lowest(p - bounds.low, Highest(p - bounds.high, free));
      return Closest{Dot(offset, offset), offset, w, part, scale};
    };
    Closest best = on(Part::kAB);
    if (corners == 2) return best;
    const Closest ac = on(Part::kAC), bc = on(Part::kBC), inside = on(Part::kInside);
    if (ac.distance < best.distance) best = ac;
    if (bc.distance < best.distance) best = bc;
    // A sliver's weights are noise, so the inside must also be no farther than the edges.
    const Vec3 w = inside.weights;
    return w.x >= 0 && w.y >= 0 && w.z >= 0 && inside.distance <= best.distance ? inside : best;
  }
};

}  // namespace bitraster

#endif  // CORE_DISTANCE_CLOSEST_H_
