// How a prefiltered environment's cube maps follow each other in one tensor.
//
// Level 0 is the environment itself, for a mirror. Level k > 0 is its convolution with the GGX lobe
// of alpha = 2^k / size, as seen head-on. The last has alpha = 1, where that lobe is the cosine, so
// it serves the diffuse term too.

#ifndef CORE_PBR_LIGHTING_PREFILTERED_LEVELS_H_
#define CORE_PBR_LIGHTING_PREFILTERED_LEVELS_H_

#include <optional>

#include "core/numerics/scalar.h"

namespace bitraster {

struct PrefilteredLevels {
  static constexpr int kMinSize = 16;
  static constexpr int kMaxSize = 1024;

  int size;  // A power of two.

  static std::optional<PrefilteredLevels> WithTexelCount(int64_t count) {
    for (int size = kMinSize; size <= kMaxSize; size *= 2) {
      if (PrefilteredLevels{size}.texel_count() == count) return PrefilteredLevels{size};
    }
    return std::nullopt;
  }

  BR_HD int last() const { return LowestBit(size); }
  BR_HD float Alpha(int level) const { return PowerOfTwo(level - last()); }
  // A texel at a side's centre spans at most alpha radians.
  BR_HD int Side(int level) const { return Clamp(2 * size >> level, int{kMinSize}, size); }
  BR_HD int FirstTexel(int level) const {
    int first = 0;
    for (int k = 0; k < level; ++k) first += 6 * Side(k) * Side(k);
    return first;
  }
  BR_HD int texel_count() const { return FirstTexel(last() + 1); }
};

}  // namespace bitraster

#endif  // CORE_PBR_LIGHTING_PREFILTERED_LEVELS_H_
