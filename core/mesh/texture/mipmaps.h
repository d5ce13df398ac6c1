// Mip pyramids of any size. Each level halves the sides, rounding down, and each of its texels is
// the average of the area that it covers in the level before.

#ifndef CORE_MESH_TEXTURE_MIPMAPS_H_
#define CORE_MESH_TEXTURE_MIPMAPS_H_

#include <span>

#include "core/device/device.h"
#include "core/numerics/scalar.h"

namespace bitraster {

// Beyond this a float's u no longer tells positions within a texel apart.
inline constexpr int64_t kMaxTextureSide = 1 << 16;

// The shape of one level: `layers` images, for the views and for the faces of a cube.
struct LevelShape {
  int layers;
  int height;
  int width;
  int channels;

  BR_HD int64_t count() const { return int64_t{layers} * height * width * channels; }
  BR_HD bool is_last() const { return height == 1 && width == 1; }
  BR_HD LevelShape Next(int steps = 1) const {
    return {layers, Max(height >> steps, 1), Max(width >> steps, 1), channels};
  }
};

// Writes every level after the first, which has `shape` and is only read.
void BuildMipLevels(Device& device, const LevelShape& shape, std::span<float* const> levels);

// Adds the gradients of the later levels to that of the first, and leaves theirs undefined.
void MipLevelsBackward(Device& device, const LevelShape& shape, std::span<float* const> gradients);

}  // namespace bitraster

#endif  // CORE_MESH_TEXTURE_MIPMAPS_H_
