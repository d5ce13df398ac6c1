// The depth test: each pixel keeps the least of its faces' (depth, index) keys.

#include "absl/strings/str_cat.h"
#include "core/mesh/coverage.h"
#include "core/mesh/stages.h"

namespace bitraster {
namespace {

constexpr uint64_t kEmptyKey = ~uint64_t{0};
// Up to this many pixels, one thread draws a box sooner than a warp can be given it.
constexpr int kMaxPixelsForOneThread = 64;

enum Counter : uint8_t {
  kCovered,
  kBeforeNear,
  kBeyondFar,
  kOffScreen,
  kCulled,
  kDegenerate,
  kDrawn
};

template <typename Test>
BR_HD bool AllCorners(const Corners& p, const Test& test) {
  return test(p.x) && test(p.y) && test(p.z);
}

struct Canvas {
  ScreenMesh mesh;
  SubpixelGrid grid;
  DepthRange range;
  uint64_t* keys;
  const uint64_t* peeled_keys;  // If not null, only greater keys count.

  template <typename Face>
  BR_HD uint64_t Key(const Face& coverage, int face, int row, int column) const {
    const SampleDepth depth = coverage.Sample(grid.CentreX(column), grid.CentreY(row));
    if (!(depth >= range.near && depth <= range.far)) return kEmptyKey;
    return uint64_t{OrderedKey(depth)} << 32 | static_cast<uint32_t>(face);
  }

  template <typename Face>
  BR_HD void Draw(const Face& coverage, int view, int face, int row, int column) const {
    const uint64_t key = Key(coverage, face, row, column);
    if (key == kEmptyKey) return;
    const int pixel = Pixel::At(mesh.stack, view, row, column).index;
    if (peeled_keys == nullptr || key > peeled_keys[pixel]) AtomicMin(&keys[pixel], key);
  }
};

struct DrawSmallFaces {
  Canvas canvas;
  int culled_orientation;
  BoxQueues queues;
  Counters counters;

  BR_HD Counter Locate(const Corners& p) const {
    const DepthRange range = canvas.range;
    if (AllCorners(p, [&](Vec4 c) { return c.z < range.near * c.w; }) ||
        AllCorners(p, [](Vec4 c) { return c.w <= 0; })) {
      return kBeforeNear;
    }
    if (AllCorners(p, [&](Vec4 c) { return c.z > range.far * c.w; })) return kBeyondFar;
    const bool off_screen = AllCorners(p, [](Vec4 c) { return c.x < -c.w; }) ||
                            AllCorners(p, [](Vec4 c) { return c.x > c.w; }) ||
                            AllCorners(p, [](Vec4 c) { return c.y < -c.w; }) ||
                            AllCorners(p, [](Vec4 c) { return c.y > c.w; });
    return off_screen ? kOffScreen : kDrawn;
  }

  template <typename Face>
  BR_HD Counter Draw(Face& coverage, int view, int face) const {
    if (coverage.orientation() == 0) return kDegenerate;
    if (coverage.orientation() == culled_orientation) return kCulled;
    const Box box = coverage.box();
    if (box.empty()) return kDrawn;
    const int pixel_count = box.width() * box.height();
    const int item = view * canvas.mesh.face_count + face;
    if (!std::is_same_v<Face, SnappedFace>) {
      queues.PushLarge(item);
      return kDrawn;
    }
    if (pixel_count > kMaxPixelsForOneThread) {
      queues.Push(box, item);
      return kDrawn;
    }
    coverage.SetUpEdges();
    // One loop, not two, keeps the threads of a warp together.
    for (int i = 0, row = box.top, column = box.left; i < pixel_count; ++i) {
      canvas.Draw(coverage, view, face, row, column);
      if (++column == box.right) {
        column = box.left;
        ++row;
      }
    }
    return kDrawn;
  }

  BR_HD void operator()(int view, int face) const {
    const Corners clip = canvas.mesh.CornersOf(view, face);
    Counter fate = Locate(clip);
    if (fate == kDrawn) {
      WithCoverage(canvas.grid, clip, [&](auto coverage) { fate = Draw(coverage, view, face); });
    }
    if (fate != kDrawn) counters.Increment(view, fate);
  }
};

template <bool kKnownToSnap>
struct DrawQueuedFaces {
  Canvas canvas;

  BR_HD void operator()(int item, Pieces pieces, Lane lane) const {
    const SubpixelGrid& grid = canvas.grid;
    const int view = item / canvas.mesh.face_count;
    const int face = item % canvas.mesh.face_count;
    WithCoverage<kKnownToSnap>(grid, canvas.mesh.CornersOf(view, face), [&](auto coverage) {
      coverage.SetUpEdges();
      pieces.ForEach(coverage.box(), [&](const Box& piece) {
        if (coverage.Misses(grid.CentreX(piece.left), grid.CentreY(piece.top),
                            grid.CentreX(piece.right - 1), grid.CentreY(piece.bottom - 1))) {
          return;
        }
        ForEachPixel(piece, lane,
                     [&](int row, int column) { canvas.Draw(coverage, view, face, row, column); });
      });
    });
  }
};

// Recovers the keys that won the layer before.
struct FindPeeledKeys {
  Canvas canvas;
  const int32_t* face_id;
  uint64_t* keys;

