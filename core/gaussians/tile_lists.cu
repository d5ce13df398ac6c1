// Lists the splats of each tile by depth. Sorting the splats first leaves the far more numerous
// entries only their tiles to be sorted by.

#include "core/gaussians/passes.h"

namespace bitraster {
namespace {

struct CountTiles {
  const uint64_t* keys;
  const int32_t* order;
  int32_t* large_splats;
  uint32_t* large_count;

  BR_HD int operator()(int64_t rank) const {
    const auto count = static_cast<int>(keys[rank] >> 32);
    if (count > kMaxTilesOfSmallSplat) large_splats[ClaimSlots(large_count)] = order[rank];
    return count;
  }
};

// A thread for each slot, so that a splat over the whole frame holds up no one.
struct WriteTileEntries {
  GaussianScene scene;
  const Splat* splats;
  const int32_t* order;
  const int64_t* offsets;
  uint64_t* keys;
  int32_t *slots, *first_slots;

  BR_HD void operator()(int64_t i) const {
    const auto slot = static_cast<int>(i);
    const int count = scene.splat_count();
    // An entry that touches no pixel is sorted past the last tile.
    TileEntry entry{static_cast<uint32_t>(scene.tile_count()), 0, 0};
    const int rank = FirstWhere(count, [&](int r) { return offsets[r + 1] > slot; });
    if (rank < count) {
      entry.splat = order[rank];
      const Splat splat = splats[entry.splat];
      const int nth = slot - static_cast<int>(offsets[rank]);
      if (nth == 0) first_slots[entry.splat] = slot;
      const int row = splat.tiles.top + nth / splat.tiles.width();
      const int column = splat.tiles.left + nth % splat.tiles.width();
      entry.patches = splat.PatchesTouched(column, row);
      const int view = scene.stack.views == 1 ? 0 : entry.splat / scene.count;
      if (entry.patches != 0) entry.tile = scene.Tile(view, row, column);
    }
    keys[slot] = entry.key();
    slots[slot] = slot;
  }
};

struct FindTileStarts {
  const uint64_t* keys;
  int count;
  int32_t* starts;

  BR_HD void operator()(int64_t tile) const {
    starts[tile] = FirstWhere(count, [&](int i) { return TileEntry::Of(keys[i]).tile >= tile; });
  }
};

// At most a sixteenth more, so that the steps of a fit find their old memory and kernel graphs.
int64_t RoundUpCoarsely(int64_t count) {
  const int64_t step = int64_t{1} << Max(IndexBits(count) - 5, 0);
  return Min(DivideRoundingUp(count, step) * step, kMaxElementCount);
}

}  // namespace

TileLists ListSplats(Device& device, const GaussianScene& scene, const Splats& splats,
                     Pairs by_depth) {
  const int count = scene.splat_count();
  by_depth.Sort(device, 32);
  TileLists lists{.starts = device.Allocate<int32_t>(scene.tile_count() + 1),
                  .large_splats = device.Allocate<int32_t>(count),
                  .large_count = device.AllocateFilled<uint32_t>(1)};
  const int32_t* order = by_depth.values.get();
  const Packing packing = Packing::Of(
      device, "gaussians_list", count,
      CountTiles{by_depth.keys.get(), order, lists.large_splats.get(), lists.large_count.get()});
  const int total = packing.Total(device, "pairs of a Gaussian and a tile of 16 by 16 pixels");
  Pairs& entries = lists.entries = Pairs(device, RoundUpCoarsely(total));
  constexpr int kWeight = 8;
  ParallelFor(device, "gaussians_list", entries.count,
              WriteTileEntries{scene, splats.ellipses.get(), order, packing.offsets(),
                               entries.keys.get(), entries.values.get(), splats.first_slots.get()},
              kWeight);
  entries.Sort(device, IndexBits(scene.tile_count() + 1));
  device.Flush();  // A GPU has been idle since Total, and can sort while the host queues the rest.
  ParallelFor(
      device, "gaussians_list", scene.tile_count() + 1,
      FindTileStarts{entries.keys.get(), static_cast<int>(entries.count), lists.starts.get()});
  return lists;
}

}  // namespace bitraster
