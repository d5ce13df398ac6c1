#include "core/tets/hits.h"

namespace bitraster {
namespace {

constexpr int kTileSide = 16;

struct IsVisibleInAnyView {
  TetScene scene;

  BR_HD int operator()(int64_t tet) const {
    const bool shared = scene.tets.sdf.view_stride == 0 && scene.sharpness.view_stride == 0;
    for (int view = 0; view < (shared ? 1 : scene.stack.views); ++view) {
      if (scene.interrupt.RequestedAt<16>(view)) return 0;
      if (scene.tets.IsVisible(view, static_cast<int>(tet), *scene.sharpness[view],
                               scene.threshold))
        return 1;
    }
    return 0;
  }
};

struct ListVisible {
  const int64_t* offsets;
  int32_t* visible;

  BR_HD void operator()(int64_t tet) const {
    if (offsets[tet + 1] > offsets[tet]) visible[offsets[tet]] = static_cast<int32_t>(tet);
  }
};

// For one visible tetrahedron in one view: finds its box, and counts its tiles.
struct CountTiles {
  TetScene scene;
  const int32_t* visible;
  int visible_count;
  Counters counters;
  TetTile* wholes;

  BR_HD ImageBox Box(int view, const Corners& corners) const {
    if (scene.lens.exists()) {
      const auto point = [&](int k) { return corners.at[k].xyz(); };
      const Extent points = Extent::Of<4>({point(0), point(1), point(2), point(3)});
      return RayMap::PixelsIn<ImageBox>(scene.stack, scene.lens.ImageOf(view, points));
    }
    Vec2 low{Infinity(), Infinity()};
    Vec2 high{-Infinity(), -Infinity()};
    int outside = 15;  // The sides of the frustum that all corners are beyond.
    bool in_front = true;
    BR_UNROLL
    for (const Vec4 corner : corners.at) {
      const float w = scene.ClipW(corner);
      outside &= (corner.x < -w ? 1 : 0) | (corner.x > w ? 2 : 0) | (corner.y < -w ? 4 : 0) |
                 (corner.y > w ? 8 : 0);
      in_front = in_front && w > 0;
      const Vec2 at{(corner.x / w + 1) * 0.5f * ToFloat(scene.stack.width),
                    (corner.y / w + 1) * 0.5f * ToFloat(scene.stack.height)};
      low = {Min(low.x, at.x), Min(low.y, at.y)};
      high = {Max(high.x, at.x), Max(high.y, at.y)};
    }
    if (outside != 0) return {};
    return in_front ? ImageBox::Between(scene.stack, low, high)
                    : ImageBox::Of(0, 0, scene.stack.width, scene.stack.height);
  }

  // Counts why it has none, if so.
  BR_HD ImageBox BoxOf(int view, int tet) const {
    if (!scene.tets.IsVisible(view, tet, *scene.sharpness[view], scene.threshold)) return {};
    counters.Increment(view, kTetsKept);
    const Corners corners = scene.Project(view, tet);
    const Vec4 z{corners.at[0].z, corners.at[1].z, corners.at[2].z, corners.at[3].z};
    const ImageBox box = Box(view, corners);
    TetCounter reason = kTetsKept;
    if (box.area() == 0) reason = kTetsOffScreen;
    if (Max(Max(z.x, z.y), Max(z.z, z.w)) <= scene.near) reason = kTetsBeforeNear;
    if (Min(Min(z.x, z.y), Min(z.z, z.w)) >= scene.far) reason = kTetsBeyondFar;
    if (FieldGradient(scene.tets.CornersOf(view, tet)).is_flat()) reason = kTetsDegenerate;
    if (reason == kTetsKept) return box;
    counters.Increment(view, reason);
    return {};
  }

  BR_HD int operator()(int64_t i) const {
    const auto view = static_cast<int>(i / visible_count);
    const int tet = visible[i % visible_count];
    const ImageBox box = BoxOf(view, tet);
    wholes[i] = {view, tet, box};
    return DivideRoundingUp(box.width(), kTileSide) *
           DivideRoundingUp(box.bottom - box.top, kTileSide);
  }
};

struct WriteTiles {
  const TetTile* wholes;
  const int64_t* offsets;
  TetTile* tiles;

