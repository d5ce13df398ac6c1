#include "core/optimize/vertex_patches.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "core/numerics/scalar.h"

namespace bitraster {
namespace {

// A smaller patch would be nearly all rings, and a larger one would leave them too little room.
constexpr int kMinPatchSize = 32;
constexpr int kMaxPatchSize = 288;

// A patch's vertices, followed by those of each ring.
struct Rings {
  std::vector<int32_t> vertices;
  std::vector<int32_t> ends;
};

class BreadthFirstSearch {
 public:
  BreadthFirstSearch(std::span<const int32_t> offsets, std::span<const int32_t> neighbours)
      : offsets_(offsets), neighbours_(neighbours), marks_(offsets.size()) {}

  std::span<const int32_t> NeighboursOf(int vertex) const {
    return neighbours_.subspan(offsets_[vertex], offsets_[vertex + 1] - offsets_[vertex]);
  }

  // Orders `part` by the distance from its last vertex, along paths that stay within it.
  void Sweep(std::span<int32_t> part) {
    const int unseen = ++mark_;
    for (const int32_t vertex : part) marks_[vertex] = unseen;
    order_.clear();
    const auto visit = [&](int32_t vertex) {
      if (marks_[vertex] != unseen) return;
      marks_[vertex] = 0;
      order_.push_back(vertex);
    };
    size_t next = 0;
    for (auto seed = part.rbegin(); seed != part.rend(); ++seed) {
      for (visit(*seed); next < order_.size(); ++next)
        std::ranges::for_each(NeighboursOf(order_[next]), visit);
    }
    std::ranges::copy(order_, part.begin());
  }

  // As many rings as fit, and at most `limit`.
  Rings Around(std::span<const int32_t> patch, int limit) {
    const int seen = ++mark_;
    for (const int32_t vertex : patch) marks_[vertex] = seen;
    Rings rings{{patch.begin(), patch.end()}, {static_cast<int32_t>(patch.size())}};
    for (int next = 0; std::ssize(rings.ends) <= limit;) {
      for (; next < rings.ends.back(); ++next) {
        for (const int32_t other : NeighboursOf(rings.vertices[next])) {
          if (std::exchange(marks_[other], seen) != seen) rings.vertices.push_back(other);
        }
        if (rings.vertices.size() > VertexPatches::kMaxSlots) return rings;
      }
      rings.ends.push_back(static_cast<int32_t>(rings.vertices.size()));
    }
    return rings;
  }

 private:
  std::span<const int32_t> offsets_, neighbours_;
  std::vector<int> marks_;
  int mark_ = 0;
  std::vector<int32_t> order_;
};

// Cuts `part` across its longest extent, again and again.
void Bisect(BreadthFirstSearch& search, std::span<int32_t> part, int count,
            std::vector<std::span<const int32_t>>& patches) {
  search.Sweep(part);  // This leaves a far end last.
  if (count == 1) return patches.push_back(part);
  search.Sweep(part);
  const size_t cut = part.size() * (count / 2) / count;
  Bisect(search, part.first(cut), count / 2, patches);
  Bisect(search, part.subspan(cut), count - count / 2, patches);
}

}  // namespace

VertexPatches VertexPatches::Of(std::span<const int32_t> offsets,
                                std::span<const int32_t> neighbours, int count) {
  const auto vertex_count = static_cast<int>(offsets.size()) - 1;
  if (vertex_count == 0) return {};
  count = Clamp(count, DivideRoundingUp(vertex_count, kMaxPatchSize),
                DivideRoundingUp(vertex_count, kMinPatchSize));
  BreadthFirstSearch search(offsets, neighbours);
  std::vector<int32_t> order(vertex_count);
  std::iota(order.begin(), order.end(), 0);
  std::vector<std::span<const int32_t>> parts;
  Bisect(search, order, count, parts);

  VertexPatches patches{.count = count, .ring_count = kMaxRings};
  std::vector<Rings> all;
  for (const std::span<const int32_t> part : parts) {
    all.push_back(search.Around(part, patches.ring_count));
    patches.ring_count = static_cast<int>(all.back().ends.size()) - 1;
    if (patches.ring_count == 0) return {};
  }
  for (const Rings& rings : all)
    patches.stride = Max(patches.stride, rings.ends[patches.ring_count]);

  patches.links.resize(static_cast<size_t>(count) * patches.stride);
  std::vector<uint16_t> slot_of(vertex_count);
  for (const auto& [vertices, ends] : all) {
    patches.ring_ends.insert(patches.ring_ends.end(), ends.begin(),
                             ends.begin() + patches.ring_count + 1);
    const int size = ends[patches.ring_count];
    for (int slot = 0; slot < size; ++slot) slot_of[vertices[slot]] = static_cast<uint16_t>(slot);
    for (int slot = 0; slot < patches.stride; ++slot) {
      const size_t own = patches.slots.size();
      patches.slots.push_back(
          {slot < size ? vertices[slot] : 0, static_cast<int32_t>(patches.links.size())});
      if (slot >= ends[patches.ring_count - 1]) continue;  // The last ring is only read.
      const std::span<const int32_t> others = search.NeighboursOf(vertices[slot]);
      for (size_t first = 0; first == 0 || first < others.size(); first += Links::kCount) {
        Links& links = first == 0 ? patches.links[own] : patches.links.emplace_back();
        for (size_t k = 0; k < Links::kCount; ++k)
          links.slots[k] = slot_of[first + k < others.size() ? others[first + k] : vertices[slot]];
      }
    }
  }
  patches.slots.push_back({0, static_cast<int32_t>(patches.links.size())});
  return patches;
}

}  // namespace bitraster
