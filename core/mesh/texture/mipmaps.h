// Mip pyramids of any size. Each level halves the sides, rounding down, and each of its texels is
// the average of the area that it covers in the level before.

#ifndef CORE_MESH_TEXTURE_MIPMAPS_H_
#define CORE_MESH_TEXTURE_MIPMAPS_H_

#include "core/device/device.h"
#include "core/numerics/scalar.h"

namespace bitraster {

// The shape of one level: `layers` images, for the views and for the faces of a cube.
struct LevelShape {
  int layers;
  int height;
  int width;
  int channels;

  BR_HD int64_t count() const { return int64_t{layers} * height * width * channels; }
  BR_HD bool is_last() const { return height == 1 && width == 1; }
  BR_HD LevelShape Next() const {
    return {layers, Max(height / 2, 1), Max(width / 2, 1), channels};
  }
};

// Writes the level after `fine`, which has `shape`.
void Downsample(Device& device, const LevelShape& shape, const float* fine, float* coarse);

// Adds the gradient of the next level to that of the level which has `shape`.
void DownsampleBackward(Device& device, const LevelShape& shape, const float* d_coarse,
                        float* d_fine);

}  // namespace bitraster

#endif  // CORE_MESH_TEXTURE_MIPMAPS_H_
