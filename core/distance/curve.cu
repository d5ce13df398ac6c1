#include "core/distance/curve.h"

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

// Finite, whatever the corners hold.
BR_HD Vec3 Middle(const Triangle& triangle) {
  const Bounds bounds = Bounds::Of(triangle);
  const Vec3 middle = Fma(bounds.low, 0.5f, bounds.high * 0.5f);
  const auto finite = [](float x) { return Clamp(x, -float{kMaxFloat}, float{kMaxFloat}); };
  return {finite(middle.x), finite(middle.y), finite(middle.z)};
}

// What a pass of the sort knows of one place. Groups keep their order, and each is sorted within.
struct Member {
  int primitive;
  int group;
  int grid;  // The number of the group's grid, or -1 if the group stays as it is.
};

// The groups of the first pass.
struct Elements {
  static constexpr int kCellBits = 3 * kBitsPerAxis;

  PrimitiveList primitives;

  int group_count() const { return primitives.elements; }
  int grid_count() const { return primitives.elements; }

  BR_HD Member At(int place) const {
    const int element = primitives.ElementOf(place);
    return {place, element, element};
  }
};

// The groups of a later pass: the runs of equal keys that the pass before left. Each is numbered by
// its first place.
struct Cells {
  static constexpr int kCellBits = 33;  // The group takes up to 29 of a key's 64 bits.
  static constexpr int kCrowd = 64;

  PrimitiveList primitives;
  const uint64_t* keys;
  const int32_t* order;

  int group_count() const { return primitives.count; }
  int grid_count() const { return primitives.count / kCrowd + 1; }

  BR_HD bool ShareCell(int place, int other) const {
    return other >= 0 && other < primitives.count && keys[other] == keys[place];
  }

  BR_HD Member At(int place) const {
    const int first = FirstWhere(place, [&](int other) { return keys[other] == keys[place]; });
    return {order[place], first, ShareCell(first, first + kCrowd) ? first / kCrowd : -1};
  }

  // True only in a crowded cell whose middles differ, and somewhere in each such cell of more than
  // twice kCrowd.
  BR_HD bool CanSplitAt(int place) const {
    const bool is_crowded = ShareCell(place, place - kCrowd) || ShareCell(place, place + kCrowd);
    if (!is_crowded || !ShareCell(place, place + 1)) return false;
    const Vec3 own = Middle(primitives.At(order[place]));
    return LargestMagnitude(own - Middle(primitives.At(order[place + 1]))) > 0;
  }
};

// A grid's extent is the least ordered key of each coordinate, and of each one negated.
constexpr int kExtentWords = 6;

template <typename Groups>
struct FindExtents {
  Groups groups;
  uint32_t* extents;

  BR_HD void operator()(int64_t place) const {
    const Member member = groups.At(static_cast<int>(place));
    if (member.grid < 0) return;
    const Vec3 middle = Middle(groups.primitives.At(member.primitive));
    uint32_t* own = extents + member.grid * kExtentWords;
    for (int k = 0; k < kExtentWords; ++k) {
      uint32_t key = OrderedKey(k < 3 ? middle[k] : -middle[k - 3]);
      if (key >= AtomicLoad(own + k)) continue;
      if (CombineInWarp(own + k - extents, key, [](uint32_t a, uint32_t b) { return Min(a, b); }))
        AtomicMin(own + k, key);
    }
  }
};

template <typename Groups>
struct MakeKeys {
  Groups groups;
  const uint32_t* extents;
  uint64_t* keys;
  int32_t* order;

  // In double, where no extent overflows or underflows.
  BR_HD uint64_t CellOf(const Member& member) const {
    const auto extent = [&](int k) {
      return double{FloatFromOrderedKey(extents[member.grid * kExtentWords + k])};
    };
    const auto side = [&](int axis) { return -extent(axis + 3) - extent(axis); };
    const double longest = Max(side(0), Max(side(1), side(2)));
    if (longest == 0) return 0;
    constexpr double kLastCell = (1 << kBitsPerAxis) - 1;
    const double scale = kLastCell / longest;
    const Vec3 middle = Middle(groups.primitives.At(member.primitive));
    const auto cell = [&](int axis) {
      return static_cast<uint32_t>(
          Clamp((middle[axis] - extent(axis)) * scale, 0.0, double{kLastCell}));
    };
    return HilbertIndex(cell(0), cell(1), cell(2)) >> (3 * kBitsPerAxis - Groups::kCellBits);
  }

  BR_HD void operator()(int64_t place) const {
    const Member member = groups.At(static_cast<int>(place));
    keys[place] = static_cast<uint64_t>(member.group) << Groups::kCellBits |
                  (member.grid < 0 ? 0 : CellOf(member));
    order[place] = member.primitive;
  }
};

template <typename Groups>
Pairs SortGroups(Device& device, const Groups& groups) {
  const int count = groups.primitives.count;
  const Buffer<uint32_t> extents =
      device.AllocateFilled<uint32_t>(groups.grid_count() * kExtentWords, 0xff);
  Pairs pairs(device, count);
  ParallelFor(device, "tree_keys", count, FindExtents<Groups>{groups, extents.get()});
  ParallelFor(device, "tree_keys", count,
              MakeKeys<Groups>{groups, extents.get(), pairs.keys.get(), pairs.values.get()});
  pairs.Sort(device, Groups::kCellBits + IndexBits(groups.group_count()));
  return pairs;
}

// Waits for the device.
bool CanSplit(Device& device, const Cells& cells) {
  const Buffer<uint32_t> answer = device.AllocateFilled<uint32_t>(1);
  uint32_t* found = answer.get();
  ParallelFor(device, "tree_crowds", cells.primitives.count, [=] BR_LAMBDA(int64_t place) {
    if (cells.CanSplitAt(static_cast<int>(place))) AtomicStore(found, 1u);
  });
  return device.ok() && device.DownloadVector(found, 1)[0] != 0 && device.ok();
}

}  // namespace

Buffer<int32_t> SortAlongCurve(Device& device, const PrimitiveList& primitives, bool refines) {
  Pairs pairs = SortGroups(device, Elements{primitives});
  // Each pass makes cells 2^11 times smaller, and floats span 2^278, so there are at most 26.
  while (refines) {
    const Cells cells{primitives, pairs.keys.get(), pairs.values.get()};
    if (!CanSplit(device, cells)) break;
    pairs = SortGroups(device, cells);
  }
  return pairs.values;
}

}  // namespace bitraster
