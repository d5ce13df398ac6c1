// A raster in two images of four channels, as nvdiffrast lays it out.

#include "core/device/parallel.h"
#include "core/mesh/stages.h"

namespace bitraster {
namespace {

// The slopes of the three weights, each along X and Y.
using CornerSlopes = Vector3<Vec2>;

struct PackPixel {
  ScreenMesh mesh;
  const int32_t* face_id;
  const Vec3* weights;
  const CornerSlopes* slopes;
  Vec4* packed;
  Vec4* packed_slopes;

  BR_HD void operator()(Pixel pixel) const {
    const int face = face_id[pixel.index];
    Vec4 own{}, own_slopes{};
    if (face != kNoFace) {
      const Vec3 b = weights[pixel.index];
      const Corners p = mesh.CornersOf(pixel.view, face);
      // The depth is on the pixel's ray, even where the weights were clamped to the face.
      const auto from_ray = [&](Vec4 corner) {
        return Fma(mesh.Centre(pixel), -corner.w, XY(corner));
      };
      const Vec2 q0 = from_ray(p.x), q1 = from_ray(p.y), q2 = from_ray(p.z);
      const Vec3 areas{Cross(q1, q2), Cross(q2, q0), Cross(q0, q1)};
      own = {b.x, b.y, Clamp(Dot(areas, Zs(p)) / Dot(areas, Ws(p)), -1.0f, 1.0f),
             ToFloat(face + 1)};
    }
    if (packed != nullptr) packed[pixel.index] = own;
    if (packed_slopes == nullptr) return;
    if (face != kNoFace) {
      const CornerSlopes s = slopes[pixel.index];
      own_slopes = {s.x.x, s.x.y, s.y.x, s.y.y};
    }
    packed_slopes[pixel.index] = own_slopes;
  }
};

struct UnpackGradients {
  const Vec4* d_packed;
  const Vec4* d_packed_slopes;
  Vec3* d_weights;
  CornerSlopes* d_slopes;

  BR_HD void operator()(int64_t i) const {
    if (d_weights != nullptr) d_weights[i] = {d_packed[i].x, d_packed[i].y, 0};
    if (d_slopes == nullptr) return;
    const Vec4 d = d_packed_slopes[i];
    d_slopes[i] = {{d.x, d.y}, {d.z, d.w}, {}};
  }
};

class PackRaster : public Operator {
 public:
  PackRaster(ProjectedMesh mesh, RasterizeSettings names)
      : mesh_(std::move(mesh)), names_(std::move(names)) {}

  void Declare(Declaration& plan) override {
    refs_ = MeshRefs::Declare(plan, mesh_);
    constexpr int kMaxExactId = 1 << 24;
    plan.Require(refs_.face_count <= kMaxExactId, "packed",
                 "holds ids as floats, and so has a limit of 2^24 faces",
                 absl::StatusCode::kResourceExhausted);
    face_id_ = DeclareFaceIds(plan, "face_id", names_.face_id);
    weights_ = plan.Floats("barycentrics", names_.barycentrics, "B,H,W,3");
    slopes_ = plan.OptionalFloats("barycentric_slopes", names_.barycentric_slopes, "B,H,W,3,2");
    packed_ = plan.Output("packed", names_.packed, refs_.stack.shape(4), {weights_});
    packed_slopes_ =
        plan.Output("packed_slopes", names_.packed_slopes, refs_.stack.shape(4), {slopes_});
  }

  void Forward(Context& context) const override {
    ParallelForPixels(context.device(), "pack_raster", refs_.stack,
                      PackPixel{refs_.Read(context), context.Read<int32_t>(face_id_),
                                context.Read<Vec3>(weights_), context.Read<CornerSlopes>(slopes_),
                                context.Write<Vec4>(packed_), context.Write<Vec4>(packed_slopes_)});
  }

  void Backward(Context& context) const override {
    ParallelFor(
        context.device(), "pack_raster_backward", refs_.stack.pixel_count(),
        UnpackGradients{context.Upstream<Vec4>(packed_), context.Upstream<Vec4>(packed_slopes_),
                        context.WriteGradient<Vec3>(weights_),
                        context.WriteGradient<CornerSlopes>(slopes_)});
  }

 private:
  ProjectedMesh mesh_;
  RasterizeSettings names_;
  MeshRefs refs_;
  Ref face_id_, weights_, slopes_, packed_, packed_slopes_;
};

}  // namespace

OperatorPtr MakePackRaster(ProjectedMesh mesh, RasterizeSettings names) {
  return std::make_unique<PackRaster>(std::move(mesh), std::move(names));
}

}  // namespace bitraster
