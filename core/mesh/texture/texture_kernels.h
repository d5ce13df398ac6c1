// The per-pixel work of the texture operator. For .cu files only.

#ifndef CORE_MESH_TEXTURE_TEXTURE_KERNELS_H_
#define CORE_MESH_TEXTURE_TEXTURE_KERNELS_H_

#include "core/mesh/screen_mesh.h"
#include "core/mesh/texture/texture_filter.h"
#include "core/parallel/sample_grid.h"

namespace bitraster {

// One entry of a table that starts with level 0 of each material.
struct alignas(16) TextureLevel {
  const float* texels;
  int height;
  int width;
  int texels_per_view;  // 0 if the views share the texture.
  int second_level;     // Where the material's later levels start in the table.
  int last_level;
  bool nearest;
  bool one_level;
  bool anisotropic;
  Borders borders;

  BR_HD Taps TapsAt(const Footprint& at) const { return {at, height, width, nearest, borders}; }
};

// Where a mip level of a material lies in that table. The reference spares level 0 a load.
BR_HD int LevelEntry(int material, const int& second_level, int level) {
  return level == 0 ? material : second_level + level - 1;
}

struct TextureSampler {
  const TextureLevel* levels;
  const float* uv;
  const Vec2* uv_slopes;
  const float* level_bias;
  const int32_t* face_id;
  const int32_t* face_materials;
  int channels;
  bool cube;
  bool anisotropic;  // Whether any material is.

  BR_HD const void* FirstRead(Pixel pixel) const {
    if (face_id != nullptr) return &face_id[pixel.index];
    PrefetchLevel(pixel);
    return uv + pixel.index * (cube ? 3 : 2);
  }
  // Of what decides the mip level.
  BR_HD void PrefetchLevel(Pixel pixel) const {
    if (uv_slopes != nullptr) Prefetch(uv_slopes + pixel.index * (cube ? 3 : 2));
    if (level_bias != nullptr) Prefetch(level_bias + pixel.index);
  }

  // -1 where the image is zero.
  BR_HD int MaterialAt(Pixel pixel, bool is_cube) const {
    const int face = face_id == nullptr ? 0 : face_id[pixel.index];
    if (face == kNoFace) return -1;
    if (is_cube) {
      const Vec3 d = RayAt(pixel).direction;
      if (d.x == 0 && d.y == 0 && d.z == 0) return -1;
      if (!(IsFinite(d.x) && IsFinite(d.y) && IsFinite(d.z))) return -1;
    }
    return face_materials == nullptr ? 0 : face_materials[face];
  }

  BR_HD CubeRay RayAt(Pixel pixel) const {
    CubeRay ray{.direction = reinterpret_cast<const Vec3*>(uv)[pixel.index]};
    if (uv_slopes == nullptr) return ray;
    const Vec2* s = uv_slopes + 3 * pixel.index;
    return {ray.direction, {s[0].x, s[1].x, s[2].x}, {s[0].y, s[1].y, s[2].y}};
  }

  BR_HD Footprint FootprintAt(Pixel pixel, bool is_cube) const {
    Footprint at = is_cube ? RayAt(pixel).ToFootprint() : FlatFootprintAt(pixel);
    if (level_bias != nullptr) at.level_bias = level_bias[pixel.index];
    return at;
  }

  BR_HD Footprint FlatFootprintAt(Pixel pixel) const {
    Footprint at{.uv = reinterpret_cast<const Vec2*>(uv)[pixel.index]};
    if (uv_slopes == nullptr) return at;
    const Vec4 derivatives = reinterpret_cast<const Vec4*>(uv_slopes)[pixel.index];
    return {0, at.uv, {derivatives.x, derivatives.y}, {derivatives.z, derivatives.w}};
  }

  BR_HD LevelOfDetail DetailAt(int material, const Footprint& at) const {
    const TextureLevel& base = levels[material];
    return {at,
            uv_slopes != nullptr,
            {ToFloat(base.width), ToFloat(base.height)},
            base.last_level,
            base.one_level};
  }

  // Calls body(entry, share, is_second) for the one or two levels that a sample blends.
  template <typename Body>
  BR_HD void ForEachLevel(int material, const LevelOfDetail& detail, const Body& body) const {
    for (int step = 0; step < detail.level_count(); ++step)
      body(Entry(material, detail.level() + step), detail.Share(step), step == 1);
  }

  BR_HD int Entry(int material, int level) const {
    return LevelEntry(material, levels[material].second_level, level);
  }

  BR_HD static Vec4 Texel(const TextureLevel& level, int view, int texel, ChannelGroup group) {
    return group.Load(level.texels, view * level.texels_per_view + texel);
  }
};

// Calls body.operator()<kChannels, kCube>(), for the kernels below.
template <typename Body>
void WithTextureKind(int channels, bool cube, const Body& body) {
  WithChannelCount<3>(channels, [&]<int kChannels>() {
    cube ? body.template operator()<kChannels, true>()
         : body.template operator()<kChannels, false>();
  });
}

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
      Vec4 value{};
      BR_UNROLL
      for (int i = 0; i < Taps::kCount; ++i) {
        const Vec4 texel = TextureSampler::Texel(level, pixel.view, taps.texels[i], group);
        if (taps.weights[i] != 0) value = Fma(texel, taps.weights[i], value);  // It may be NaN.
      }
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
    Footprint d;
    float d_level = 0;
    for (ChannelGroup group{0, kChannels == 0 ? sampler.channels : kChannels}; group.count() > 0;
         group.first += ChannelGroup::kSize) {
      const Vec4 d_color = group.Load(upstream, pixel.index);
      if (IsZero(d_color)) continue;
      sampler.ForEachLevel(material, detail, [&](int entry, float share, bool is_second) {
        const TextureLevel level = sampler.levels[entry];
        const Taps taps = level.TapsAt(at);
        BR_UNROLL
        for (int i = 0; i < Taps::kCount; ++i) {
          const float d_weight =
              DotPlus(d_color, TextureSampler::Texel(level, pixel.view, taps.texels[i], group), 0);
          d.uv = Fma(taps.weight_derivatives[i], d_weight * share, d.uv);
          d_level = Fma(taps.weights[i], is_second ? d_weight : -d_weight, d_level);
        }
      });
    }
    if (detail.blend() > 0) detail.Backward(d_level, d);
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
    if (d_level_bias != nullptr) d_level_bias[pixel.index] = d.level_bias;
    if constexpr (kCube) {
      for (int k = 0; k < 3; ++k) {
        if (d_uv != nullptr) d_uv[3 * pixel.index + k] = d_ray.direction[k];
        if (d_derivatives != nullptr)
          d_derivatives[3 * pixel.index + k] = {d_ray.along_x[k], d_ray.along_y[k]};
      }
      return;
    }
    if (d_uv != nullptr) reinterpret_cast<Vec2*>(d_uv)[pixel.index] = d.uv;
    if (d_derivatives != nullptr)
      reinterpret_cast<Vec4*>(d_derivatives)[pixel.index] = {d.u_derivatives.x, d.u_derivatives.y,
                                                             d.v_derivatives.x, d.v_derivatives.y};
  }
};

}  // namespace bitraster

#endif  // CORE_MESH_TEXTURE_TEXTURE_KERNELS_H_
