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

BR_HD uint32_t MortonIndex(Vector3<uint32_t> cell) {
  return SpreadBits(cell.x) | SpreadBits(cell.y) << 1 | SpreadBits(cell.z) << 2;
}

BR_HD float LevelBound(int level, float bound) { return Min(PowerOfTwo(level), bound); }

struct Occupancy {
  const uint32_t* words = nullptr;  // With none, all is occupied.
  int levels = 1;
  int cells = 1;  // Along a side.

  // The level of a point whose largest coordinate has this magnitude.
  BR_HD int LevelAt(float magnitude, float step) const {
    const int exponent = static_cast<int>(BiasedExponent(Max(magnitude, step * half()))) - 126;
    return Clamp(exponent, 0, levels - 1);
  }

  // It never decreases along an axis.
  BR_HD Vector3<uint32_t> CellAt(Vec3 point, int level, float bound) const {
    const float scale = PowerOfTwo(level) < bound ? half() * PowerOfTwo(-level) : half() / bound;
    const auto cell = [&](float x) {
      return static_cast<uint32_t>(Clamp(Fma(x, scale, half()), 0.0f, 2 * half() - 1));
    };
    return {cell(point.x), cell(point.y), cell(point.z)};
  }

  BR_HD float half() const { return 0.5f * ToFloat(cells); }

  // `step` is the length of the step at `point`, which lies in the cube of `bound`.
  BR_HD bool Contains(Vec3 point, float step, float bound) const {
    if (words == nullptr) return true;
    const int level = LevelAt(LargestMagnitude(point), step);
    const uint32_t bit = MortonIndex(CellAt(point, level, bound));
    return ((words[level * (cells * cells * cells / 32) + bit / 32] >> (bit % 32)) & 1) != 0;
  }
};

void CheckOccupancySize(Declaration& plan, std::string_view field, int64_t levels, int64_t cells);
void CheckBound(Declaration& plan, std::string_view field, float bound);

}  // namespace bitraster

#endif  // CORE_VOLUME_OCCUPANCY_H_
