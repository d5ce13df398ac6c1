// Where the ray through a pixel meets a face, and how that moves with the face's corners.
//
// For a pixel at NDC n, let q_k = (x_k, y_k) - n w_k. The perspective-correct weights are the
// ordinary barycentric coordinates of the origin in the triangle q, for any signs of w.
// `Real` is a float, or a packet with a pixel in each lane.

#ifndef CORE_MESH_SURFACE_BARYCENTRICS_H_
#define CORE_MESH_SURFACE_BARYCENTRICS_H_

#include "core/mesh/screen_mesh.h"

namespace bitraster {

template <typename Real>
BR_HD Vector2<Real> FromRay(Vector4<Real> clip, Vector2<Real> ndc) {
  return Fma(ndc, -clip.w, XY(clip));
}

// The weighted sum of three corner values. It is exact where they are equal.
template <typename Real>
BR_HD Real Interpolate(Vector3<Real> weights, Vector3<Real> values) {
  return Fma(weights.y, values.y - values.z, Fma(weights.x, values.x - values.z, values.z));
}

// How the first two weights change from one pixel to the next, along X and Y. The third follows.
template <typename Real>
struct BasicWeightDerivatives {
  Vector2<Real> first, second;

  BR_HD Vector2<Real> Of(Vector3<Real> values) const {
    return Fma(first, values.x - values.z, second * (values.y - values.z));
  }
  // The gradient of Of with respect to `values`.
  BR_HD Vector3<Real> Backward(Vector2<Real> d_derivative) const {
    const Vector2<Real> d{Dot(first, d_derivative), Dot(second, d_derivative)};
    return {d.x, d.y, -d.x - d.y};
  }
};

// Gradients of the first two weights and of their screen-space derivatives, with the third weight
// depending on them.
template <typename Real>
struct BasicWeightGradients {
  Vector2<Real> weights{};
  BasicWeightDerivatives<Real> derivatives{};

  BR_HD void AddValue(Vector3<Real> values, Real d_value) {
    weights = Fma(Vector2<Real>{values.x - values.z, values.y - values.z}, d_value, weights);
  }
  BR_HD void AddDerivative(Vector3<Real> values, Vector2<Real> d_derivative) {
    derivatives = {Fma(d_derivative, values.x - values.z, derivatives.first),
                   Fma(d_derivative, values.y - values.z, derivatives.second)};
  }
};

// The gradient of each corner's x, y and w.
template <typename Real>
struct BasicCornerGradients {
  Vector3<Real> x, y, w;
};

template <typename Real>
class BasicHit {
 public:
  BR_HD BasicHit(const Vector3<Vector4<Real>>& clip, Vector2<Real> ndc) : ndc_(ndc), w_(Ws(clip)) {
    const Vector3<Vector2<Real>> q{FromRay(clip.x, ndc), FromRay(clip.y, ndc),
                                   FromRay(clip.z, ndc)};
    const Vector3<Real> areas{Cross(q.y, q.z), Cross(q.z, q.x), Cross(q.x, q.y)};
    const Real inverse = 1.0f / Total(areas);
    raw_ = areas * inverse;
    gradients_ = {Perpendicular(q.y - q.z) * inverse, Perpendicular(q.z - q.x) * inverse,
                  Perpendicular(q.x - q.y) * inverse};
    // Snapping can leave a centre just outside its face, and then the raw weights extrapolate.
    Vector2<Real> b{Clamp(raw_.x, 0.0f, 1.0f), Clamp(raw_.y, 0.0f, 1.0f)};
    if (const auto is_outside = b.y > 1 - b.x; AnyOf(is_outside)) {
      b.x = Where(is_outside, b.x / (b.x + b.y), b.x);
      b.y = Where(is_outside, 1 - b.x, b.y);
    }
    weights_ = {b.x, b.y, 1 - b.x - b.y};
  }

  BR_HD Vector3<Real> weights() const { return weights_; }
  // Of the point where the ray meets the face's plane, unless that is far outside the face.
  BR_HD Vector3<Real> plane_weights() const {
    return Where(raw_.x > -1 && raw_.y > -1 && raw_.z > -1, raw_, weights_);
  }
  BR_HD Real w() const { return Interpolate(weights_, w_); }

  // False for a sliver that owes the pixel to snapping alone. Its derivatives mean nothing.
  BR_HD auto stable() const {
    constexpr float kMaxRawWeight = 256;
    return Abs(raw_.x) + Abs(raw_.y) + Abs(raw_.z) < kMaxRawWeight;
  }

