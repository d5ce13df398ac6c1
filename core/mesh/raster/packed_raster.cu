// A raster in two images of four channels, as nvdiffrast lays it out.

#include "core/mesh/stages.h"
#include "core/mesh/surface/barycentrics.h"
#include "core/mesh/surface/face_sums.h"

namespace bitraster {
namespace {

struct PackPixel {
  ScreenMesh mesh;
  Weighing weighing;
  const int32_t* face_id;
  Vec4* packed;
  Vec4* packed_slopes;

  BR_HD const void* FirstRead(Pixel pixel) const { return &face_id[pixel.index]; }

  BR_HD void operator()(Pixel pixel) const {
    const int face = face_id[pixel.index];
    Vec4 own{}, own_derivatives{};
    if (face != kNoFace) {
      const Corners p = mesh.CornersOf(pixel.view, face);
      const Vec2 centre = mesh.Centre(pixel);
      const Hit hit(weighing(p), centre);
      // The depth is on the pixel's ray, even where the weights were clamped to the face.
      const Vec2 q0 = FromRay(p.x, centre), q1 = FromRay(p.y, centre), q2 = FromRay(p.z, centre);
      const Vec3 areas{Cross(q1, q2), Cross(q2, q0), Cross(q0, q1)};
      own = {hit.weights().x, hit.weights().y,
             Clamp(Dot(areas, Zs(p)) / Dot(areas, Ws(p)), -1.0f, 1.0f), ToFloat(face + 1)};
      const WeightDerivatives s = hit.ScreenDerivatives(mesh.half_pixel);
      own_derivatives = {s.first.x, s.first.y, s.second.x, s.second.y};
    }
    if (packed != nullptr) packed[pixel.index] = own;
    if (packed_slopes != nullptr) packed_slopes[pixel.index] = own_derivatives;
  }
};

struct PackedTerms {
  static constexpr int kPositions = 3;
  static constexpr int kChannels = 0;

  ScreenMesh mesh;
  Weighing weighing;
  const Vec4* d_packed;
  const Vec4* d_packed_slopes;

  BR_HD void Prefetch(int pixel, int /*face*/) const {
    bitraster::Prefetch(d_packed == nullptr ? &d_packed_slopes[pixel] : &d_packed[pixel]);
  }

  BR_HD WeightGradients Read(Pixel pixel) const {
    const Vec4 d = d_packed == nullptr ? Vec4{} : d_packed[pixel.index];
    const Vec4 s = d_packed_slopes == nullptr ? Vec4{} : d_packed_slopes[pixel.index];
    return {{d.x, d.y}, {{s.x, s.y}, {s.z, s.w}}};
  }

  BR_HD static int Load(int /*view*/, int face) { return face; }

  BR_HD CornerTerms<kPositions> Terms(int face, Pixel pixel) const {
    const Hit hit(weighing(mesh.CornersOf(pixel.view, face)), mesh.Centre(pixel));
    const CornerGradients d =
        weighing.Backward(mesh, pixel.view, face, hit.Backward<true>(Read(pixel), mesh.half_pixel));
    return {d.x, d.y, d.w};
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
    packed_ = plan.Output(names_.packed, refs_.stack.shape(4), {refs_.clip});
    packed_slopes_ = plan.Output(names_.packed_slopes, refs_.stack.shape(4), {refs_.clip});
    plan.Scratch(refs_.SumSize() + FaceSums::Size(refs_.stack));
  }

  void Forward(Context& context) const override {
    ParallelForPixels(context.device(), "pack_raster", refs_.stack,
                      PackPixel{refs_.Read(context),
                                {names_.raster.screen_affine},
                                context.Read<int32_t>(face_id_),
                                context.Write<Vec4>(packed_),
                                context.Write<Vec4>(packed_slopes_)});
  }

  void Backward(Context& context) const override {
    Sum sum(context.device());
    const SumSlot slot = context.ReserveGradient(sum, refs_.clip);
    const PackedTerms body{refs_.Read(context),
                           {names_.raster.screen_affine},
                           context.Upstream<Vec4>(packed_),
                           context.Upstream<Vec4>(packed_slopes_)};
    FaceSums faces(context.device(), refs_.stack, context.Read<int32_t>(face_id_));
    sum.Run([&](const SumSink& sink) {
      faces.Send("pack_raster_backward", sink, {CornerTensor::OfClip(body.mesh, slot)}, body);
    });
    context.AddGradient(refs_.clip, sum, slot);
  }

 private:
  ProjectedMesh mesh_;
  RasterizeSettings names_;
  MeshRefs refs_;
  Ref face_id_, packed_, packed_slopes_;
};

}  // namespace

OperatorPtr MakePackRaster(ProjectedMesh mesh, RasterizeSettings names) {
  return std::make_unique<PackRaster>(std::move(mesh), std::move(names));
}

}  // namespace bitraster
