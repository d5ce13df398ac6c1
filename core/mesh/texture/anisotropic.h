// Anisotropic filtering: a row of trilinear probes along the longer axis of a pixel's footprint
// (after McCormack et al. 1999). The outermost two fade in as the footprint stretches, so the
// result is continuous in the derivatives, and a round footprint gives trilinear filtering exactly.
// For .cu files only.

#ifndef CORE_MESH_TEXTURE_ANISOTROPIC_H_
#define CORE_MESH_TEXTURE_ANISOTROPIC_H_

#include "core/mesh/texture/texture_kernels.h"
#include "core/numerics/dual.h"

namespace bitraster {

class Probes {
 public:
  static constexpr float kMaxRatio = 16;
  // Each sample may send four taps of 17 probes to one texel.
  static constexpr int kMaxSamples = 1 << 24;
  static_assert(int64_t{kMaxSamples} * Taps::kCount * 17 <= kMaxSumTerms);

  // A footprint as a row of round ones.
  struct Row {
    Dual ratio{1};  // Of its length to its width.
    Dual level;     // Of that width.
    Dual step_u, step_v;
  };

  // A material with another filter has one probe.
  BR_HD Probes(const TextureSampler& sampler, int material, const Footprint& at)
      : at_(at),
        size_{ToFloat(sampler.levels[material].width), ToFloat(sampler.levels[material].height)},
        row_(sampler.levels[material].anisotropic ? RowOf(/*varied=*/-1) : Row{}),
        detail_(is_single() ? sampler.DetailAt(material, at)
                            : LevelOfDetail({.level_bias = row_.level.value + at.level_bias}, false,
                                            size_, sampler.levels[material].last_level, false)) {}

  BR_HD bool is_single() const { return !(row_.ratio.value > 1); }
  // The probes run from -reach() to reach().
  BR_HD int reach() const { return ToInt(Ceil(0.5f * (row_.ratio.value - 1))); }
  BR_HD const LevelOfDetail& detail() const { return detail_; }

  BR_HD Footprint At(int k) const {
    if (k == 0) return at_;
    return {.uv = Fma(Vec2{row_.step_u.value, row_.step_v.value}, ToFloat(k), at_.uv)};
  }
  BR_HD float Weight(int k) const {
    return Min(Fma(0.5f, row_.ratio.value, 0.5f - Abs(ToFloat(k))), 1.0f) / row_.ratio.value;
  }
  // With respect to the ratio.
  BR_HD float WeightDerivative(int k) const {
    return ((k == reach() || k == -reach() ? 0.5f : 0.0f) - Weight(k)) / row_.ratio.value;
  }

  // With derivatives along one of the footprint's four: u along X and Y, and then v.
  BR_HD Row RowOf(int varied) const {
    // A longer footprint, whose squares could overflow, takes the last level in any case.
    constexpr float kMaxSquare = 0x1p60f;
    constexpr float kLeastElongation = 0x1p-20f;  // Below it, rounding decides the axis.
    const auto slope = [&](int i, float value, float side) {
      return Dual{value * side, i == varied ? side : 0};
    };
    const Dual ux = slope(0, at_.u_derivatives.x, size_.x),
               uy = slope(1, at_.u_derivatives.y, size_.x);
    const Dual vx = slope(2, at_.v_derivatives.x, size_.y),
               vy = slope(3, at_.v_derivatives.y, size_.y);
    // The axes' squares are the eigenvalues of [[uu, uv], [uv, vv]].
    const Dual uu = Fma(ux, ux, uy * uy), vv = Fma(vx, vx, vy * vy), uv = Fma(ux, vx, uy * vy);
    const Dual half_difference = (uu - vv) * 0.5f;
    const Dual root = Sqrt(Fma(half_difference, half_difference, uv * uv));
    const Dual square = (uu + vv) * 0.5f + root;
    if (!(square.value > 1 && square.value < kMaxSquare &&
          root.value > kLeastElongation * square.value))
      return {};
    const auto larger = [](Dual a, Dual b) { return a.value < b.value ? b : a; };
    const Dual length = Sqrt(square);
    const Dual area = ux * vy - uy * vx;
    const Dual width =
        larger(larger(larger(area, -area) / length, Dual{1}), length * (1 / kMaxRatio));
    const Dual axis_u = half_difference.value >= 0 ? root + half_difference : uv;
    const Dual axis_v = half_difference.value >= 0 ? uv : root - half_difference;
    const Dual scale = width / Sqrt(Fma(axis_u, axis_u, axis_v * axis_v));
    return {larger(length / width, Dual{1}),
            {Log2(width.value), width.derivative / width.value * kLog2E},
            axis_u * scale * (1 / size_.x),
            axis_v * scale * (1 / size_.y)};
  }

