// Faces whose indices nobody has checked, as the packed operators take them.

#ifndef CORE_MESH_PACKED_GUARDED_FACES_H_
#define CORE_MESH_PACKED_GUARDED_FACES_H_

#include "core/mesh/screen_mesh.h"

namespace bitraster {

// The rows of a tensor that a face's corners use, where neither ids nor indices can be trusted.
struct GuardedFaces {
  const Index3* table;
  int face_count;
  int row_count;

  // Whether `face`, which exists or is kNoFace, has three rows.
  BR_HD bool Find(int face, Index3& rows) const {
    if (face == kNoFace) return false;
    rows = table[face];
    return AllBelow(rows, row_count);
  }
};

// A mesh as a packed operator's inputs: [B?, V, C] rows, and faces that index them.
struct PackedMeshRefs {
  // Binds V and F.
  static PackedMeshRefs Declare(Declaration& plan, const TensorName<Role::kFloatInput>& rows,
                                const TensorName<Role::kIndexInput>& faces, bool skip_bad_faces) {
    PackedMeshRefs refs{.rows = plan.Floats(rows)};
    refs.faces = skip_bad_faces ? plan.AnyIndices(faces) : plan.Indices(faces, 0, plan.size('V'));
    if (skip_bad_faces) {
      plan.TakesAnyRowCount(refs.rows);
      plan.TakesAnyRowCount(refs.faces);
    }
    plan.SumsGradientOf(refs.rows);
    return refs;
  }

  GuardedFaces ReadFaces(const Context& context) const {
    return {context.Read<Index3>(faces), static_cast<int>(context.shape(faces)[0]),
            static_cast<int>(context.shape(rows).end()[-2])};
  }

  template <typename T>
  PerView<T> ReadRows(const Context& context) const {
    const Shape& shape = context.shape(rows);
    const int64_t view_size = shape.size() == 3 && shape[0] > 1 ? shape[1] * shape[2] : 0;
    return {context.Read<T>(rows), view_size * int64_t{sizeof(float)} / int64_t{sizeof(T)}};
  }

  // For rows that are clip positions.
  ScreenMesh ReadMesh(const Context& context, const ImageStack& stack) const {
    const GuardedFaces guarded = ReadFaces(context);
    return ScreenMesh::Of(ReadRows<Vec4>(context), guarded.row_count, guarded.table,
                          guarded.face_count, stack);
  }

  Ref rows, faces;
};

}  // namespace bitraster

#endif  // CORE_MESH_PACKED_GUARDED_FACES_H_
