// From a Gaussian in the world to its ellipse in an image, and back. gaussians.proto has the
// formulas. For .cu files only.

#ifndef CORE_GAUSSIANS_ELLIPSE_H_
#define CORE_GAUSSIANS_ELLIPSE_H_

#include "core/camera/lens.h"
#include "core/gaussians/scene.h"
#include "core/numerics/quaternion.h"

namespace bitraster {

// How far outside the image the Jacobian follows a mean, as a share of the image's size. Further
// out it would grow without bound, and smear the Gaussian back over the image.
inline constexpr float kJacobianMargin = 0.15f;

// A 2 by 3 matrix.
struct TwoRows {
  Vec3 x, y;
};

BR_HD Vec3 Scaled(Vec3 a, Vec3 b) { return {a.x * b.x, a.y * b.y, a.z * b.z}; }

// The projection of a point in camera space, and its Jacobian. Without kMayBend, the camera has no
// lens.
template <bool kMayBend>
struct Linearization {
  Vec2 point;    // At depth 1.
  Vec2 clamped;  // Where the Jacobian is taken.
  float inverse_depth;
  Vec2 centre;
  TwoRows jacobian;

  BR_HD static Linearization Of(const GaussianScene& scene, int view, Vec3 position) {
    const Lens lens = Lens::Of(scene.lens.intrinsics[view]);
    const float inverse = scene.orthographic ? 1 : 1 / position.z;
    const Vec2 point{position.x * inverse, position.y * inverse};
    const auto clamp = [&](int axis, int size) {
      const float margin = kJacobianMargin * ToFloat(size), centre = Component(lens.centre, axis);
      const float focal = Component(lens.focal, axis);
      return Clamp(Component(point, axis), (-margin - centre) / focal,
                   (ToFloat(size) + margin - centre) / focal);
    };
    const Vec2 clamped = scene.orthographic || scene.lens.fisheye
                             ? point
                             : Vec2{clamp(0, scene.stack.width), clamp(1, scene.stack.height)};
    const Mapped<float> image = Map(scene, view, point), slopes = Map(scene, view, clamped);
    const auto row = [&](Vec2 slope) {
      return Vec3{slope.x, slope.y, scene.orthographic ? 0 : -Dot(slope, clamped)} * inverse;
    };
    return {point,
            clamped,
            inverse,
            {image.x, image.y},
            {row({slopes.xx, slopes.xy}), row({slopes.yx, slopes.yy})}};
  }

  BR_HD static Mapped<float> Map(const GaussianScene& scene, int view, Vec2 at) {
    if (kMayBend && scene.has_lens)
      return scene.lens.Model(view).Project(scene.lens.fisheye, at.x, at.y);
    const Lens lens = Lens::Of(scene.lens.intrinsics[view]);
    const Vec2 image = lens.Project(at);
    return {image.x, image.y, lens.focal.x, 0, 0, lens.focal.y};
  }

  // Returns the position's gradient. If kMayBend, it calls send_lens(term) for the lens's own, as
  // LensParameters::Send takes it.
  template <typename SendLens>
  BR_HD Vec3 Backward(const GaussianScene& scene, int view, Vec2 d_centre, TwoRows d_jacobian,
                      const SendLens& send_lens) const {
    const Mapped<float> image = Map(scene, view, point), slopes = Map(scene, view, clamped);
    const Vec2 d_last = scene.orthographic ? Vec2{} : Vec2{d_jacobian.x.z, d_jacobian.y.z};
    const Vec2 d_x = Fma(clamped, -d_last.x, {d_jacobian.x.x, d_jacobian.x.y}) * inverse_depth;
    const Vec2 d_y = Fma(clamped, -d_last.y, {d_jacobian.y.x, d_jacobian.y.y}) * inverse_depth;
    const auto pull_back = [](const Mapped<float>& at, Vec2 d) {
      return Fma(Vec2{at.xx, at.xy}, d.x, Vec2{at.yx, at.yy} * d.y);
    };
    Vec2 d_clamped = pull_back(slopes, d_last) * -inverse_depth;
    const auto through_slopes = [&](const LensModel<Dual>& model, Vec2 step) {
      const Mapped<Dual> at =
          model.Project(scene.lens.fisheye, {clamped.x, step.x}, {clamped.y, step.y});
      return Dot(d_x, {at.xx.derivative, at.xy.derivative}) +
             Dot(d_y, {at.yx.derivative, at.yy.derivative});
    };
    if (kMayBend && scene.has_lens) {
      BR_NO_UNROLL
      for (int axis = 0; axis < 2; ++axis) {
        const Vec2 step{ToFloat(1 - axis), ToFloat(axis)};
        d_clamped = Fma(step, through_slopes(scene.lens.Model(view, -1), step), d_clamped);
      }
    }
    const Vec2 d_free{clamped.x == point.x ? d_clamped.x : 0,
                      clamped.y == point.y ? d_clamped.y : 0};
    if constexpr (kMayBend) {
      send_lens([&](const LensModel<Dual>& model) {
        const Mapped<Dual> moved = model.Project(scene.lens.fisheye, {point.x}, {point.y});
        // The clamp's limits move with the intrinsics.
        const Vec2 d_limits{
            -Fma(clamped.x, model.fx.derivative, model.cx.derivative) / model.fx.value,
            -Fma(clamped.y, model.fy.derivative, model.cy.derivative) / model.fy.value};
        return Dot(d_centre, {moved.x.derivative, moved.y.derivative}) + through_slopes(model, {}) +
               Dot(d_clamped - d_free, d_limits);
      });
    }
    const Vec2 d_point = pull_back(image, d_centre) + d_free;
    const float d_log_depth =
        -(Dot(d_point, point) + Dot(d_jacobian.x, jacobian.x) + Dot(d_jacobian.y, jacobian.y));
    return Vec3{d_point.x, d_point.y, scene.orthographic ? 0 : d_log_depth} * inverse_depth;
  }
};

// The covariance S = A A^T + blur I. Its determinant comes from a cross product, which does not
// cancel as xx yy - xy^2 does.
struct Ellipse {
  TwoRows axes;  // A.
  Vec3 normal;
  float xx, xy, yy;
  float determinant, blur;

