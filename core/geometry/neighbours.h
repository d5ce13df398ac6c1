// Each vertex's neighbours along the edges of a mesh, in ascending order and each once.

#ifndef CORE_GEOMETRY_NEIGHBOURS_H_
#define CORE_GEOMETRY_NEIGHBOURS_H_

#include "core/device/tensor.h"

namespace bitraster {

struct Neighbours {
  // Bytes that finding them takes.
  static int64_t Size(int64_t vertex_count, int64_t face_count) {
    constexpr int64_t kSizePerFace = 6 * 48;
    return int64_t{sizeof(int32_t)} * (vertex_count + 1) + kSizePerFace * face_count;
  }

  // The result is kept with `faces`, and lives as long. The first call waits for the device.
  static Neighbours Of(Device& device, const Tensor& faces, int vertex_count);

  const int32_t* offsets;  // One for each vertex, and one more.
  const int32_t* vertices;
  InterruptCheck interrupt;

  BR_HD int Degree(int vertex) const { return offsets[vertex + 1] - offsets[vertex]; }

  template <typename Body>
  BR_HD void ForEach(int vertex, const Body& body) const {
    constexpr int kHighDegree = 1024;
    const int first = offsets[vertex], end = offsets[vertex + 1];
    if (end - first > kHighDegree && interrupt.Requested()) return;
    for (int i = first; i < end; ++i) body(vertices[i]);
  }

  // The combinatorial Laplacian at `vertex`, of values that lie `stride` apart.
  BR_HD float Laplacian(const float* values, int stride, int vertex) const {
    float total = 0;
    ForEach(vertex, [&](int other) { total += values[vertex * stride] - values[other * stride]; });
    return total;
  }
};

}  // namespace bitraster

#endif  // CORE_GEOMETRY_NEIGHBOURS_H_
