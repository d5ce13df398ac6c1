// The second level of the sums from pixels to the corners of their faces. For .cu files only.

#ifndef CORE_MESH_SURFACE_CORNER_SUMS_H_
#define CORE_MESH_SURFACE_CORNER_SUMS_H_

#include "core/mesh/screen_mesh.h"
#include "core/parallel/sum.h"

namespace bitraster {

// Which rows of a tensor a face's corners use.
struct CornerIndices {
  const Index3* table;  // If null, corner k of face f has row f * face_step + k * corner_step.
  int face_step;
  int corner_step;

  BR_HD Index3 operator[](int face) const {
    if (table != nullptr) return table[face];
    const int first = face * face_step;
    return {first, first + corner_step, first + 2 * corner_step};
  }
};

struct alignas(8) ViewAndFace {
  int view;
  int face;
};

// The gradient of a tensor that has a row for each corner.
struct CornerTensor {
  CornerIndices rows;
  SumSlot slot;  // Of the first element that is sent.
  int64_t rows_per_view;
  int64_t row_size;

  static CornerTensor OfClip(const ScreenMesh& mesh, SumSlot slot) {
    return {{mesh.faces}, slot, mesh.view_stride, 4};
  }

  BR_HD int RowOf(int view, int index) const {
    return view * static_cast<int>(rows_per_view) + index;
  }

  BR_HD void Send(const SumSink& sink, ViewAndFace owner, int corner, int element,
                  float term) const {
    if (slot.wanted())
      sink.Add(slot, RowOf(owner.view, rows[owner.face][corner]) * row_size + element, term);
  }
};

// A corner has terms for some of its coordinates, and then for some channels.
struct CornerTargets {
  CornerTensor clip;
  CornerTensor attribute;

  // Three coordinates are x, y and w.
  BR_HD static constexpr int Coordinate(int column, int position_count) {
    return column == position_count - 1 ? 3 : column;
  }

  BR_HD void Send(const SumSink& sink, ViewAndFace owner, int corner, int column,
                  int position_count, float term) const {
    if (column < position_count)
      return clip.Send(sink, owner, corner, Coordinate(column, position_count), term);
    attribute.Send(sink, owner, corner, column - position_count, term);
  }
};

// The first level's sums, kept for both passes of the second. A record has one face in one tile: a
// ViewAndFace, and then each corner's terms.
struct Records {
  struct Counts {
    uint32_t claimed;
    uint32_t unused;     // At the end, once a claim has failed.
    uint32_t leftovers;  // Claims that failed.
  };

  // Each plane has four words of every record, so that a warp reads whole cache lines.
  BR_HD static constexpr int PlaneCount(int columns) { return (2 + 3 * columns + 3) / 4; }

  Counts* counts;
  Vec4* words;
  int64_t capacity;

  BR_HD Vec4& At(int record, int plane) const { return words[plane * capacity + record]; }

  // The first of `count` records, or -1.
  BR_HD int Claim(uint32_t count) const {
    const uint32_t first = AtomicAdd(&counts->claimed, count);
    if (first + count <= capacity) return static_cast<int>(first);
    if (first < capacity) counts->unused = static_cast<uint32_t>(capacity) - first;
    return -1;
  }

  BR_HD int count() const {
    return static_cast<int>(Min<int64_t>(counts->claimed, capacity) - counts->unused);
  }
};

void SendRecords(Device& device, const char* name, const Records& records, int position_count,
                 int channel_count, const CornerTargets& targets, const SumSink& sink);

}  // namespace bitraster

#endif  // CORE_MESH_SURFACE_CORNER_SUMS_H_
