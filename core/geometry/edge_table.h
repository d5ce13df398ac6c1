// A hash table in which half-edges meet their twins. Where a key lands depends on the schedule; who
// shares it does not. For .cu files only.

#ifndef CORE_GEOMETRY_EDGE_TABLE_H_
#define CORE_GEOMETRY_EDGE_TABLE_H_

#include "core/geometry/adjacency.h"
#include "core/geometry/triangles.h"
#include "core/numerics/hash.h"
#include "core/parallel/atomics.h"

namespace bitraster {

// A half-edge's entry: the same key from either direction, or 0 if it takes no part.
struct EdgeKey {
  uint64_t key;
  uint32_t member;  // 2 * half-edge, plus its direction.
};

// `ends` names the corners of the half-edge's face.
BR_HD EdgeKey KeyOf(int half_edge, Vector3<uint64_t> ends) {
  if (ends.x == ends.y || ends.y == ends.z || ends.z == ends.x) return {};
  const uint64_t from = ends[half_edge % 3];
  const uint64_t to = ends[NextCorner(half_edge % 3)];
  // Two indices fit side by side, so their keys never collide.
  const uint64_t key = Max(from, to) >> 32 == 0 ? Min(from, to) << 32 | Max(from, to)
                                                : Chain(Min(from, to), Max(from, to));
  return {key, static_cast<uint32_t>(2 * half_edge + (from < to ? 1 : 0))};
}

BR_HD EdgeKey KeyOf(int half_edge, Index3 face) {
  return KeyOf(half_edge,
               Vector3<uint64_t>{static_cast<uint64_t>(face.x), static_cast<uint64_t>(face.y),
                                 static_cast<uint64_t>(face.z)});
}

// Its buckets start as zeros. One kernel inserts the half-edges, and a later one finds their twins.
struct EdgeTable {
  struct alignas(16) Bucket {
    uint64_t key;
    uint64_t members;  // Their sum in the high half, and their count in the low half.
  };

  static int64_t Capacity(int64_t half_edge_count) { return 2 * half_edge_count; }

  Bucket* buckets;
  int64_t capacity;  // For each view.
  // If not 0, keys are pairs of vertex indices, and each first tries the buckets that belong to its
  // lower vertex. Neighbouring faces then share cache lines, even in a table larger than the cache.
  uint32_t buckets_per_vertex = 0;

  BR_HD void Insert(int view, EdgeKey edge) const {
    if (edge.key == 0) return;
    Probe(view, edge.key, [&](Bucket& bucket) {
      const uint64_t held = AtomicSetIfZero(&bucket.key, edge.key);
      if (held != 0 && held != edge.key) return false;
      AtomicAdd(&bucket.members, uint64_t{edge.member} << 32 | 1);
      return true;
    });
  }

  // For a half-edge that was inserted.
  BR_HD Twin TwinOf(int view, EdgeKey edge) const {
    if (edge.key == 0) return {-1};
    Bucket found{};
    Probe(view, edge.key, [&](const Bucket& bucket) {
      found = bucket;
      return found.key == edge.key || found.key == 0;
    });
    const uint32_t other = static_cast<uint32_t>(found.members >> 32) - edge.member;
    return {static_cast<uint32_t>(found.members) == 2
                ? static_cast<int32_t>(other ^ (~edge.member & 1))
                : -1};
  }

 private:
  // Calls visit(bucket) along the key's path, until it returns true.
  template <typename Visit>
  BR_HD void Probe(int view, uint64_t key, const Visit& visit) const {
    // More would let the many edges of one vertex, as in a fan, hold up their neighbours.
    constexpr int kNearProbes = 4;
    const uint64_t hash = Mix(key);
    const auto far = static_cast<int64_t>((hash >> 32) * capacity >> 32);
    const bool starts_near = buckets_per_vertex != 0;
    int64_t i = starts_near ? static_cast<int64_t>((key >> 32) * buckets_per_vertex +
                                                   ((hash & UINT32_MAX) * buckets_per_vertex >> 32))
                            : far;
    for (int probes = 1; !visit(buckets[view * capacity + i]); ++probes)
      i = starts_near && probes == kNearProbes ? far : (i + 1 == capacity ? 0 : i + 1);
  }
};

}  // namespace bitraster

#endif  // CORE_GEOMETRY_EDGE_TABLE_H_
