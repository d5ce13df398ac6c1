#include "core/geometry/edge_table.h"
#include "core/mesh/packed/packed_crossings.h"
#include "core/mesh/raster/packed_pixel.h"

namespace bitraster {

namespace {

// What is known of a face in one view. The lowest three bits say which half-edges are silhouettes.
enum FaceFlags : uint8_t { kSilhouetteBits = 7, kWinding = 8, kValid = 16 };

struct InsertEdgesAndWind {
  ScreenMesh mesh;
  EdgeTable table;
  uint8_t* windings;
  uint32_t* moving_count;

  // Each face has three threads that insert its half-edges, and then one for each view.
  BR_HD void operator()(int64_t thread) const {
    if (thread == 0) *moving_count = 0;
    const auto face_count = static_cast<uint32_t>(mesh.face_count);
    const auto i = static_cast<uint32_t>(thread);
    const bool inserts = i < 3 * face_count;
    const auto face = static_cast<int>(inserts ? i / 3 : i % face_count);
    const Index3 vertices = mesh.faces[face];
    if (!AllBelow(vertices, mesh.vertex_count)) return;
    if (inserts) return table.Insert(0, KeyOf(static_cast<int>(i), vertices));
    const int view = static_cast<int>(i / face_count) - 3;
    windings[view * mesh.face_count + face] = WindingOf(mesh.CornersAt(view, vertices)) ? 1 : 0;
  }
};

struct WriteFaceFlags {
  static constexpr int kViewsPerThread = 8;  // They share its lookups.

  ScreenMesh mesh;
  EdgeTable table;
  const uint8_t* windings;
  uint8_t* flags;

  BR_HD void operator()(int group, int face) const {
    const Index3 vertices = mesh.faces[face];
    const bool is_valid = AllBelow(vertices, mesh.vertex_count);
    Twin twins[3];
    BR_UNROLL
    for (int k = 0; k < 3; ++k)
      twins[k] = is_valid ? table.TwinOf(0, KeyOf(3 * face + k, vertices)) : Twin{-1};
    const int end = Min((group + 1) * kViewsPerThread, mesh.stack.views);
    for (int view = group * kViewsPerThread; view < end; ++view)
      flags[view * mesh.face_count + face] = is_valid ? FlagsOf(view, face, twins) : 0;
  }

  BR_HD uint8_t FlagsOf(int view, int face, const Twin (&twins)[3]) const {
    const uint8_t* of_view = windings + view * mesh.face_count;
    const uint8_t winding = LoadConstant(&of_view[face]);
    uint32_t bits = winding != 0 ? kValid | kWinding : kValid;
    BR_UNROLL
    for (int k = 0; k < 3; ++k) {
      const bool goes_on = twins[k].exists() && (LoadConstant(&of_view[twins[k].half_edge() / 3]) ==
                                                 winding) != twins[k].runs_same_way();
      if (!goes_on) bits |= 1u << k;
    }
    return static_cast<uint8_t>(bits);
  }
};

struct MeasureOwnPairs {
  ScreenMesh mesh;
  const Vec4* packed;
  const uint8_t* face_flags;
  PackedCrossings found;

  struct Side {
    int face;
    uint32_t flags;
  };

  BR_HD Side SideOf(int view, int pixel) const {
    const int face = UnpackFace(LoadConstant(&packed[pixel].w), mesh.face_count);
    const uint32_t flags =
        face == kNoFace ? 0 : LoadConstant(&face_flags[view * mesh.face_count + face]);
    return {flags == 0 ? kNoFace : face, flags};
  }

  // As Silhouettes::Between, followed by the test of the edge's axis.
  BR_HD bool Measure(const PixelPair& pair, Side first, Side second,
                     Crossings::Crossing& crossing) const {
    const int view = pair.first.view;
    // A side without a face borrows the other's, so that both loads can start at once.
    const Corners first_clip =
        mesh.CornersOf(view, first.face != kNoFace ? first.face : second.face);
    const Corners second_clip =
        mesh.CornersOf(view, second.face != kNoFace ? second.face : first.face);
    const bool forward =
        second.face == kNoFace ||
        (first.face != kNoFace && DepthAt(first_clip, mesh.Centre(pair.first)) <
                                      DepthAt(second_clip, mesh.Centre(pair.second)));
    const Side nearer = forward ? first : second;
    if ((nearer.flags & kSilhouetteBits) == 0) return false;
    const Corners clip = forward ? first_clip : second_clip;
    const auto [k, distance] =
        FaceExit::Of(mesh, clip, (nearer.flags & kWinding) != 0,
                     mesh.Centre(forward ? pair.first : pair.second), pair.axis, forward);
    if (!(k >= 0 && (nearer.flags >> k & 1) != 0 && distance > -Silhouettes::kSlack &&
          distance < 1 + Silhouettes::kSlack)) {
      return false;
    }
    crossing = Crossings::Crossing::At(forward ? distance : 1 - distance, 3 * nearer.face + k);
    return ScreenEdge{clip[k], clip[NextCorner(k)]}.CrossedAxis(mesh.half_size) == pair.axis;
  }

