// The field within one tetrahedron, and its opacity (Gu et al. 2024). For .cu files only.

#ifndef CORE_TETS_FIELD_H_
#define CORE_TETS_FIELD_H_

#include "core/numerics/elementary.h"
#include "core/numerics/vector.h"
#include "core/parallel/loops.h"
#include "core/pipeline/context.h"
#include "core/pipeline/declaration.h"
#include "core/tets/settings.h"

namespace bitraster {

struct alignas(16) Index4 {
  int32_t at[4];
};

// Something of each corner, such as a position in x, y and z with the field in w.
struct Corners {
  Vec4 at[4];
};

BR_HD Vec4 Gather(const float* values, Index4 index) {
  return {values[index.at[0]], values[index.at[1]], values[index.at[2]], values[index.at[3]]};
}

// The gradient of a tetrahedron's field in space. A flat one has none.
class FieldGradient {
 public:
  BR_HD explicit FieldGradient(const Corners& corners) {
    const Vec4 origin = corners.at[0];
    Vec3 edges[3];
    BR_UNROLL
    for (int k = 0; k < 3; ++k) edges[k] = corners.at[k + 1].xyz() - origin.xyz();
    const float scale = UnitScale(Max(LargestMagnitude(edges[0]),
                                      Max(LargestMagnitude(edges[1]), LargestMagnitude(edges[2]))));
    const Vec3 a = edges[0] * scale, b = edges[1] * scale, c = edges[2] * scale;
    volume_ = Dot(a, Cross(b, c));
    if (is_flat()) return;
    const float inverse = scale / volume_;
    duals_[0] = Cross(b, c) * inverse;
    duals_[1] = Cross(c, a) * inverse;
    duals_[2] = Cross(a, b) * inverse;
    BR_UNROLL
    for (int k = 0; k < 3; ++k) value_ = Fma(duals_[k], corners.at[k + 1].w - origin.w, value_);
  }

  // Its volume, beside the cube of its size, is lost in rounding.
  BR_HD bool is_flat() const { return !(Abs(volume_) > 0x1p-19f); }
  BR_HD bool is_right_handed() const { return volume_ >= 0; }
  BR_HD Vec3 value() const { return value_; }

  BR_HD Corners Backward(Vec3 d_value) const {
    const Vec3 d{Dot(duals_[0], d_value), Dot(duals_[1], d_value), Dot(duals_[2], d_value)};
    const Vec4 lift{-value_.x, -value_.y, -value_.z,
                    1};  // Moving a corner moves the field with it.
    return {{lift * -Total(d), lift * d.x, lift * d.y, lift * d.z}};
  }

 private:
  float volume_;
  Vec3 duals_[3] = {};  // The gradients of the last three corners' weights.
  Vec3 value_{};
};

// Phi: the logistic function, with a floor.
inline constexpr float kLeastPhi = 1e-5f;
BR_HD float Phi(float field) { return Max(1 / (1 + Exp(-field)), kLeastPhi); }
// The derivative of log Phi, from Phi.
BR_HD float LogPhiDerivative(float phi) { return phi > kLeastPhi ? 1 - phi : 0; }

// A grid, for kernels.
struct Tets {
  int views;
  int count;
  PerView<Vec3> vertices;
  PerView<float> sdf;
  const Index4* indices;

  BR_HD Corners CornersOf(int view, int tet) const {
    const Index4 index = indices[tet];
    Corners corners;
    BR_UNROLL
    for (int k = 0; k < 4; ++k) {
      const Vec3 position = vertices[view][index.at[k]];
      corners.at[k] = {position.x, position.y, position.z, sdf[view][index.at[k]]};
    }
    return corners;
  }

  // Whether any ray could find it more opaque than `threshold`.
  BR_HD bool IsVisible(int view, int tet, float sharpness, float threshold) const {
    const Vec4 f = Gather(sdf[view], indices[tet]) * sharpness;
    return 1 - Phi(Min(Min(f.x, f.y), Min(f.z, f.w))) / Phi(Max(Max(f.x, f.y), Max(f.z, f.w))) >
           threshold;
  }
};

// Where a grid's gradients go.
struct TetSlots {
  SumSlot vertices;
  SumSlot sdf;

  BR_HD void Send(const SumSink& sink, const Tets& tets, int view, int vertex, Vec4 d) const {
    const int64_t first = (view * tets.vertices.view_stride + vertex) * 3;
    if (vertices.wanted())
      sink.AddSeveral<3>(vertices, {first, first + 1, first + 2}, {d.x, d.y, d.z});
    if (sdf.wanted()) sink.Add(sdf, view * tets.sdf.view_stride + vertex, d.w);
  }
};

// An operator's handle on a grid.
struct TetRefs {
  // Binds B, V and N.
  static TetRefs Declare(Declaration& plan, const TetGrid& grid, bool with_views = true) {
    TetRefs refs{plan.Floats("grid.vertices", grid.vertices, with_views ? "B?,V,3" : "V,3"),
                 plan.Floats("grid.sdf", grid.sdf, with_views ? "B?,V" : "V")};
    refs.tets = plan.Indices("grid.tets", grid.tets, "N,4", 0, plan.size('V'));
    plan.Scratch(Sum::kSizePerElement *
                 (ElementCount(plan.shape(refs.vertices)) + ElementCount(plan.shape(refs.sdf))));
    return refs;
  }

  Tets Read(const Context& context, int views) const {
    return {views, static_cast<int>(context.shape(tets)[0]), context.ReadPerView<Vec3>(vertices),
            context.ReadPerView(sdf), context.Read<Index4>(tets)};
  }

  TetSlots Reserve(Context& context, Sum& sum) const {
    return {context.ReserveGradient(sum, vertices), context.ReserveGradient(sum, sdf)};
  }

  void AddGradients(Context& context, const Sum& sum, TetSlots slots) const {
    context.AddGradient(vertices, sum, slots.vertices);
    context.AddGradient(sdf, sum, slots.sdf);
  }

  Ref vertices, sdf, tets;
};

// An operator's handle on a TetOpacity.
struct SharpnessRef {
  static SharpnessRef Declare(Declaration& plan, const TetOpacity& opacity) {
    plan.Require(opacity.alpha_threshold >= 0 && opacity.alpha_threshold < 1,
                 "opacity.alpha_threshold", "must lie in [0, 1)");
    const Ref ref = plan.Floats("opacity.sharpness", opacity.sharpness, "B?");
    return {ref, plan.ElementGuard("opacity.sharpness", ref, "is not positive")};
  }

  // Queues the check of its values.
  PerView<float> ReadChecked(const Context& context) const;

  Ref ref;
  int guard;
};

}  // namespace bitraster

#endif  // CORE_TETS_FIELD_H_
