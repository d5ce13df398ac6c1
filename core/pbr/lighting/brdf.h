// The BRDF of glTF 2.0's appendix B: a mix of a metal and a dielectric. Both have a GGX lobe with
// height-correlated Smith masking and Schlick's Fresnel term, and the dielectric has a Lambert
// base. For .cu files only.

#ifndef CORE_PBR_LIGHTING_BRDF_H_
#define CORE_PBR_LIGHTING_BRDF_H_

#include "core/numerics/elementary.h"
#include "core/pbr/lighting/surface.h"

namespace bitraster {

// Smith's sqrt(alpha^2 + (1 - alpha^2) cosine^2).
BR_HD float SmithRoot(float alpha2, float cosine) {
  return Sqrt(Fma(1 - alpha2, cosine * cosine, alpha2));
}

BR_HD float FourthPower(float x) { return (x * x) * (x * x); }

// The BRDF times n.l, for one unit direction `l` to a light.
class Reflection {
 public:
  // A mirror shows a light without extent only at single points. This is about the least roughness
  // whose highlight a float's directions resolve.
  static constexpr float kMinRoughness = 1.0f / 32;

  // The bound keeps the masking term's denominator from underflowing.
  BR_HD static bool IsLit(const SurfacePoint& at, Vec3 l) { return Dot(at.n, l) > 0x1p-40f; }

  BR_HD Reflection(const SurfacePoint& at, Vec3 l)
      : at_(at),
        l_(l),
        h_(Normalize(l + at.v)),
        alpha2_(FourthPower(Max(at.roughness, kMinRoughness))),
        nl_(Dot(at.n, l)),
        nv_(Abs(Dot(at.n, at.v))),
        nh_(Dot(at.n, h_.unit)),
        grazing_(Max(1 - Dot(at.v, h_.unit), 0.0f)),
        schlick_(FourthPower(grazing_) * grazing_),
        root_l_(SmithRoot(alpha2_, nl_)),
        root_v_(SmithRoot(alpha2_, nv_)),
        masking_(Fma(nv_, root_l_, nl_ * root_v_)) {
    if (!(nh_ > 0)) return;
    // (n.h)^2 (alpha^2 - 1) + 1, without that form's cancellation at the highlight's centre.
    const Vec3 sine = Cross(at.n, h_.unit);
    spread_ = Fma(alpha2_, nh_ * nh_, Dot(sine, sine));
    lobe_ = alpha2_ / (2 * kPi * spread_ * spread_ * masking_);
  }

  BR_HD Vec3 value() const { return Fma(at_.base_color, Diffuse(), Fresnel() * (lobe_ * nl_)); }

  // Adds to `d`, and returns the gradient of `l`.
  BR_HD Vec3 Backward(Vec3 d_value, SurfacePoint& d) const {
    const float specular = lobe_ * nl_, m = at_.metallic;
    const float d_diffuse = Dot(d_value, at_.base_color);
    const Vec3 d_f0 = d_value * (specular * (1 - schlick_));
    d.base_color = Fma(d_value, Diffuse(), Fma(d_f0, m, d.base_color));
    d.metallic += Dot(d_f0, at_.base_color - Grey(kDielectricF0)) -
                  d_diffuse * kLambert * nl_ * (1 - schlick_);
    const float d_schlick =
        specular * Dot(d_value, Grey(1) - F0()) - d_diffuse * kLambert * nl_ * (1 - m);
    const float d_vh = -5 * FourthPower(grazing_) * d_schlick;

    const float d_specular = Dot(d_value, Fresnel());
    const float d_log = d_specular * specular;  // Of the specular term's logarithm.
    const float d_masking = -d_log / masking_, d_spread = -2 * d_log / spread_;
    const float d_root_l = d_masking * nv_ / root_l_,
                d_root_v = d_masking * nl_ / root_v_;  // Over the roots.
    const float d_nl = d_diffuse * kLambert * (1 - m) * (1 - schlick_) + d_specular * lobe_ +
                       Fma(d_root_l * nl_, 1 - alpha2_, d_masking * root_v_);
    const float d_nv = Fma(d_root_v * nv_, 1 - alpha2_, d_masking * root_l_) *
                       (Dot(at_.n, at_.v) < 0 ? -1.0f : 1.0f);
    const float d_nh = 2 * d_spread * nh_ * (alpha2_ - 1);
    const float d_alpha2 = d_log / alpha2_ + d_spread * nh_ * nh_ +
                           0.5f * Fma(d_root_l, 1 - nl_ * nl_, d_root_v * (1 - nv_ * nv_));
    if (at_.roughness >= kMinRoughness) d.roughness += 4 * d_alpha2 * alpha2_ / at_.roughness;

    const Vec3 d_sum = h_.Backward(Fma(at_.n, d_nh, at_.v * d_vh));
    d.n = Fma(l_, d_nl, Fma(h_.unit, d_nh, Fma(at_.v, d_nv, d.n)));
    d.v = Fma(h_.unit, d_vh, Fma(at_.n, d_nv, d.v + d_sum));
    return Fma(at_.n, d_nl, d_sum);
  }

 private:
  static constexpr float kLambert = (1 - kDielectricF0) / kPi;

  BR_HD float Diffuse() const { return kLambert * nl_ * (1 - at_.metallic) * (1 - schlick_); }
  // Schlick's term is linear in f0, so the metal and the dielectric share one lobe.
  BR_HD Vec3 F0() const {
    return Fma(at_.base_color, at_.metallic, Grey(kDielectricF0 * (1 - at_.metallic)));
  }
  BR_HD Vec3 Fresnel() const { return Fma(F0(), 1 - schlick_, Grey(schlick_)); }

  SurfacePoint at_;
  Vec3 l_;
  Normalized h_;
  float alpha2_, nl_, nv_, nh_;
  float grazing_, schlick_;  // 1 - v.h, and its fifth power.
  float root_l_, root_v_, masking_;
  float spread_ = 1;
  float lobe_ = 0;  // The distribution times the visibility.
};

}  // namespace bitraster

#endif  // CORE_PBR_LIGHTING_BRDF_H_
