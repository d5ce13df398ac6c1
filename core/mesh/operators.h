// The mesh system's operators. Strings name tensors; the proto file documents each setting.

#ifndef CORE_MESH_OPERATORS_H_
#define CORE_MESH_OPERATORS_H_

#include <optional>
#include <string>
#include <vector>

#include "core/camera/camera.h"

namespace bitraster {

struct MeshView {
  std::string vertices;
  std::string faces;
  Camera camera;
};

struct Attribute {
  enum class Layout : uint8_t {
    kVertex,
    kCorner,
    kFace,
    kSameCorners,  // [3, C], for every face alike. Callers cannot choose it.
  };

  std::string values;
  Layout layout = Layout::kVertex;
  std::string indices;
};

enum class Cull : uint8_t { kNone, kBack, kFront };

struct RasterOptions {
  Cull cull = Cull::kNone;
  int64_t subpixel_bits = 8;
  bool screen_affine = false;
  std::string peel;
};

struct SoftMaskOptions {
  float sharpness = 7000;
  float reach = 0.02f;
  int64_t max_faces = 0;
};

struct SilhouetteOptions {
  enum class Method : uint8_t { kAntialias, kEdge, kSoft, kNone };

  Method method = Method::kAntialias;
  bool own_face_only = false;
  SoftMaskOptions soft;
};

struct TextureMap {
  enum class Filter : uint8_t { kTrilinear, kBilinear, kNearest, kOneLevel };
  enum class Boundary : uint8_t { kWrap, kClamp, kZero, kCube };

  std::string texels;
  Filter filter = Filter::kTrilinear;
  Boundary boundary = Boundary::kWrap;
  std::string usage;
  int64_t max_level = INT32_MAX;

  bool has_levels() const { return filter == Filter::kTrilinear || filter == Filter::kOneLevel; }
};

struct Lighting {
  std::string ambient;
  std::string directions;
  std::string colors;
  std::string specular;
  std::string shininess;
  std::string harmonics;
  bool two_sided = false;
};

struct ImageAndOutput {
  std::string image;
  std::string output;
};

struct RenderMeshSettings {
  MeshView mesh;
  RasterOptions raster;
  SilhouetteOptions silhouette;
  Attribute attributes;
  Attribute uv;
  std::vector<TextureMap> textures;
  std::string face_materials;
  Attribute normals;
  bool flat_shading = false;
  std::optional<Lighting> lighting;
  std::string background;

  std::string color;
  std::string alpha;
  std::string depth;
  std::string face_id;
  std::string barycentrics;
  std::string normal;
  std::string position;
};

struct RasterizeSettings {
  MeshView mesh;
  RasterOptions raster;

  std::string face_id;
  std::string barycentrics;
  std::string barycentric_slopes;
  std::string depth;
  std::string packed;
  std::string packed_slopes;
};

struct InterpolateSettings {
  Attribute attribute;
  std::string faces;
  std::string face_id;
  std::string barycentrics;
  std::string barycentric_slopes;

  std::string image;
  std::string slopes;

  std::optional<MeshView> mesh;
};

struct TextureSettings {
  std::vector<TextureMap> textures;
  std::string uv;
  std::string uv_slopes;
  std::string face_id;
  std::string face_materials;

  std::string image;
};

// For Antialias and EdgeGradient.
struct SilhouetteStage {
  MeshView mesh;
  std::string face_id;
  std::vector<ImageAndOutput> images;
  bool own_face_only = false;

  std::string alpha;

  bool owns_images = false;   // They are temporaries that nothing else reads.
  bool covered_only = false;  // Nothing reads their gradients where there is no face.
};

struct AntialiasSettings : SilhouetteStage {};
struct EdgeGradientSettings : SilhouetteStage {};

struct SoftMaskSettings {
  MeshView mesh;
  std::string face_id;
  SoftMaskOptions options;

  std::string mask;
};

struct NormalsSettings {
  std::string vertices;
  std::string faces;

  std::string vertex_normals;
  std::string face_normals;
};

struct ShadeSettings {
  std::string albedo;
  std::string normal;
  std::string to_eye;
  Lighting lighting;

  std::string image;
};

struct CompositeSettings {
  std::string image;
  std::string face_id;
  std::string background;

  std::string output;
};

OperatorPtr MakeOperator(RenderMeshSettings settings);
OperatorPtr MakeOperator(RasterizeSettings settings);
OperatorPtr MakeOperator(InterpolateSettings settings);
OperatorPtr MakeOperator(TextureSettings settings);
OperatorPtr MakeOperator(AntialiasSettings settings);
OperatorPtr MakeOperator(EdgeGradientSettings settings);
OperatorPtr MakeOperator(SoftMaskSettings settings);
OperatorPtr MakeOperator(NormalsSettings settings);
OperatorPtr MakeOperator(ShadeSettings settings);
OperatorPtr MakeOperator(CompositeSettings settings);

}  // namespace bitraster

#endif  // CORE_MESH_OPERATORS_H_
