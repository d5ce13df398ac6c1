#include "bitraster/v1/mesh.pb.h"
#include "core/mesh/operators.h"
#include "server/systems/registration.h"

namespace bitraster {
namespace {

MeshView Convert(const v1::MeshView& m) {
  return {m.vertices(), m.faces(), ConvertCamera(m.camera())};
}

Attribute Convert(const v1::Attribute& m) {
  return {m.values(), FromEnum<Attribute::Layout>(m.layout()), m.indices()};
}

RasterOptions Convert(const v1::RasterOptions& m) {
  RasterOptions options{
      .cull = FromEnum<Cull>(m.cull()), .screen_affine = m.screen_affine(), .peel = m.peel()};
  if (m.has_subpixel_bits()) options.subpixel_bits = m.subpixel_bits();
  return options;
}

SoftMaskOptions Convert(const v1::SoftMaskOptions& m) {
  SoftMaskOptions options{.max_faces = m.max_faces()};
  if (m.has_sharpness()) options.sharpness = m.sharpness();
  if (m.has_reach()) options.reach = m.reach();
  return options;
}

SilhouetteOptions Convert(const v1::SilhouetteOptions& m) {
  return {FromEnum<SilhouetteOptions::Method>(m.method()), m.own_face_only(), Convert(m.soft())};
}

TextureMap Convert(const v1::TextureMap& m) {
  return {m.texels(), FromEnum<TextureMap::Filter>(m.filter()),
          FromEnum<TextureMap::Boundary>(m.boundary()), m.usage(),
          m.has_max_level() ? m.max_level() : TextureMap{}.max_level};
}

Lighting Convert(const v1::Lighting& m) {
  return {.ambient = m.ambient(),
          .directions = m.directions(),
          .colors = m.colors(),
          .specular = m.specular(),
          .shininess = m.shininess(),
          .harmonics = m.harmonics(),
          .two_sided = m.two_sided()};
}

ImageAndOutput Convert(const v1::ImageAndOutput& m) { return {m.image(), m.output()}; }

template <typename Message>
auto Convert(const google::protobuf::RepeatedPtrField<Message>& messages) {
  std::vector<decltype(Convert(messages[0]))> converted;
  converted.reserve(messages.size());
  for (const Message& message : messages) converted.push_back(Convert(message));
  return converted;
}

RenderMeshSettings Convert(const v1::RenderMesh& m) {
  return {.mesh = Convert(m.mesh()),
          .raster = Convert(m.raster()),
          .silhouette = Convert(m.silhouette()),
          .attributes = Convert(m.attributes()),
          .uv = Convert(m.uv()),
          .textures = Convert(m.textures()),
          .face_materials = m.face_materials(),
          .normals = Convert(m.normals()),
          .flat_shading = m.flat_shading(),
          .lighting = m.has_lighting() ? std::optional(Convert(m.lighting())) : std::nullopt,
          .background = m.background(),
          .color = m.color(),
          .alpha = m.alpha(),
          .depth = m.depth(),
          .face_id = m.face_id(),
          .barycentrics = m.barycentrics(),
          .normal = m.normal(),
          .position = m.position()};
}

RasterizeSettings Convert(const v1::Rasterize& m) {
  return {Convert(m.mesh()),      Convert(m.raster()), m.face_id(), m.barycentrics(),
          m.barycentric_slopes(), m.depth(),           m.packed(),  m.packed_slopes()};
}

InterpolateSettings Convert(const v1::Interpolate& m) {
  return {Convert(m.attribute()),
          m.faces(),
          m.face_id(),
          m.barycentrics(),
          m.barycentric_slopes(),
          m.image(),
          m.slopes(),
          m.has_mesh() ? std::optional(Convert(m.mesh())) : std::nullopt};
}

TextureSettings Convert(const v1::Texture& m) {
  return {Convert(m.textures()), m.uv(), m.uv_slopes(), m.face_id(), m.face_materials(), m.image()};
}

template <typename Message>
SilhouetteStage ConvertStage(const Message& m) {
  return {Convert(m.mesh()), m.face_id(), Convert(m.images()), m.own_face_only(), m.alpha()};
}
AntialiasSettings Convert(const v1::Antialias& m) { return {ConvertStage(m)}; }
EdgeGradientSettings Convert(const v1::EdgeGradient& m) { return {ConvertStage(m)}; }

SoftMaskSettings Convert(const v1::SoftMask& m) {
  return {Convert(m.mesh()), m.face_id(), Convert(m.soft()), m.mask()};
}

NormalsSettings Convert(const v1::Normals& m) {
  return {m.vertices(), m.faces(), m.vertex_normals(), m.face_normals()};
}

ShadeSettings Convert(const v1::Shade& m) {
  return {m.albedo(), m.normal(), m.to_eye(), Convert(m.lighting()), m.image()};
}

CompositeSettings Convert(const v1::Composite& m) {
  return {m.image(), m.face_id(), m.background(), m.output()};
}

BR_REGISTER_OPERATORS(kMeshOperators, v1::RenderMesh, v1::Rasterize, v1::Interpolate, v1::Texture,
                      v1::Antialias, v1::EdgeGradient, v1::SoftMask, v1::Normals, v1::Shade,
                      v1::Composite);

}  // namespace
}  // namespace bitraster
