#include "core/mesh/silhouette/silhouettes.h"
#include "core/parallel/loops.h"

namespace bitraster {
namespace {

struct WriteWindings {
  ScreenMesh mesh;
  uint8_t* windings;

  BR_HD void operator()(int view, int face) const {
#ifndef __CUDA_ARCH__
    constexpr int kAhead = 16;
    mesh.PrefetchCorners(view, mesh.faces[Min(face + kAhead, mesh.face_count - 1)]);
#endif
    windings[view * mesh.face_count + face] = WindingOf(mesh.CornersOf(view, face)) ? 1 : 0;
  }
};

}  // namespace

int64_t FoundSilhouettes::Size(const MeshRefs& mesh) {
  const int64_t tables = mesh.vertices.view_stride == 0 ? 1 : mesh.stack.views;
  return mesh.face_view_count() + FoundAdjacency::kSizePerHalfEdge * 3 * mesh.face_count * tables;
}

FoundSilhouettes::FoundSilhouettes(const Context& context, const MeshRefs& mesh,
                                   const int32_t* face_id, bool own_face_only)
    : adjacency_(context.device(), context.tensor(mesh.faces)),
      windings_(context.device().Allocate<uint8_t>(mesh.face_view_count())) {
  Device& device = context.device();
  if (!own_face_only) {
    adjacency_.JoinSeams(device, context.ReadPerView(mesh.vertices),
                         static_cast<int>(context.shape(mesh.vertices).back()), mesh.stack.views);
  }
  silhouettes_ = {mesh.Read(context), adjacency_.get(), windings_.get(), face_id, own_face_only};
  ParallelForViews(device, "windings", mesh.stack.views, mesh.face_count,
                   WriteWindings{silhouettes_.mesh, windings_.get()});
}

}  // namespace bitraster
