// What the texture operator's kernels read: the samples, and the levels of each material. For .cu
// files only.

#ifndef CORE_MESH_TEXTURE_TEXTURE_SAMPLER_H_
#define CORE_MESH_TEXTURE_TEXTURE_SAMPLER_H_

#include "core/mesh/screen_mesh.h"
#include "core/mesh/texture/texture_filter.h"
#include "core/parallel/atomics.h"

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

  template <typename Real>
  BR_HD BasicLevelOfDetail<Real> DetailAt(int material, const BasicFootprint<Real>& at) const {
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

}  // namespace bitraster

#endif  // CORE_MESH_TEXTURE_TEXTURE_SAMPLER_H_
