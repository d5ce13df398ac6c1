// A spatial index for a warp to search. For .cu files only.
//
// The leaves are primitives in the order of curve.h. Each level has the bounds of 32 consecutive
// nodes of the one below. The order decides how fast a search is, but never its result.

#ifndef CORE_DISTANCE_TREE_H_
#define CORE_DISTANCE_TREE_H_

#include "core/distance/primitives.h"
#include "core/distance/separation.h"
#include "core/parallel/warps.h"

namespace bitraster {

// For kernels.
struct Tree {
  static constexpr int kMaxLevels = 6;  // Enough for 2^30 primitives.
  static constexpr int kLog2Width = 5;
  static constexpr uint32_t kNone = ~0u;

  // A node with only copies below it has empty bounds, and kNone for its index.
  struct Level {
    Bounds* bounds;
    uint32_t* lowest;          // The lowest index of a primitive within each node.
    OrientedBounds* oriented;  // Null except on the two levels above the leaves of some trees.
  };

  int level_count;  // The last has at most 32 nodes.
  Level levels[kMaxLevels];
  InterruptCheck interrupt;

  // The least of (squared distance, index) over the places from `begin` to `end`; -1 if there is
  // none. A Query has:
  //   BR_HD float Distance(int index) const;
  //   // Each is at most the Distance of anything within the node. With kTightens, the second is
  //   // used above the leaves. It is given the first, and may take longer to improve on it.
  //   BR_HD float Gap(const Bounds&) const;
  //   BR_HD float Tighten(const Level&, int node, const Bounds&, float gap) const;
  template <bool kTightens, typename Query>
  BR_HD int Nearest(const Query& query, int begin, int end) const {
    Search<kTightens, Query> search{*this, query, begin, end, BitsOf(Infinity()), kNone};
    if (begin < end) search.template Visit<kMaxLevels - 1>(0);
    return static_cast<int>(search.index);
  }

  // The same for the least `count`, at most 32. Lane k gets the k-th. The tree must keep copies.
  template <typename Query>
  BR_HD PerLane<int> SeveralNearest(const Query& query, int begin, int end, int count) const {
    Search<false, Query, true> search{*this, query, begin, end, BitsOf(Infinity()), kNone, count};
    ForEachLane([&](int lane) { search.winners[lane] = kNoWinner; });
    if (begin < end) search.template Visit<kMaxLevels - 1>(0);
    return MapLanes([&](int lane) { return static_cast<int>(search.winners[lane]); });
  }

  // Calls visit(lane, index) on one lane for each place from `begin` to `end` whose bounds pass
  // `test`, which a node must pass if anything within it does. The tree must keep copies.
  template <int kLevel = kMaxLevels - 1, typename Test, typename Visit>
  BR_HD void ForEachWithin(int begin, int end, const Test& test, const Visit& visit,
                           int parent = 0) const {
    const int first = parent * kWarpSize;
    uint32_t passing = Ballot([&](int lane) {
      return Spans<kLevel>(first + lane, begin, end) &&
             (kLevel >= level_count || test(levels[kLevel].bounds[first + lane]));
    });
    if constexpr (kLevel == 0) {
      ForEachLane([&](int lane) {
        if (HasLane(passing, lane)) visit(lane, static_cast<int>(levels[0].lowest[first + lane]));
      });
    } else {
      for (int round = 0; passing != 0; passing &= passing - 1) {
        if (kLevel >= 2 && interrupt.RequestedInWarpAt<4>(round++)) return;
        ForEachWithin<kLevel - 1>(begin, end, test, visit, first + LowestBit(passing));
      }
    }
  }

 private:
  // A winner is its distance and then its index.
  static constexpr uint64_t kNoWinner = uint64_t{0x7f800000} << 32 | kNone;

  // Whether a node has any of the places from `begin` to `end`.
  template <int kLevel>
  BR_HD static bool Spans(int node, int begin, int end) {
    return node >= begin >> (kLog2Width * kLevel) && node <= (end - 1) >> (kLog2Width * kLevel);
  }

  // Distances are kept as bits, which order as the floats do.
  template <bool kTightens, typename Query, bool kSeveral = false>
  struct Search {
    const Tree& tree;
    const Query& query;
    int begin, end;
    uint32_t distance;  // These two are what a primitive has to beat.
    uint32_t index;
    int count;  // These two are for kSeveral.
    PerLane<uint64_t> winners;

    template <int kLevel>
    BR_HD uint32_t GapTo(int node) const {
      if (!Spans<kLevel>(node, begin, end)) return kNone;
      if (kLevel >= tree.level_count) return 0;
      const Bounds bounds = tree.levels[kLevel].bounds[node];
      const float gap = query.Gap(bounds);
      if (!kTightens || kLevel == 0 || BitsOf(gap) > distance) return BitsOf(gap);
      return BitsOf(query.Tighten(tree.levels[kLevel], node, bounds, gap));
    }

