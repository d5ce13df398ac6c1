// The per-pixel work of the texture operator. For .cu files only.

#ifndef CORE_MESH_TEXTURE_TEXTURE_KERNELS_H_
#define CORE_MESH_TEXTURE_TEXTURE_KERNELS_H_

#include <algorithm>

#include "core/mesh/texture/sample_packet.h"
#include "core/parallel/sample_grid.h"

namespace bitraster {

// Calls body.operator()<kChannels, kCube>(), for the kernels below.
template <typename Body>
void WithTextureKind(int channels, bool cube, const Body& body) {
  WithChannelCount<3>(channels, [&]<int kChannels>() {
    cube ? body.template operator()<kChannels, true>()
         : body.template operator()<kChannels, false>();
  });
}

// A level's value, from texel(i) for each tap.
template <typename Real, typename Texel>
BR_HD Vector4<Real> FilterTexels(const Bilinear<Real>& taps, const Texel& texel) {
  Vector4<Real> value{};
  BR_UNROLL
  for (int i = 0; i < Taps::kCount; ++i)  // A texel without weight may be NaN.
    value = Where(taps.weights[i] != 0, Fma(texel(i), taps.weights[i], value), value);
  return value;
}

// What the levels of a sample give its place, and its level of detail.
template <typename Real>
struct PlaceGradient {
  Vector2<Real> uv{};
  Real level = 0;

  template <typename Texel>
  BR_HD void Add(const Bilinear<Real>& taps, Real share, bool is_second, Vector4<Real> d_color,
                 const Texel& texel) {
    BR_UNROLL
    for (int i = 0; i < Taps::kCount; ++i) {
      const Real d_weight = DotPlus(d_color, texel(i), 0);
      uv = Fma(taps.weight_derivatives[i], d_weight * share, uv);
      level = Fma(taps.weights[i], is_second ? d_weight : -d_weight, level);
    }
  }
};

// In these kernels, kChannels is the number of channels, or 0 for any, and kCube is the sampler's
// `cube`.
template <int kChannels, bool kCube>
struct SampleTextures {
  static constexpr int kMaxRegisters = 48;

  TextureSampler sampler;
  ImageStack stack;
  ChannelGroup channels;
  float* image;

  BR_HD const void* FirstRead(Pixel pixel) const { return sampler.FirstRead(pixel); }

  BR_HD Vec4 Sample(Pixel pixel, int material, ChannelGroup group) const {
    const Footprint at = sampler.FootprintAt(pixel, kCube);
    return SampleAt(pixel, material, group, at, sampler.DetailAt(material, at));
  }

  BR_HD Vec4 SampleAt(Pixel pixel, int material, ChannelGroup group, const Footprint& at,
                      const LevelOfDetail& detail) const {
    Vec4 color{};
    sampler.ForEachLevel(material, detail, [&](int entry, float share, bool) {
      const TextureLevel level = sampler.levels[entry];
      const Taps taps = level.TapsAt(at);
      const Vec4 value = FilterTexels(taps, [&](int i) {
        return TextureSampler::Texel(level, pixel.view, taps.texels[i], group);
      });
      color = Fma(value, share, color);
    });
    return color;
  }

  BR_HD void operator()(Pixel pixel) const {
    const int material = sampler.MaterialAt(pixel, kCube);
    const ChannelGroup group = channels.Knowing<kChannels>();
    if (kChannels != 0 && IsInFullWarp(stack, pixel) && HoldsForAllLanes(material < 0))
      return ClearPixel(pixel, kChannels, image);
    const Vec4 color = material < 0 ? Vec4{} : Sample(pixel, material, group);
    if (group.channels > ChannelGroup::kSize) return group.Store(image, pixel.index, color);
    StorePixel(stack, pixel, group.channels, image, [&](int c) { return color[c]; });
  }

#ifndef __CUDA_ARCH__
  BR_FLATTEN uint32_t TakeSamples(Pixel first) const
    requires(kChannels == SamplePacket::kChannels && !kCube)
  {
    float* own = image + first.index * kChannels;
    const uint32_t covered = SamplePacket::CoveredLanes(sampler, first);
    std::fill_n(own, kPacketSize * kChannels, 0.0f);
    if (covered == 0) return 0;
    const SamplePacket samples(sampler, first, covered);
    if (samples.lanes() == 0) return covered;
    Vector4<FloatPacket> color{};
    for (int step = 0; step < samples.level_count(); ++step) {
      const SamplePacket::Level& level = samples.level(step);
      const auto blended =
          Fma(FilterTexels(level.taps, [&](int i) { return level.Load(i); }), level.share, color);
      color = step == 0 ? blended : Where(samples.has_second(), blended, color);
    }
    ForEachBit(samples.lanes(),
               [&](int lane) { ChannelGroup{0, kChannels}.Store(own, lane, LaneOf(color, lane)); });
    return covered & ~samples.lanes();
  }
#endif
};

template <int kChannels, bool kCube>
struct WriteUvGradients {
  static constexpr int kMaxRegisters = kCube ? 80 : 64;

  TextureSampler sampler;
  const float* upstream;
  float* d_uv;
  Vec2* d_derivatives;
  float* d_level_bias;
  bool covered_only;

