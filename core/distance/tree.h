// A spatial index for a warp to search. For .cu files only.
//
// Primitives are sorted by element, and then along a Hilbert curve. Each level has the bounds of 32
// consecutive nodes of the one below. The order decides how fast a search is, but never its result.

#ifndef CORE_DISTANCE_TREE_H_
#define CORE_DISTANCE_TREE_H_

#include "core/device/warps.h"
#include "core/distance/primitives.h"

namespace bitraster {

// For kernels.
struct Tree {
  static constexpr int kMaxLevels = 6;  // Enough for 2^30 primitives.
  static constexpr int kLog2Width = 5;

  const int32_t* order;
  int level_count;  // The last has at most 32 nodes.
  Bounds* levels[kMaxLevels];

  // The least of (squared distance, index) over the places from `begin` to `end`; -1 if there is
  // none. measure(index) gives the distance to something within `bounds`.
  template <typename Measure>
  BR_HD int Nearest(const Bounds& bounds, int begin, int end, const Measure& measure) const {
    Search<Measure> search{*this, bounds, begin, end, measure};
    if (begin < end) search.template Visit<kMaxLevels - 1>(0);
    return static_cast<int>(search.index);
  }

 private:
  // Distances are kept as bits, which order as the floats do.
  template <typename Measure>
  struct Search {
    static constexpr uint32_t kNone = ~0u;

    const Tree& tree;
    Bounds bounds;
    int begin, end;
    const Measure& measure;
    uint32_t distance = kNone - 1;
    uint32_t index = kNone;

    // The children of `parent`, nearest first. One as near as the best may hold a lower index.
    template <int kLevel>
    BR_HD void Visit(int parent) {
      auto gaps = MapLanes([&](int lane) {
        const int node = parent * kWarpSize + lane;
        if (node < begin >> (kLog2Width * kLevel) || node > (end - 1) >> (kLog2Width * kLevel))
          return kNone;
        return kLevel >= tree.level_count
                   ? 0u
                   : BitsOf(tree.levels[kLevel][node].SquaredDistance(bounds));
      });
      if constexpr (kLevel == 0) {
        if (Ballot([&](int lane) { return gaps[lane] <= distance; }) != 0)
          MeasureLeaves(parent, gaps);
      } else {
        for (uint32_t least;
             (least = LeastOfLanes([&](int lane) { return gaps[lane]; })) <= distance;) {
          const int nearest = LowestBit(Ballot([&](int lane) { return gaps[lane] == least; }));
          ForEachLane([&](int lane) { gaps[lane] = lane == nearest ? kNone : gaps[lane]; });
          Visit<kLevel - 1>(parent * kWarpSize + nearest);
        }
      }
    }

    BR_HD void MeasureLeaves(int parent, const PerLane<uint32_t>& gaps) {
      PerLane<uint32_t> indices{};
      const auto distances = MapLanes([&](int lane) {
        if (gaps[lane] > distance) return kNone;
        indices[lane] = tree.order[parent * kWarpSize + lane];
        return Min(BitsOf(measure(static_cast<int>(indices[lane]))), BitsOf(Infinity()));
      });
      const uint32_t least = LeastOfLanes([&](int lane) { return distances[lane]; });
      if (least > distance) return;
      const uint32_t lowest =
          LeastOfLanes([&](int lane) { return distances[lane] == least ? indices[lane] : kNone; });
      index = least < distance ? lowest : Min(index, lowest);
      distance = least;
    }
  };
};

class BuiltTree {
 public:
  static constexpr int64_t kSizePerPrimitive = Pairs::kSizeInSort + sizeof(Bounds) + 1;

  BuiltTree(Device& device, const PrimitiveList& primitives);

  const Tree& get() const { return tree_; }

 private:
  Buffer<int32_t> order_;
  Buffer<Bounds> bounds_;
  Tree tree_{};
};

}  // namespace bitraster

#endif  // CORE_DISTANCE_TREE_H_