 private:
  Footprint at_;
  Vec2 size_;
  Row row_;
  LevelOfDetail detail_;
};

struct SampleProbes : SampleTextures<0, false> {
  static constexpr int kMaxRegisters = 80;

  BR_HD void operator()(Pixel pixel) const {
    Vec4 color{};
    if (const int material = sampler.MaterialAt(pixel, false); material >= 0) {
      const Probes probes(sampler, material, sampler.FootprintAt(pixel, false));
      for (int k = -probes.reach(); k <= probes.reach(); ++k) {
        color = Fma(SampleAt(pixel, material, channels, probes.At(k), probes.detail()),
                    probes.Weight(k), color);
      }
    }
    channels.Store(image, pixel.index, color);
  }
};

struct WriteProbeUvGradients : WriteUvGradients<0, false> {
  static constexpr int kMaxRegisters = 128;

  // The gradient of one probe's weight.
  BR_HD float WeightGradient(Pixel pixel, int material, const Probes& probes, int k) const {
    const SampleTextures<0, false> textures{sampler};
    float total = 0;
    for (ChannelGroup group{0, sampler.channels}; group.count() > 0;
         group.first += ChannelGroup::kSize) {
      total =
          DotPlus(group.Load(upstream, pixel.index),
                  textures.SampleAt(pixel, material, group, probes.At(k), probes.detail()), total);
    }
    return total;
  }

  BR_HD Footprint RowGradient(Pixel pixel, int material) const {
    const Probes probes(sampler, material, sampler.FootprintAt(pixel, false));
    if (probes.is_single()) return Gradient(pixel, material, probes.At(0), probes.detail());
    Footprint d;
    Vec2 d_step{};
    float d_ratio = 0;
    for (int k = -probes.reach(); k <= probes.reach(); ++k) {
      const Footprint own = Gradient(pixel, material, probes.At(k), probes.detail());
      d.uv = Fma(own.uv, probes.Weight(k), d.uv);
      d.level_bias = Fma(own.level_bias, probes.Weight(k), d.level_bias);
      d_step = Fma(own.uv, probes.Weight(k) * ToFloat(k), d_step);
      d_ratio =
          Fma(WeightGradient(pixel, material, probes, k), probes.WeightDerivative(k), d_ratio);
    }
    const auto along = [&](int varied) {
      const Probes::Row row = probes.RowOf(varied);
      return DotPlus(Vec4{d_ratio, d.level_bias, d_step.x, d_step.y},
                     {row.ratio.derivative, row.level.derivative, row.step_u.derivative,
                      row.step_v.derivative},
                     0);
    };
    d.u_derivatives = {along(0), along(1)};
    d.v_derivatives = {along(2), along(3)};
    return d;
  }

  BR_HD void operator()(Pixel pixel) const {
    const int material = sampler.MaterialAt(pixel, false);
    const Footprint d = material < 0 ? Footprint{} : RowGradient(pixel, material);
    if (d_level_bias != nullptr) d_level_bias[pixel.index] = d.level_bias;
    if (d_uv != nullptr) reinterpret_cast<Vec2*>(d_uv)[pixel.index] = d.uv;
    if (d_derivatives == nullptr) return;
    d_derivatives[2 * pixel.index] = d.u_derivatives;
    d_derivatives[2 * pixel.index + 1] = d.v_derivatives;
  }
};

}  // namespace bitraster

#endif  // CORE_MESH_TEXTURE_ANISOTROPIC_H_
