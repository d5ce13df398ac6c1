// Solves (I + smoothing L) x = b, where L is a mesh's combinatorial Laplacian.
//
// It uses Chebyshev iteration (Saad 2003, algorithm 12.1). That needs only bounds on the spectrum,
// which the largest degree gives, so there is no inner product and no test of convergence: a solve
// is a fixed polynomial in L.

#ifndef CORE_OPTIMIZE_SMOOTHER_H_
#define CORE_OPTIMIZE_SMOOTHER_H_

#include "core/geometry/neighbours.h"

namespace bitraster {

class Smoother {
 public:
  // The error of a solve is at most this times the norm of its result.
  static constexpr float kTolerance = 1e-4f;

  // Waits for the device.
  Smoother(Device& device, const Tensor& faces, int vertex_count, float smoothing);

  // `b` is [..., V, C].
  Tensor Solve(Device& device, const Tensor& b) const;

 private:
  Tensor faces_;  // Keeps `neighbours_` alive.
  Neighbours neighbours_;
  int vertex_count_;
  float smoothing_;
  float half_width_ = 0;  // Of the spectrum, which starts at 1.
};

}  // namespace bitraster

#endif  // CORE_OPTIMIZE_SMOOTHER_H_
