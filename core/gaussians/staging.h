// A warp's walk through a tile's list: its lanes fetch 32 entries at once, and then all read each
// of them from shared memory. For .cu files only.

#ifndef CORE_GAUSSIANS_STAGING_H_
#define CORE_GAUSSIANS_STAGING_H_

#include "core/gaussians/passes.h"
#include "core/parallel/blocks.h"
#include "core/parallel/lane_packets.h"

namespace bitraster {

// Three loads of 16 bytes bring it from shared memory.
struct alignas(16) StagedSplat {
  Vec2 centre;
  Whitening whitening;
  float level;
  int entry;
  uint32_t patches;
  Vec4 values;

  BR_HD Splat splat() const { return {centre, whitening, level, {}}; }

  BR_HD static StagedSplat& At(int nth) { return SharedByWarp<StagedSplat>()[nth]; }

  // Stages the entries that have any patches, in the order of their lanes, and returns how many.
  BR_HD static int Stage(const GaussianFrame& frame, int group, const PerLane<int>& entries,
                         const PerLane<TileEntry>& listed) {
    const uint32_t wanted = Ballot([&](int lane) { return listed[lane].patches != 0; });
    SyncLanes();
    ForEachLane([&](int lane) {
      if (!HasLane(wanted, lane)) return;
      const int index = listed[lane].splat;
      const Splat splat = frame.splats[index];
      At(CountLanesBefore(wanted, lane)) = {
          splat.centre,         splat.whitening,
          splat.level,          entries[lane],
          listed[lane].patches, frame.values[int64_t{index} * frame.scene.group_count() + group]};
    });
    SyncLanes();
    return PopCount(wanted);
  }
};

// The pixels of one tile, by patch and lane.
struct TilePixels {
  ImageStack stack;
  int view, top, left;

  BR_HD static TilePixels Of(const GaussianScene& scene, int tile) {
    const int line = tile / scene.tiles_across();
    return {scene.stack, line / scene.tiles_down(), line % scene.tiles_down() * kSplatTileSide,
            tile % scene.tiles_across() * kSplatTileSide};
  }

  BR_HD Pixel At(int patch, int lane) const {
    return Pixel::At(stack, view,
                     top + patch / kPatchesAcross * kSplatPatchHeight + lane / kSplatPatchWidth,
                     left + patch % kPatchesAcross * kSplatPatchWidth + lane % kSplatPatchWidth);
  }
  BR_HD bool Has(Pixel pixel) const {
    return pixel.row < stack.height && pixel.column < stack.width;
  }
  BR_HD static Vec2 CentreOf(Pixel pixel) {
    return {ToFloat(pixel.column) + 0.5f, ToFloat(pixel.row) + 0.5f};
  }
};

// Rounds of 32 entries between two looks at whether the job was interrupted.
inline constexpr int kRoundsPerInterruptCheck = 64;

}  // namespace bitraster

#endif  // CORE_GAUSSIANS_STAGING_H_
