// A raster in two images of four channels, as nvdiffrast lays it out.

#include "core/mesh/raster/packed_pixel.h"
#include "core/mesh/stages.h"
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
    PackedPixel::Of(mesh, weighing, pixel, face_id[pixel.index])
        .Store(pixel, packed, packed_slopes);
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

  BR_HD static int Load(int /*view*/, int face) { return face; }

  BR_HD CornerTerms<kPositions> Terms(int face, Pixel pixel) const {
    const Hit hit(weighing(mesh.CornersOf(pixel.view, face)), mesh.Centre(pixel));
    const CornerGradients d = weighing.Backward(
        mesh, pixel.view, face,
        hit.Backward<true>(PackedPixel::LoadGradients(pixel, d_packed, d_packed_slopes),
                           mesh.half_pixel));
    return {d.x, d.y, d.w};
  }
};

class PackRaster : public Operator {
 public:
  PackRaster(ProjectedMesh mesh, RasterizeSettings names)
      : mesh_(std::move(mesh)), names_(std::move(names)) {}

  void Declare(Declaration& plan) override {
    refs_ = MeshRefs::Declare(plan, mesh_);
    plan.Require(!refs_.lens.exists(), "packed",
                 "cannot be used with a fisheye or distortion: use face_id and barycentrics");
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
