// Where the ray through a pixel meets a face, and how that moves with the face's corners.
//
// For a pixel at NDC n, let q_k = (x_k, y_k) - n w_k. The perspective-correct weights are the
// ordinary barycentric coordinates of the origin in the triangle q, for any signs of w.

#ifndef CORE_MESH_SURFACE_BARYCENTRICS_H_
#define CORE_MESH_SURFACE_BARYCENTRICS_H_

#include "core/mesh/screen_mesh.h"

namespace bitraster {

BR_HD Vec2 FromRay(Vec4 clip, Vec2 ndc) { return Fma(ndc, -clip.w, XY(clip)); }

// The weighted sum of three corner values. It is exact where they are equal.
BR_HD float Interpolate(Vec3 weights, Vec3 values) {
  return Fma(weights.y, values.y - values.z, Fma(weights.x, values.x - values.z, values.z));
}

// How the first two weights change from one pixel to the next, along X and Y. The third follows.
struct WeightDerivatives {
  Vec2 first, second;

  BR_HD Vec2 Of(Vec3 values) const {
    return Fma(first, values.x - values.z, second * (values.y - values.z));
  }
  // The gradient of Of with respect to `values`.
  BR_HD Vec3 Backward(Vec2 d_derivative) const {
    const Vec2 d{Dot(first, d_derivative), Dot(second, d_derivative)};
    return {d.x, d.y, -d.x - d.y};
  }
};

// Gradients of the first two weights and of their screen-space derivatives, with the third weight
// depending on them.
struct WeightGradients {
  Vec2 weights{};
  WeightDerivatives derivatives{};

  BR_HD void AddValue(Vec3 values, float d_value) {
    weights = Fma(Vec2{values.x - values.z, values.y - values.z}, d_value, weights);
  }
  BR_HD void AddDerivative(Vec3 values, Vec2 d_derivative) {
    derivatives = {Fma(d_derivative, values.x - values.z, derivatives.first),
                   Fma(d_derivative, values.y - values.z, derivatives.second)};
  }
};

// The gradient of each corner's x, y and w.
struct CornerGradients {
  Vec3 x, y, w;
};

class Hit {
 public:
  BR_HD Hit(const Corners& clip, Vec2 ndc) : ndc_(ndc), w_(Ws(clip)) {
    const Vector3<Vec2> q{FromRay(clip.x, ndc), FromRay(clip.y, ndc), FromRay(clip.z, ndc)};
    const Vec3 areas{Cross(q.y, q.z), Cross(q.z, q.x), Cross(q.x, q.y)};
    const float inverse = 1.0f / Total(areas);
    raw_ = areas * inverse;
    gradients_ = {Perpendicular(q.y - q.z) * inverse, Perpendicular(q.z - q.x) * inverse,
                  Perpendicular(q.x - q.y) * inverse};
    // Snapping can leave a centre just outside its face, and then the raw weights extrapolate.
    Vec2 b{Clamp(raw_.x, 0.0f, 1.0f), Clamp(raw_.y, 0.0f, 1.0f)};
    if (b.y > 1 - b.x) {
      b.x /= b.x + b.y;
      b.y = 1 - b.x;
    }
    weights_ = {b.x, b.y, 1 - b.x - b.y};
  }

  BR_HD Vec3 weights() const { return weights_; }
  // Of the point where the ray meets the face's plane, unless that is far outside the face.
  BR_HD Vec3 plane_weights() const {
    return raw_.x > -1 && raw_.y > -1 && raw_.z > -1 ? raw_ : weights_;
  }
  BR_HD float w() const { return Interpolate(weights_, w_); }

  // False for a sliver that owes the pixel to snapping alone. Its derivatives mean nothing.
  BR_HD bool stable() const {
    constexpr float kMaxRawWeight = 256;
    return Abs(raw_.x) + Abs(raw_.y) + Abs(raw_.z) < kMaxRawWeight;
  }

