#include "absl/strings/str_cat.h"
#include "core/device/parallel.h"
#include "core/optimize/neighbours.h"

namespace bitraster {
namespace {

// Sorts every edge in both directions by (from, to), and packs those that are new.
Tensor BuildTable(Device& device, const Tensor& faces, int vertex_count) {
  const int64_t count = 2 * faces.count();
  const Buffer<uint64_t> key_buffer = device.Allocate<uint64_t>(2 * count);
  const Buffer<int32_t> unused = device.AllocateFilled<int32_t>(2 * count);
  const Buffer<int64_t> flag_buffer = device.Allocate<int64_t>(2 * (count + 1));
  if (!device.ok()) return {};
  const auto* corners = faces.data<int32_t>();
  uint64_t* keys = key_buffer.get();
  uint64_t* sorted = keys + count;
  int64_t* is_new = flag_buffer.get();
  int64_t* places = is_new + count + 1;

  ParallelFor(device, "neighbours", count, [=] BR_LAMBDA(int64_t i) {
    const int64_t corner = i / 2;
    const int64_t other = corner - corner % 3 + (corner + 1 + i % 2) % 3;
    keys[i] = static_cast<uint64_t>(corners[corner]) << 32 | static_cast<uint64_t>(corners[other]);
  });
  device.SortPairs(keys, unused.get(), sorted, unused.get() + count, count);
  ParallelFor(device, "neighbours", count + 1, [=] BR_LAMBDA(int64_t i) {
    is_new[i] = i < count && sorted[i] >> 32 != (sorted[i] & 0xffffffffu) &&
                        (i == 0 || sorted[i] != sorted[i - 1])
                    ? 1
                    : 0;
  });
  device.ExclusiveScan(is_new, places, count + 1);
  int64_t total = 0;
  device.Download(&total, places + count, sizeof(total));

  Tensor table(device, {DType::kInt32, {int64_t{vertex_count} + 1 + total}});
  auto* offsets = table.data<int32_t>();
  ParallelFor(device, "neighbours", count, [=] BR_LAMBDA(int64_t i) {
    if (is_new[i] != 0) offsets[vertex_count + 1 + places[i]] = static_cast<int32_t>(sorted[i]);
  });
  ParallelFor(device, "neighbours", int64_t{vertex_count} + 1, [=] BR_LAMBDA(int64_t vertex) {
    int64_t low = 0;
    for (int64_t high = count; low < high;) {
      const int64_t middle = (low + high) / 2;
      if (static_cast<int64_t>(sorted[middle] >> 32) < vertex) {
        low = middle + 1;
      } else {
        high = middle;
      }
    }
    offsets[vertex] = static_cast<int32_t>(places[low]);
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
  return {table.data<int32_t>(), table.data<int32_t>() + vertex_count + 1};
}

}  // namespace bitraster
