// Cuts a mesh's vertices into compact patches, each with some rings of the vertices around it.
//
// Take an iteration in which a vertex reads only its neighbours. From a patch's own copy of n
// rings, a block can run n iterations and still get the patch right, without hearing from other
// blocks.

#ifndef CORE_OPTIMIZE_VERTEX_PATCHES_H_
#define CORE_OPTIMIZE_VERTEX_PATCHES_H_

#include <cstdint>
#include <span>
#include <vector>

namespace bitraster {

struct VertexPatches {
  static constexpr int kMaxSlots = 1024;  // For a patch and its rings.
  static constexpr int kMaxRings = 16;

  // A slot's neighbours, as slots of its patch, in the mesh's order. It is padded with the slot.
  struct alignas(16) Links {
    static constexpr int kCount = 8;
    uint16_t slots[kCount];
  };

  struct Slot {
    int32_t vertex;
    int32_t more_links;  // Where its further Links start. They end where the next slot's start.
  };

  // `offsets` and `neighbours` are those of Neighbours. There are about `count` patches, or more if
  // they would be too large.
  static VertexPatches Of(std::span<const int32_t> offsets, std::span<const int32_t> neighbours,
                          int count);

  int count = 0;
  int ring_count = 0;  // The most that fit around every patch. If 0, the rest is empty.
  int stride = 0;      // Slots for each patch: first its own vertices, and then ring by ring.
  std::vector<int32_t> ring_ends;  // [count, ring_count + 1], where ring 0 is the patch itself.
  std::vector<Slot> slots;         // [count, stride], and one more.
  std::vector<Links> links;        // The first of each slot, and then the further ones.
};

}  // namespace bitraster

#endif  // CORE_OPTIMIZE_VERTEX_PATCHES_H_