  BR_HD static Ellipse Of(TwoRows axes, float blur) {
    const Vec3 normal = Cross(axes.x, axes.y);
    const float xx = Dot(axes.x, axes.x), yy = Dot(axes.y, axes.y);
    return {axes,      normal,
            xx + blur, Dot(axes.x, axes.y),
            yy + blur, Fma(blur, xx + yy + blur, Dot(normal, normal)),
            blur};
  }

  // The factor on the opacity in the antialiased mode.
  BR_HD float Compensation() const { return Sqrt(Dot(normal, normal) / determinant); }
  BR_HD Vec3 Conic() const { return Vec3{yy, -xy, xx} * (1 / determinant); }

  // The matrix W with W^T W = unit^2 S^-1.
  BR_HD Whitening Whiten(float unit) const {
    const float height = Sqrt(yy), scale = unit / Sqrt(determinant);
    return {height * scale, -xy / height * scale, unit / height};
  }

  // The gradient of the axes, from the moments in standard deviations, from that of the conic, and
  // from that of the logarithm of the compensation. S itself gets W^T G W / 2, with G as below.
  BR_HD TwoRows Backward(Vec3 moments, Vec3 d_conic, float d_log_compensation) const {
    const Whitening w = Whiten(1);
    const Vec2 first = w.Apply({2 * d_conic.x, d_conic.y});
    const Vec2 second = w.Apply({d_conic.y, 2 * d_conic.z});
    const Vec2 upper = w.Apply({first.x, second.x});
    const Vec3 g = moments - Vec3{upper.x + d_log_compensation, upper.y,
                                  Fma(w.r, second.y, d_log_compensation)};
    // The rows of W A. As p a0 + q a1, the first would cancel along a thin splat.
    const Vec3 u = Fma(axes.x, blur, Cross(axes.y, normal)) * (w.p / yy), v = axes.y * w.r;
    const Vec3 d_u = Fma(u, g.x, v * g.y), d_v = Fma(u, g.y, v * g.z);
    const Vec3 d_normal =
        d_log_compensation == 0 ? Vec3{} : normal * (d_log_compensation / Dot(normal, normal));
    return {Fma(d_u, w.p, Cross(axes.y, d_normal)),
            Fma(d_u, w.q, Fma(d_v, w.r, Cross(d_normal, axes.x)))};
  }
};

// One Gaussian in one view.
struct PosedGaussian {
  Vec3 mean, scales;
  UnitQuaternion rotation;
  Vec4 pose[3];

  BR_HD static PosedGaussian Of(const GaussianScene& scene, int view, int gaussian) {
    const Vec4* pose = scene.pose[view];
    return {scene.means[view][gaussian],
            scene.scales[view][gaussian],
            UnitQuaternion::Of(scene.rotations[view] + 4 * gaussian),
            {pose[0], pose[1], pose[2]}};
  }

  BR_HD Vec3 ToCamera(Vec3 vector, float w) const {
    const auto row = [&](int i) { return Fma(pose[i].w, w, Dot(pose[i].xyz(), vector)); };
    return {row(0), row(1), row(2)};
  }
  BR_HD Vec3 FromCamera(Vec3 row) const {
    return Fma(pose[0].xyz(), row.x, Fma(pose[1].xyz(), row.y, pose[2].xyz() * row.z));
  }

  // J V R.
  BR_HD TwoRows UnscaledAxes(TwoRows jacobian) const {
    return {rotation.Unrotate(FromCamera(jacobian.x)), rotation.Unrotate(FromCamera(jacobian.y))};
  }
  BR_HD TwoRows Scale(TwoRows rows) const {
    return {Scaled(rows.x, scales), Scaled(rows.y, scales)};
  }
};

}  // namespace bitraster

#endif  // CORE_GAUSSIANS_ELLIPSE_H_
