// From clip positions to a packed raster.

#include "core/mesh/packed/tile_sums.h"
#include "core/mesh/raster/depth_test.h"
#include "core/mesh/raster/packed_pixel.h"

namespace bitraster {

namespace {

constexpr int kPackedSubpixelBits = 4;
constexpr float kDepthOfNothing = 2;

struct PackKeys {
  DepthTest test;
  const uint64_t* keys;
  Vec4* packed;
  Vec4* packed_slopes;
  float* tested_depth;
  int32_t* face_id;

  BR_HD const void* FirstRead(Pixel pixel) const { return &keys[pixel.index]; }

  BR_HD void operator()(Pixel pixel) const {
    const uint64_t key = keys[pixel.index];
    const int face = test.FaceOf(key);
    PackedPixel::Of(test.mesh, Weighing{}, pixel, face).Store(pixel, packed, packed_slopes);
    if (tested_depth != nullptr)
      tested_depth[pixel.index] = face == kNoFace ? kDepthOfNothing : DepthTest::DepthOf(key);
    if (face_id != nullptr) face_id[pixel.index] = face;
    if (test.counters.words != nullptr && face != kNoFace)
      test.counters.Increment(pixel.view, DepthTest::kCovered);
  }
};

template <bool kWithDerivatives>
struct PositionTerms {
  static constexpr int kColumns = 3;

  ScreenMesh mesh;
  const int32_t* face_id;
  const Vec4* d_packed;
  const Vec4* d_packed_slopes;

  BR_HD static int column_count() { return kColumns; }
  BR_HD int FaceAt(Pixel pixel) const { return face_id[pixel.index]; }
  BR_HD int FirstElement(int view, int vertex) const { return mesh.GradientIndex(view, vertex); }
  BR_HD static int Offset(int column) { return CornerTargets::Coordinate(column, kColumns); }

  BR_HD CornerTerms<kColumns> Terms(Index3 vertices, Pixel pixel, int /*first*/) const {
    const WeightGradients upstream =
        PackedPixel::LoadGradients(pixel, d_packed, kWithDerivatives ? d_packed_slopes : nullptr);
    const CornerGradients d = Hit(mesh.CornersAt(pixel.view, vertices), mesh.Centre(pixel))
                                  .Backward<kWithDerivatives>(upstream, mesh.half_pixel);
    return {d.x, d.y, d.w};
  }
};

class RasterizePacked : public Operator {
 public:
  explicit RasterizePacked(RasterizePackedSettings settings) : settings_(std::move(settings)) {}

  void Declare(Declaration& plan) override {
    plan.Bind('H', settings_.height);
    plan.Bind('W', settings_.width);
    mesh_ = PackedMeshRefs::Declare(plan, settings_.positions, settings_.faces,
                                    settings_.skip_bad_faces);
    if (!settings_.first_faces.empty() || !settings_.face_counts.empty()) {
      first_faces_ = plan.AnyIndices(settings_.first_faces);
      face_counts_ = plan.AnyIndices(settings_.face_counts);
      max_faces_per_view_ = Max(plan.range(face_counts_).max, 0);
    }
    peel_ = plan.OptionalFloats(settings_.peel);
    stack_ = plan.Images("height and width");
    const int faces_per_view = Min(plan.size('F'), max_faces_per_view_);
    RequireFaceCount(plan, faces_per_view, stack_.views);

    packed_ = plan.Output(settings_.packed, {mesh_.rows});
    packed_slopes_ = plan.Output(settings_.packed_slopes, {mesh_.rows});
    tested_depth_ = plan.Output(settings_.tested_depth, {});
    if (!settings_.skip_counts) tally_ = plan.Tally(DepthTest::CounterNames(), stack_.views);
    plan.Scratch(DepthTest::Size(stack_, faces_per_view) +
                 int64_t{sizeof(int32_t)} * stack_.pixel_count());
  }

  void Forward(Context& context) const override {
    Device& device = context.device();
    const ScreenMesh mesh = mesh_.ReadMesh(context, stack_);
    const int faces_per_view = Min(mesh.face_count, max_faces_per_view_);
    device.Fail(CheckFaceCount(faces_per_view, stack_.views));
    if (!device.ok()) return;
    const DepthTest test{.mesh = mesh,
                         .grid = DepthTest::GridOf(mesh, kPackedSubpixelBits),
                         .range = {-1, 1},
                         .faces = {faces_per_view, context.Read<int32_t>(first_faces_),
                                   context.Read<int32_t>(face_counts_)},
                         .tie_rule = DepthTest::kLastFaceWins,
                         .counters = settings_.skip_counts ? Counters{} : context.counters(tally_),
                         .peeled_depths = context.Read(peel_)};
    const Buffer<uint64_t> keys = test.Run(device);
    // The backward pass has its own ids, since callers may change `packed`.
    const Buffer<int32_t> face_id = context.WantsGradient(mesh_.rows)
                                        ? device.Allocate<int32_t>(stack_.pixel_count())
                                        : nullptr;
    ParallelForPixels(
        device, "pack_raster", stack_,
        PackKeys{test, keys.get(), context.Write<Vec4>(packed_),
                 context.Write<Vec4>(packed_slopes_), context.Write(tested_depth_), face_id.get()});
    context.Save(face_id);
  }

  void Backward(Context& context) const override {
    Sum sum(context.device());
    const SumSlot slot = context.ReserveGradient(sum, mesh_.rows);
    const ScreenMesh mesh = mesh_.ReadMesh(context, stack_);
    const auto send = [&]<bool kWithDerivatives>() {
      SumTilesIntoCorners(
          context.device(), "pack_raster_backward", stack_, mesh_.ReadFaces(context), sum, slot,
          PositionTerms<kWithDerivatives>{mesh, context.Saved<Buffer<int32_t>>().get(),
                                          context.Upstream<Vec4>(packed_),
                                          context.Upstream<Vec4>(packed_slopes_)});
    };
    context.Upstream(packed_slopes_) == nullptr ? send.template operator()<false>()
                                                : send.template operator()<true>();
    context.AddGradient(mesh_.rows, sum, slot);
  }

 private:
  RasterizePackedSettings settings_;
  ImageStack stack_;
  int max_faces_per_view_ = INT32_MAX;
  int tally_ = 0;
  PackedMeshRefs mesh_;
  Ref first_faces_, face_counts_, peel_, packed_, packed_slopes_, tested_depth_;
};

}  // namespace

OperatorPtr MakeOperator(const RasterizePackedSettings& settings) {
  return std::make_unique<RasterizePacked>(settings);
}

}  // namespace bitraster
