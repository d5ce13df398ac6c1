// Which faces share an edge. Half-edge 3 f + k runs from corner k of face f to the next corner.

#ifndef CORE_GEOMETRY_ADJACENCY_H_
#define CORE_GEOMETRY_ADJACENCY_H_

#include "core/device/tensor.h"
#include "core/numerics/vector.h"

namespace bitraster {

// The other half-edge of an edge that exactly two faces share.
struct Twin {
  int32_t packed;  // 2 * half-edge, plus 1 if it runs the same way. Negative if there is none.

  BR_HD bool exists() const { return packed >= 0; }
  BR_HD int half_edge() const { return packed >> 1; }
  // True where the two faces are wound against each other.
  BR_HD bool runs_same_way() const { return (packed & 1) != 0; }
};

struct Adjacency {
  // For each half-edge: its twin by vertex index, or ~n for the nth one that has none.
  const Twin* twins = nullptr;
  // For each of those: its twin by position. Absent unless seams were joined.
  PerView<Twin> seams;

  BR_HD Twin Of(int view, int half_edge) const {
    const Twin twin = twins[half_edge];
    return twin.exists() || !seams.exists() ? twin : seams[view][~twin.packed];
  }
};

class FoundAdjacency {
 public:
  // Bytes that finding it takes for each half-edge.
  static constexpr int64_t kSizePerHalfEdge = 48;

  // Matches edges by vertex index. The result is kept with `faces`; the first call waits for the
  // device. A job that avoids waiting builds its own, unless one is kept already. A face that
  // repeats an index has no neighbours.
  FoundAdjacency(Device& device, const Tensor& faces);
  // The same in any job, so that `faces` always owns what the result points to.
  static Adjacency KeptWith(Device& device, const Tensor& faces);

  // Also joins edges whose ends coincide exactly, as in an unwelded mesh or along a UV seam.
  // `vertices` have `vertex_size` coordinates each.
  void JoinSeams(Device& device, PerView<float> vertices, int vertex_size, int views);

  const Adjacency& get() const { return adjacency_; }

 private:
  Tensor faces_;
  Tensor table_;  // The twins, and then the half-edges that have none, padded with -1.
  Buffer<Twin> seams_;
  Adjacency adjacency_;
};

}  // namespace bitraster

#endif  // CORE_GEOMETRY_ADJACENCY_H_