  BR_HD void operator()(int64_t i) const {
    const TetTile whole = wholes[i];
    TetTile* tile = tiles + offsets[i];
    for (int top = whole.box.top; top < whole.box.bottom; top += kTileSide) {
      for (int left = whole.box.left; left < whole.box.right; left += kTileSide)
        *tile++ = {whole.view, whole.tet,
                   ImageBox::Of(left, top, left + kTileSide, top + kTileSide).Within(whole.box)};
    }
  }
};

// Calls body(pixel's index, passage), in reading order.
template <typename Body>
BR_HD void ForEachHit(const TetScene& scene, const TetTile& tile, const Body& body) {
  const Corners corners = scene.Project(tile.view, tile.tet);
  // One loop, so that a warp's threads stay together whatever the shapes of their boxes.
  for (int row = tile.box.top, column = tile.box.left; row < tile.box.bottom;) {
    Passage passage = scene.Through(corners, scene.DeviceCoordinates(tile.view, row, column));
    if (passage.Find(scene.near, scene.far) && passage.alpha() >= scene.threshold &&
        passage.alpha() > 0 && scene.Sees(tile.view, row, column))
      body(Pixel::At(scene.stack, tile.view, row, column).index, passage);
    if (++column < tile.box.right) continue;
    column = tile.box.left;
    ++row;
  }
}

struct CountHits {
  TetScene scene;
  const TetTile* tiles;

  BR_HD int operator()(int64_t tile) const {
    if (scene.interrupt.Requested()) return 0;
    int count = 0;
    ForEachHit(scene, tiles[tile], [&](int /*pixel*/, const Passage& /*passage*/) { ++count; });
    return count;
  }
};

struct WriteHits {
  TetScene scene;
  const TetTile* tiles;
  const int64_t* offsets;
  TetHit* hits;
  uint64_t* keys;
  int32_t* indices;

  BR_HD void operator()(int64_t tile) const {
    auto hit = static_cast<int32_t>(offsets[tile]);
    if (hit == offsets[tile + 1]) return;
    ForEachHit(scene, tiles[tile], [&](int pixel, const Passage& passage) {
      hits[hit] = {static_cast<int>(tile), pixel, passage.alpha(), passage.middle_depth()};
      keys[hit] = static_cast<uint64_t>(pixel) << 32 | OrderedKey(passage.entry_depth());
      indices[hit] = hit;
      ++hit;
    });
  }
};

struct MarkStarts {
  const uint64_t* keys;
  int32_t* starts;

  BR_HD void operator()(int64_t i) const {
    if (i == 0 || keys[i] >> 32 != keys[i - 1] >> 32)
      starts[keys[i] >> 32] = static_cast<int32_t>(i);
  }
};

// Returns how many.
int FindVisible(Device& device, const TetScene& scene, Buffer<int32_t>& visible) {
  const Packing packing =
      Packing::Of(device, "tets_filter", scene.tets.count, IsVisibleInAnyView{scene});
  const int count = packing.Total(device, "tetrahedra");
  visible = device.Allocate<int32_t>(count);
  ParallelFor(device, "tets_filter", scene.tets.count,
              ListVisible{packing.offsets(), visible.get()});
  return count;
}

}  // namespace

TetHits::TetHits(Device& device, const TetScene& scene, Counters counters) {
  Buffer<int32_t> visible;
  const int visible_count = FindVisible(device, scene, visible);
  const int64_t whole_count = int64_t{visible_count} * scene.stack.views;
  const Buffer<TetTile> wholes = device.Allocate<TetTile>(whole_count);
  const Packing by_tet =
      Packing::Of(device, "tets_tiles", whole_count,
                  CountTiles{scene, visible.get(), visible_count, counters, wholes.get()});
  tile_count = by_tet.Total(device, "tiles of tetrahedra");
  tiles = device.Allocate<TetTile>(tile_count);
  ParallelFor(device, "tets_tiles", whole_count,
              WriteTiles{wholes.get(), by_tet.offsets(), tiles.get()});

  by_tile = Packing::Of(device, "tets_count_hits", tile_count, CountHits{scene, tiles.get()});
  count = by_tile.Total(device, "hits of tetrahedra");
  hits = device.Allocate<TetHit>(count);
  Pairs order(device, count);
  constexpr int kPixelsPerTile = 32;  // About.
  ParallelFor(device, "tets_write_hits", tile_count,
              WriteHits{scene, tiles.get(), by_tile.offsets(), hits.get(), order.keys.get(),
                        order.values.get()},
              kPixelsPerTile);
  order.Sort(device, 32 + IndexBits(scene.stack.pixel_count()));
  sorted = order.values;
  starts = device.AllocateFilled<int32_t>(scene.stack.pixel_count(), 0xff);
  ParallelFor(device, "tets_starts", count, MarkStarts{order.keys.get(), starts.get()});
}

}  // namespace bitraster
