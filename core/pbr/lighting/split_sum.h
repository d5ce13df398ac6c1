// How a surface reflects a prefiltered environment (Karis 2013): where it looks, and what share of
// the light there it returns. For .cu files only.

#ifndef CORE_PBR_LIGHTING_SPLIT_SUM_H_
#define CORE_PBR_LIGHTING_SPLIT_SUM_H_

#include "core/numerics/elementary.h"
#include "core/pbr/lighting/albedo_table.h"
#include "core/pbr/lighting/prefiltered_levels.h"
#include "core/pbr/lighting/surface.h"

namespace bitraster {

// The round lobe that stands for the specular one. Seen at a slant, the true lobe is narrower
// sideways, and the horizon pushes it from the mirror's direction towards the normal. The two
// formulas for that were chosen for their small error against Monte Carlo integrals.
class SpecularLookup {
 public:
  BR_HD SpecularLookup(const SurfacePoint& at, PrefilteredLevels levels)
      : at_(at),
        alpha_(at.roughness * at.roughness),
        cosine_(Dot(at.n, at.v)),
        slant_((1 - Abs(cosine_)) * (1 - alpha_)),
        mirrored_(Fma(at.n, 2 * cosine_, -at.v)) {
    const float width = alpha_ * Fma(-0.5f, slant_, 1);
    const float octaves = width / levels.Alpha(1);
    const float position = octaves < 1 ? octaves : Log2(octaves) + 1;
    level_ = Clamp(ToInt(Floor(position)), 0, levels.last() - 1);
    blend_ = position - ToFloat(level_);
    blend_by_width_ = octaves < 1 ? 1 / levels.Alpha(1) : kLog2E / width;
  }

  BR_HD Vec3 direction() const { return Fma(at_.n - mirrored_, Lean(), mirrored_); }
  // The sharper of two levels, and the other's share.
  BR_HD int level() const { return level_; }
  BR_HD float blend() const { return blend_; }

  BR_HD void Backward(Vec3 d_direction, float d_blend, SurfacePoint& d) const {
    const float d_lean = Dot(d_direction, at_.n - mirrored_), d_width = d_blend * blend_by_width_;
    const float d_slant = alpha_ * Fma(-0.5f, d_width, d_lean);
    const float d_alpha = d_lean * Fma(2, alpha_, slant_) + d_width * Fma(-0.5f, slant_, 1) -
                          d_slant * (1 - Abs(cosine_));
    d.roughness += 2 * at_.roughness * d_alpha;
    const Vec3 d_mirrored = d_direction * (1 - Lean());
    const float d_cosine =
        2 * Dot(d_mirrored, at_.n) + d_slant * (cosine_ < 0 ? 1 - alpha_ : alpha_ - 1);
    d.n = Fma(d_direction, Lean(), Fma(d_mirrored, 2 * cosine_, Fma(at_.v, d_cosine, d.n)));
    d.v = Fma(at_.n, d_cosine, d.v - d_mirrored);
  }

 private:
  BR_HD float Lean() const { return alpha_ * (alpha_ + slant_); }

  SurfacePoint at_;
  float alpha_, cosine_, slant_;
  Vec3 mirrored_;
  int level_;
  float blend_, blend_by_width_;
};

// The shares of the specular and the diffuse light that a surface returns. The dielectric's base
// gets exactly what its lobe leaves, so a white surface never gains energy, as glTF's does at a
// glance.
class Reflectances {
 public:
  BR_HD Reflectances(const SurfacePoint& at, const Vec2* table, bool multiple_scattering)
      : at_(at),
        albedo_(SpecularAlbedo::At(table, Abs(Dot(at.n, at.v)), at.roughness)),
        inverse_(multiple_scattering ? 1 / (albedo_.value.x + albedo_.value.y) : 0),
        gain_(multiple_scattering ? inverse_ - 1 : 0) {}

  BR_HD Vec3 specular() const {
    return Fma(Metal(), at_.metallic, Grey(Lobe(kDielectricF0) * (1 - at_.metallic)));
  }
  BR_HD Vec3 diffuse() const {
    return at_.base_color * ((1 - at_.metallic) * (1 - Lobe(kDielectricF0)));
  }

  BR_HD void Backward(Vec3 d_specular, Vec3 d_diffuse, SurfacePoint& d) const {
    const float m = at_.metallic, dielectric = Lobe(kDielectricF0);
    const float d_base = Dot(d_diffuse, at_.base_color);
    d.metallic += Dot(d_specular, Metal() - Grey(dielectric)) - d_base * (1 - dielectric);
    Vec2 d_albedo{};
    // Returns the gradient of f0.
    const auto lobe_backward = [&](float f0, float d_lobe) {
      const float once = Fma(f0, albedo_.value.x, albedo_.value.y),
                  d_once = d_lobe * Fma(f0, gain_, 1);
      const float d_total = -d_lobe * once * f0 * inverse_ * inverse_;
      d_albedo = d_albedo + Vec2{Fma(d_once, f0, d_total), d_once + d_total};
      return Fma(d_once, albedo_.value.x, d_lobe * once * gain_);
    };
    lobe_backward(kDielectricF0, (Total(d_specular) - d_base) * (1 - m));
    const Vec3 d_metal{lobe_backward(at_.base_color.x, d_specular.x * m),
                       lobe_backward(at_.base_color.y, d_specular.y * m),
                       lobe_backward(at_.base_color.z, d_specular.z * m)};
    d.base_color = Fma(d_diffuse, (1 - m) * (1 - dielectric), d.base_color + d_metal);
    d.roughness += Dot(d_albedo, albedo_.by_roughness);
    const float d_cosine =
        Dot(d_albedo, albedo_.by_cosine) * (Dot(at_.n, at_.v) < 0 ? -1.0f : 1.0f);
    d.n = Fma(at_.v, d_cosine, d.n);
    d.v = Fma(at_.n, d_cosine, d.v);
  }

 private:
  // With a gain, a white metal returns everything (Turquin 2019).
  BR_HD float Lobe(float f0) const {
    return Fma(f0, albedo_.value.x, albedo_.value.y) * Fma(f0, gain_, 1);
  }
  BR_HD Vec3 Metal() const {
    return {Lobe(at_.base_color.x), Lobe(at_.base_color.y), Lobe(at_.base_color.z)};
  }

  SurfacePoint at_;
  SpecularAlbedo albedo_;
  float inverse_, gain_;  // Both are 0 without multiple scattering.
};

}  // namespace bitraster

#endif  // CORE_PBR_LIGHTING_SPLIT_SUM_H_
