#include "core/pbr/materials/appearance.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "core/arrays/constant.h"

namespace bitraster {
namespace {

bool Shows(Drawn drawn, const Material& material) {
  return drawn == Drawn::kAll ||
         (drawn == Drawn::kBlended) == (material.alpha_mode == AlphaMode::kBlend);
}

UvPlacement PlacementOf(const MaterialMap& map) {
  UvPlacement placement{static_cast<int>(map.uv_set)};
  std::ranges::copy(map.transform, placement.matrix);
  return placement;
}

// Equal for maps that sample alike.
std::string KeyOf(const TextureMap& map) {
  return absl::StrCat(map.filter, ",", map.boundary, ",", map.boundary_v.value_or(map.boundary),
                      ",", map.max_level.value_or(-1), ",", map.texels.size(), ",", map.texels);
}

}  // namespace

AppearanceSteps::AppearanceSteps(Declaration& plan, const Appearance& appearance, MeshView view)
    : plan_(plan),
      appearance_(appearance),
      view_(std::move(view)),
      normals_(appearance.normals),
      tangents_(appearance.tangents) {
  Check();
  if (appearance.materials.size() > 1) face_materials_ = appearance.face_materials;
}

bool AppearanceSteps::Has(AlphaMode mode) const {
  return std::ranges::count(appearance_.materials, mode, &Material::alpha_mode) > 0;
}

bool AppearanceSteps::Emits() const {
  return std::ranges::any_of(appearance_.materials, NeedsNoLight);
}

bool AppearanceSteps::HasOcclusion() const {
  return std::ranges::any_of(appearance_.materials, [](const Material& material) {
    return material.occlusion_map || !material.occlusion_strength.empty();
  });
}

MaterialFilter AppearanceSteps::FilterFor(Drawn drawn, bool culls) {
  const auto has_alpha = [&](const std::string& tensor) {
    return !tensor.empty() && ChannelsOf(tensor) % 2 == 0;
  };
  MaterialFilter filter{.face_materials = face_materials_};
  bool leaves_out = false;
  for (const Material& material : appearance_.materials) {
    MaterialRule& rule = filter.rules.emplace_back();
    rule.hidden = !Shows(drawn, material);
    rule.culls_back = culls && !material.double_sided;
    leaves_out |= rule.hidden || rule.culls_back || material.alpha_mode == AlphaMode::kMask;
    if (material.alpha_mode != AlphaMode::kMask) continue;
    rule.cutoff = material.alpha_cutoff;
    if (has_alpha(material.base_color)) rule.color = material.base_color;
    if (has_alpha(appearance_.colors.values)) filter.colors = appearance_.colors;
    if (const auto& map = material.base_color_map; map && has_alpha(map->texels)) {
      rule.map = TextureOf(&*map, ChannelsOf(map->texels), /*srgb=*/false);
      if (filter.uv.values.empty()) filter.uv = UvOf(&Material::base_color_map);
    }
  }
  return leaves_out ? filter : MaterialFilter{};
}

bool AppearanceSteps::VariesByView(const MaterialFilter& filter) const {
  const auto varies = [&](const std::string& tensor, size_t rank) {
    const Shape shape = plan_.WholeShape(tensor);
    return shape.size() > rank && shape[0] > 1;
  };
  const auto attribute_varies = [&](const Attribute& attribute) {
    return varies(attribute.values, attribute.layout == Layout::kCorner ? 3 : 2);
  };
  return attribute_varies(filter.uv) || attribute_varies(filter.colors) ||
         std::ranges::any_of(filter.rules, [&](const MaterialRule& rule) {
           return varies(rule.color, 1) || varies(rule.map.texels, 3);
         });
}

std::string AppearanceSteps::AddBlendedFaces() {
  std::vector<int32_t> table;
  table.reserve(appearance_.materials.size());
  for (const Material& material : appearance_.materials)
    table.push_back(Shows(Drawn::kBlended, material) ? 1 : 0);
  return face_materials_.empty() ? "" : AddFaceTable(std::move(table));
}

void AppearanceSteps::AddImages(RasterSteps& raster, Drawn drawn,
                                const RasterizeMaterialsSettings& names) {
  Layer layer{raster, drawn};
  raster.AddPosition(names.position);
  raster.AddToEye(names.to_eye);
  AddNormals(layer, /*zero_if_unlit=*/true, names.normal);
  const bool blends = drawn != Drawn::kOpaque && Has(AlphaMode::kBlend);
  // glTF files often keep occlusion in the red of the metallic-roughness map. It is then sampled
  // once.
  const bool is_packed = std::ranges::all_of(appearance_.materials, [](const Material& m) {
    return !m.occlusion_map || (m.metallic_roughness_map &&
                                m.metallic_roughness_map->texels == m.occlusion_map->texels);
  });
  plan_.Add(MakeApplyFactors(
      {.pixels = PixelsOf(layer),
       .colors = AddAttributeImage(layer, "appearance.colors", appearance_.colors),
       .base_color_map = AddMapImage(layer, &Material::base_color_map, blends ? 4 : 3),
       .metallic_roughness_map = AddMapImage(layer, &Material::metallic_roughness_map, 3),
       .occlusion_map = AddMapImage(layer, &Material::occlusion_map, is_packed ? 3 : 1),
       .emissive_map = AddMapImage(layer, &Material::emissive_map, 3),
       .base_color = names.base_color,
       .opacity = names.opacity,
       .metallic = names.metallic,
       .roughness = names.roughness,
       .occlusion = names.occlusion,
       .emissive = names.emissive}));
}

void AppearanceSteps::AddNormalImage(RasterSteps& raster, const std::string& name) {
  Layer layer{raster, Drawn::kAll};
  AddNormals(layer, /*zero_if_unlit=*/false, name);
}

void AppearanceSteps::AddNormals(Layer& layer, bool zero_if_unlit, const std::string& name) {
  if (name.empty()) return;
  if (normals_.values.empty())
    normals_ = bitraster::AddNormals(plan_, view_, appearance_.flat_shading);
  ShadingNormalsSettings settings{
      .pixels = PixelsOf(layer),
      .mesh = layer.raster.mesh(),
      .normal = AddAttributeImage(layer, "appearance.normals", normals_),
      .normal_map = AddMapImage(layer, &Material::normal_map, 3),
      .zero_if_unlit = zero_if_unlit,
      .output = name};
  if (!settings.normal_map.empty()) {
    if (tangents_.values.empty()) {
      tangents_ = {plan_.Temporary("tangents"), Layout::kCorner};
      plan_.Add(MakeOperator(TangentsSettings{view_.vertices, view_.faces,
                                              UvOf(&Material::normal_map), tangents_.values}));
    }
    settings.tangent = AddAttributeImage(layer, "appearance.tangents", tangents_);
  }
  plan_.Add(MakeShadingNormals(std::move(settings)));
}

MaterialPixels AppearanceSteps::PixelsOf(const Layer& layer) const {
  MaterialPixels pixels{appearance_.materials, face_materials_, layer.raster.face_id()};
  for (Material& material : pixels.materials) {
    if (!Shows(layer.drawn, material)) material = {};
  }
  return pixels;
}

int AppearanceSteps::ChannelsOf(const std::string& tensor) const {
  return static_cast<int>(plan_.WholeShape(tensor).back());
}

Attribute AppearanceSteps::UvOf(MapRole role) {
  std::vector<UvPlacement> placements;
  std::optional<UvPlacement> first;
  for (const Material& material : appearance_.materials) {
    if (const auto& map = material.*role; map && !first) first = PlacementOf(*map);
  }
  const UvPlacement usual = first.value_or(UvPlacement{});
  for (const Material& material : appearance_.materials) {
    const auto& map = material.*role;
    placements.push_back(map ? PlacementOf(*map) : usual);
  }
  if (std::ranges::count(placements, UvPlacement{usual.set}) == std::ssize(placements))
    return appearance_.uv_sets[usual.set];
  for (const auto& [known, attribute] : placed_uv_) {
    if (known == placements) return attribute;
  }
  const Attribute placed{plan_.Temporary("uv"), Layout::kCorner};
  plan_.Add(
      MakePlaceUv({view_.faces, face_materials_, appearance_.uv_sets, placements, placed.values}));
  return placed_uv_.emplace_back(std::move(placements), placed).second;
}

// Without a map, it is white.
TextureMap AppearanceSteps::TextureOf(const MaterialMap* map, int channels, bool srgb) {
  const std::string source = map == nullptr ? "" : std::string(map->texels);
  std::string& texels = converted_texels_[{source, channels, srgb}];
  if (map == nullptr) {
    if (texels.empty()) texels = AddConstant(plan_, {1, 1, channels}, std::vector(channels, 1.0f));
    return {.texels = texels, .filter = Filter::kNearest};
  }
  if (texels.empty() && !srgb && ChannelsOf(source) == channels) texels = source;
  if (texels.empty()) {
    texels = plan_.Temporary("texels");
    plan_.Add(MakeConvertTexels(source, channels, srgb, texels));
  }
  return {.texels = texels,
          .filter = map->filter,
          .boundary = map->boundary,
          .max_level = map->max_level,
          .boundary_v = map->boundary_v};
}

std::string AppearanceSteps::AddFaceTable(std::vector<int32_t> table) {
  std::string name = plan_.Temporary("face_table");
  plan_.Add(MakeFaceTable(face_materials_, std::move(table), name));
  return name;
}

std::string AppearanceSteps::AddAttributeImage(Layer& layer, const std::string& field,
                                               const Attribute& attribute) {
  if (attribute.values.empty()) return {};
  std::string image = plan_.Temporary("attribute");
  layer.raster.AddSurface({.field = field, .attribute = attribute, .image = image});
  return image;
}

std::string AppearanceSteps::AddMapImage(Layer& layer, MapRole role, int channels) {
  const auto map_of = [&](const Material& material) {
    const auto& map = material.*role;
    return map && Shows(layer.drawn, material) ? &*map : nullptr;
  };
  if (std::ranges::none_of(appearance_.materials, map_of)) return {};
  const bool is_color = role == &Material::base_color_map || role == &Material::emissive_map;

  // Materials that share a map share its mip levels too.
  TextureSettings texture{.face_id = layer.raster.face_id()};
  std::map<std::string, int32_t> known;
  std::vector<int32_t> slots;
  const Attribute uv = UvOf(role);
  const std::string uv_key =
      absl::StrCat(uv.layout, ",", uv.values.size(), ",", uv.values, uv.indices);
  std::string description = uv_key;
  for (const Material& material : appearance_.materials) {
    const TextureMap map = TextureOf(map_of(material), channels, is_color && material.srgb_maps);
    const auto [slot, is_new] = known.emplace(KeyOf(map), texture.textures.size());
    if (is_new) texture.textures.push_back(map);
    slots.push_back(slot->second);
    absl::StrAppend(&description, ";", slot->first);
  }
  std::string& image = layer.map_images[description];
  if (!image.empty()) return image;

  TextureSettings& coordinates = layer.uv_images[uv_key];
  if (coordinates.uv.empty()) {
    coordinates = {.uv = plan_.Temporary("uv"), .uv_slopes = plan_.Temporary("uv_slopes")};
    layer.raster.AddSurface({.field = "appearance.uv_sets",
                             .attribute = uv,
                             .image = coordinates.uv,
                             .slopes = coordinates.uv_slopes});
  }
  texture.uv = coordinates.uv;
  if (std::ranges::any_of(texture.textures, HasMipLevels))
    texture.uv_slopes = coordinates.uv_slopes;
  if (texture.textures.size() > 1) texture.face_materials = AddFaceTable(std::move(slots));
  texture.image = image = plan_.Temporary("map");
  plan_.Add(MakeOperator(texture));
  return image;
}

}  // namespace bitraster
