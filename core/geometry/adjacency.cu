// Half-edges meet in a hash table. Where a key lands depends on the schedule; who shares it does
// not.

#include "core/geometry/adjacency.h"
#include "core/geometry/triangles.h"
#include "core/numerics/hash.h"
#include "core/parallel/loops.h"

namespace bitraster {
namespace {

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

struct IndexKeys {
  const Index3* faces;

  BR_HD EdgeKey operator()(int /*view*/, int half_edge) const {
    const Index3 face = faces[half_edge / 3];
    return KeyOf(half_edge, {static_cast<uint64_t>(face.x), static_cast<uint64_t>(face.y),
                             static_cast<uint64_t>(face.z)});
  }
};

struct PositionKeys {
  const Index3* faces;
  const int32_t* open_edges;
  PerView<float> vertices;
  int vertex_size;

  BR_HD uint64_t Hash(int view, int vertex) const {
    const Vec4 position = ChannelGroup{0, vertex_size}.Load(vertices[view], vertex);
    return Chain(uint64_t{OrderedKey(position.x)} << 32 | OrderedKey(position.y),
                 uint64_t{OrderedKey(position.z)} << 32 | OrderedKey(position.w));
  }

  BR_HD EdgeKey operator()(int view, int i) const {
    const Index3 face = faces[open_edges[i] / 3];
    return KeyOf(open_edges[i], {Hash(view, face.x), Hash(view, face.y), Hash(view, face.z)});
  }
};

struct Bucket {
  uint64_t key;
  uint64_t members;  // Their sum in the high half, and their count in the low half.
};

struct EdgeTable {
  Bucket* buckets;
  int64_t capacity;  // For each view.

  BR_HD Bucket& Find(int view, uint64_t key) const {
    for (auto i = static_cast<int64_t>((Mix(key) >> 32) * capacity >> 32);;
         i = i + 1 == capacity ? 0 : i + 1) {
      Bucket& bucket = buckets[view * capacity + i];
      const uint64_t held = AtomicSetIfZero(&bucket.key, key);
      if (held == 0 || held == key) return bucket;
    }
  }
};

template <typename Keys>
struct InsertEdges {
  Keys keys;
  EdgeTable table;

  BR_HD void operator()(int view, int i) const {
    const EdgeKey edge = keys(view, i);
    if (edge.key != 0)
      AtomicAdd(&table.Find(view, edge.key).members, uint64_t{edge.member} << 32 | 1);
  }
};

template <typename Keys>
struct WriteTwins {
  Keys keys;
  EdgeTable table;
  int count;
  Twin* twins;

  BR_HD void operator()(int view, int i) const {
    const EdgeKey edge = keys(view, i);
    const uint64_t members = edge.key == 0 ? 0 : table.Find(view, edge.key).members;
    const uint32_t other = static_cast<uint32_t>(members >> 32) - edge.member;
    twins[int64_t{view} * count + i] = {static_cast<uint32_t>(members) == 2
                                            ? static_cast<int32_t>(other ^ (~edge.member & 1))
                                            : -1};
  }
};

template <typename Keys>
Buffer<Twin> MatchEdges(Device& device, int views, int count, const Keys& keys) {
  const int64_t capacity = 2 * int64_t{count};
  const Buffer<Bucket> buckets = device.AllocateFilled<Bucket>(views * capacity);
  Buffer<Twin> twins = device.Allocate<Twin>(int64_t{views} * count);
  const EdgeTable table{buckets.get(), capacity};
  ParallelForViews(device, "match_edges", views, count, InsertEdges<Keys>{keys, table});
  ParallelForViews(device, "match_edges", views, count,
                   WriteTwins<Keys>{keys, table, count, twins.get()});
  return twins;
}

Tensor BuildTable(Device& device, const Tensor& faces) {
  const auto count = static_cast<int>(faces.count());
  const Buffer<Twin> twin_buffer = MatchEdges(device, 1, count, IndexKeys{faces.data<Index3>()});
  const Buffer<int32_t> open_buffer = device.Allocate<int32_t>(count);
  const Buffer<uint32_t> size_buffer = device.AllocateFilled<uint32_t>(1);
  Twin* twins = twin_buffer.get();
  int32_t* open_edges = open_buffer.get();
  uint32_t* size = size_buffer.get();
  ParallelFor(device, "list_open_edges", count, [=] BR_LAMBDA(int64_t i) {
    if (twins[i].exists()) return;
    const auto slot = static_cast<int32_t>(ClaimSlots(size));
    open_edges[slot] = static_cast<int32_t>(i);
    twins[i] = {~slot};
  });
  uint32_t open_count = 0;
  device.Download(&open_count, size, sizeof(open_count));

  Tensor table(device, {DType::kInt32, {int64_t{count} + open_count}});
  if (!device.ok()) return table;
  device.Copy(table.data<int32_t>(), twins, int64_t{count} * 4);
  device.Copy(table.data<int32_t>() + count, open_edges, int64_t{open_count} * 4);
  return table;
}

}  // namespace

FoundAdjacency::FoundAdjacency(Device& device, const Tensor& faces)
    : faces_(faces),
      table_(faces.Derived(device, "adjacency", [&] { return BuildTable(device, faces); })),
      adjacency_{.twins = table_.data<Twin>()} {}

void FoundAdjacency::JoinSeams(Device& device, PerView<float> vertices, int vertex_size,
                               int views) {
  const auto open_count = static_cast<int>(table_.count() - faces_.count());
  if (open_count == 0 || !device.ok()) return;
  const bool shared = vertices.view_stride == 0;
  seams_ = MatchEdges(device, shared ? 1 : views, open_count,
                      PositionKeys{faces_.data<Index3>(), table_.data<int32_t>() + faces_.count(),
                                   vertices, vertex_size});
  adjacency_.seams = {seams_.get(), shared ? 0 : open_count};
}

}  // namespace bitraster