  BR_HD void operator()(int view, int nth) const {
    const ImageStack& stack = mesh.stack;
    const Pixel pixel = Pixel::At(stack, view, nth / stack.width, nth % stack.width);
    const Side own = SideOf(view, pixel.index);
    const Side right = SideOf(view, pixel.index + (pixel.column + 1 < stack.width ? 1 : 0));
    const Side down = SideOf(view, pixel.index + (pixel.row + 1 < stack.height ? stack.width : 0));
    const auto may_cross = [&](Side other) {
      return other.face != own.face && ((own.flags | other.flags) & kSilhouetteBits) != 0;
    };
    uint32_t crossed = 0, moving = 0;
    for (uint32_t axes = (may_cross(right) ? 1 : 0) | (may_cross(down) ? 2 : 0); axes != 0;
         axes &= axes - 1) {
      const int axis = LowestBit(axes);
      Crossings::Crossing crossing;
      if (!Measure(PixelPair::From(stack, pixel, axis), own, axis == 0 ? right : down, crossing))
        continue;
      found.crossings.of_pair[2 * pixel.index + axis] = crossing;
      crossed |= 1u << axis;
      if (crossing.half_edge >= 0) moving |= 1u << axis;
    }
    found.crossed[pixel.index] = static_cast<uint8_t>(crossed);
    if (moving == 0 || found.moving == nullptr) return;
    uint32_t slot = ClaimSlots<2>(found.moving_count, PopCount(moving));
    for (; moving != 0; moving &= moving - 1)
      found.moving[slot++] = 2 * pixel.index + LowestBit(moving);
  }
};

constexpr int64_t kCrossingsSizePerPixel = 2 * sizeof(Crossings::Crossing) + 1;
constexpr int64_t kMovingSizePerPixel = 2 * sizeof(int32_t);

}  // namespace

int64_t FoundPackedCrossings::Size(const ImageStack& stack, int face_count) {
  return (kCrossingsSizePerPixel + kMovingSizePerPixel) * stack.pixel_count() +
         int64_t{sizeof(uint32_t)} + int64_t{2} * stack.views * face_count +
         int64_t{sizeof(EdgeTable::Bucket)} * EdgeTable::Capacity(int64_t{3} * face_count);
}

FoundPackedCrossings::FoundPackedCrossings(Device& device, const ScreenMesh& mesh,
                                           const Vec4* packed, bool lists_moving_pairs) {
  const ImageStack stack = mesh.stack;
  const int64_t pixels = stack.pixel_count();
  const int64_t moving_size = lists_moving_pairs ? kMovingSizePerPixel * pixels : 0;
  memory_ = device.Allocate<uint8_t>(kCrossingsSizePerPixel * pixels + moving_size +
                                     int64_t{sizeof(uint32_t)});
  const int64_t face_views = int64_t{stack.views} * mesh.face_count;
  const int64_t capacity = EdgeTable::Capacity(int64_t{3} * mesh.face_count);
  const int64_t table_size = int64_t{sizeof(EdgeTable::Bucket)} * capacity;
  const Buffer<uint8_t> scratch = device.Allocate<uint8_t>(table_size + 2 * face_views);
  if (!device.ok()) return;
  device.Fill(scratch.get(), 0, table_size);
  uint8_t* windings = scratch.get() + table_size;

  auto* of_pair = reinterpret_cast<Crossings::Crossing*>(memory_.get());
  auto* moving_count = reinterpret_cast<uint32_t*>(of_pair + 2 * pixels);
  auto* moving = reinterpret_cast<int32_t*>(moving_count + 1);
  crossings_ = {.crossings = {.stack = stack, .of_pair = of_pair},
                .crossed = reinterpret_cast<uint8_t*>(moving) + moving_size,
                .moving = lists_moving_pairs ? moving : nullptr,
                .moving_count = moving_count};
  const EdgeTable table{reinterpret_cast<EdgeTable::Bucket*>(scratch.get()), capacity,
                        static_cast<uint32_t>(capacity / Max(mesh.vertex_count, 1))};
  uint8_t* flags = windings + face_views;

  if (mesh.face_count == 0) device.Fill(moving_count, 0, sizeof(uint32_t));
  ParallelFor(device, "match_edges", face_views + int64_t{3} * mesh.face_count,
              InsertEdgesAndWind{mesh, table, windings, moving_count});
  ParallelForViews(device, "match_edges",
                   DivideRoundingUp(stack.views, WriteFaceFlags::kViewsPerThread), mesh.face_count,
                   WriteFaceFlags{mesh, table, windings, flags});
  ParallelForViews(device, "antialias_measure", stack.views, stack.height * stack.width,
                   MeasureOwnPairs{mesh, packed, flags, crossings_});
}

}  // namespace bitraster
