// The sums from samples into the texels of mip levels. For .cu files only.

#ifndef CORE_MESH_TEXTURE_TEXEL_SUMS_H_
#define CORE_MESH_TEXTURE_TEXEL_SUMS_H_

#include <span>
#include <vector>

#include "core/mesh/texture/mipmaps.h"
#include "core/mesh/texture/texture_kernels.h"

namespace bitraster {

// Usage: Reserve every level of each material that is wanted, Run, take each Result. An `entry` is
// that of the sampler's table.
class TexelSums {
 public:
  TexelSums(Device& device, int entry_count, int channels)
      : device_(device), channels_(channels), sum_(device), first_texels_(entry_count, -1) {}

  // `destination` and `merges` are as in Sum::Reserve.
  void Reserve(int entry, const LevelShape& shape, const Tensor& destination, Merges* merges);

  // Sums each sample's `upstream` gradient, or without one its bare weights.
  void Run(const TextureSampler& sampler, const ImageStack& samples, const float* upstream);

  // As MipLevelsBackward, for levels from one that has `shape`.
  void AddLevelsToFirst(LevelShape shape, std::span<const int> entries) const;

  Tensor Result(int entry, const Shape& shape) const {
    return sum_.Result({first_texels_[entry] * channels_}, shape);
  }

 private:
  Device& device_;
  int channels_;
  Sum sum_;
  std::vector<int64_t> first_texels_;
  int64_t texel_count_ = 0;
};

}  // namespace bitraster

#endif  // CORE_MESH_TEXTURE_TEXEL_SUMS_H_
