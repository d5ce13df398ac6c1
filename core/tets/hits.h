// Every hit of every pixel, in exact order of depth. For .cu files only.
//
// Each visible tetrahedron is cut into tiles, and a thread finds the hits of one tile. One sort
// then orders them all by pixel and entry depth, so no list has a limit.

#ifndef CORE_TETS_HITS_H_
#define CORE_TETS_HITS_H_

#include "core/camera/ray_map.h"
#include "core/parallel/image_box.h"
#include "core/parallel/packing.h"
#include "core/tets/passage.h"

namespace bitraster {

enum TetCounter : uint8_t {
  kPixelsCovered,
  kTetsKept,
  kTetsBeforeNear,
  kTetsBeyondFar,
  kTetsOffScreen,
  kTetsDegenerate
};

struct TetScene {
  ImageStack stack;
  bool orthographic;
  float near, far;
  float threshold;
  Tets tets;
  PerView<Vec4> clip;
  PerView<float> sharpness;
  InterruptCheck interrupt;
  RayMap lens;

  BR_HD bool Sees(int view, int row, int column) const {
    return !lens.exists() || lens.At(view, row, column).exists();
  }

  // The clip x / w and y / w along a pixel's ray.
  BR_HD Vec2 DeviceCoordinates(int view, int row, int column) const {
    if (lens.exists()) return lens.At(view, row, column).point;
    return {ToFloat(2 * column + 1 - stack.width) / ToFloat(stack.width),
            ToFloat(2 * row + 1 - stack.height) / ToFloat(stack.height)};
  }

  // Each corner's clip x and y, its depth and its field.
  BR_HD Corners Project(int view, int tet) const {
    const Index4 index = tets.indices[tet];
    Corners corners;
    BR_UNROLL
    for (int k = 0; k < 4; ++k) {
      const Vec4 p = clip[view][index.at[k]];
      corners.at[k] = {p.x, p.y, orthographic ? p.z : p.w,
                       *sharpness[view] * tets.sdf[view][index.at[k]]};
    }
    return corners;
  }

  BR_HD float ClipW(Vec4 corner) const { return orthographic ? 1 : corner.z; }

  // `at` is in device coordinates.
  BR_HD Passage Through(Corners corners, Vec2 at) const {
    BR_UNROLL
    for (Vec4& corner : corners.at) {
      corner.x = Fma(-ClipW(corner), at.x, corner.x);
      corner.y = Fma(-ClipW(corner), at.y, corner.y);
    }
    return Passage(corners);
  }
};

// Up to 16 by 16 pixels of one tetrahedron. Its hits are the first level of a gradient.
struct alignas(16) TetTile {
  int view;
  int tet;
  ImageBox box;
};

struct alignas(16) TetHit {
  int tile;
  int pixel;
  float alpha;
  float depth;
};

struct TetHits {
  // Waits for the device.
  TetHits(Device& device, const TetScene& scene, Counters counters);

  int tile_count = 0;
  Buffer<TetTile> tiles;
  Packing by_tile;
  int count = 0;
  Buffer<TetHit> hits;     // By tile, and then in reading order.
  Buffer<int32_t> sorted;  // Their indices, by pixel and then front to back.
  Buffer<int32_t> starts;  // For each pixel: its first place in `sorted`, or -1.
};

}  // namespace bitraster

#endif  // CORE_TETS_HITS_H_
