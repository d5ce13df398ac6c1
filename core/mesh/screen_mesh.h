// A mesh in clip space (see camera.h), as operators declare it and as kernels read it.

#ifndef CORE_MESH_SCREEN_MESH_H_
#define CORE_MESH_SCREEN_MESH_H_

#include <string>

#include "core/camera/camera.h"
#include "core/camera/ray_map.h"
#include "core/geometry/triangles.h"
#include "core/mesh/settings.h"
#include "core/numerics/vector.h"
#include "core/pipeline/context.h"
#include "core/pipeline/declaration.h"

namespace bitraster {

inline constexpr int32_t kNoFace = -1;

using Corners = Vector3<Vec4>;

template <typename Real>
BR_HD Vector2<Real> XY(Vector4<Real> p) {
  return {p.x, p.y};
}
template <typename Real>
BR_HD Vector3<Real> Ws(const Vector3<Vector4<Real>>& p) {
  return {p.x.w, p.y.w, p.z.w};
}
BR_HD Vec3 Zs(const Corners& p) { return {p.x.z, p.y.z, p.z.z}; }
BR_HD bool AllInFront(const Corners& p) { return p.x.w > 0 && p.y.w > 0 && p.z.w > 0; }

template <typename Real>
BR_HD Vector3<Vector4<Real>> Replicate(const Corners& p) {
  return {Replicate<Real>(p.x), Replicate<Real>(p.y), Replicate<Real>(p.z)};
}

BR_HD Vec4 DivideByW(Vec4 p) {
  const float inverse = 1.0f / p.w;
  return {p.x * inverse, p.y * inverse, p.z * inverse, 1};
}
BR_HD Corners DivideByW(const Corners& p) {
  return {DivideByW(p.x), DivideByW(p.y), DivideByW(p.z)};
}

// The sign of the determinant of the corners' (x, y, w): negative for a front face, since y is
// down.
BR_HD int OrientationOf(const Corners& clip) {
  const auto point = [&](int k) { return Vector3<double>{clip[k].x, clip[k].y, clip[k].w}; };
  const Vector3<double> normal = Cross(point(1) - point(0), point(2) - point(0));
  const double volume = normal.x * clip.x.x + normal.y * clip.x.y + normal.z * clip.x.w;
  return volume > 0 ? 1 : (volume < 0 ? -1 : 0);
}

BR_HD bool AllBelow(Index3 indices, int limit) {
  return Max<uint32_t>(indices.x, Max<uint32_t>(indices.y, indices.z)) <
         static_cast<uint32_t>(limit);
}

struct ScreenMesh {
  static ScreenMesh Of(PerView<Vec4> clip, int vertex_count, const Index3* faces, int face_count,
                       const ImageStack& stack);

  const Vec4* clip;
  const Index3* faces;
  int vertex_count;
  int view_stride;  // Of `clip`. It is 0 if the views share their positions.
  int face_count;
  ImageStack stack;
  Vec2 half_size;   // Pixels in one unit of NDC.
  Vec2 half_pixel;  // In NDC.

  BR_HD Vec4 Position(int view, int vertex) const { return clip[view * view_stride + vertex]; }
  BR_HD Corners CornersOf(int view, int face) const { return CornersAt(view, faces[face]); }
  BR_HD Corners CornersAt(int view, Index3 vertices) const {
    return {Position(view, vertices.x), Position(view, vertices.y), Position(view, vertices.z)};
  }
  BR_HD void PrefetchCorners(int view, Index3 vertices) const {
    BR_UNROLL
    for (int k = 0; k < 3; ++k) Prefetch(&clip[view * view_stride + vertices[k]]);
  }
  // The NDC of a pixel's centre, or of those of a packet.
  template <typename Integer>
  BR_HD auto Centre(Integer row, Integer column) const {
    return Vector2<decltype(ToFloat(row))>{ToFloat(2 * column + 1 - stack.width) * half_pixel.x,
                                           ToFloat(2 * row + 1 - stack.height) * half_pixel.y};
  }
  template <typename Pixels>
  BR_HD auto Centre(const Pixels& pixel) const {
    return Centre(pixel.row, pixel.column);
  }
  // From NDC to coordinates in which pixel centres are whole numbers.
  BR_HD Vec2 ToPixels(Vec2 ndc) const {
    return {Fma(ndc.x, half_size.x, half_size.x - 0.5f),
            Fma(ndc.y, half_size.y, half_size.y - 0.5f)};
  }

  // Where a vertex's x lies in the gradient of `clip`.
  BR_HD int GradientIndex(int view, int vertex) const { return 4 * (view * view_stride + vertex); }
  // Sends a gradient of x, y and w.
  BR_HD void SendGradient(const SumSink& sink, SumSlot slot, int view, int vertex, Vec2 d_xy,
                          float d_w) const {
    const int64_t first = GradientIndex(view, vertex);
    sink.AddSeveral<3>(slot, {first, first + 1, first + 3}, {d_xy.x, d_xy.y, d_w});
  }
};

// The tensors of a mesh whose projection is part of the plan.
struct ProjectedMesh {
  // Checks `view`, and adds its projection.
  static ProjectedMesh Add(Declaration& plan, const MeshView& view);

  std::string vertices;
  std::string clip;
  std::string faces;
  ImageStack stack;
  DepthRange depth_range;
  RayMapNames lens;
};

// Where the gradients of a projected mesh go: its clip positions, and any lens's rays.
struct MeshSlots {
  SumSlot clip, rays;
};

// A projected mesh as the inputs of one operator.
struct MeshRefs {
  // Binds B, H, W, V and F.
  static MeshRefs Declare(Declaration& plan, const ProjectedMesh& mesh);

  ScreenMesh Read(const Context& context) const;
  MeshSlots ReserveGradients(Context& context, Sum& sum) const {
    return {context.ReserveGradient(sum, clip), context.ReserveGradient(sum, lens.rays)};
  }
  void AddGradients(Context& context, const Sum& sum, MeshSlots slots) const {
    context.AddGradient(clip, sum, slots.clip);
    context.AddGradient(lens.rays, sum, slots.rays);
  }
  // Bytes for summing the gradient of `clip`.
  int64_t SumSize() const { return Sum::kSizePerElement * 4 * stack.views * vertex_count; }
  int64_t face_view_count() const { return int64_t{stack.views} * face_count; }

  Ref vertices, clip, faces;
  ImageStack stack;
  int vertex_count = 0;
  int face_count = 0;
  RayMapRefs lens;
};

// Checks the faces that each view has against their limits.
absl::Status CheckFaceCount(int64_t faces, int views);
void RequireFaceCount(Declaration& plan, int64_t faces, int views);

// The [F, 3] rows of a vertex attribute, given N. Without indices of its own, it uses `faces`.
Ref DeclareAttributeIndices(Declaration& plan, const std::string& field, const Attribute& attribute,
                            const std::string& faces);

// [B, H, W] faces or kNoFace, given F.
Ref DeclareFaceIds(Declaration& plan, std::string_view field, std::string_view name);

}  // namespace bitraster

#endif  // CORE_MESH_SCREEN_MESH_H_
