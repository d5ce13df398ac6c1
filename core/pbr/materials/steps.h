// The steps from materials to images of their properties. Their settings have been checked.

#ifndef CORE_PBR_MATERIALS_STEPS_H_
#define CORE_PBR_MATERIALS_STEPS_H_

#include "core/mesh/screen_mesh.h"
#include "core/pbr/settings.h"

namespace bitraster {

inline constexpr int kMaxUvSets = 16;

// Gives a map 1, 3 or 4 channels: red, RGB or RGBA. It may decode the colours from sRGB.
OperatorPtr MakeConvertTexels(std::string texels, int channels, bool srgb, std::string output);

// output[face] = table[face_materials[face]].
OperatorPtr MakeFaceTable(std::string face_materials, std::vector<int32_t> table,
                          std::string output);

// Where one material's map lies.
struct UvPlacement {
  int set = 0;
  float matrix[6] = {1, 0, 0, 0, 1, 0};

  bool operator==(const UvPlacement&) const = default;
};

// Writes [B?, F, 3, 2] coordinates, by the placement of each face's material.
struct PlaceUvSettings {
  std::string faces, face_materials;
  std::vector<Attribute> sets;
  std::vector<UvPlacement> placements;
  std::string output;
};
OperatorPtr MakePlaceUv(PlaceUvSettings settings);

// Which material each pixel sees.
struct MaterialPixels {
  std::vector<Material> materials;
  std::string face_materials;  // Empty with one material.
  std::string face_id;
};

// Multiplies the maps' images by the materials' factors. Each image is optional, and is white on a
// material that has no such map.
struct ApplyFactorsSettings {
  MaterialPixels pixels;
  std::string colors, base_color_map, metallic_roughness_map, occlusion_map, emissive_map;

  std::string base_color, opacity, metallic, roughness, occlusion, emissive;
};
OperatorPtr MakeApplyFactors(ApplyFactorsSettings settings);

// Unit normals, after normal maps, and reversed on the back faces of double-sided materials.
struct ShadingNormalsSettings {
  MaterialPixels pixels;
  ProjectedMesh mesh;
  std::string normal;
  std::string tangent, normal_map;  // Both or neither.
  bool zero_if_unlit = false;

  std::string output;
};
OperatorPtr MakeShadingNormals(ShadingNormalsSettings settings);

}  // namespace bitraster

#endif  // CORE_PBR_MATERIALS_STEPS_H_
