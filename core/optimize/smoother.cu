#include "core/numerics/elementary.h"
#include "core/optimize/smoother.h"
#include "core/parallel/loops.h"
#include "core/parallel/sum.h"

namespace bitraster {
namespace {

// In terms of the iterates alone: next = x + inertia (x - previous) + rate (b - M x).
struct Iterate {
  Neighbours neighbours;
  int vertex_count;
  int channels;
  float smoothing;
  float inertia;
  float rate;
  const float* b;
  const float* x;
  float* previous_then_next;

  BR_HD void operator()(int64_t element) const {
    const auto i = static_cast<int>(element);
    const int vertex = i / channels % vertex_count;
    const float residual =
        b[i] -
        Fma(smoothing, neighbours.Laplacian(x + i - vertex * channels, channels, vertex), x[i]);
    previous_then_next[i] = x[i] + Fma(inertia, x[i] - previous_then_next[i], rate * residual);
  }
};

}  // namespace

Smoother::Smoother(Device& device, const Tensor& faces, int vertex_count, float smoothing)
    : faces_(faces),
      neighbours_(Neighbours::Of(device, faces, vertex_count)),
      vertex_count_(vertex_count),
      smoothing_(smoothing) {
  const std::vector<int32_t> offsets =
      device.DownloadVector(neighbours_.offsets, int64_t{vertex_count} + 1);
  int degree = 0;
  for (int vertex = 0; vertex < vertex_count; ++vertex)
    degree = Max(degree, offsets[vertex + 1] - offsets[vertex]);
  half_width_ = smoothing * ToFloat(degree);  // By Gershgorin's theorem.
}

Tensor Smoother::Solve(Device& device, const Tensor& b) const {
  if (half_width_ < kTolerance) return b;
  const float centre = 1 + half_width_;
  const int iterations = ToInt(Ceil(0.5f * Sqrt(centre + half_width_) * Log(2 / kTolerance)));
  Tensor x = FullTensor(device, b.shape(), 0);
  Tensor previous = FullTensor(device, b.shape(), 0);
  float rho = half_width_ / centre;
  Iterate kernel{neighbours_, vertex_count_,  static_cast<int>(b.shape().back()), smoothing_, 0,
                 1 / centre,  b.data<float>()};
  for (int i = 0; i < iterations && device.ok(); ++i) {
    kernel.x = x.data<float>();
    kernel.previous_then_next = previous.data<float>();
    ParallelFor(device, "smooth", b.count(), kernel);
    std::swap(x, previous);
    const float next_rho = 1 / (2 * centre / half_width_ - rho);
    kernel.inertia = next_rho * rho;
    kernel.rate = 2 * next_rho / half_width_;
    rho = next_rho;
  }
  return x;
}

}  // namespace bitraster
