#include "core/mesh/raster/boxes.h"
#include "core/mesh/raster/depth_test.h"
#include "core/mesh/raster/whole_views.h"
#include "core/parallel/dealing.h"

namespace bitraster {

namespace {

// If no box in a warp has more pixels, testing each is quicker than dealing them out.
constexpr int kMaxTinyArea = 25;

struct PlainCanvas : DepthTest {
  uint64_t* keys;
  bool peels = peeled_keys != nullptr || peeled_depths != nullptr;

  BR_HD bool Culls(int /*face*/, int orientation) const {
    return orientation == culled_orientation;
  }

  BR_HD void Draw(SampleDepth depth, int face, int pixel) const {
    if (!IsInRange(depth)) return;
    const uint64_t key = Key(depth, face);
    if (peels) {
      if (peeled_keys != nullptr && key >= peeled_keys[pixel]) return;
      if (peeled_depths != nullptr && !(depth > peeled_depths[pixel])) return;
    }
    AtomicMax(&keys[pixel], key);
  }
};

// It has kernels of its own, since an alpha test takes many registers.
struct FilteredCanvas : PlainCanvas {
  FragmentFilter filter;

  BR_HD bool Culls(int face, int orientation) const {
    return orientation == culled_orientation || filter.Culls(face, orientation);
  }

  BR_HD void Draw(SampleDepth depth, int face, int index) const {
    if (filter.Cuts(face)) {
      if (Key(depth, face) <= AtomicLoad(&keys[index])) return;  // It cannot win.
      const Pixel pixel = Pixel::At(mesh.stack, index);
      if (filter.IsCutAway(mesh.CornersOf(pixel.view, face), mesh.Centre(pixel), pixel.view, face))
        return;
    }
    PlainCanvas::Draw(depth, face, index);
  }
};

// A warp deals out its faces' rows, and then those rows' pixels. So its lanes stay busy whatever
// the faces' shapes, and neighbouring lanes write neighbouring keys. Larger faces are queued.
template <typename Canvas>
struct DrawSmallFaces {
  Canvas canvas;
  BoxQueues queues;
  int faces_per_warp;

  template <typename Shape>
  struct Job {
    Shape shape;
    int face;
    int pixel;  // Its first.
  };

  static constexpr size_t kSharedSize =
      kDealingSize<Job<SmallFace>> + kDealingSize<Job<CoveredRun>>;

  template <typename Face>
  BR_HD void Sort(Face& coverage, const Box& box, int view, int nth, Job<SmallFace>& job,
                  int& rows) const {
    const int item = view * canvas.faces.capacity + nth;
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
  }

  BR_HD void operator()(int view, int thread) const {
    const int nth = thread / kWarpSize * faces_per_warp + thread % kWarpSize;
    Job<SmallFace> own{.face = thread % kWarpSize < faces_per_warp
                                   ? canvas.faces.At(view, nth, canvas.mesh.face_count)
                                   : kNoFace};
    int rows = 0;
    const auto culls = [&](int orientation) { return canvas.Culls(own.face, orientation); };
    canvas.IfDrawn(view, own.face, culls, [&](auto& coverage, const Box& box) {
      Sort(coverage, box, view, nth, own, rows);
    });
    if (const int area = rows * own.shape.width; HoldsForAllLanes(area <= kMaxTinyArea)) {
      return own.shape.TestEachPixel(area, canvas.grid.bits, [&](int y, int x, SampleDepth depth) {
        canvas.Draw(depth, own.face, own.pixel + y * canvas.mesh.stack.width + x);
      });
    }
    DealParts(own, rows, [&](const Job<SmallFace>& face, int y, bool is_row) {
      const SmallFace::Row row = face.shape.RowAt(y, canvas.grid.bits);
      DealParts<kDealingSize<Job<SmallFace>>>(
          Job<CoveredRun>{row.run, face.face, face.pixel + y * canvas.mesh.stack.width + row.first},
          is_row ? row.count : 0, [&](const Job<CoveredRun>& run, int x, bool is_pixel) {
            if (is_pixel) canvas.Draw(run.shape.Sample(x), run.face, run.pixel + x);
          });
    });
  }
};

// Faces take uneven times, so a warp takes fewer of them unless the warps fill the GPU a few times.
int FacesPerWarp(const DeviceInfo& info, const ImageStack& stack, int face_count) {
  constexpr int64_t kWarpsPerProcessor = 128;
  if (!info.is_gpu) return kWarpSize;
  const int64_t faces = DivideRoundingUp(int64_t{stack.views} * face_count,
                                         info.processor_count * kWarpsPerProcessor);
  return static_cast<int>(Clamp<int64_t>(faces, 2, kWarpSize));
}

template <typename Canvas, bool kKnownToSnap>
struct DrawQueuedFaces {
  Canvas canvas;

