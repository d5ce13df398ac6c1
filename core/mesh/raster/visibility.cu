// The depth test: each pixel keeps the least of its faces' (depth, index) keys.

#include "absl/strings/str_cat.h"
#include "core/mesh/raster/coverage.h"
#include "core/mesh/stages.h"
#include "core/parallel/warps.h"

namespace bitraster {
namespace {

constexpr uint64_t kEmptyKey = ~uint64_t{0};
// If no box in a warp has more pixels, testing each is quicker than dealing them out.
constexpr int kMaxTinyArea = 25;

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

  BR_HD uint64_t Key(SampleDepth depth, int face) const {
    if (!(depth >= range.near && depth <= range.far)) return kEmptyKey;
    return uint64_t{OrderedKey(depth)} << 32 | static_cast<uint32_t>(face);
  }

  template <typename Face>
  BR_HD SampleDepth Sample(const Face& coverage, int row, int column) const {
    return coverage.Sample(grid.CentreX(column), grid.CentreY(row));
  }

  BR_HD void Draw(SampleDepth depth, int face, int pixel) const {
    const uint64_t key = Key(depth, face);
    if (key == kEmptyKey) return;
    if (peeled_keys == nullptr || key > peeled_keys[pixel]) AtomicMin(&keys[pixel], key);
  }
};

// A warp deals out its faces' rows, and then those rows' pixels. So its lanes stay busy whatever
// the faces' shapes, and neighbouring lanes write neighbouring keys. Larger faces are queued.
struct DrawSmallFaces {
  Canvas canvas;
  int culled_orientation;
  BoxQueues queues;
  Counters counters;
  int faces_per_warp;

  template <typename Shape>
  struct Job {
    Shape shape;
    int face;
    int pixel;  // Its first.
  };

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
  BR_HD Counter Sort(Face& coverage, int view, Job<SmallFace>& job, int& rows) const {
    if (coverage.orientation() == 0) return kDegenerate;
    if (coverage.orientation() == culled_orientation) return kCulled;
    const Box box = coverage.box();
    if (box.empty()) return kDrawn;
    const int item = view * canvas.mesh.face_count + job.face;
    if constexpr (!std::is_same_v<Face, SnappedFace>) {
      queues.PushLarge(item);
    } else if (!coverage.is_small()) {
      queues.Push(box, item);
    } else {
      coverage.SetUpEdges();
      job.shape = coverage.AsSmall(canvas.grid);
      job.pixel = Pixel::At(canvas.mesh.stack, view, box.top, box.left).index;
      rows = box.height();
    }
    return kDrawn;
  }

  BR_HD void operator()(int view, int thread) const {
    Job<SmallFace> own{.face = thread / kWarpSize * faces_per_warp + thread % kWarpSize};
    int rows = 0;
    if (thread % kWarpSize < faces_per_warp && own.face < canvas.mesh.face_count) {
      const Corners clip = canvas.mesh.CornersOf(view, own.face);
      Counter fate = Locate(clip);
      if (fate == kDrawn) {
        WithCoverage(canvas.grid, clip,
                     [&](auto coverage) { fate = Sort(coverage, view, own, rows); });
      }
      if (fate != kDrawn) counters.Increment(view, fate);
    }
    if (const int area = rows * own.shape.width; HoldsForAllLanes(area <= kMaxTinyArea)) {
      return own.shape.TestEachPixel(area, [&](int y, int x, SampleDepth depth) {
        canvas.Draw(depth, own.face, own.pixel + y * canvas.mesh.stack.width + x);
      });
    }
    DealParts(own, rows, [&](const Job<SmallFace>& face, int y, bool is_row) {
      const SmallFace::Row row = face.shape.RowAt(y);
      DealParts(
          Job<CoveredRun>{row.run, face.face, face.pixel + y * canvas.mesh.stack.width + row.first},
          is_row ? row.count : 0, [&](const Job<CoveredRun>& run, int x, bool is_pixel) {
            if (is_pixel) canvas.Draw(run.shape.Sample(x), run.face, run.pixel + x);
          });
    });
  }
};

// Where faces are large, fewer of them make enough work for a warp, and more warps share the GPU.
int FacesPerWarp(const DeviceInfo& info, const ScreenMesh& mesh) {
  constexpr int64_t kPixelsPerWarp = 256;
  if (!info.is_gpu) return kWarpSize;
  const int64_t faces =
      kPixelsPerWarp * mesh.face_count / (int64_t{mesh.stack.height} * mesh.stack.width);
  return static_cast<int>(Clamp<int64_t>(faces, 2, kWarpSize));
}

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
        ForEachPixel(piece, lane, [&](int row, int column) {
          canvas.Draw(canvas.Sample(coverage, row, column), face,
                      Pixel::At(grid.stack, view, row, column).index);
        });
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
      keys[pixel.index] = canvas.Key(canvas.Sample(coverage, pixel.row, pixel.column), face);
    });
  }
};

// A thread takes kRun pixels, far enough apart for a warp's loads to be contiguous.
struct ResolveKeys {
  static constexpr int kRun = 8;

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
    uint32_t covered = 0;
    BR_UNROLL
    for (int k = 0; k < kRun; ++k) {
      const int i = first + k * kWarpSize;
      if (i >= pixels_per_view) continue;
      face_id[view * pixels_per_view + i] = faces[k];
      covered += faces[k] != kNoFace ? 1 : 0;
    }
    if (covered > 0 && CombineInWarp(0, covered, std::plus<>()))
      counters.Add(view, kCovered, covered);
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
    const int faces_per_warp = FacesPerWarp(device.info(), mesh);
    ParallelForViews(device, "raster_small", stack.views,
                     DivideRoundingUp(mesh.face_count, faces_per_warp) * kWarpSize,
                     DrawSmallFaces{canvas, culled, boxes.queues, counters, faces_per_warp}, 16);
    constexpr int kWarpsForQueuedFace = 8;
    ForEachQueuedBox(device, "raster_large", boxes.queues, DrawQueuedFaces<true>{canvas},
                     DrawQueuedFaces<false>{canvas},
                     device.info().is_gpu ? kWarpsForQueuedFace : 1);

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
