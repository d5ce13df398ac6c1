#include "core/mesh/raster_steps.h"

#include "core/arrays/constant.h"
#include "core/geometry/normals.h"

namespace bitraster {

RasterSteps::RasterSteps(Declaration& plan, const MeshView& view, const RasterOptions& options,
                         const std::string& face_id)
    : plan_(plan),
      view_(view),
      mesh_(ProjectedMesh::Add(plan, view)),
      face_id_(face_id.empty() ? plan.Temporary("face_id") : face_id),
      screen_affine_(options.screen_affine) {
  plan.Add(MakeVisibility(mesh_, {.options = options, .face_id = face_id_}));
}

void RasterSteps::AddSurface(SurfaceSettings surface) {
  if (surface.image.empty() && surface.slopes.empty()) return;
  surface.face_id = face_id_;
  if (screen_affine_ && surface.weights == SurfaceWeights::kPerspective) {
    surface.weights = SurfaceWeights::kScreenAffine;
  }
  plan_.Add(MakeSurface(mesh_, std::move(surface)));
}

void RasterSteps::AddBarycentrics(const std::string& image, const std::string& slopes) {
  if (image.empty() && slopes.empty()) return;
  const Attribute identity{AddConstant(plan_, {3, 3}, {1, 0, 0, 0, 1, 0, 0, 0, 1}),
                           Layout::kCorner};
  AddSurface({.field = "barycentrics",
              .attribute = identity,
              .same_for_all_faces = true,
              .image = image,
              .slopes = slopes});
}

void RasterSteps::AddDepth(const std::string& image) {
  if (image.empty()) return;
  const Attribute depths{AddDepths(plan_, view_.camera, view_.vertices)};
  AddSurface({.field = "depth",
              .attribute = depths,
              .weights = SurfaceWeights::kOnRay,
              .scalar = true,
              .image = image});
}

void RasterSteps::AddPosition(const std::string& image) {
  AddSurface({.field = "vertices",
              .attribute = {view_.vertices},
              .weights = SurfaceWeights::kOnRay,
              .image = image});
}

void RasterSteps::AddToEye(const std::string& image) {
  if (image.empty()) return;
  const Attribute vectors{AddVectorsToEye(plan_, view_.camera, view_.vertices)};
  AddSurface(
      {.field = "to_eye", .attribute = vectors, .weights = SurfaceWeights::kOnRay, .image = image});
}

void RasterSteps::AddSilhouettes(const SilhouetteOptions& options, SilhouetteStage stage) {
  stage.face_id = face_id_;
  stage.own_face_only = options.own_face_only;
  switch (options.method) {
    case SilhouetteMethod::kAntialias:
      return plan_.Add(MakeAntialias(mesh_, std::move(stage)));
    case SilhouetteMethod::kEdge:
      return plan_.Add(MakeEdgeGradient(mesh_, std::move(stage)));
    case SilhouetteMethod::kSoft:
      return plan_.Add(
          MakeSoftMask(mesh_, {.face_id = face_id_, .soft = options.soft, .mask = stage.alpha}));
    case SilhouetteMethod::kNone:
      return plan_.Add(MakeCoverage(face_id_, stage.alpha));
  }
}

Attribute AddNormals(Declaration& plan, const MeshView& view, bool flat) {
  NormalsTensors computed{view.vertices, view.faces};
  Attribute normals{plan.Temporary("normals"), flat ? Layout::kFace : Layout::kVertex};
  (flat ? computed.face_normals : computed.vertex_normals) = normals.values;
  plan.Add(MakeNormals(computed));
  return normals;
}

}  // namespace bitraster