    // The children of `parent`, nearest first.
    template <int kLevel>
    BR_HD void Visit(int parent) {
      const int first = parent * kWarpSize;
      auto gaps = MapLanes([&](int lane) { return GapTo<kLevel>(first + lane); });
      if constexpr (kLevel == 0) {
        if (Ballot([&](int lane) { return gaps[lane] <= distance; }) != 0)
          MeasureLeaves(first, gaps);
      } else {
        for (uint32_t least, round = 0;
             (least = LeastOfLanes([&](int lane) { return gaps[lane]; })) <= distance; ++round) {
          if (kLevel == 2 && tree.interrupt.RequestedInWarpAt<4>(static_cast<int>(round))) {
            end = begin;  // So the levels above find nothing more to visit.
            return;
          }
          uint32_t nearest = Ballot([&](int lane) { return gaps[lane] == least; });
          if (least == distance) nearest = BreakTie(tree.levels[kLevel].lowest + first, nearest);
          if (nearest == 0) return;
          const int next = LowestBit(nearest);
          ForEachLane([&](int lane) { gaps[lane] = lane == next ? kNone : gaps[lane]; });
          Visit<kLevel - 1>(first + next);
        }
      }
    }

    // A node that is just as near as the best can win only by a lower index. Returns the bit of the
    // one among `tied` that has the lowest, or 0 if none can win.
    BR_HD uint32_t BreakTie(const uint32_t* lowest, uint32_t tied) const {
      const auto own =
          MapLanes([&](int lane) { return HasLane(tied, lane) ? lowest[lane] : kNone; });
      const uint32_t least = LeastOfLanes([&](int lane) { return own[lane]; });
      return Ballot([&](int lane) { return own[lane] == least && least < index; });
    }

    BR_HD void MeasureLeaves(int first, const PerLane<uint32_t>& gaps) {
      PerLane<uint32_t> indices{};
      const auto distances = MapLanes([&](int lane) {
        if (gaps[lane] > distance) return kNone;
        indices[lane] = tree.levels[0].lowest[first + lane];
        if (indices[lane] == kNone) return kNone;
        return Min(BitsOf(query.Distance(static_cast<int>(indices[lane]))), BitsOf(Infinity()));
      });
      if constexpr (kSeveral) return Rank(distances, indices);
      const uint32_t least = LeastOfLanes([&](int lane) { return distances[lane]; });
      if (least > distance) return;
      const uint32_t lowest =
          LeastOfLanes([&](int lane) { return distances[lane] == least ? indices[lane] : kNone; });
      index = least < distance ? lowest : Min(index, lowest);
      distance = least;
    }

    // Inserts each lane's primitive among the winners, which stay in order.
    BR_HD void Rank(const PerLane<uint32_t>& distances, const PerLane<uint32_t>& indices) {
      for (uint32_t left = Ballot([&](int lane) { return distances[lane] <= distance; }); left != 0;
           left &= left - 1) {
        const uint64_t entry = uint64_t{Broadcast(distances, LowestBit(left))} << 32 |
                               Broadcast(indices, LowestBit(left));
        winners = MapLanes([&](int lane) {
          const uint64_t before = Broadcast(winners, Max(lane - 1, 0));
          return Min(winners[lane], lane == 0 ? entry : Max(before, entry));
        });
      }
      const uint64_t last = Broadcast(winners, count - 1);
      distance = static_cast<uint32_t>(last >> 32);
      index = static_cast<uint32_t>(last);
    }
  };
};

class BuiltTree {
 public:
  // More than the sort takes, and than the tree and the search for copies do after it.
  static constexpr int64_t kSizePerPrimitive = Pairs::kSizeInSort + sizeof(Bounds) + 1;

  // Crowded cells and copies can make a search compare every pair. Handling them takes a few passes
  // and a wait for the device.
  enum class Crowds : uint8_t {
    kIgnore,
    kSortAgain,
    kThinOut,  // Also leaves out copies, and gives oriented bounds to bundles of slivers.
  };
  // False where even every pair would not take long.
  static bool MustHandleCrowds(const Device& device, int64_t queries, int64_t targets);

  BuiltTree(Device& device, const PrimitiveList& primitives, Crowds crowds);
  // For a search that must meet every primitive.
  static BuiltTree WithCopies(Device& device, const PrimitiveList& primitives, int64_t queries) {
    const bool is_large = MustHandleCrowds(device, queries, primitives.count);
    return {device, primitives, is_large ? Crowds::kSortAgain : Crowds::kIgnore};
  }

  const Tree& get() const { return tree_; }

 private:
  void Orient(Device& device, const PrimitiveList& primitives);

  Buffer<int32_t> order_;  // The leaves' indices.
  Buffer<uint32_t> lowest_;
  Buffer<Bounds> bounds_;
  Buffer<OrientedBounds> oriented_;
  Tree tree_{};
};

}  // namespace bitraster

#endif  // CORE_DISTANCE_TREE_H_