  // Whether the face holds the pixel's centre, without snapping, by the top-left rule.
  BR_HD bool inside() const {
    bool all = Interpolate(raw_, w_) > 0;
    BR_UNROLL
    for (int k = 0; k < 3; ++k) {
      const Vec2 inward = gradients_[k];
      all &= raw_[k] > 0 || (raw_[k] == 0 && (inward.x > 0 || (inward.x == 0 && inward.y > 0)));
    }
    return all;
  }

  BR_HD WeightDerivatives ScreenDerivatives(Vec2 half_pixel) const {
    if (!stable()) return {};
    const Vec2 step = half_pixel * (2 * w());
    return {{gradients_.x.x * step.x, gradients_.x.y * step.y},
            {gradients_.y.x * step.x, gradients_.y.y * step.y}};
  }

  // Differentiates the raw weights. Moving corner j by d moves the hit by raw_j
  // d, so every corner gets a share of one vector.
  template <bool kWithDerivatives>
  BR_HD CornerGradients Backward(WeightGradients d, Vec2 half_pixel) const {
    if (!stable()) return {};
    CornerGradients total{};
    if constexpr (kWithDerivatives) {
      const Vec2 pixel = half_pixel * 2;
      const Vec2 d_first{d.derivatives.first.x * pixel.x, d.derivatives.first.y * pixel.y};
      const Vec2 d_second{d.derivatives.second.x * pixel.x, d.derivatives.second.y * pixel.y};
      const float d_w = Dot(d_first, gradients_.x) + Dot(d_second, gradients_.y);
      d.AddValue(w_, d_w);
      const auto d_q = [&](Vec2 own) {
        return Fma(gradients_.x, Dot(d_first, own), gradients_.y * Dot(d_second, own)) * -w();
      };
      const Vector3<Vec2> q{d_q(gradients_.x), d_q(gradients_.y), d_q(gradients_.z)};
      const Vec3 x{q.x.x, q.y.x, q.z.x}, y{q.x.y, q.y.y, q.z.y};
      total = {x, y, Fma(x, -ndc_.x, Fma(y, -ndc_.y, raw_ * d_w))};
    }
    const Vec2 shift = Fma(gradients_.x, -d.weights.x, gradients_.y * -d.weights.y);
    return {Fma(raw_, shift.x, total.x), Fma(raw_, shift.y, total.y),
            Fma(raw_, -Dot(shift, ndc_), total.w)};
  }

 private:
  Vec2 ndc_;
  Vec3 w_;
  Vec3 raw_{};
  Vec3 weights_{};
  Vector3<Vec2> gradients_{};  // Of the raw weights, in the plane of q.
};

// Turns gradients of the corners' NDC x and y into gradients of their clip positions.
BR_HD CornerGradients DivideByWBackward(const Corners& clip, Vec3 d_x, Vec3 d_y) {
  const auto corner = [&](int k) {
    const float inverse = 1.0f / clip[k].w;
    const Vec2 d_xy = Vec2{d_x[k], d_y[k]} * inverse;
    return Vec3{d_xy.x, d_xy.y, -Dot(d_xy, XY(clip[k]) * inverse)};
  };
  const Vector3<Vec3> d{corner(0), corner(1), corner(2)};
  return {{d.x.x, d.y.x, d.z.x}, {d.x.y, d.y.y, d.z.y}, {d.x.z, d.y.z, d.z.z}};
}

// The corners to take a face's weights from: its own, or their picture on the screen.
struct Weighing {
  bool screen_affine;

  // Behind the eye, a face has no picture on the screen to be affine in.
  BR_HD bool Applies(const Corners& clip) const { return screen_affine && AllInFront(clip); }
  BR_HD Corners operator()(const Corners& clip) const {
    return Applies(clip) ? DivideByW(clip) : clip;
  }

  BR_HD CornerGradients Backward(const ScreenMesh& mesh, int view, int face,
                                 const CornerGradients& d) const {
    if (!screen_affine) return d;
    const Corners clip = mesh.CornersOf(view, face);
    return Applies(clip) ? DivideByWBackward(clip, d.x, d.y) : d;
  }
};

}  // namespace bitraster

#endif  // CORE_MESH_SURFACE_BARYCENTRICS_H_
