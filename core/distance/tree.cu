#include "core/distance/tree.h"

namespace bitraster {
namespace {

constexpr int kBitsPerAxis = 13;

// The place of a cell along the curve (Skilling 2004).
BR_HD uint64_t HilbertIndex(uint32_t x, uint32_t y, uint32_t z) {
  uint32_t axes[3] = {x, y, z};
  for (uint32_t bit = 1u << (kBitsPerAxis - 1); bit > 1; bit >>= 1) {
    BR_UNROLL
    for (uint32_t& axis : axes) {
      const bool reflects = (axis & bit) != 0;
      const uint32_t swapped = reflects ? 0 : (axes[0] ^ axis) & (bit - 1);
      axis ^= swapped;
      axes[0] ^= reflects ? bit - 1 : swapped;
    }
  }
  uint64_t gray = 0;
  for (int bit = kBitsPerAxis - 1; bit >= 0; --bit) {
    for (const uint32_t axis : axes) gray = gray << 1 | ((axis >> bit) & 1);
  }
  for (int shift = 1; shift < 64; shift *= 2) gray ^= gray >> shift;
  return gray;
}

BR_HD Vec3 Middle(const Triangle& triangle) {
  const Bounds bounds = Bounds::Of(triangle);
  return Fma(bounds.low, 0.5f, bounds.high * 0.5f);
}

// An element's extent is the least ordered key of each coordinate, and of each one negated.
constexpr int kExtentWords = 6;

struct FindExtents {
  PrimitiveList primitives;
  uint32_t* extents;

  BR_HD void operator()(int64_t index) const {
    const auto i = static_cast<int>(index);
    const Vec3 middle = Middle(primitives.At(i));
    uint32_t* own = extents + primitives.ElementOf(i) * kExtentWords;
    for (int k = 0; k < kExtentWords; ++k) {
      uint32_t key = OrderedKey(k < 3 ? middle[k] : -middle[k - 3]);
      if (key >= AtomicLoad(own + k)) continue;
      if (CombineInWarp(own + k - extents, key, [](uint32_t a, uint32_t b) { return Min(a, b); }))
        AtomicMin(own + k, key);
    }
  }
};

struct MakeKeys {
  PrimitiveList primitives;
  const uint32_t* extents;
  uint64_t* keys;
  int32_t* order;

  BR_HD void operator()(int64_t index) const {
    const auto i = static_cast<int>(index);
    const int element = primitives.ElementOf(i);
    const auto extent = [&](int k) {
      return FloatFromOrderedKey(extents[element * kExtentWords + k]);
    };
    const Vec3 low{extent(0), extent(1), extent(2)};
    constexpr float kLastCell = (1 << kBitsPerAxis) - 1;
    const Vec3 at = (Middle(primitives.At(i)) - low) *
                    (kLastCell / LargestMagnitude(low + Vec3{extent(3), extent(4), extent(5)}));
    const auto cell = [&](float x) {
      return static_cast<uint32_t>(Clamp(x, 0.0f, float{kLastCell}));
    };
    keys[i] = static_cast<uint64_t>(element) << (3 * kBitsPerAxis) |
              HilbertIndex(cell(at.x), cell(at.y), cell(at.z));
    order[i] = i;
  }
};

// Finds a node's bounds. Those of the lowest level come from `primitives`, and are stored too.
struct Enclose {
  PrimitiveList primitives;
  const int32_t* order;  // Null above the lowest level.
  int child_count;
  Bounds* children;
  Bounds* parents;

  BR_HD void operator()(int parent) const {
    const auto own = MapLanes([&](int lane) {
      const int child = Min(parent * kWarpSize + lane, child_count - 1);
      if (order == nullptr) return children[child];
      const Bounds bounds = Bounds::Of(primitives.At(order[child]));
      if (child == parent * kWarpSize + lane) children[child] = bounds;
      return bounds;
    });
    const auto low = [&](int axis) {
      return LeastOfLanes([&](int lane) { return own[lane].low[axis]; });
    };
    const auto high = [&](int axis) {
      return -LeastOfLanes([&](int lane) { return -own[lane].high[axis]; });
    };
    const Bounds all{{low(0), low(1), low(2)}, {high(0), high(1), high(2)}};
    OneLane([&] { parents[parent] = all; });
  }
};

}  // namespace

BuiltTree::BuiltTree(Device& device, const PrimitiveList& primitives) {
  const Buffer<uint32_t> extents =
      device.AllocateFilled<uint32_t>(primitives.elements * kExtentWords, 0xff);
  Pairs pairs(device, primitives.count);
  ParallelFor(device, "tree_keys", primitives.count, FindExtents{primitives, extents.get()});
  ParallelFor(device, "tree_keys", primitives.count,
              MakeKeys{primitives, extents.get(), pairs.keys.get(), pairs.values.get()});
  pairs.Sort(device, 3 * kBitsPerAxis + IndexBits(primitives.elements));
  order_ = pairs.values;
  bounds_ = device.Allocate<Bounds>(primitives.count + primitives.count / (kWarpSize - 1) +
                                    Tree::kMaxLevels + 1);
  if (!device.ok()) return;

  tree_.order = order_.get();
  Bounds* level = bounds_.get();
  for (int count = primitives.count;; count = DivideRoundingUp(count, kWarpSize)) {
    tree_.levels[tree_.level_count++] = level;
    if (count <= kWarpSize && tree_.level_count > 1) return;
    ParallelForWarps(device, "tree_bounds", DivideRoundingUp(count, kWarpSize),
                     Enclose{primitives, tree_.level_count == 1 ? tree_.order : nullptr, count,
                             level, level + count});
    level += count;
  }
}

}  // namespace bitraster
