// The steps that the fused renderer and the stand-alone stages are both made of.

#ifndef CORE_MESH_STAGES_H_
#define CORE_MESH_STAGES_H_

#include "core/mesh/screen_mesh.h"

namespace bitraster {

// What the depth test leaves out of one material's faces.
struct MaterialRule {
  bool hidden = false;
  bool culls_back = false;
  // If set, the surface is absent where its alpha is lower. That is the product of the last
  // channels of `color`, `map` and the filter's `colors`, as far as they are named.
  std::optional<float> cutoff;
  std::string color;  // [B?, 4].
  TextureMap map;     // With 2 or 4 channels.
};

struct MaterialFilter {
  std::vector<MaterialRule> rules;  // If there are none, nothing is left out.
  std::string face_materials;       // Needed with several rules.
  Attribute uv, colors;
};

// Finds the nearest face at each pixel.
struct VisibilitySettings {
  RasterOptions options;
  MaterialFilter filter;
  bool reports_counts = true;

  std::string face_id;
};
OperatorPtr MakeVisibility(ProjectedMesh mesh, VisibilitySettings settings);

enum class SurfaceWeights : uint8_t {
  kPerspective,  // Clamped to the face.
  kScreenAffine,
  kOnRay,  // For geometry: the point stays on the pixel's ray, even just outside the face.
};

// Interpolates an attribute over the visible faces, with gradients to it and to the positions.
struct SurfaceSettings {
  std::string face_id;
  std::string field;  // What messages call the attribute.
  Attribute attribute;
  bool same_for_all_faces = false;  // The values are then [3, C], one row for each corner.
  SurfaceWeights weights = SurfaceWeights::kPerspective;
  bool scalar = false;  // Leaves the axis of a single channel out of `image`.
  // What an Antialias after it would give, without a second image in memory. Not with a lens.
  bool antialias = false;
  bool own_face_only = false;

  std::string image;
  std::string slopes;
  std::string alpha;  // Only with `antialias`.
};
OperatorPtr MakeSurface(ProjectedMesh mesh, SurfaceSettings settings);

inline bool HasMipLevels(const TextureMap& map) {
  return map.filter != Filter::kBilinear && map.filter != Filter::kNearest;
}

// The settings that Antialias and EdgeGradient share, apart from the mesh.
struct SilhouetteStage {
  std::string face_id;
  std::vector<ImageAndOutput> images;
  bool own_face_only = false;
  std::string alpha;
};

OperatorPtr MakeAntialias(ProjectedMesh mesh, SilhouetteStage settings);
OperatorPtr MakeEdgeGradient(ProjectedMesh mesh, SilhouetteStage settings);
// It ignores `settings.mesh`.
OperatorPtr MakeSoftMask(ProjectedMesh mesh, SoftMaskSettings settings);

// Writes the packed outputs, from the face ids.
OperatorPtr MakePackRaster(ProjectedMesh mesh, RasterizeSettings names);

// 1 where a face is seen and 0 elsewhere, without a gradient.
OperatorPtr MakeCoverage(std::string face_id, std::string alpha);
void WriteCoverage(Device& device, const int32_t* face_id, int64_t count, float* alpha);

}  // namespace bitraster

#endif  // CORE_MESH_STAGES_H_
