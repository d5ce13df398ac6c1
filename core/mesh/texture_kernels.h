// The per-pixel work of the texture operator. For .cu files only.

#ifndef CORE_MESH_TEXTURE_KERNELS_H_
#define CORE_MESH_TEXTURE_KERNELS_H_

#include "core/device/parallel.h"
#include "core/mesh/screen_mesh.h"
#include "core/mesh/texture_filter.h"

namespace bitraster {

// One entry of a table that starts with level 0 of each material.
struct TextureLevel {
  const float* texels;
  int texels_per_view;  // 0 if the views share the texture.
  int height;
  int width;
  int second_level;  // Where the material's later levels start in the table.
  int last_level;
  bool nearest;
  bool one_level;
  TextureMap::Boundary boundary;

  BR_HD Taps TapsAt(const Footprint& at) const { return {at, height, width, nearest, boundary}; }
};

struct TextureSampler {
  const TextureLevel* levels;
  const float* uv;
  const Vec2* uv_slopes;
  const int32_t* face_id;
  const int32_t* face_materials;
  int channels;
  bool cube;

  // -1 where the image is zero.
  BR_HD int MaterialAt(Pixel pixel) const {
    const int face = face_id == nullptr ? 0 : face_id[pixel.index];
    if (face == kNoFace) return -1;
    if (cube) {
      const Vec3 d = RayAt(pixel).direction;
      if (d.x == 0 && d.y == 0 && d.z == 0) return -1;
    }
    return face_materials == nullptr ? 0 : face_materials[face];
  }

  BR_HD CubeRay RayAt(Pixel pixel) const {
    CubeRay ray{.direction = reinterpret_cast<const Vec3*>(uv)[pixel.index]};
    if (uv_slopes == nullptr) return ray;
    const Vec2* s = uv_slopes + 3 * pixel.index;
    return {ray.direction, {s[0].x, s[1].x, s[2].x}, {s[0].y, s[1].y, s[2].y}};
  }

  BR_HD Footprint FootprintAt(Pixel pixel) const {
    if (cube) return RayAt(pixel).ToFootprint();
    Footprint at{.uv = reinterpret_cast<const Vec2*>(uv)[pixel.index]};
    if (uv_slopes == nullptr) return at;
    return {0, at.uv, uv_slopes[2 * pixel.index], uv_slopes[2 * pixel.index + 1]};
  }

  BR_HD LevelOfDetail DetailAt(int material, const Footprint& at) const {
    const TextureLevel& base = levels[material];
    return {at, {ToFloat(base.width), ToFloat(base.height)}, base.last_level, base.one_level};
  }

  // Calls body(entry, share, is_second) for the one or two levels that a sample blends.
  template <typename Body>
  BR_HD void ForEachLevel(int material, const LevelOfDetail& detail, const Body& body) const {
    for (int step = 0; step < (detail.blend() > 0 ? 2 : 1); ++step) {
      const int level = detail.level() + step;
      body(level == 0 ? material : levels[material].second_level + level - 1,
           step == 0 ? 1 - detail.blend() : detail.blend(), step == 1);
    }
  }

  BR_HD const float* Texel(const TextureLevel& level, int view, int texel) const {
    return level.texels + (view * level.texels_per_view + texel) * channels;
  }
};

struct SampleTextures {
  TextureSampler sampler;
  float* image;

  BR_HD void operator()(Pixel pixel) const {
    float* color = image + pixel.index * sampler.channels;
    const int material = sampler.MaterialAt(pixel);
    if (material < 0) return ForEachChannel(sampler.channels, [&](int c) { color[c] = 0; });
    const Footprint at = sampler.FootprintAt(pixel);
    sampler.ForEachLevel(
        material, sampler.DetailAt(material, at), [&](int entry, float share, bool is_second) {
          const TextureLevel level = sampler.levels[entry];
          const Taps taps = level.TapsAt(at);
          ForEachChannel(sampler.channels, [&](int c) {
            float value = 0;
            BR_UNROLL
            for (int i = 0; i < Taps::kCount; ++i) {
              value =
                  Fma(taps.weights[i],
                      LoadConstant(sampler.Texel(level, pixel.view, taps.texels[i]) + c), value);
            }
            color[c] = Fma(share, value, is_second ? color[c] : 0);
          });
        });
  }
};

struct WriteUvGradients {
  TextureSampler sampler;
  const float* upstream;
  float* d_uv;
  Vec2* d_slopes;

