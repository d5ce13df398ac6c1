// What the two stages that give images a silhouette gradient declare alike.

#ifndef CORE_MESH_SILHOUETTE_SILHOUETTE_STAGE_H_
#define CORE_MESH_SILHOUETTE_SILHOUETTE_STAGE_H_

#include <vector>

#include "absl/strings/str_cat.h"
#include "core/mesh/stages.h"

namespace bitraster {

struct SilhouetteStageRefs {
  struct Image {
    Ref input, output;
    int channels;
  };

  static SilhouetteStageRefs Declare(Declaration& plan, const ProjectedMesh& projected,
                                     const SilhouetteStage& settings) {
    SilhouetteStageRefs refs{.mesh = MeshRefs::Declare(plan, projected),
                             .face_id = DeclareFaceIds(plan, "face_id", settings.face_id)};
    for (const auto& [image, output] : settings.images) {
      const std::string field = absl::StrCat("images[", refs.images.size(), "]");
      const Ref input = plan.Floats(field + ".image", image, "B,H,W,_");
      if (!plan.ok()) return refs;
      const Shape shape = plan.shape(input);
      refs.images.push_back({input,
                             plan.Output(field + ".output", output, shape,
                                         {input, refs.mesh.clip, refs.mesh.lens.rays}),
                             static_cast<int>(shape.back())});
    }
    refs.alpha = plan.Output("alpha", settings.alpha, refs.mesh.stack.shape(),
                             {refs.mesh.clip, refs.mesh.lens.rays});
    plan.Scratch(refs.mesh.SumSize());
    return refs;
  }

  MeshRefs mesh;
  Ref face_id;
  std::vector<Image> images;
  Ref alpha;
};

}  // namespace bitraster

#endif  // CORE_MESH_SILHOUETTE_SILHOUETTE_STAGE_H_
