#include "core/distance/primitives.h"

namespace bitraster {

PrimitiveRefs PrimitiveRefs::Declare(Declaration& plan, const std::string& field,
                                     const Primitives& primitives) {
  PrimitiveRefs refs{plan.Floats(field + ".vertices", primitives.vertices, "_,3")};
  if (!plan.ok()) return refs;
  const int64_t vertex_count = plan.shape(refs.vertices)[0];
  Shape shape{vertex_count, 1};
  if (!primitives.indices.empty()) {
    refs.indices = plan.Indices(field + ".indices", primitives.indices, "_,_", 0, vertex_count);
    if (!plan.ok()) return refs;
    shape = plan.shape(refs.indices);
    plan.Require(shape[1] >= 1 && shape[1] <= 3, field + ".indices", "must have 1, 2 or 3 columns");
  }
  int64_t elements = 1;
  if (!primitives.first.empty()) {
    refs.first = plan.Indices(field + ".first", primitives.first, "B", 0, shape[0] + 1);
    elements = plan.size('B');
  }
  plan.Require(elements >= 1 && elements <= kMaxViews, field + ".first",
               absl::StrCat("must have 1 to ", kMaxViews, " elements"));
  plan.Require(shape[0] <= kMaxSumTerms / 4, field, "exceed the limit of 2^29",
               absl::StatusCode::kResourceExhausted);
  refs.sizes = {static_cast<int>(shape[0]), static_cast<int>(shape[1]), static_cast<int>(elements)};
  refs.guard = plan.ElementGuard(field + ".first", refs.first,
                                 "is out of order: they start at 0, and never fall");
  plan.Scratch(Sum::kSizePerElement * 3 * vertex_count);
  return refs;
}

PrimitiveList PrimitiveRefs::Read(const Context& context) const {
  return {sizes.count,
          sizes.corners,
          sizes.elements,
          context.Read<Vec3>(vertices),
          context.Read<int32_t>(indices),
          context.Read<int32_t>(first)};
}

PrimitiveList PrimitiveRefs::ReadChecked(const Context& context) const {
  const auto* starts = context.Read<int32_t>(first);
  uint32_t* word = context.guard(guard);
  ParallelFor(context.device(), "check_batch", first.exists() ? sizes.elements : 0,
              [=] BR_LAMBDA(int64_t i) {
                if (i == 0 ? starts[0] != 0 : starts[i] < starts[i - 1]) RaiseAt(word, i);
              });
  return Read(context);
}

}  // namespace bitraster