  BR_HD void operator()(int item, Pieces pieces, Lane lane) const {
    const SubpixelGrid& grid = canvas.grid;
    const int view = item / canvas.faces.capacity;
    const int face = canvas.faces.At(view, item % canvas.faces.capacity, canvas.mesh.face_count);
    WithCoverage<kKnownToSnap>(grid, canvas.mesh.CornersOf(view, face), [&](auto coverage) {
      coverage.SetUpEdges();
      pieces.ForEach(coverage.box(), [&](const Box& piece) {
        if (coverage.Misses(grid.CentreX(piece.left), grid.CentreY(piece.top),
                            grid.CentreX(piece.right - 1), grid.CentreY(piece.bottom - 1))) {
          return;
        }
        ForEachRun(piece, lane, [&](int row, int column, int count) {
          int pixel = Pixel::At(grid.stack, view, row, column).index;
          coverage.SampleRow(grid.CentreX(column), grid.CentreY(row), RunStep() << grid.bits, count,
                             [&](SampleDepth depth) {
                               canvas.Draw(depth, face, pixel);
                               pixel += RunStep();
                             });
        });
      });
    });
  }
};

template <typename Canvas>
void DrawFaces(Device& device, const Canvas& canvas, const BoxQueues& queues) {
  const ImageStack stack = canvas.mesh.stack;
  const int faces_per_warp = FacesPerWarp(device.info(), stack, canvas.faces.capacity);
  ParallelForViews(device, "raster_small", stack.views,
                   DivideRoundingUp(canvas.faces.capacity, faces_per_warp) * kWarpSize,
                   DrawSmallFaces<Canvas>{canvas, queues, faces_per_warp}, 16,
                   DrawSmallFaces<Canvas>::kSharedSize);
  constexpr int kWarpsForQueuedFace = 8;
  ForEachQueuedBox(device, "raster_large", queues, DrawQueuedFaces<Canvas, true>{canvas},
                   DrawQueuedFaces<Canvas, false>{canvas},
                   device.info().is_gpu ? kWarpsForQueuedFace : 1);
}

}  // namespace

std::vector<std::string> DepthTest::CounterNames() {
  return {"covered_pixels",   "faces_before_near", "faces_beyond_far",
          "faces_off_screen", "faces_culled",      "faces_degenerate"};
}

int64_t DepthTest::Size(const ImageStack& stack, int faces_per_view) {
  return int64_t{sizeof(uint64_t)} * (stack.pixel_count() + 1) +
         int64_t{sizeof(int32_t)} * stack.views * faces_per_view;
}

Buffer<uint64_t> DepthTest::Run(Device& device, const FragmentFilter& filter) const {
  const ImageStack stack = mesh.stack;
  // The queues follow the keys, with their two sizes first, so that one kernel clears both.
  Buffer<uint64_t> keys = std::reinterpret_pointer_cast<uint64_t>(
      device.Allocate<uint8_t>(Size(stack, faces.capacity)));
  if (!device.ok()) return keys;
  if (!filter.exists() && SuitsWholeViews(device.info(), *this)) {
    DrawWholeViews(device, *this, keys.get());
    return keys;
  }
  device.Fill(keys.get(), 0, int64_t{sizeof(uint64_t)} * (stack.pixel_count() + 1));
  auto* sizes = reinterpret_cast<uint32_t*>(keys.get() + stack.pixel_count());
  const BoxQueues queues{sizes, reinterpret_cast<int32_t*>(sizes + 2),
                         stack.views * faces.capacity};
  const PlainCanvas canvas{*this, keys.get()};
  if (filter.exists()) {
    DrawFaces(device, FilteredCanvas{canvas, filter}, queues);
  } else {
    DrawFaces(device, canvas, queues);
  }
  return keys;
}

}  // namespace bitraster
