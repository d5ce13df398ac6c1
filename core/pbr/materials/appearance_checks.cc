// The checks of an Appearance. They come first, so that errors name its own fields.

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "core/mesh/texture/mipmaps.h"
#include "core/pbr/materials/appearance.h"

namespace bitraster {

void AppearanceSteps::Check() {
  const Appearance& own = appearance_;
  plan_.Require(!own.materials.empty(), "appearance.materials", "is empty");
  if (own.materials.size() > 1 || !own.face_materials.empty()) {
    plan_.Indices("appearance.face_materials", own.face_materials, "F", 0,
                  std::ssize(own.materials));
  }
  plan_.Require(own.uv_sets.size() <= kMaxUvSets, "appearance.uv_sets",
                absl::StrCat("exceed the limit of ", kMaxUvSets),
                absl::StatusCode::kResourceExhausted);
  for (size_t i = 0; i < own.uv_sets.size(); ++i)
    CheckAttribute(absl::StrCat("appearance.uv_sets[", i, "]"), own.uv_sets[i], "2");
  const auto check_optional = [&](const char* field, const Attribute& attribute,
                                  const char* channels) {
    if (!attribute.values.empty() || !attribute.indices.empty())
      CheckAttribute(field, attribute, channels);
  };
  check_optional("appearance.colors", own.colors, "3|4");
  check_optional("appearance.normals", own.normals, "3");
  check_optional("appearance.tangents", own.tangents, "4");
  plan_.Require(!own.flat_shading || own.normals.values.empty(), "appearance.flat_shading",
                "cannot be set with normals");
  for (size_t i = 0; i < own.materials.size(); ++i)
    CheckMaterial(absl::StrCat("appearance.materials[", i, "]"), own.materials[i]);
}

void AppearanceSteps::CheckMaterial(const std::string& field, const Material& material) {
  plan_.OptionalFloats(material.base_color, field);
  plan_.OptionalFloats(material.metallic, field);
  plan_.OptionalFloats(material.roughness, field);
  plan_.OptionalFloats(material.emissive, field);
  plan_.OptionalFloats(material.normal_scale, field);
  plan_.OptionalFloats(material.occlusion_strength, field);
  plan_.Require(IsFinite(material.alpha_cutoff) && material.alpha_cutoff >= 0,
                field + ".alpha_cutoff", "must be finite, and not negative");
  const auto check = [&](const char* name, const std::optional<MaterialMap>& map) {
    if (map) CheckMap(absl::StrCat(field, ".", name), *map);
  };
  check("base_color_map", material.base_color_map);
  check("metallic_roughness_map", material.metallic_roughness_map);
  check("normal_map", material.normal_map);
  check("occlusion_map", material.occlusion_map);
  check("emissive_map", material.emissive_map);
  if (material.normal_map && plan_.ok()) {
    plan_.Require(plan_.shape(plan_.Floats(material.normal_map->texels, field)).back() >= 3,
                  field + ".normal_map.texels", "needs 3 channels: a height map is no normal map");
  }
}

void AppearanceSteps::CheckMap(const std::string& field, const MaterialMap& map) {
  const Shape shape = plan_.shape(plan_.Floats(map.texels, field));
  if (!plan_.ok()) return;
  plan_.Require(ElementCount(shape) > 0 && shape.back() <= 4, field + ".texels",
                "must not be empty, and must have 1 to 4 channels");
  plan_.Require(Max(shape[shape.size() - 3], shape[shape.size() - 2]) <= kMaxTextureSide,
                field + ".texels",
                absl::StrCat("exceeds the limit of ", kMaxTextureSide, " texels a side"),
                absl::StatusCode::kResourceExhausted);
  plan_.Require(map.boundary != Boundary::kCube, field + ".boundary", "cannot be cube");
  plan_.Require(map.boundary_v != Boundary::kCube, field + ".boundary_v", "cannot be cube");
  plan_.Require(map.uv_set < std::ssize(appearance_.uv_sets), field + ".uv_set",
                absl::StrCat("is ", map.uv_set, ", but the mesh has ", appearance_.uv_sets.size(),
                             " sets of texture coordinates"));
  plan_.Require((map.transform.empty() || map.transform.size() == 6) &&
                    std::ranges::all_of(map.transform, [](float x) { return IsFinite(x); }),
                field + ".transform", "must be empty, or six finite numbers");
}

void AppearanceSteps::CheckAttribute(const std::string& field, const Attribute& attribute,
                                     std::string_view channels) {
  constexpr const char* kRows[] = {"B?,N,", "B?,F,3,", "B?,F,"};
  std::string pattern;
  for (const std::string_view count : absl::StrSplit(channels, '|'))
    absl::StrAppend(&pattern, pattern.empty() ? "" : "|", kRows[static_cast<int>(attribute.layout)],
                    count);
  plan_.Unbind('N');
  plan_.Floats(field + ".values", attribute.values, pattern);
  DeclareAttributeIndices(plan_, field, attribute, view_.faces);
}

}  // namespace bitraster
