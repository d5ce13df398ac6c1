// The cascaded occupancy grid, as bits in Morton order (Mueller et al. 2022).

#ifndef CORE_VOLUME_OCCUPANCY_H_
#define CORE_VOLUME_OCCUPANCY_H_

#include "core/numerics/vector.h"
#include "core/pipeline/declaration.h"

namespace bitraster {

inline constexpr int kMaxOccupancyLevels = 16;

// Bit k of `x`, which is below 1024, goes to bit 3 k.
BR_HD uint32_t SpreadBits(uint32_t x) {
  x = (x | x << 16) & 0x030000ffu;
  x = (x | x << 8) & 0x0300f00fu;
  x = (x | x << 4) & 0x030c30c3u;
  return (x | x << 2) & 0x09249249u;
}

BR_HD float LevelBound(int level, float bound) { return Min(PowerOfTwo(level), bound); }

struct Occupancy {
  const uint32_t* words = nullptr;  // With none, all is occupied.
  int levels = 1;
  int cells = 1;  // Along a side.

  // `step` is the length of the step at `point`, which lies in the cube of `bound`.
  BR_HD bool Contains(Vec3 point, float step, float bound) const {
    if (words == nullptr) return true;
    const float half = 0.5f * ToFloat(cells);
    const int exponent =
        static_cast<int>(BiasedExponent(Max(LargestMagnitude(point), step * half))) - 126;
    const int level = Clamp(exponent, 0, levels - 1);
    const float scale = PowerOfTwo(level) < bound ? half * PowerOfTwo(-level) : half / bound;
    const auto spread = [&](float x) {
      return SpreadBits(static_cast<uint32_t>(Clamp(Fma(x, scale, half), 0.0f, 2 * half - 1)));
    };
    const uint32_t bit = spread(point.x) | spread(point.y) << 1 | spread(point.z) << 2;
    return ((words[level * (cells * cells * cells / 32) + bit / 32] >> (bit % 32)) & 1) != 0;
  }
};

void CheckOccupancySize(Declaration& plan, std::string_view field, int64_t levels, int64_t cells);
void CheckBound(Declaration& plan, std::string_view field, float bound);

}  // namespace bitraster

#endif  // CORE_VOLUME_OCCUPANCY_H_