  BR_HD void operator()(Pixel pixel) const {
    const int face = face_id[pixel.index];
    keys[pixel.index] = kEmptyKey;
    if (face == kNoFace) return;
    WithCoverage(canvas.grid, canvas.mesh.CornersOf(pixel.view, face), [&](auto coverage) {
      coverage.SetUpEdges();
      keys[pixel.index] = canvas.Key(coverage, face, pixel.row, pixel.column);
    });
  }
};

// A thread takes kRun pixels, far enough apart for a warp's loads to be contiguous.
struct ResolveKeys {
  static constexpr int kRun = 4;

  const uint64_t* keys;
  int32_t* face_id;
  int pixels_per_view;
  Counters counters;

  BR_HD void operator()(int view, int thread) const {
    const int first = thread / kWarpSize * (kWarpSize * kRun) + thread % kWarpSize;
    int32_t faces[kRun];
    BR_UNROLL
    for (int k = 0; k < kRun; ++k) {
      const int i = Min(first + k * kWarpSize, pixels_per_view - 1);
      faces[k] =
          static_cast<int32_t>(keys[view * pixels_per_view + i]);  // kEmptyKey gives kNoFace.
    }
    BR_UNROLL
    for (int k = 0; k < kRun; ++k) {
      const int i = first + k * kWarpSize;
      if (i >= pixels_per_view) break;
      face_id[view * pixels_per_view + i] = faces[k];
      if (faces[k] != kNoFace) counters.Increment(view, kCovered);
    }
  }
};

class Visibility : public Operator {
 public:
  Visibility(ProjectedMesh mesh, RasterOptions options, std::string face_id)
      : projected_(std::move(mesh)), options_(std::move(options)), name_(std::move(face_id)) {}

  void Declare(Declaration& plan) override {
    mesh_ = MeshRefs::Declare(plan, projected_);
    plan.Require(
        options_.subpixel_bits >= kMinSubpixelBits && options_.subpixel_bits <= kMaxSubpixelBits,
        "raster.subpixel_bits",
        absl::StrCat("must lie between ", kMinSubpixelBits, " and ", kMaxSubpixelBits));
    if (!options_.peel.empty()) peel_ = DeclareFaceIds(plan, "raster.peel", options_.peel);
    face_id_ = plan.IndexOutput("face_id", name_, mesh_.stack.shape(), kNoFace, mesh_.face_count);
    tally_ = plan.Tally({"covered_pixels", "faces_before_near", "faces_beyond_far",
                         "faces_off_screen", "faces_culled", "faces_degenerate"},
                        mesh_.stack.views);
    plan.Scratch(int64_t{peel_.exists() ? 16 : 8} * mesh_.stack.pixel_count() +
                 4 * mesh_.face_view_count());
  }

  void Forward(Context& context) const override {
    Device& device = context.device();
    const ImageStack stack = mesh_.stack;
    const ScreenMesh mesh = mesh_.Read(context);
    const auto bits = static_cast<int>(options_.subpixel_bits);
    const Buffer<uint64_t> keys = device.AllocateFilled<uint64_t>(stack.pixel_count(), 0xff);
    Canvas canvas{
        mesh, {stack, bits, mesh.half_size * PowerOfTwo(bits)}, projected_.depth_range, keys.get()};

    Buffer<uint64_t> peeled_keys;
    if (peel_.exists()) {
      peeled_keys = device.Allocate<uint64_t>(stack.pixel_count());
      ParallelForPixels(device, "raster_peel", stack,
                        FindPeeledKeys{canvas, context.Read<int32_t>(peel_), peeled_keys.get()});
      canvas.peeled_keys = peeled_keys.get();
    }

    const BoxQueueMemory boxes(device, mesh_.face_view_count());
    const Counters counters = context.counters(tally_);
    const int culled = options_.cull == Cull::kNone ? 0 : (options_.cull == Cull::kBack ? 1 : -1);
    ParallelForViews(device, "raster_small", stack.views, mesh.face_count,
                     DrawSmallFaces{canvas, culled, boxes.queues, counters}, 4);
    ForEachQueuedBox(device, "raster_large", boxes.queues, DrawQueuedFaces<true>{canvas},
                     DrawQueuedFaces<false>{canvas});

    const int pixels = stack.height * stack.width;
    ParallelForViews(device, "raster_resolve", stack.views,
                     DivideRoundingUp(pixels, kWarpSize * ResolveKeys::kRun) * kWarpSize,
                     ResolveKeys{keys.get(), context.Write<int32_t>(face_id_), pixels, counters});
  }

 private:
  ProjectedMesh projected_;
  RasterOptions options_;
  std::string name_;
  MeshRefs mesh_;
  Ref peel_, face_id_;
  int tally_ = 0;
};

}  // namespace

OperatorPtr MakeVisibility(ProjectedMesh mesh, RasterOptions options, std::string face_id) {
  return std::make_unique<Visibility>(std::move(mesh), std::move(options), std::move(face_id));
}

}  // namespace bitraster
