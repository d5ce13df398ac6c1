// The second level of the sums from pixels to the corners of their faces. For .cu files only.

#ifndef CORE_MESH_CORNER_SUMS_H_
#define CORE_MESH_CORNER_SUMS_H_

#include "core/device/combining_sums.h"
#include "core/mesh/screen_mesh.h"

namespace bitraster {

// Which rows of a tensor a face's corners use.
struct CornerIndices {
  const Index3* table;  // If null, corner k of face f has row f * face_step + k * corner_step.
  int face_step;
  int corner_step;

  BR_HD int Of(int face, int corner) const {
    return table != nullptr ? LoadConstant(&table[face].x + corner)
                            : face * face_step + corner * corner_step;
  }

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
    return {{mesh.faces}, slot, mesh.vertex_count, 4};
  }

  template <typename Sink>
  BR_HD void Send(const Sink& sink, ViewAndFace owner, int corner, Vec4 terms) const {
    if (!slot.wanted()) return;
    const int row = owner.view * static_cast<int>(rows_per_view) + rows.Of(owner.face, corner);
    sink.AddRow(slot, row, row * static_cast<int>(row_size), terms);
  }
};

// A corner has terms for `position_count` of its coordinates, and then for `channel_count`
// channels. Three coordinates are x, y and w.
struct CornerTargets {
  CornerTensor clip;
  CornerTensor attribute;

  template <typename Sink, typename Term>
  BR_HD void Send(const Sink& sink, ViewAndFace owner, int corner, int position_count,
                  int channel_count, const Term& term) const {
    const auto channel = [&](int c) { return c < channel_count ? term(position_count + c) : 0.0f; };
    const Vec4 channels{channel(0), channel(1), channel(2), channel(3)};
    if (position_count > 0)
      clip.Send(sink, owner, corner,
                {term(0), term(1), position_count == 4 ? term(2) : 0, term(position_count - 1)});
    if (channel_count > 0) attribute.Send(sink, owner, corner, channels);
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

  // In groups of four words.
  BR_HD static constexpr int Stride(int columns) { return (2 + 3 * columns + 3) / 4; }

  Counts* counts;
  Vec4* words;
  int64_t capacity;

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

#endif  // CORE_MESH_CORNER_SUMS_H_