  BR_HD Footprint Gradient(Pixel pixel, int material, const Footprint& at) const {
    const LevelOfDetail detail = sampler.DetailAt(material, at);
    const float* d_color = upstream + pixel.index * sampler.channels;
    Footprint d;
    float d_level = 0;
    sampler.ForEachLevel(material, detail, [&](int entry, float share, bool is_second) {
      const TextureLevel level = sampler.levels[entry];
      const Taps taps = level.TapsAt(at);
      BR_UNROLL
      for (int i = 0; i < Taps::kCount; ++i) {
        const float* texel = sampler.Texel(level, pixel.view, taps.texels[i]);
        float d_weight = 0;
        ForEachChannel(sampler.channels,
                       [&](int c) { d_weight = Fma(d_color[c], texel[c], d_weight); });
        d.uv = Fma(taps.weight_slopes[i], d_weight * share, d.uv);
        d_level = Fma(taps.weights[i], is_second ? d_weight : -d_weight, d_level);
      }
    });
    if (detail.blend() > 0) detail.Backward(d_level, d);
    return d;
  }

  BR_HD void operator()(Pixel pixel) const {
    Footprint d;
    CubeRay d_ray{};
    if (const int material = sampler.MaterialAt(pixel); material >= 0) {
      const Footprint at = sampler.FootprintAt(pixel);
      d = Gradient(pixel, material, at);
      if (sampler.cube) d_ray = sampler.RayAt(pixel).Backward(at, d);
    }
    if (sampler.cube) {
      for (int k = 0; k < 3; ++k) {
        if (d_uv != nullptr) d_uv[3 * pixel.index + k] = d_ray.direction[k];
        if (d_slopes != nullptr)
          d_slopes[3 * pixel.index + k] = {d_ray.along_x[k], d_ray.along_y[k]};
      }
      return;
    }
    if (d_uv != nullptr) reinterpret_cast<Vec2*>(d_uv)[pixel.index] = d.uv;
    if (d_slopes != nullptr)
      reinterpret_cast<Vec4*>(d_slopes)[pixel.index] = {d.u_slopes.x, d.u_slopes.y, d.v_slopes.x,
                                                        d.v_slopes.y};
  }
};

// Sends each sample's gradient, or without one its bare weights, to its texels.
struct SendTexelGradients {
  TextureSampler sampler;
  ImageStack stack;
  const float* upstream;
  int channels;
  // Threads that take a pixel's channels in turn. On a GPU their atomics then share a cache line.
  int threads_per_pixel;
  const SumSlot* slots;  // For each entry of the table.
  SumSink sink;

  BR_HD void operator()(Pixel thread) const {
    const Pixel pixel =
        Pixel::At(stack, thread.view, thread.row, thread.column / threads_per_pixel);
    const int material = sampler.MaterialAt(pixel);
    if (material < 0 || !slots[material].wanted()) return;
    const Footprint at = sampler.FootprintAt(pixel);
    sampler.ForEachLevel(
        material, sampler.DetailAt(material, at), [&](int entry, float share, bool) {
          const TextureLevel level = sampler.levels[entry];
          const Taps taps = level.TapsAt(at);
          for (int c = thread.column % threads_per_pixel; c < channels; c += threads_per_pixel) {
            const float d_value =
                upstream == nullptr ? share : share * upstream[pixel.index * channels + c];
            int64_t elements[Taps::kCount];
            float terms[Taps::kCount];
            BR_UNROLL
            for (int i = 0; i < Taps::kCount; ++i) {
              elements[i] = (pixel.view * level.texels_per_view + taps.texels[i]) * channels + c;
              terms[i] = taps.weights[i] * d_value;
            }
            sink.AddSeveral(slots[entry], elements, terms);
          }
        });
  }
};

}  // namespace bitraster

#endif  // CORE_MESH_TEXTURE_KERNELS_H_
