#include "core/mesh/screen_mesh.h"

#include "absl/strings/str_cat.h"

namespace bitraster {

ProjectedMesh ProjectedMesh::Add(Declaration& plan, const MeshView& view) {
  const ImageStack stack = DeclareCamera(plan, view.camera, "vertices", view.vertices);
  plan.Indices(view.faces, 0, plan.size('V'));
  RequireFaceCount(plan, plan.size('F'), stack.views);
  return {.vertices = view.vertices,
          .clip = AddClipPositions(plan, view.camera, view.vertices),
          .faces = view.faces,
          .stack = stack,
          .depth_range = DepthRangeOf(view.camera),
          .lens = RayMapNames::Add(plan, view.camera)};
}

MeshRefs MeshRefs::Declare(Declaration& plan, const ProjectedMesh& mesh) {
  plan.Bind('H', mesh.stack.height);
  plan.Bind('W', mesh.stack.width);
  return {.vertices = plan.Floats("vertices", mesh.vertices, "B?,V,_"),
          .clip = plan.Floats("vertices", mesh.clip, "B,V,4"),
          .faces = plan.Indices("faces", mesh.faces, "F,3", 0, plan.size('V')),
          .stack = mesh.stack,
          .vertex_count = plan.size('V'),
          .face_count = plan.size('F'),
          .lens = RayMapRefs::Declare(plan, mesh.lens)};
}

ScreenMesh ScreenMesh::Of(PerView<Vec4> clip, int vertex_count, const Index3* faces, int face_count,
                          const ImageStack& stack) {
  const Vec2 size{ToFloat(stack.width), ToFloat(stack.height)};
  return {.clip = clip.data,
          .faces = faces,
          .vertex_count = vertex_count,
          .view_stride = static_cast<int>(clip.view_stride),
          .face_count = face_count,
          .stack = stack,
          .half_size = size * 0.5f,
          .half_pixel = {1 / size.x, 1 / size.y}};
}

ScreenMesh MeshRefs::Read(const Context& context) const {
  return ScreenMesh::Of({context.Read<Vec4>(clip), vertex_count}, vertex_count,
                        context.Read<Index3>(faces), face_count, stack);
}

absl::Status CheckFaceCount(int64_t faces, int views) {
  if (faces <= kMaxFaceCount && faces * views <= kMaxElementCount) return absl::OkStatus();
  return absl::ResourceExhaustedError(
      absl::StrCat(faces, " faces in ", views, " views exceed the limits of ", kMaxFaceCount,
                   " faces and ", kMaxElementCount, " in all views"));
}

void RequireFaceCount(Declaration& plan, int64_t faces, int views) {
  const absl::Status fits = CheckFaceCount(faces, views);
  plan.Require(fits.ok(), "faces", fits.message(), fits.code());
}

Ref DeclareAttributeIndices(Declaration& plan, const std::string& field, const Attribute& attribute,
                            const std::string& faces) {
  const bool own = !attribute.indices.empty();
  if (attribute.layout != Layout::kVertex) {
    plan.Require(!own, field + ".indices", "only the vertex layout has indices");
    return {};
  }
  return plan.Indices(
      own ? field + ".indices" : absl::StrCat("faces, as rows of ", field, ".values"),
      own ? attribute.indices : faces, "F,3", 0, plan.size('N'));
}

Ref DeclareFaceIds(Declaration& plan, std::string_view field, std::string_view name) {
  return plan.Indices(field, name, "B,H,W", kNoFace, plan.size('F'));
}

}  // namespace bitraster
