// A rasterized mesh, to which an operator that is made of others adds images of its surface.

#ifndef CORE_MESH_RASTER_STEPS_H_
#define CORE_MESH_RASTER_STEPS_H_

#include "core/mesh/stages.h"

namespace bitraster {

class RasterSteps {
 public:
  // Projects and rasterizes the mesh. An empty `face_id` becomes a temporary.
  RasterSteps(Declaration& plan, const MeshView& view, const RasterOptions& options,
              const std::string& face_id);
  // For face ids that an earlier step gives.
  RasterSteps(Declaration& plan, const MeshView& view, ProjectedMesh mesh, std::string face_id)
      : plan_(plan), view_(view), mesh_(std::move(mesh)), face_id_(std::move(face_id)) {}

  const ProjectedMesh& mesh() const { return mesh_; }
  const std::string& face_id() const { return face_id_; }

  // Each of these adds nothing if no output is named.
  void AddSurface(SurfaceSettings surface);
  void AddBarycentrics(const std::string& image, const std::string& slopes);
  void AddDepth(const std::string& image);
  void AddPosition(const std::string& image);
  void AddToEye(const std::string& image);

  // Adds the step of `options.method` that gives `stage.alpha`. Only antialiasing and edge
  // gradients take images.
  void AddSilhouettes(const SilhouetteOptions& options, SilhouetteStage stage);

 private:
  Declaration& plan_;
  const MeshView& view_;
  ProjectedMesh mesh_;
  std::string face_id_;
  bool screen_affine_ = false;
};

inline bool TakesImages(SilhouetteMethod method) {
  return method == SilhouetteMethod::kAntialias || method == SilhouetteMethod::kEdge;
}

// Adds normals for each face or for each vertex.
Attribute AddNormals(Declaration& plan, const MeshView& view, bool flat);

}  // namespace bitraster

#endif  // CORE_MESH_RASTER_STEPS_H_
