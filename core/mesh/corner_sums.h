// The second level of the sums from pixels to the corners of their faces.

#ifndef CORE_MESH_CORNER_SUMS_H_
#define CORE_MESH_CORNER_SUMS_H_

#include <array>

#include "core/device/sum.h"
#include "core/mesh/screen_mesh.h"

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

// Where one quantity's terms go, such as x or a channel.
struct Column {
  CornerIndices rows;
  SumSlot slot;  // Of that quantity in the first row.
  int view_stride;
  int row_size;

  // `coordinate` counts x, y, z, w.
  static Column OfClip(const ScreenMesh& mesh, SumSlot slot, int coordinate) {
    return {{mesh.faces}, {slot.first + coordinate}, mesh.GradientIndex(1, 0), 4};
  }

  BR_HD void Send(const SumSink& sink, int view, int face, Vec3 terms) const {
    const Index3 own = rows[face];
    const int first = view * view_stride;
    sink.AddSeveral<3>(
        slot, {first + own.x * row_size, first + own.y * row_size, first + own.z * row_size},
        {terms.x, terms.y, terms.z});
  }
};

// The columns of a kernel, of which those from `first` on are sent.
struct ColumnList {
  static constexpr int kCapacity = 7;

  void Add(const Column& column) { columns[count++] = column; }
  // x, y and w. They are skipped if the slot is not wanted, so they must come first.
  void AddPositions(const ScreenMesh& mesh, SumSlot slot) {
    if (!slot.wanted()) first = 3;
    for (const int coordinate : {0, 1, 3}) {
      if (slot.wanted()) Add(Column::OfClip(mesh, slot, coordinate));
    }
  }

  Column columns[kCapacity] = {};
  int count = 0;
  int first = 0;
};

// A sum for each column and corner.
template <int kColumns>
using CornerSums = std::array<Vec3, kColumns>;

// The first pass of a Sum keeps as many of its terms as fit, so that the second need not compute
// them again. A record holds the columns of one face in one cell.
struct Records {
  struct alignas(8) Owner {
    int view;
    int face;
  };
  struct Counts {
    uint32_t claimed;
    uint32_t unused;  // At the end, once a claim has failed.
  };

  Counts* counts;
  Owner* owners;
  Vec3* sums;
  uint32_t capacity;

  // The first of `count` records, or -1.
  BR_HD int Claim(uint32_t count) const {
    if (capacity == 0) return -1;
    const uint32_t first = AtomicAdd(&counts->claimed, count);
    if (first + count <= capacity) return static_cast<int>(first);
    if (first < capacity) counts->unused = capacity - first;
    return -1;
  }

  BR_HD uint32_t count() const { return Min(counts->claimed, capacity) - counts->unused; }
};

class RecordMemory {
 public:
  // Enough for faces of five pixels, over a third of the frame.
  static constexpr int kPixelsPerRecord = 8;

  static int64_t Size(const ImageStack& stack) {
    return stack.pixel_count() / kPixelsPerRecord *
           int64_t{sizeof(Records::Owner) + ColumnList::kCapacity * sizeof(Vec3)};
  }

  RecordMemory(Device& device, const ImageStack& stack, int column_count);

  const Records& get() const { return records_; }
  void Replay(Device& device, const char* name, const ColumnList& columns,
              const SumSink& sink) const;

 private:
  Buffer<Records::Counts> counts_;
  Buffer<Records::Owner> owners_;
  Buffer<Vec3> sums_;
  Records records_{};
};

}  // namespace bitraster

#endif  // CORE_MESH_CORNER_SUMS_H_
