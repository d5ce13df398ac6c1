// The crossings of crossings.h with `own_face_only`, found from a packed raster's pixels and not
// from the mesh's edges. That needs fewer kernels and nothing from an earlier call, and its time
// does not grow with the length of hidden edges. For .cu files only.

#ifndef CORE_MESH_PACKED_PACKED_CROSSINGS_H_
#define CORE_MESH_PACKED_PACKED_CROSSINGS_H_

#include "core/mesh/silhouette/crossings.h"

namespace bitraster {

struct PackedCrossings {
  // Only its stack and `of_pair` are set, and that only for crossed pairs.
  Crossings crossings;
  uint8_t* crossed;  // For each pixel, a bit for each axis along which its pair is crossed.
  int32_t* moving;   // The crossed pairs whose edges have a gradient, in any order. May be null.
  uint32_t* moving_count;

  // As Crossings::DirectionsAt. The last pixel of a row or a column has no pair along it.
  BR_HD uint32_t DirectionsAt(Pixel pixel) const {
    const int i = pixel.index, width = crossings.stack.width;
    const uint32_t left = i >= 1 ? crossed[i - 1] & 1 : 0;
    const uint32_t up = i >= width ? crossed[i - width] & 2 : 0;
    return crossed[i] | (left | up) << 2;
  }
};

// Owns what PackedCrossings points to.
class FoundPackedCrossings {
 public:
  static int64_t Size(const ImageStack& stack, int face_count);

  // A face that has an index outside the mesh's vertices counts as background.
  FoundPackedCrossings(Device& device, const ScreenMesh& mesh, const Vec4* packed,
                       bool lists_moving_pairs);

  const PackedCrossings& get() const { return crossings_; }

 private:
  Buffer<uint8_t> memory_;
  PackedCrossings crossings_{};
};

}  // namespace bitraster

#endif  // CORE_MESH_PACKED_PACKED_CROSSINGS_H_