  // Whether the face holds the pixel's centre, without snapping, by the top-left rule.
  BR_HD bool inside() const {
    bool all = Interpolate(raw_, w_) > 0;
    BR_UNROLL
    for (int k = 0; k < 3; ++k) {
      const Vector2<Real> inward = gradients_[k];
      all &= raw_[k] > 0 || (raw_[k] == 0 && (inward.x > 0 || (inward.x == 0 && inward.y > 0)));
    }
    return all;
  }

  BR_HD BasicWeightDerivatives<Real> ScreenDerivatives(Vec2 half_pixel) const {
    if (!AnyOf(stable())) return {};
    const Vector2<Real> step = Replicate<Real>(half_pixel) * (2 * w());
    return {IfStable(Vector2<Real>{gradients_.x.x * step.x, gradients_.x.y * step.y}),
            IfStable(Vector2<Real>{gradients_.y.x * step.x, gradients_.y.y * step.y})};
  }

  // Differentiates the raw weights. Moving corner j by d moves the hit by raw_j
  // d, so every corner gets a share of one vector.
  template <bool kWithDerivatives>
  BR_HD BasicCornerGradients<Real> Backward(BasicWeightGradients<Real> d, Vec2 half_pixel) const {
    if (!AnyOf(stable())) return {};
    BasicCornerGradients<Real> total{};
    if constexpr (kWithDerivatives) {
      const Vec2 pixel = half_pixel * 2;
      const Vector2<Real> d_first{d.derivatives.first.x * pixel.x, d.derivatives.first.y * pixel.y};
      const Vector2<Real> d_second{d.derivatives.second.x * pixel.x,
                                   d.derivatives.second.y * pixel.y};
      const Real d_w = Dot(d_first, gradients_.x) + Dot(d_second, gradients_.y);
      d.AddValue(w_, d_w);
      const auto d_q = [&](Vector2<Real> own) {
        return Fma(gradients_.x, Dot(d_first, own), gradients_.y * Dot(d_second, own)) * -w();
      };
      const Vector3<Vector2<Real>> q{d_q(gradients_.x), d_q(gradients_.y), d_q(gradients_.z)};
      const Vector3<Real> x{q.x.x, q.y.x, q.z.x}, y{q.x.y, q.y.y, q.z.y};
      total = {x, y, Fma(x, -ndc_.x, Fma(y, -ndc_.y, raw_ * d_w))};
    }
    const Vector2<Real> shift = Fma(gradients_.x, -d.weights.x, gradients_.y * -d.weights.y);
    return {IfStable(Fma(raw_, shift.x, total.x)), IfStable(Fma(raw_, shift.y, total.y)),
            IfStable(Fma(raw_, -Dot(shift, ndc_), total.w))};
  }

 private:
  // Zeros in the other lanes, given that at least one is stable.
  template <typename Vector>
  BR_HD Vector IfStable(Vector value) const {
    if constexpr (std::is_same_v<Real, float>)
      return value;
    else
      return AllOf(stable()) ? value : Where(stable(), value, Vector{});
  }

  Vector2<Real> ndc_;
  Vector3<Real> w_;
  Vector3<Real> raw_{};
  Vector3<Real> weights_{};
  Vector3<Vector2<Real>> gradients_{};  // Of the raw weights, in the plane of q.
};

using WeightDerivatives = BasicWeightDerivatives<float>;
using WeightGradients = BasicWeightGradients<float>;
using CornerGradients = BasicCornerGradients<float>;
using Hit = BasicHit<float>;

// Turns gradients of the corners' NDC x and y into gradients of their clip positions.
template <typename Real>
BR_HD BasicCornerGradients<Real> DivideByWBackward(const Corners& clip, Vector3<Real> d_x,
                                                   Vector3<Real> d_y) {
  const auto corner = [&](int k) {
    const float inverse = 1.0f / clip[k].w;
    const Vector2<Real> d_xy = Vector2<Real>{d_x[k], d_y[k]} * inverse;
    return Vector3<Real>{d_xy.x, d_xy.y, -Dot(d_xy, Replicate<Real>(XY(clip[k]) * inverse))};
  };
  const Vector3<Vector3<Real>> d{corner(0), corner(1), corner(2)};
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

  template <typename Real = float>
  BR_HD BasicCornerGradients<Real> Backward(const ScreenMesh& mesh, int view, int face,
                                            const BasicCornerGradients<Real>& d) const {
    if (!screen_affine) return d;
    const Corners clip = mesh.CornersOf(view, face);
    return Applies(clip) ? DivideByWBackward(clip, d.x, d.y) : d;
  }
};

}  // namespace bitraster

#endif  // CORE_MESH_SURFACE_BARYCENTRICS_H_
