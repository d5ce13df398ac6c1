#include "core/distance/copies.h"
#include "core/distance/curve.h"
#include "core/distance/tree.h"

namespace bitraster {
namespace {

BR_HD Bounds UnionOfLanes(const PerLane<Bounds>& own) {
  const auto low = [&](int axis) {
    return LeastOfLanes([&](int lane) { return own[lane].low[axis]; });
  };
  const auto high = [&](int axis) {
    return -LeastOfLanes([&](int lane) { return -own[lane].high[axis]; });
  };
  return {{low(0), low(1), low(2)}, {high(0), high(1), high(2)}};
}

// Finds a node's bounds and its lowest index. Those of the lowest level come from `primitives`, and
// are stored too.
struct Enclose {
  PrimitiveList primitives;
  bool has_leaves;
  const int32_t* originals;  // Null if copies are kept.
  int child_count;
  Tree::Level children, parents;

  struct Node {
    Bounds bounds;
    uint32_t lowest;
  };

  // Past the last child it is empty, as it is for a copy.
  BR_HD Node Child(int child) const {
    const Node empty{Bounds::Empty(), Tree::kNone};
    if (child >= child_count) return empty;
    const uint32_t lowest = children.lowest[child];
    if (!has_leaves) return {children.bounds[child], lowest};
    const auto index = static_cast<int>(lowest);
    const bool is_copy = originals != nullptr && originals[index] != index;
    const Node leaf = is_copy ? empty : Node{Bounds::Of(primitives.At(index)), lowest};
    children.bounds[child] = leaf.bounds;
    if (is_copy) children.lowest[child] = leaf.lowest;
    return leaf;
  }

  BR_HD void operator()(int parent) const {
    const auto own = MapLanes([&](int lane) { return Child(parent * kWarpSize + lane); });
    const Bounds all = UnionOfLanes(MapLanes([&](int lane) { return own[lane].bounds; }));
    const uint32_t lowest = LeastOfLanes([&](int lane) { return own[lane].lowest; });
    OneLane([&] {
      parents.bounds[parent] = all;
      parents.lowest[parent] = lowest;
    });
  }
};

// Gives a node oriented bounds if a sample of its primitives is at least half as long as the node.
struct EncloseSlivers {
  PrimitiveList primitives;
  const uint32_t* leaves;
  Tree::Level level;
  int leaves_per_node;

  BR_HD int First(int node) const { return node * leaves_per_node; }
  BR_HD int End(int node) const { return Min(First(node + 1), primitives.count); }
  BR_HD Triangle LeafOr(int place, const Triangle& if_copy) const {
    return leaves[place] == Tree::kNone ? if_copy : primitives.At(static_cast<int>(leaves[place]));
  }

  BR_HD void operator()(int node) const {
    const uint32_t sample = level.lowest[node];
    OrientedBounds box{};
    if (sample != Tree::kNone) {
      const Triangle t = primitives.At(static_cast<int>(sample));
      if (2 * Bounds::Of(t).LongestSide() > level.bounds[node].LongestSide())
        box = OrientedBounds::Along(t, {LeafOr(First(node), t), LeafOr(End(node) - 1, t)});
    }
    if (box.exists)
      box.local = UnionOfLanes(MapLanes([&](int lane) { return Share(box, node, lane); }));
    OneLane([&] { level.oriented[node] = box; });
  }

  // The local bounds of every 32nd leaf of the node.
  BR_HD Bounds Share(const OrientedBounds& box, int node, int lane) const {
    Bounds all = Bounds::Empty();
    for (int place = First(node) + lane; place < End(node); place += kWarpSize) {
      if (leaves[place] == Tree::kNone) continue;
      const Triangle t = primitives.At(static_cast<int>(leaves[place]));
      const Bounds own = Bounds::Of({box.ToLocal(t.x), box.ToLocal(t.y), box.ToLocal(t.z)});
      all = {Lowest(all.low, own.low), Highest(all.high, own.high)};
    }
    return all;
  }
};

}  // namespace

bool BuiltTree::MustHandleCrowds(const Device& device, int64_t queries, int64_t targets) {
  constexpr int64_t kFewPairsOnGpu = int64_t{1} << 35;
  return Min(queries, targets) > kWarpSize &&
         (!device.info().is_gpu || queries * targets > kFewPairsOnGpu);
}

BuiltTree::BuiltTree(Device& device, const PrimitiveList& primitives, Crowds crowds) {
  const bool thins_out = crowds == Crowds::kThinOut;
  order_ = SortAlongCurve(device, primitives, crowds != Crowds::kIgnore);
  const Buffer<int32_t> originals = thins_out ? FindOriginals(device, primitives) : nullptr;
  const int parent_count = primitives.count / (kWarpSize - 1) + Tree::kMaxLevels + 1;
  bounds_ = device.Allocate<Bounds>(primitives.count + parent_count);
  lowest_ = device.Allocate<uint32_t>(parent_count);
  if (!device.ok()) return;

  tree_.interrupt = device.interrupt_check();
  Tree::Level level{bounds_.get(), reinterpret_cast<uint32_t*>(order_.get())};
  for (int count = primitives.count;; count = DivideRoundingUp(count, kWarpSize)) {
    tree_.levels[tree_.level_count++] = level;
    const bool has_leaves = tree_.level_count == 1;
    if (count <= kWarpSize && !has_leaves) break;
    const Tree::Level parents{level.bounds + count,
                              has_leaves ? lowest_.get() : level.lowest + count};
    ParallelForWarps(device, "tree_bounds", DivideRoundingUp(count, kWarpSize),
                     Enclose{primitives, has_leaves, originals.get(), count, level, parents});
    level = parents;
  }
  if (thins_out && primitives.corners > 1) Orient(device, primitives);
}

void BuiltTree::Orient(Device& device, const PrimitiveList& primitives) {
  oriented_ = device.Allocate<OrientedBounds>(primitives.count / (kWarpSize - 1) + 2);
  if (!device.ok()) return;
  OrientedBounds* next = oriented_.get();
  for (int level = 1; level <= 2 && level < tree_.level_count; ++level) {
    const int leaves_per_node = 1 << (Tree::kLog2Width * level);
    const int count = DivideRoundingUp(primitives.count, leaves_per_node);
    tree_.levels[level].oriented = next;
    next += count;
    ParallelForWarps(
        device, "tree_slivers", count,
        EncloseSlivers{primitives, tree_.levels[0].lowest, tree_.levels[level], leaves_per_node});
  }
}

}  // namespace bitraster
