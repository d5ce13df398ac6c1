#include "absl/base/no_destructor.h"
#include "core/pbr/lighting/albedo_table.h"
#include "core/pbr/lighting/brdf.h"

namespace bitraster {
namespace {

// The mean over a grid of visible normals, from spherical caps (Dupuy and Benyoub 2023). Each
// sample's weight is then the share of its light that no other facet shadows, which is at most 1.
Vec2 IntegrateLobe(float nv, float roughness) {
  constexpr int kRings = 64, kSpokes = 16;
  constexpr float kLeastAlpha = 0x1p-20f;
  const float alpha = Max(roughness * roughness, kLeastAlpha), alpha2 = alpha * alpha;
  const Vec3 v{Sqrt(1 - nv * nv), 0, nv};
  const Vec3 stretched = Normalize({alpha * v.x, 0, v.z}).unit;
  const float root_v = SmithRoot(alpha2, nv);
  double x = 0, y = 0;
  for (int spoke = 0; spoke < kSpokes; ++spoke) {
    const SinCos turn =
        SinCosDegrees(180 * (ToFloat(spoke) + 0.5f) / kSpokes);  // One half is enough.
    for (int ring = 0; ring < kRings; ++ring) {
      // The rings crowd at the cap's rim, which holds the lobe's tail.
      const float t = (ToFloat(ring) + 0.5f) / kRings;
      const float height = t * t * (1 + stretched.z), z = height - stretched.z;
      const float radius = Sqrt(Max(1 - z * z, 0.0f));
      const Vec3 h =
          Normalize({alpha * Fma(radius, turn.cos, stretched.x), alpha * radius * turn.sin, height})
              .unit;
      const float vh = Dot(v, h), nl = 2 * vh * h.z - nv;
      if (!(nl > 0)) continue;
      const float unshadowed = nl * (nv + root_v) / Fma(nv, SmithRoot(alpha2, nl), nl * root_v);
      const float grazing = Max(1 - vh, 0.0f), schlick = FourthPower(grazing) * grazing;
      x += 2 * t * unshadowed * (1 - schlick);
      y += 2 * t * unshadowed * schlick;
    }
  }
  return {static_cast<float>(x / (kRings * kSpokes)), static_cast<float>(y / (kRings * kSpokes))};
}

}  // namespace

const std::vector<Vec2>& AlbedoTable() {
  static const absl::NoDestructor<std::vector<Vec2>> table([] {
    std::vector<Vec2> entries;
    for (int i = 0; i < kAlbedoTableSide * kAlbedoTableSide; ++i) {
      const int row = i / kAlbedoTableSide;
      const float root = ToFloat(i % kAlbedoTableSide) / (kAlbedoTableSide - 1);
      entries.push_back(
          IntegrateLobe(Max(root * root, kLeastViewCosine), ToFloat(row) / (kAlbedoTableSide - 1)));
    }
    return entries;
  }());
  return *table;
}

}  // namespace bitraster
