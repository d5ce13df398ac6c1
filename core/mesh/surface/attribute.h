// Values at the corners of faces, in any layout. For .cu files only.

#ifndef CORE_MESH_SURFACE_ATTRIBUTE_H_
#define CORE_MESH_SURFACE_ATTRIBUTE_H_

#include "core/mesh/surface/corner_sums.h"

namespace bitraster {

// The three rows of an attribute that one face uses.
struct CornerRows {
  Vector3<const float*> rows;

  BR_HD Vec3 operator[](int channel) const {
    return {LoadConstant(rows.x + channel), LoadConstant(rows.y + channel),
            LoadConstant(rows.z + channel)};
  }
};

struct AttributeView {
  PerView<float> values;
  CornerIndices rows;
  int channels;

  // Its gradient, from one channel on.
  CornerTensor Gradient(SumSlot slot, int first) const {
    return {rows, slot.wanted() ? SumSlot{slot.first + first} : slot, values.view_stride / channels,
            channels};
  }

  // From `first_channel` on.
  BR_HD CornerRows At(int view, int face, int first_channel = 0) const {
    return RowsAt(view, rows[face], first_channel);
  }
  BR_HD CornerRows RowsAt(int view, Index3 indices, int first_channel = 0) const {
    // A tensor has fewer than 2^31 elements, and a GPU's 64-bit arithmetic takes twice as long.
    const int first = view * static_cast<int>(values.view_stride) + first_channel;
    const auto row = [&](int index) { return values.data + (first + index * channels); };
    return {{row(indices.x), row(indices.y), row(indices.z)}};
  }
};

struct AttributeRefs {
  // Needs F, and binds C. Without indices of its own, a vertex attribute uses those of `faces`.
  static AttributeRefs Declare(Declaration& plan, const std::string& field,
                               const Attribute& attribute, const std::string& faces,
                               bool same_for_all_faces = false) {
    constexpr const char* kPatterns[] = {"B?,N,C", "B?,F,3,C", "B?,F,C"};
    AttributeRefs refs{.layout = attribute.layout, .same_for_all_faces = same_for_all_faces};
    refs.values =
        plan.Floats(field + ".values", attribute.values,
                    same_for_all_faces ? "3,C" : kPatterns[static_cast<int>(attribute.layout)]);
    refs.channels = plan.size('C');
    refs.indices = DeclareAttributeIndices(plan, field, attribute, faces);
    plan.Scratch(Sum::kSizePerElement * ElementCount(plan.shape(refs.values)));
    return refs;
  }

  // For an operator with several attributes, whose rows and channels need not agree.
  static AttributeRefs DeclareAnother(Declaration& plan, const std::string& field,
                                      const Attribute& attribute, const std::string& faces) {
    plan.Unbind('N');
    plan.Unbind('C');
    return Declare(plan, field, attribute, faces);
  }

  AttributeView Read(const Context& context) const {
    const bool by_face = layout == Layout::kFace;
    return {.values = context.ReadPerView(values),
            .rows = {.table = context.Read<Index3>(indices),
                     .face_step =
                         same_for_all_faces || layout == Layout::kVertex ? 0 : (by_face ? 1 : 3),
                     .corner_step = by_face ? 0 : 1},
            .channels = channels};
  }

  Ref values, indices;
  Layout layout = Layout::kVertex;
  bool same_for_all_faces = false;
  int channels = 0;
};

}  // namespace bitraster

#endif  // CORE_MESH_SURFACE_ATTRIBUTE_H_