  BR_HD const void* FirstRead(Pixel pixel) const {
    if (sampler.face_id == nullptr) Prefetch(upstream + pixel.index * sampler.channels);
    return sampler.FirstRead(pixel);
  }

  BR_HD Footprint Gradient(Pixel pixel, int material, const Footprint& at,
                           const LevelOfDetail& detail) const {
    PlaceGradient<float> place;
    for (ChannelGroup group{0, kChannels == 0 ? sampler.channels : kChannels}; group.count() > 0;
         group.first += ChannelGroup::kSize) {
      const Vec4 d_color = group.Load(upstream, pixel.index);
      if (IsZero(d_color)) continue;
      sampler.ForEachLevel(material, detail, [&](int entry, float share, bool is_second) {
        const TextureLevel level = sampler.levels[entry];
        const Taps taps = level.TapsAt(at);
        place.Add(taps, share, is_second, d_color, [&](int i) {
          return TextureSampler::Texel(level, pixel.view, taps.texels[i], group);
        });
      });
    }
    Footprint d{.uv = place.uv};
    detail.Backward(place.level, d);
    return d;
  }

  // Whether the pixel has no gradient, as the background has none. Elsewhere a zero gradient gives
  // zeros of either sign, which are part of the bits, so this leaves those pixels alone.
  BR_HD bool IsIdle(Pixel pixel) const {
    if (kChannels == 0 || !IsZero(ChannelGroup{0, kChannels}.Load(upstream, pixel.index)))
      return false;
    if (sampler.level_bias != nullptr) return true;
    return !kCube && (sampler.uv_slopes == nullptr ||
                      IsZero(reinterpret_cast<const Vec4*>(sampler.uv_slopes)[pixel.index]));
  }

  BR_HD void operator()(Pixel pixel) const {
    Footprint d;
    CubeRay d_ray{};
    const int material =
        sampler.face_id == nullptr && IsIdle(pixel) ? -1 : sampler.MaterialAt(pixel, kCube);
    if (material >= 0) {
      const Footprint at = sampler.FootprintAt(pixel, kCube);
      d = Gradient(pixel, material, at, sampler.DetailAt(material, at));
      if constexpr (kCube) d_ray = sampler.RayAt(pixel).Backward(at, d);
    } else if (!kCube && covered_only) {
      return;
    }
    if constexpr (kCube) {
      if (d_level_bias != nullptr) d_level_bias[pixel.index] = d.level_bias;
      for (int k = 0; k < 3; ++k) {
        if (d_uv != nullptr) d_uv[3 * pixel.index + k] = d_ray.direction[k];
        if (d_derivatives != nullptr)
          d_derivatives[3 * pixel.index + k] = {d_ray.along_x[k], d_ray.along_y[k]};
      }
      return;
    }
    StoreFlat(pixel.index, d.uv,
              {d.u_derivatives.x, d.u_derivatives.y, d.v_derivatives.x, d.v_derivatives.y},
              d.level_bias);
  }

  BR_HD void StoreFlat(int index, Vec2 uv, Vec4 derivatives, float level_bias) const {
    if (d_level_bias != nullptr) d_level_bias[index] = level_bias;
    if (d_uv != nullptr) reinterpret_cast<Vec2*>(d_uv)[index] = uv;
    if (d_derivatives != nullptr) reinterpret_cast<Vec4*>(d_derivatives)[index] = derivatives;
  }

#ifndef __CUDA_ARCH__
  BR_FLATTEN uint32_t TakeSamples(Pixel first) const
    requires(kChannels == SamplePacket::kChannels && !kCube)
  {
    const uint32_t covered = SamplePacket::CoveredLanes(sampler, first);
    const uint32_t written = covered_only ? covered : kAllPacketLanes;
    const SamplePacket::Upstream d_color(upstream, first, covered);
    if (d_color.lanes == 0) return written;
    const SamplePacket samples(sampler, first, d_color.lanes);
    PlaceGradient<FloatPacket> place;
    for (int step = 0; step < samples.level_count(); ++step) {
      const SamplePacket::Level& level = samples.level(step);
      const PlaceGradient<FloatPacket> before = place;
      place.Add(level.taps, level.share, step == 1, d_color.colors,
                [&](int i) { return level.Load(i); });
      if (step == 1) place.uv = Where(samples.has_second(), place.uv, before.uv);
    }
    BasicFootprint<FloatPacket> d;
    samples.detail().Backward(place.level, d);
    const Vector4<FloatPacket> derivatives{d.u_derivatives.x, d.u_derivatives.y, d.v_derivatives.x,
                                           d.v_derivatives.y};
    ForEachBit(samples.lanes(), [&](int lane) {
      StoreFlat(first.index + lane, {LaneOf(place.uv.x, lane), LaneOf(place.uv.y, lane)},
                LaneOf(derivatives, lane), LaneOf(d.level_bias, lane));
    });
    return written & ~samples.lanes();
  }
#endif
};

}  // namespace bitraster

#endif  // CORE_MESH_TEXTURE_TEXTURE_KERNELS_H_
