// The step that finds the nearest face at each pixel, and at equal depth the first.

#include "absl/strings/str_cat.h"
#include "core/mesh/raster/depth_test.h"
#include "core/mesh/stages.h"
#include "core/parallel/loops.h"

namespace bitraster {
namespace {

// Recovers the keys that won the layer before.
struct FindPeeledKeys {
  DepthTest test;
  const int32_t* face_id;
  uint64_t* keys;

  BR_HD void operator()(Pixel pixel) const {
    const int face = face_id[pixel.index];
    keys[pixel.index] = DepthTest::kEmptyKey;
    if (face == kNoFace) return;
    WithCoverage(test.grid, test.mesh.CornersOf(pixel.view, face), [&](auto coverage) {
      coverage.SetUpEdges();
      keys[pixel.index] = test.Key(
          coverage.Sample(test.grid.CentreX(pixel.column), test.grid.CentreY(pixel.row)), face);
    });
  }
};

// Runs `test` behind the faces of `peel`, unless that is null.
Buffer<uint64_t> RunBehind(Device& device, DepthTest test, const int32_t* peel,
                           const FragmentFilter& filter) {
  if (peel == nullptr) return test.Run(device, filter);
  const Buffer<uint64_t> keys = device.Allocate<uint64_t>(test.mesh.stack.pixel_count());
  ParallelForPixels(device, "raster_peel", test.mesh.stack, FindPeeledKeys{test, peel, keys.get()});
  test.peeled_keys = keys.get();
  return test.Run(device, filter);
}

// A thread takes kRun pixels, far enough apart for a warp's loads to be contiguous. On a CPU, a
// warp's first thread takes all of its pixels, in a loop that the compiler vectorises.
struct ResolveKeys {
  static constexpr int kRun = 8;

  const uint64_t* keys;
  int32_t* face_id;
  int pixels_per_view;
  Counters counters;
  int views;

  BR_HD void operator()(int nth_view, int thread) const {
    const int view = views - 1 - nth_view;  // The last to be drawn are still in the cache.
    const int first = thread / kWarpSize * (kWarpSize * kRun) + thread % kWarpSize;
#ifndef __CUDA_ARCH__
    if (thread % kWarpSize != 0) return;
    const int begin = view * pixels_per_view + first,
              count = Min(kWarpSize * kRun, pixels_per_view - first);
    uint32_t covered = 0;
    for (int i = 0; i < count; ++i) {
      const int32_t face = (face_id + begin)[i] =
          static_cast<int32_t>((keys + begin)[i] ^ DepthTest::kFirstFaceWins);
      covered += face != kNoFace ? 1 : 0;
    }
#else
    int32_t faces[kRun];
    BR_UNROLL
    for (int k = 0; k < kRun; ++k) {
      const int i = Min(first + k * kWarpSize, pixels_per_view - 1);
      // An empty key gives kNoFace.
      faces[k] = static_cast<int32_t>(keys[view * pixels_per_view + i] ^ DepthTest::kFirstFaceWins);
    }
    uint32_t covered = 0;
    BR_UNROLL
    for (int k = 0; k < kRun; ++k) {
      const int i = first + k * kWarpSize;
      if (i >= pixels_per_view) continue;
      face_id[view * pixels_per_view + i] = faces[k];
      covered += faces[k] != kNoFace ? 1 : 0;
    }
#endif
    if (covered > 0 && CombineInWarp(0, covered, std::plus<>()))
      counters.Add(view, DepthTest::kCovered, covered);
  }
};

class Visibility : public Operator {
 public:
  Visibility(ProjectedMesh mesh, VisibilitySettings settings)
      : projected_(std::move(mesh)), settings_(std::move(settings)) {}

  void Declare(Declaration& plan) override {
    const RasterOptions& options = settings_.options;
    mesh_ = MeshRefs::Declare(plan, projected_);
    filter_ = FragmentFilterRefs::Declare(plan, settings_.filter, projected_.faces);
    plan.Require(
        options.subpixel_bits >= kMinSubpixelBits && options.subpixel_bits <= kMaxSubpixelBits,
        "raster.subpixel_bits",
        absl::StrCat("must lie between ", kMinSubpixelBits, " and ", kMaxSubpixelBits));
    if (!options.peel.empty()) peel_ = DeclareFaceIds(plan, "raster.peel", options.peel);
    face_id_ = plan.IndexOutput("face_id", settings_.face_id, mesh_.stack.shape(), kNoFace,
                                mesh_.face_count);
    tally_ = plan.Tally(
        settings_.reports_counts ? DepthTest::CounterNames() : std::vector<std::string>(),
        mesh_.stack.views);
    plan.Scratch(DepthTest::Size(mesh_.stack, mesh_.face_count) +
                 (peel_.exists() ? int64_t{sizeof(uint64_t)} * mesh_.stack.pixel_count() : 0));
  }

  void Forward(Context& context) const override {
    Device& device = context.device();
    const RasterOptions& options = settings_.options;
    const ImageStack stack = mesh_.stack;
    const ScreenMesh mesh = mesh_.Read(context);
    const Counters counters = context.counters(tally_);
    const DepthTest test{.mesh = mesh,
                         .grid = DepthTest::GridOf(mesh, static_cast<int>(options.subpixel_bits)),
                         .range = projected_.depth_range,
                         .faces = {mesh.face_count},
                         .tie_rule = DepthTest::kFirstFaceWins,
                         .culled_orientation = options.cull == Cull::kNone
                                                   ? 0
                                                   : (options.cull == Cull::kBack ? 1 : -1),
                         .counters = counters};

    const auto* peel = context.Read<int32_t>(peel_);
    Buffer<FragmentRule> rules;
    const FragmentFilter filter = filter_.Read(context, rules);
    const Buffer<uint64_t> keys =
        mesh_.lens.exists() ? test.RunThroughLens(device, {mesh_.lens.Read(context)}, peel, filter)
                            : RunBehind(device, test, peel, filter);

    const int pixels = stack.height * stack.width;
    ParallelForViews(
        device, "raster_resolve", stack.views,
        DivideRoundingUp(pixels, kWarpSize * ResolveKeys::kRun) * kWarpSize,
        ResolveKeys{keys.get(), context.Write<int32_t>(face_id_), pixels, counters, stack.views});
  }

 private:
  ProjectedMesh projected_;
  VisibilitySettings settings_;
  MeshRefs mesh_;
  FragmentFilterRefs filter_;
  Ref peel_, face_id_;
  int tally_ = 0;
};

}  // namespace

OperatorPtr MakeVisibility(ProjectedMesh mesh, VisibilitySettings settings) {
  return std::make_unique<Visibility>(std::move(mesh), std::move(settings));
}

}  // namespace bitraster
