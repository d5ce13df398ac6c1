// The second half of the split sum: what the specular lobe reflects of a white environment. That is
// f0 x + y, for the two numbers x and y of a table over the roughness and the square root of n.v.

#ifndef CORE_PBR_LIGHTING_ALBEDO_TABLE_H_
#define CORE_PBR_LIGHTING_ALBEDO_TABLE_H_

#include <vector>

#include "core/numerics/vector.h"

namespace bitraster {

// The largest table that still travels to a GPU as the arguments of one kernel.
inline constexpr int kAlbedoTableSide = 22;
// The table starts here, since the square root has no derivative at 0.
inline constexpr float kLeastViewCosine = 0x1p-14f;

// Row by row, from roughness 0 to 1. It is integrated when it is first asked for.
const std::vector<Vec2>& AlbedoTable();

// A bilinear sample of the table.
struct SpecularAlbedo {
  Vec2 value;
  Vec2 by_cosine, by_roughness;  // Its derivatives.

  BR_HD static SpecularAlbedo At(const Vec2* table, float cosine, float roughness) {
    constexpr float kSteps = kAlbedoTableSide - 1;
    const float root = Sqrt(Clamp(cosine, float{kLeastViewCosine}, 1.0f));
    const float column = Min(Floor(root * kSteps), kSteps - 1),
                row = Min(Floor(roughness * kSteps), kSteps - 1);
    const Vec2 f{Fma(root, kSteps, -column), Fma(roughness, kSteps, -row)};
    const Vec2* upper = table + ToInt(row) * kAlbedoTableSide + ToInt(column);
    const Vec2* lower = upper + kAlbedoTableSide;
    const Vec2 above = upper[1] - upper[0], below = lower[1] - lower[0];
    const Vec2 top = Fma(above, f.x, upper[0]), down = Fma(below, f.x, lower[0]) - top;
    return {Fma(down, f.y, top),
            Fma(below - above, f.y, above) * (cosine > kLeastViewCosine ? 0.5f * kSteps / root : 0),
            down * kSteps};
  }
};

}  // namespace bitraster

#endif  // CORE_PBR_LIGHTING_ALBEDO_TABLE_H_
