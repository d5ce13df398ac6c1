// OpenCV's two models of a distorting lens, from a point (x, y) at depth 1 to a place in the image.
//
// Both bend a point by a polynomial in its distance from the axis. A fisheye first scales the point
// so that this distance is its angle from the axis. The formulas are written once, for three kinds
// of number: floats, dual numbers for gradients, and intervals for bounding boxes.

#ifndef CORE_CAMERA_LENS_MODEL_H_
#define CORE_CAMERA_LENS_MODEL_H_

#include "core/numerics/dual.h"

namespace bitraster {

// A point's image under a map of the plane, and the map's Jacobian there.
template <typename T>
struct Mapped {
  T x, y;
  T xx, xy;  // The derivatives of the image's x along x and y,
  T yx, yy;  // and those of its y.
};

// Solves for the small step of the point that moves its image by `change`.
BR_HD Vec2 StepFor(const Mapped<float>& at, Vec2 change) {
  return Vec2{at.yy * change.x - at.xy * change.y, at.xx * change.y - at.yx * change.x} *
         (1 / (at.xx * at.yy - at.xy * at.yx));
}

BR_HD float Square(float x) { return x * x; }
BR_HD Dual Square(Dual x) { return x * x; }
BR_HD float ValueOf(float x) { return x; }
BR_HD float ValueOf(Dual x) { return x.value; }

// Scales a point at depth 1 so that its length is its angle from the axis.
template <typename T>
BR_HD Mapped<T> ToAngles(T x, T y) {
  const T s = Square(x) + Square(y);
  T scale, slope;            // atan(r) / r, and its derivative with respect to s = r^2.
  if (ValueOf(s) < 0.04f) {  // The series, since the closed form cancels near the axis.
    scale = T{1} + s * (T{-1.0f / 3} + s * (T{0.2f} + s * (T{-1.0f / 7} + s * T{1.0f / 9})));
    slope = T{-1.0f / 3} + s * (T{0.4f} + s * (T{-3.0f / 7} + s * T{4.0f / 9}));
  } else {
    scale = Atan(Sqrt(s)) / Sqrt(s);
    slope = (T{1} / (T{1} + s) - scale) / (s * 2);
  }
  const T twice = slope * 2;
  const T mixed = twice * x * y;
  return {x * scale, y * scale, scale + twice * Square(x), mixed, mixed, scale + twice * Square(y)};
}

template <typename T>
struct LensModel {
  T fx, fy, cx, cy;
  T above[4];  // The radial factor is 1 + above . (r^2, r^4, r^6, r^8),
  T below[3];  // over 1 + below . (r^2, r^4, r^6).
  T p1, p2;

  // `parameter` gives the four intrinsics and then the coefficients, in OpenCV's order, with zeros
  // past the last.
  template <typename Parameter>
  BR_HD static LensModel Of(bool fisheye, const Parameter& parameter) {
    const auto k = [&](int i) { return parameter(4 + i); };
    const T zero{0};
    return {parameter(0),
            parameter(1),
            parameter(2),
            parameter(3),
            {k(0), k(1), k(fisheye ? 2 : 4), fisheye ? k(3) : zero},
            {k(5), k(6), k(7)},
            fisheye ? zero : k(2),
            fisheye ? zero : k(3)};
  }

  // The polynomial alone.
  BR_HD Mapped<T> Bend(T x, T y) const {
    const T x2 = Square(x), y2 = Square(y), xy = x * y, s = x2 + y2;
    const T numerator = T{1} + s * (above[0] + s * (above[1] + s * (above[2] + s * above[3])));
    const T denominator = T{1} + s * (below[0] + s * (below[1] + s * below[2]));
    const T radial = numerator / denominator;
    const T d_numerator = above[0] + s * (above[1] * 2 + s * (above[2] * 3 + s * (above[3] * 4)));
    const T d_denominator = below[0] + s * (below[1] * 2 + s * (below[2] * 3));
    const T twice = (d_numerator - radial * d_denominator) / denominator * 2;
    const T mixed = twice * xy + (p1 * x + p2 * y) * 2;
    return {x * radial + p1 * xy * 2 + p2 * (s + x2 * 2),
            y * radial + p2 * xy * 2 + p1 * (s + y2 * 2),
            radial + twice * x2 + p1 * y * 2 + p2 * x * 6,
            mixed,
            mixed,
            radial + twice * y2 + p1 * y * 6 + p2 * x * 2};
  }

  // How far from the axis the polynomial holds: beyond its first fold, it no longer describes the
  // lens that it was fitted to. For floats only.
  BR_HD float Reach(bool fisheye) const {
    // Rays end 89.9 degrees from the axis. These are that angle and its tangent.
    const float limit = fisheye ? 1.569051f : 572.9572f;
    constexpr float kGrowth = 1.03125f;
    LensModel radial = *this;
    radial.p1 = radial.p2 = 0;
    float radius = 1.0f / 32;
    while (radius < limit && radial.Bend(radius, 0).xx > 0) radius *= kGrowth;
    return Min(radius, limit);
  }

  // The whole lens, to pixel coordinates.
  BR_HD Mapped<T> Project(bool fisheye, T x, T y) const {
    const Mapped<T> a = fisheye ? ToAngles(x, y) : Mapped<T>{x, y, T{1}, T{0}, T{0}, T{1}};
    const Mapped<T> b = Bend(a.x, a.y);
    return {Fma(fx, b.x, cx),
            Fma(fy, b.y, cy),
            fx * (b.xx * a.xx + b.xy * a.yx),
            fx * (b.xx * a.xy + b.xy * a.yy),
            fy * (b.yx * a.xx + b.yy * a.yx),
            fy * (b.yx * a.xy + b.yy * a.yy)};
  }
};

}  // namespace bitraster

#endif  // CORE_CAMERA_LENS_MODEL_H_
