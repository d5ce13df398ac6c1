#include "absl/strings/str_cat.h"
#include "core/geometry/neighbours.h"
#include "core/parallel/packing.h"

namespace bitraster {
namespace {

// Sorts every edge in both directions by (from, to), and packs those that are new.
Tensor BuildTable(Device& device, const Tensor& faces, int vertex_count) {
  const int64_t count = 2 * faces.count();
  Pairs edges(device, count);
  const auto* corners = faces.data<int32_t>();
  uint64_t* keys = edges.keys.get();
  int32_t* ends = edges.values.get();
  ParallelFor(device, "neighbours", count, [=] BR_LAMBDA(int64_t i) {
    const int64_t corner = i / 2;
    ends[i] = corners[corner - corner % 3 + (corner + 1 + i % 2) % 3];
    keys[i] = static_cast<uint64_t>(corners[corner]) << 32 | static_cast<uint64_t>(ends[i]);
  });
  edges.Sort(device, 32 + IndexBits(vertex_count));
  const uint64_t* sorted = edges.keys.get();
  const Packing distinct = Packing::Of(device, "neighbours", count, [=] BR_LAMBDA(int64_t i) {
    const bool is_loop = sorted[i] >> 32 == (sorted[i] & 0xffffffffu);
    return !is_loop && (i == 0 || sorted[i] != sorted[i - 1]) ? 1 : 0;
  });
  const int total = distinct.Total(device, "edges");
  const int64_t* places = distinct.offsets();

  Tensor table(device, {DType::kInt32, {int64_t{vertex_count} + 1 + total}});
  auto* offsets = table.data<int32_t>();
  ParallelFor(device, "neighbours", count, [=] BR_LAMBDA(int64_t i) {
    if (places[i + 1] > places[i])
      offsets[vertex_count + 1 + places[i]] = static_cast<int32_t>(sorted[i]);
  });
  ParallelFor(device, "neighbours", int64_t{vertex_count} + 1, [=] BR_LAMBDA(int64_t vertex) {
    const auto is_past = [&](int64_t i) { return static_cast<int64_t>(sorted[i] >> 32) >= vertex; };
    offsets[vertex] = static_cast<int32_t>(places[FirstWhere(count, is_past)]);
  });
  return table;
}

}  // namespace

Neighbours Neighbours::Of(Device& device, const Tensor& faces, int vertex_count) {
  if (2 * faces.count() + vertex_count >= kMaxElementCount) {
    device.Fail(
        absl::ResourceExhaustedError("a mesh's edges and vertices exceed the limit of 2^31"));
  }
  const Tensor table = faces.Derived(device, absl::StrCat("neighbours of ", vertex_count),
                                     [&] { return BuildTable(device, faces, vertex_count); });
  if (!device.ok()) return {};
  return {table.data<int32_t>(), table.data<int32_t>() + vertex_count + 1,
          device.interrupt_check()};
}

}  // namespace bitraster
