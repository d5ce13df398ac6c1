#include "core/geometry/adjacency.h"
#include "core/geometry/edge_table.h"
#include "core/parallel/loops.h"

namespace bitraster {
namespace {

struct IndexKeys {
  const Index3* faces;

  BR_HD EdgeKey operator()(int /*view*/, int half_edge) const {
    return KeyOf(half_edge, faces[half_edge / 3]);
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
    if (open_edges[i] < 0) return {};
    const Index3 face = faces[open_edges[i] / 3];
    return KeyOf(open_edges[i],
                 Vector3<uint64_t>{Hash(view, face.x), Hash(view, face.y), Hash(view, face.z)});
  }
};

template <typename Keys>
struct InsertEdges {
  Keys keys;
  EdgeTable table;

  BR_HD void operator()(int view, int i) const { table.Insert(view, keys(view, i)); }
};

template <typename Keys>
struct WriteTwins {
  Keys keys;
  EdgeTable table;
  int count;
  Twin* twins;

  BR_HD void operator()(int view, int i) const {
    twins[int64_t{view} * count + i] = table.TwinOf(view, keys(view, i));
  }
};

template <typename Keys>
Buffer<Twin> MatchEdges(Device& device, int views, int count, const Keys& keys) {
  const int64_t capacity = EdgeTable::Capacity(count);
  const auto buckets = device.AllocateFilled<EdgeTable::Bucket>(views * capacity);
  Buffer<Twin> twins = device.Allocate<Twin>(int64_t{views} * count);
  const EdgeTable table{buckets.get(), capacity};
  ParallelForViews(device, "match_edges", views, count, InsertEdges<Keys>{keys, table});
  ParallelForViews(device, "match_edges", views, count,
                   WriteTwins<Keys>{keys, table, count, twins.get()});
  return twins;
}

// Unless it may wait, it makes room for every half-edge to have no twin.
Tensor BuildTable(Device& device, const Tensor& faces, bool may_wait) {
  const auto count = static_cast<int>(faces.count());
  const Buffer<Twin> twin_buffer = MatchEdges(device, 1, count, IndexKeys{faces.data<Index3>()});
  const Buffer<int32_t> open_buffer = device.AllocateFilled<int32_t>(count, 0xff);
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
  auto open_count = static_cast<uint32_t>(count);
  if (may_wait) device.Download(&open_count, size, sizeof(open_count));

  Tensor table(device, {DType::kInt32, {int64_t{count} + open_count}});
  if (!device.ok()) return table;
  device.Copy(table.data<int32_t>(), twins, int64_t{count} * 4);
  device.Copy(table.data<int32_t>() + count, open_edges, int64_t{open_count} * 4);
  return table;
}

Tensor FindTable(Device& device, const Tensor& faces, bool may_wait) {
  const std::string key = "adjacency";
  const auto build = [&] { return BuildTable(device, faces, may_wait); };
  if (may_wait) return faces.Derived(device, key, build);
  const Tensor kept = faces.FindDerived(key);
  return kept.exists() ? kept : build();
}

}  // namespace

Adjacency FoundAdjacency::KeptWith(Device& device, const Tensor& faces) {
  return {.twins = FindTable(device, faces, /*may_wait=*/true).data<Twin>()};
}

FoundAdjacency::FoundAdjacency(Device& device, const Tensor& faces)
    : faces_(faces),
      table_(FindTable(device, faces, !device.avoids_waiting())),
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
