// Solves (I + smoothing L) x = b, where L is a mesh's combinatorial Laplacian.
//
// It uses Chebyshev iteration (Saad 2003, algorithm 12.1). That needs only bounds on the spectrum,
// which the largest degree gives, so there is no inner product and no test of convergence: a solve
// is a fixed polynomial in L.

#ifndef CORE_OPTIMIZE_SMOOTHER_H_
#define CORE_OPTIMIZE_SMOOTHER_H_

#include "core/geometry/neighbours.h"
#include "core/optimize/vertex_patches.h"

namespace bitraster {

class Smoother {
 public:
  // The error of a solve is at most this times the norm of its result.
  static constexpr float kTolerance = 1e-4f;

  // Waits for the device. An iteration takes a GPU less time than a launch. So unless `patch_count`
  // is 0, about that many blocks each run several in one launch, where the mesh allows it. That
  // changes no bit.
  Smoother(Device& device, const Tensor& faces, int vertex_count, float smoothing, int patch_count);

  // `b` is [..., V, C].
  Tensor Solve(Device& device, const Tensor& b) const;

  int iterations_per_launch() const { return patches_.ring_count == 0 ? 1 : patches_.ring_count; }
  // Bytes that it holds on the device, beside the neighbours.
  int64_t held_size() const { return patches_.size; }

 private:
  // VertexPatches on the device.
  struct Patches {
    int count = 0;
    int ring_count = 0;
    int stride = 0;
    int64_t size = 0;
    Buffer<int32_t> ring_ends;
    Buffer<VertexPatches::Slot> slots;
    Buffer<VertexPatches::Links> links;
  };

  Tensor SolveInPatches(Device& device, const Tensor& b) const;

  Tensor faces_;  // Keeps `neighbours_` alive.
  Neighbours neighbours_;
  int vertex_count_;
  float smoothing_;
  float half_width_ = 0;  // Of the spectrum, which starts at 1.
  Patches patches_;
};

}  // namespace bitraster

#endif  // CORE_OPTIMIZE_SMOOTHER_H_
