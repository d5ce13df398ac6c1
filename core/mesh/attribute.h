// Values at the corners of faces, in any layout. For .cu files only.

#ifndef CORE_MESH_ATTRIBUTE_H_
#define CORE_MESH_ATTRIBUTE_H_

#include "absl/strings/str_cat.h"
#include "core/mesh/face_sums.h"

namespace bitraster {

// The three rows of an attribute that one face uses.
struct CornerRows {
  Vector3<const float*> rows;

  BR_HD Vec3 operator[](int channel) const {
    return {LoadConstant(rows.x + channel), LoadConstant(rows.y + channel),
            LoadConstant(rows.z + channel)};
  }

  // Zeros past the last channel.
  template <int kCount>
  BR_HD Columns<kCount> Load(ChannelGroup group) const {
    Columns<kCount> values;
    BR_UNROLL
    for (int c = 0; c < kCount; ++c)
      values[c] = c < group.count() ? (*this)[group.first + c] : Vec3{};
    return values;
  }
};

struct AttributeView {
  PerView<float> values;
  const Index3* indices;  // If null, corner k of face f has row f * face_step + k * corner_step.
  int face_step;
  int corner_step;
  int channels;

  BR_HD Index3 RowIndices(int face) const {
    if (indices != nullptr) return indices[face];
    const int first = face * face_step;
    return {first, first + corner_step, first + 2 * corner_step};
  }

  BR_HD CornerRows At(int view, int face) const {
    const Index3 first = RowIndices(face) * channels;
    return {{values[view] + first.x, values[view] + first.y, values[view] + first.z}};
  }
};

struct AttributeRefs {
  // Needs F, and binds C. Without indices of its own, a vertex attribute uses those of `faces`.
  static AttributeRefs Declare(Declaration& plan, const std::string& field,
                               const Attribute& attribute, const std::string& faces) {
    constexpr const char* kPatterns[] = {"B?,N,C", "B?,F,3,C", "B?,F,C", "3,C"};
    AttributeRefs refs{.layout = attribute.layout};
    refs.values = plan.Floats(field + ".values", attribute.values,
                              kPatterns[static_cast<int>(attribute.layout)]);
    refs.channels = plan.size('C');
    if (attribute.layout == Attribute::Layout::kVertex) {
      const bool own = !attribute.indices.empty();
      refs.indices = plan.Indices(
          own ? field + ".indices" : absl::StrCat("faces, as rows of ", field, ".values"),
          own ? attribute.indices : faces, "F,3", 0, plan.size('N'));
    } else {
      plan.Require(attribute.indices.empty(), field + ".indices",
                   "only the vertex layout has indices");
    }
    plan.Scratch(Sum::kSizePerElement * ElementCount(plan.shape(refs.values)));
    return refs;
  }

  AttributeView Read(const Context& context) const {
    const bool by_face = layout == Attribute::Layout::kFace;
    return {.values = context.ReadPerView(values),
            .indices = context.Read<Index3>(indices),
            .face_step = layout == Attribute::Layout::kCorner ? 3 : (by_face ? 1 : 0),
            .corner_step = by_face ? 0 : 1,
            .channels = channels};
  }

  Ref values, indices;
  Attribute::Layout layout = Attribute::Layout::kVertex;
  int channels = 0;
};

// Three destinations of a sum: one column of a face.
struct CornerDestinations {
  SumSlot slot;
  int64_t first;
  Index3 rows;
  int row_size;

  BR_HD static CornerDestinations OfAttribute(const AttributeView& attribute, SumSlot slot,
                                              int view, int face, int channel) {
    return {slot, view * attribute.values.view_stride + channel, attribute.RowIndices(face),
            attribute.channels};
  }
  // `coordinate` counts x, y, z, w.
  BR_HD static CornerDestinations OfClip(const ScreenMesh& mesh, SumSlot slot, int view, int face,
                                         int coordinate) {
    return {slot, mesh.GradientIndex(view, 0) + coordinate, mesh.faces[face], 4};
  }

  BR_HD void Send(const SumSink& sink, Vec3 totals) const {
    const int64_t elements[3] = {first + int64_t{rows.x} * row_size,
                                 first + int64_t{rows.y} * row_size,
                                 first + int64_t{rows.z} * row_size};
    const float terms[3] = {totals.x, totals.y, totals.z};
    sink.AddSeveral(slot, elements, terms);
  }
};

}  // namespace bitraster

#endif  // CORE_MESH_ATTRIBUTE_H_
