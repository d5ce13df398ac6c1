// A mesh's materials, from which an operator that is made of others adds images of their
// properties.

#ifndef CORE_PBR_MATERIALS_APPEARANCE_H_
#define CORE_PBR_MATERIALS_APPEARANCE_H_

#include <map>
#include <tuple>

#include "core/mesh/raster_steps.h"
#include "core/pbr/materials/steps.h"

namespace bitraster {

// Which materials a layer of the image shows.
enum class Drawn : uint8_t { kAll, kOpaque, kBlended };

inline bool NeedsNoLight(const Material& material) {
  return material.unlit || !material.emissive.empty() || material.emissive_map;
}

// A kind of map.
using MapRole = std::optional<MaterialMap> Material::*;

// What does not depend on the pixels is added once, when a layer first needs it.
class AppearanceSteps {
 public:
  // Checks `appearance`. It needs B and F. If that fails, call nothing else.
  AppearanceSteps(Declaration& plan, const Appearance& appearance, MeshView view);

  bool Has(AlphaMode mode) const;
  bool Emits() const;
  bool HasOcclusion() const;

  // For the depth test. Without `culls`, it draws both sides of every face.
  MaterialFilter FilterFor(Drawn drawn, bool culls);
  // Whether the cut-outs of such a filter differ between views.
  bool VariesByView(const MaterialFilter& filter) const;
  // Adds [F] indices that are 1 for the faces that blend. Empty if there is one material.
  std::string AddBlendedFaces();

  // Adds the outputs that `names` has, apart from those of Rasterize.
  void AddImages(RasterSteps& raster, Drawn drawn, const RasterizeMaterialsSettings& names);
  // Adds only the normal, which here is not zero on unlit materials.
  void AddNormalImage(RasterSteps& raster, const std::string& name);

 private:
  // What has been added for one raster.
  struct Layer {
    RasterSteps& raster;
    Drawn drawn;
    std::map<std::string, TextureSettings> uv_images;  // By the name of their attribute.
    std::map<std::string, std::string> map_images;     // By a description of their maps.
  };

  void Check();
  void CheckMaterial(const std::string& field, const Material& material);
  void CheckMap(const std::string& field, const MaterialMap& map);
  void CheckAttribute(const std::string& field, const Attribute& attribute,
                      std::string_view channels);

  MaterialPixels PixelsOf(const Layer& layer) const;
  int ChannelsOf(const std::string& tensor) const;
  Attribute UvOf(MapRole role);
  TextureMap TextureOf(const MaterialMap* map, int channels, bool srgb);
  std::string AddFaceTable(std::vector<int32_t> table);
  std::string AddAttributeImage(Layer& layer, const std::string& field, const Attribute& attribute);
  // Empty if none of the layer's materials has such a map.
  std::string AddMapImage(Layer& layer, MapRole role, int channels);
  void AddNormals(Layer& layer, bool zero_if_unlit, const std::string& name);

  Declaration& plan_;
  const Appearance& appearance_;
  MeshView view_;
  std::string face_materials_;  // Empty if there is one material.
  Attribute normals_, tangents_;
  std::vector<std::pair<std::vector<UvPlacement>, Attribute>> placed_uv_;
  std::map<std::tuple<std::string, int, bool>, std::string> converted_texels_;
};

}  // namespace bitraster

#endif  // CORE_PBR_MATERIALS_APPEARANCE_H_
