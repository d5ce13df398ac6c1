// What materials leave out of the depth test: whole faces, and the pixels where their alpha is too
// low. Cut-outs are decided before the test, so any number may lie in front of each other. For .cu
// files only.

#ifndef CORE_MESH_RASTER_FRAGMENT_FILTER_H_
#define CORE_MESH_RASTER_FRAGMENT_FILTER_H_

#include "core/mesh/stages.h"
#include "core/mesh/surface/attribute.h"
#include "core/mesh/surface/barycentrics.h"
#include "core/mesh/texture/texture_filter.h"

namespace bitraster {

// A MaterialRule, for kernels. A tensor that has no alpha does not exist here.
struct FragmentRule {
  PerView<float> color, texels;
  int height, width, channels;
  float cutoff;
  bool hidden, culls_back, cuts, nearest;
  Borders borders;
};

struct FragmentFilter {
  const FragmentRule* rules = nullptr;
  const int32_t* face_materials = nullptr;
  AttributeView uv{}, colors{};

  BR_HD bool exists() const { return rules != nullptr; }
  BR_HD const FragmentRule& RuleOf(int face) const {
    return rules[face_materials == nullptr ? 0 : face_materials[face]];
  }

  // `orientation` is as OrientationOf gives it.
  BR_HD bool Culls(int face, int orientation) const {
    return RuleOf(face).hidden || (RuleOf(face).culls_back && orientation > 0);
  }
  BR_HD bool Cuts(int face) const { return RuleOf(face).cuts; }

  BR_HD bool IsCutAway(const Corners& clip, Vec2 ndc, int view, int face) const {
    const FragmentRule& rule = RuleOf(face);
    const Vec3 weights = Hit(clip, ndc).weights();
    float alpha = rule.color.exists() ? rule.color[view][3] : 1;
    if (colors.channels == 4) alpha *= Interpolate(weights, colors.At(view, face)[3]);
    if (!rule.texels.exists()) return alpha < rule.cutoff;
    const CornerRows corners = uv.At(view, face);
    const Taps taps({.uv = {Interpolate(weights, corners[0]), Interpolate(weights, corners[1])}},
                    rule.height, rule.width, rule.nearest, rule.borders);
    // The shortfall is exactly 0 where all four texels are at the cutoff, even a cutoff of 1.
    float shortfall = 0, inside = 0;
    BR_UNROLL
    for (int i = 0; i < Taps::kCount; ++i) {
      const float texel = rule.texels[view][(taps.texels[i] + 1) * rule.channels - 1];
      shortfall = Fma(taps.weights[i], rule.cutoff - alpha * texel, shortfall);
      inside += taps.weights[i];
    }
    constexpr float kWhole = 1 - 0x1p-20f;  // Less means that a tap lies beyond a border of zeros.
    return (inside < kWhole ? Fma(1 - inside, rule.cutoff, shortfall) : shortfall) > 0;
  }
};

// A MaterialFilter as the inputs of one operator.
class FragmentFilterRefs {
 public:
  // Needs B and F.
  static FragmentFilterRefs Declare(Declaration& plan, const MaterialFilter& filter,
                                    const std::string& faces);

  // The filter points into `table`.
  FragmentFilter Read(const Context& context, Buffer<FragmentRule>& table) const;

 private:
  struct Rule {
    FragmentRule settings;
    Ref color, texels;
  };

  std::vector<Rule> rules_;
  Ref face_materials_;
  AttributeRefs uv_, colors_;
};

}  // namespace bitraster

#endif  // CORE_MESH_RASTER_FRAGMENT_FILTER_H_
