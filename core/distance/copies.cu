#include "core/distance/copies.h"
#include "core/numerics/hash.h"

namespace bitraster {
namespace {

// A hash table with linear probing, at most half full. An entry has a tag from the hash in its high
// half, and the lowest index that brought that tag in its low half.
struct CopyTable {
  static constexpr int kMaxProbes = 128;

  PrimitiveList primitives;
  uint64_t* entries;

  BR_HD int64_t capacity() const { return 2 * int64_t{primitives.count}; }

  BR_HD uint64_t Hash(int i) const {
    uint64_t hash = primitives.ElementOf(i);
    for (int k = 0; k < primitives.corners; ++k) {
      const Vec3 p = primitives.vertices[primitives.Vertex(i, k)];
      hash = Mix(Chain(hash, uint64_t{BitsOf(p.x)} << 32 | BitsOf(p.y)) ^ BitsOf(p.z));
    }
    return hash;
  }

  BR_HD bool AreSame(int i, int j) const {
    bool same = primitives.ElementOf(i) == primitives.ElementOf(j);
    for (int k = 0; k < primitives.corners; ++k) {
      const Vec3 p = primitives.vertices[primitives.Vertex(i, k)];
      const Vec3 q = primitives.vertices[primitives.Vertex(j, k)];
      for (int axis = 0; axis < 3; ++axis) same = same && BitsOf(p[axis]) == BitsOf(q[axis]);
    }
    return same;
  }

  // Returns the entry's place, or -1 if there is no room near the first.
  BR_HD int Insert(int i) const {
    const uint64_t hash = Hash(i);
    const uint64_t own = (hash | 1) << 32 | static_cast<uint64_t>(i);
    auto place = static_cast<int64_t>((hash >> 32) * capacity() >> 32);
    for (int probe = 0; probe < kMaxProbes; ++probe) {
      uint64_t held = AtomicLoad(&entries[place]);
      if (held == 0) held = AtomicSetIfZero(&entries[place], own);
      if (held == 0 || held >> 32 == own >> 32) {
        if (own < held) AtomicMin(&entries[place], own);
        return static_cast<int>(place);
      }
      place = place + 1 == capacity() ? 0 : place + 1;
    }
    return -1;
  }

  // Once all are inserted.
  BR_HD int OriginalOf(int i, int place) const {
    const int lowest = place < 0 ? i : static_cast<int>(static_cast<uint32_t>(entries[place]));
    return lowest != i && AreSame(i, lowest) ? lowest : i;
  }
};

}  // namespace

Buffer<int32_t> FindOriginals(Device& device, const PrimitiveList& primitives) {
  CopyTable table{primitives};
  const Buffer<uint64_t> entries = device.AllocateFilled<uint64_t>(table.capacity());
  table.entries = entries.get();
  Buffer<int32_t> result = device.Allocate<int32_t>(primitives.count);
  int32_t* places_then_originals = result.get();
  ParallelFor(device, "find_copies", primitives.count, [=] BR_LAMBDA(int64_t i) {
    places_then_originals[i] = table.Insert(static_cast<int>(i));
  });
  ParallelFor(device, "find_copies", primitives.count, [=] BR_LAMBDA(int64_t i) {
    places_then_originals[i] = table.OriginalOf(static_cast<int>(i), places_then_originals[i]);
  });
  return result;
}

}  // namespace bitraster
