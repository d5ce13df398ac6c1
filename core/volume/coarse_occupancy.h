// Which blocks of an occupancy grid have any occupied cell, so that a ray can skip the stretches
// that meet none. It changes no sample. For .cu files only.

#ifndef CORE_VOLUME_COARSE_OCCUPANCY_H_
#define CORE_VOLUME_COARSE_OCCUPANCY_H_

#include "core/parallel/warps.h"
#include "core/volume/marcher.h"

namespace bitraster {

struct CoarseOccupancy {
  // In cells. With the usual steps, 32 points span 7 cells, and so at most two blocks on each axis.
  static constexpr int kBlockSide = 8;
  static constexpr int kWordsInBlock = kBlockSide * kBlockSide * kBlockSide / 32;

  // In Morton order, a block's words follow each other.
  BR_HD static int BlocksInLevel(const Occupancy& fine) {
    const int side = fine.cells / kBlockSide;
    return side * side * side;
  }
  static int64_t Size(const Occupancy& fine) { return int64_t{fine.levels} * BlocksInLevel(fine); }

  // A byte for each block. Null if there are none.
  static Buffer<uint8_t> Build(Device& device, const Occupancy& fine) {
    if (fine.words == nullptr || Size(fine) == 0) return nullptr;
    Buffer<uint8_t> blocks = device.Allocate<uint8_t>(Size(fine));
    ParallelFor(device, "march_blocks", Size(fine), MarkBlock{fine.words, blocks.get()},
                kWordsInBlock);
    return blocks;
  }

  Occupancy fine;
  float bound;
  const uint8_t* blocks;

  // False only if no point of the course from `first_t` to `last_t` is in an occupied cell.
  BR_HD bool MayHoldSamples(const Course& course, float first_t, float last_t) const {
    if (blocks == nullptr || !IsFinite(last_t - first_t)) return true;
    // Rounding in the exponential can put a point between the two just outside them.
    const float margin = 0x1p-16f * Max(Abs(first_t), Abs(last_t));
    const RayPoint a = course.AtDistance(first_t - margin), b = course.AtDistance(last_t + margin);
    const Vec3 low = Lowest(a.position, b.position), high = Highest(a.position, b.position);
    const Vec3 nearest{Clamp(0.0f, low.x, high.x), Clamp(0.0f, low.y, high.y),
                       Clamp(0.0f, low.z, high.z)};
    const int last_level = fine.LevelAt(Max(LargestMagnitude(low), LargestMagnitude(high)), b.step);
    for (int level = fine.LevelAt(LargestMagnitude(nearest), a.step); level <= last_level;
         ++level) {
      if (MayBeOccupied(level, fine.CellAt(low, level, bound), fine.CellAt(high, level, bound)))
        return true;
    }
    return false;
  }

  struct MarkBlock {
    const uint32_t* words;
    uint8_t* blocks;

    BR_HD void operator()(int64_t block) const {
      uint32_t any = 0;
      BR_UNROLL
      for (int i = 0; i < kWordsInBlock; ++i) any |= words[block * kWordsInBlock + i];
      blocks[block] = any != 0 ? 1 : 0;
    }
  };

  // It looks only at the blocks of the box's corners, so a larger box counts as occupied.
  BR_HD bool MayBeOccupied(int level, Vector3<uint32_t> low, Vector3<uint32_t> high) const {
    uint32_t indices[3][2];
    BR_UNROLL
    for (int axis = 0; axis < 3; ++axis) {
      const uint32_t first = low[axis] / kBlockSide, last = high[axis] / kBlockSide;
      if (last - first > 1) return true;
      indices[axis][0] = SpreadBits(first) << axis;
      indices[axis][1] = SpreadBits(last) << axis;
    }
    const uint8_t* of_level = blocks + level * BlocksInLevel(fine);
    uint32_t any = 0;
    BR_UNROLL
    for (int k = 0; k < 8; ++k)
      any |= of_level[indices[0][k % 2] | indices[1][k / 2 % 2] | indices[2][k / 4]];
    return any != 0;
  }
};

}  // namespace bitraster

#endif  // CORE_VOLUME_COARSE_OCCUPANCY_H_
