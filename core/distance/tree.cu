#include "core/distance/copies.h"
#include "core/distance/curve.h"
#include "core/distance/tree.h"

namespace bitraster {
namespace {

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
    const Vec3 far{Infinity(), Infinity(), Infinity()};
    const Node empty{{far, -far}, Tree::kNone};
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
    const auto low = [&](int axis) {
      return LeastOfLanes([&](int lane) { return own[lane].bounds.low[axis]; });
    };
    const auto high = [&](int axis) {
      return -LeastOfLanes([&](int lane) { return -own[lane].bounds.high[axis]; });
    };
    const Bounds all{{low(0), low(1), low(2)}, {high(0), high(1), high(2)}};
    const uint32_t lowest = LeastOfLanes([&](int lane) { return own[lane].lowest; });
    OneLane([&] {
      parents.bounds[parent] = all;
      parents.lowest[parent] = lowest;
    });
  }
};

}  // namespace

BuiltTree::BuiltTree(Device& device, const PrimitiveList& primitives, bool handles_crowds) {
  order_ = SortAlongCurve(device, primitives, handles_crowds);
  const Buffer<int32_t> originals = handles_crowds ? FindOriginals(device, primitives) : nullptr;
  const int parent_count = primitives.count / (kWarpSize - 1) + Tree::kMaxLevels + 1;
  bounds_ = device.Allocate<Bounds>(primitives.count + parent_count);
  lowest_ = device.Allocate<uint32_t>(parent_count);
  if (!device.ok()) return;

  Tree::Level level{bounds_.get(), reinterpret_cast<uint32_t*>(order_.get())};
  for (int count = primitives.count;; count = DivideRoundingUp(count, kWarpSize)) {
    tree_.levels[tree_.level_count++] = level;
    const bool has_leaves = tree_.level_count == 1;
    if (count <= kWarpSize && !has_leaves) return;
    const Tree::Level parents{level.bounds + count,
                              has_leaves ? lowest_.get() : level.lowest + count};
    ParallelForWarps(device, "tree_bounds", DivideRoundingUp(count, kWarpSize),
                     Enclose{primitives, has_leaves, originals.get(), count, level, parents});
    level = parents;
  }
}

}  // namespace bitraster
