// The ray that each pixel sees through a distorting lens.
//
// Such a lens bends straight edges, so moving a shape's corners would not be enough. Each system
// instead tests its shapes against these rays, and sends its gradient to them. The operator that
// writes the map passes that on to the intrinsics and the coefficients.

#ifndef CORE_CAMERA_RAY_MAP_H_
#define CORE_CAMERA_RAY_MAP_H_

#include <string>

#include "core/camera/lens_model.h"
#include "core/camera/settings.h"
#include "core/numerics/interval.h"
#include "core/parallel/image_box.h"
#include "core/pipeline/context.h"
#include "core/pipeline/declaration.h"

namespace bitraster {

// All zeros for a pixel that sees nothing: it lies beyond where the lens's model folds back, or
// nearly 90 degrees or more from the axis.
struct LensRay {
  Vec2 point;   // At depth 1 in camera space.
  Vec2 column;  // The derivatives of the image's column along the point's x and y,
  Vec2 row;     // and those of its row.

  BR_HD bool exists() const { return column.x != 0 || column.y != 0; }
};

// A rectangle at depth 1, or in the image.
struct Extent {
  Interval x, y;

  // Of the part of some camera-space points' convex hull that lies in front of the camera.
  template <int kCount>
  BR_HD static Extent Of(const Vec3 (&points)[kCount]) {
    const auto along = [&](int axis) {
      Interval slopes{Infinity(), -Infinity()}, sides = slopes;
      bool in_front = true;
      BR_UNROLL
      for (const Vec3& p : points) {
        sides = {Min(sides.low, p[axis]), Max(sides.high, p[axis])};
        in_front = in_front && p.z > 0;
        if (p.z > 0) slopes = {Min(slopes.low, p[axis] / p.z), Max(slopes.high, p[axis] / p.z)};
      }
      // Towards depth 0, the slope runs to infinity on each side of the axis that the hull reaches.
      return Interval{in_front || sides.low > 0 ? slopes.low : -Infinity(),
                      in_front || sides.high < 0 ? slopes.high : Infinity()};
    };
    return {along(0), along(1)};
  }

  BR_HD bool empty() const { return x.empty() || y.empty(); }
  BR_HD Extent Within(Extent other) const { return {x.Within(other.x), y.Within(other.y)}; }
};

// What one view needs to find the pixels that a shape may cover.
struct LensBounds {
  LensModel<float> model;
  float reach;   // The distance from the axis at which the polynomial ends, or folds back.
  Extent field;  // Of all the pixels' points.
};

struct RayMap {
  PerView<LensRay> rays;
  PerView<LensBounds> bounds;
  int width;
  bool fisheye;

  BR_HD bool exists() const { return rays.exists(); }
  BR_HD LensRay At(int view, int row, int column) const { return rays[view][row * width + column]; }
  BR_HD LensRay At(Pixel pixel) const { return At(pixel.view, pixel.row, pixel.column); }

  // Pixel coordinates that hold every pixel whose point lies in `points`. It may be empty.
  BR_HD Extent ImageOf(int view, Extent points) const {
    const LensBounds& lens = *bounds[view];
    Extent at = points.Within(lens.field);
    if (at.empty()) return at;
    if (fisheye) at = {AnglesOf(at.x, at.y), AnglesOf(at.y, at.x)};
    const LensModel<float>& m = lens.model;
    const LensModel<Interval> polynomial{
        .above = {{m.above[0]}, {m.above[1]}, {m.above[2]}, {m.above[3]}},
        .below = {{m.below[0]}, {m.below[1]}, {m.below[2]}},
        .p1 = {m.p1},
        .p2 = {m.p2}};
    const Mapped<Interval> bent = polynomial.Bend(at.x, at.y);
    constexpr float kMargin = 0.125f;  // In pixels, for rounding and for the rays' own error.
    return {bent.x * m.fx + Interval{m.cx - kMargin, m.cx + kMargin},
            bent.y * m.fy + Interval{m.cy - kMargin, m.cy + kMargin}};
  }

  template <typename Box>
  BR_HD static Box PixelsIn(const ImageStack& stack, Extent image) {
    if (image.empty()) return {};
    return Box::Between(stack, {image.x.low, image.y.low}, {image.x.high, image.y.high});
  }

  // Adds to the gradient of a pixel's ray.
  BR_HD void Send(const SumSink& sink, SumSlot slot, Pixel pixel, const LensRay& d) const {
    if (!slot.wanted()) return;
    const int64_t i = 6 * (pixel.view * rays.view_stride + pixel.row * width + pixel.column);
    sink.AddSeveral<6>(slot, {i, i + 1, i + 2, i + 3, i + 4, i + 5},
                       {d.point.x, d.point.y, d.column.x, d.column.y, d.row.x, d.row.y});
  }

 private:
  // A coordinate's angle grows with it, and shrinks towards 0 as the other coordinate grows.
  BR_HD static Interval AnglesOf(Interval own, Interval other) {
    const float least = other.LeastMagnitude(), largest = other.LargestMagnitude();
    return {ToAngles(own.low, own.low < 0 ? least : largest).x,
            ToAngles(own.high, own.high > 0 ? least : largest).x};
  }
};

// The tensors of a ray map that is part of the plan. The names are empty if the camera needs none.
struct RayMapNames {
  // Follows DeclareCamera.
  static RayMapNames Add(Declaration& plan, const Camera& camera);

  std::string rays;
  std::string bounds;
  bool fisheye = false;
};

// A ray map as the inputs of one operator. Gradients go to `rays`, through a Sum.
struct RayMapRefs {
  static RayMapRefs Declare(Declaration& plan, const RayMapNames& names);

  bool exists() const { return rays.exists(); }
  RayMap Read(const Context& context) const;

  Ref rays, bounds;
  bool fisheye = false;
};

}  // namespace bitraster

#endif  // CORE_CAMERA_RAY_MAP_H_
