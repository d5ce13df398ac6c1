// The depth test through a distorting lens, where edges are curves. Each face is tested against the
// ray of each pixel of its box. Nothing snaps, and there is still no crack and no pixel twice.

#include "core/geometry/ray_edge.h"
#include "core/mesh/raster/boxes.h"
#include "core/mesh/raster/depth_test.h"

namespace bitraster {
namespace {

// A larger box is queued for a warp.
constexpr int kMaxAreaForOneThread = 64;

struct LensCanvas : DepthTest {
  LensOptics lens;
  uint64_t* keys;
  FragmentFilter filter;

  BR_HD uint64_t KeyAt(const Corners& clip, int face, Pixel pixel) const {
    const LensRay ray = lens.map.At(pixel);
    const Vector3<Vec2> q{FromRay(clip.x, ray.point), FromRay(clip.y, ray.point),
                          FromRay(clip.z, ray.point)};
    const RayEdge a = RayEdge::Of(q.y, q.z), b = RayEdge::Of(q.z, q.x), c = RayEdge::Of(q.x, q.y);
    if (!ray.exists() || a.side == 0 || a.side != b.side || a.side != c.side) return kEmptyKey;
    const Vec3 areas{a.area, b.area, c.area};
    const float depth = Interpolate(areas * (1 / Total(areas)), Ws(clip));
    return depth > 0 ? Key(-1 / depth, face) : kEmptyKey;
  }

  BR_HD void Draw(const Corners& clip, int face, Pixel pixel) const {
    const uint64_t key = KeyAt(clip, face, pixel);
    if (key == kEmptyKey || (peeled_keys != nullptr && key >= peeled_keys[pixel.index])) return;
    if (filter.exists() && filter.Cuts(face) &&
        filter.IsCutAway(lens.From(mesh, pixel, clip), mesh.Centre(pixel), pixel.view, face))
      return;
    AtomicMax(&keys[pixel.index], key);
  }
};

struct DrawSmallCurvedFaces {
  LensCanvas canvas;
  BoxQueues queues;

  BR_HD void operator()(int view, int face) const {
    const ImageStack stack = canvas.mesh.stack;
    const Corners clip = canvas.mesh.CornersOf(view, face);
    if (const DepthTest::Counter fate = canvas.LocateInDepth(clip); fate != DepthTest::kCovered)
      return canvas.counters.Increment(view, fate);
    const Extent image = canvas.lens.ImageOf(view, clip);
    if (image.Within({{0, ToFloat(stack.width)}, {0, ToFloat(stack.height)}}).empty())
      return canvas.counters.Increment(view, DepthTest::kOffScreen);
    const int orientation = OrientationOf(clip);
    if (orientation == 0) return canvas.counters.Increment(view, DepthTest::kDegenerate);
    if (orientation == canvas.culled_orientation ||
        (canvas.filter.exists() && canvas.filter.Culls(face, orientation)))
      return canvas.counters.Increment(view, DepthTest::kCulled);

    const Box box = RayMap::PixelsIn<Box>(stack, image);
    if (box.area() > kMaxAreaForOneThread)
      return queues.Push(box, view * canvas.mesh.face_count + face);
    for (int i = 0; i < box.area(); ++i)
      canvas.Draw(clip, face,
                  Pixel::At(stack, view, box.top + i / box.width(), box.left + i % box.width()));
  }
};

struct DrawQueuedCurvedFaces {
  LensCanvas canvas;

  BR_HD void operator()(int item, Pieces pieces, Lane lane) const {
    const ScreenMesh& mesh = canvas.mesh;
    const int view = item / mesh.face_count, face = item % mesh.face_count;
    const Corners clip = mesh.CornersOf(view, face);
    pieces.ForEach(RayMap::PixelsIn<Box>(mesh.stack, canvas.lens.ImageOf(view, clip)),
                   [&](const Box& piece) {
                     ForEachPixel(piece, lane, [&](int row, int column) {
                       canvas.Draw(clip, face, Pixel::At(mesh.stack, view, row, column));
                     });
                   });
  }
};

// Recovers the keys that won the layer before.
struct FindPeeledLensKeys {
  LensCanvas canvas;
  const int32_t* face_id;

  BR_HD void operator()(Pixel pixel) const {
    const int face = face_id[pixel.index];
    canvas.keys[pixel.index] =
        face == kNoFace ? DepthTest::kEmptyKey
                        : canvas.KeyAt(canvas.mesh.CornersOf(pixel.view, face), face, pixel);
  }
};

}  // namespace

Buffer<uint64_t> DepthTest::RunThroughLens(Device& device, const LensOptics& lens,
                                           const int32_t* peel,
                                           const FragmentFilter& filter) const {
  const ImageStack stack = mesh.stack;
  Buffer<uint64_t> keys = device.AllocateFilled<uint64_t>(stack.pixel_count());
  const Buffer<uint64_t> peeled =
      device.Allocate<uint64_t>(peel == nullptr ? 0 : stack.pixel_count());
  const BoxQueueMemory boxes(device, int64_t{stack.views} * mesh.face_count);
  LensCanvas canvas{*this, lens, keys.get(), filter};
  if (peel != nullptr) {
    ParallelForPixels(device, "raster_peel", stack,
                      FindPeeledLensKeys{{*this, lens, peeled.get()}, peel});
    canvas.peeled_keys = peeled.get();
  }
  ParallelForViews(device, "raster_lens", stack.views, mesh.face_count,
                   DrawSmallCurvedFaces{canvas, boxes.queues}, 16);
  ForEachQueuedBox(device, "raster_lens", boxes.queues, DrawQueuedCurvedFaces{canvas});
  return keys;
}

}  // namespace bitraster
