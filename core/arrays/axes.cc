#include "core/arrays/axes.h"

#include <algorithm>
#include <bit>

#include "absl/strings/str_cat.h"

namespace bitraster {

IndexMap::IndexMap(const Shape& shape, const Shape& strides) : outer_stride_(0) {
  if (ElementCount(shape) == 0) return;
  int64_t outer_size = 1;
  for (int64_t axis = std::ssize(shape) - 1; axis >= 0; --axis) {
    if (shape[axis] == 1) continue;
    if (outer_size > 1 && strides[axis] == outer_size * outer_stride_) {
      outer_size *= shape[axis];
      continue;
    }
    if (outer_size > 1) {
      // Exact for every index below 2^31.
      const int shift = 31 + static_cast<int>(std::bit_width<uint64_t>(outer_size - 1));
      sizes_[inner_count_] = outer_size;
      multipliers_[inner_count_] = DivideRoundingUp(int64_t{1} << shift, outer_size);
      shifts_[inner_count_] = shift;
      strides_[inner_count_++] = outer_stride_;
    }
    outer_size = shape[axis];
    outer_stride_ = static_cast<int>(strides[axis]);
  }
}

Shape StridesOf(const Shape& shape) {
  Shape strides(shape.size(), 1);
  for (int64_t axis = std::ssize(shape) - 2; axis >= 0; --axis)
    strides[axis] = strides[axis + 1] * std::max<int64_t>(shape[axis + 1], 1);
  return strides;
}

Shape BroadcastStrides(const Shape& shape, size_t rank) {
  Shape strides = StridesOf(shape);
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] == 1) strides[axis] = 0;
  }
  strides.insert(strides.begin(), rank - shape.size(), 0);
  return strides;
}

std::optional<Shape> BroadcastShapes(const Shape& a, const Shape& b) {
  if (a.size() < b.size()) return BroadcastShapes(b, a);
  Shape both = a;
  for (size_t axis = 0; axis < b.size(); ++axis) {
    int64_t& size = both[a.size() - b.size() + axis];
    if (size == 1) size = b[axis];
    if (b[axis] != 1 && b[axis] != size) return std::nullopt;
  }
  return both;
}

AxisSet RepeatedAxes(const Shape& shape, const Shape& broadcast) {
  AxisSet repeated;
  for (const int64_t stride : BroadcastStrides(shape, broadcast.size()))
    repeated.push_back(stride == 0);
  return repeated;
}

Shape Select(const Shape& items, const AxisSet& axes, bool flag) {
  Shape selected;
  for (size_t axis = 0; axis < items.size(); ++axis) {
    if (axes[axis] == flag) selected.push_back(items[axis]);
  }
  return selected;
}

int DeclareAxis(Declaration& plan, std::string_view field, int64_t axis, const Shape& shape) {
  const int64_t rank = std::ssize(shape);
  if (axis >= -rank && axis < rank) return static_cast<int>(axis < 0 ? axis + rank : axis);
  plan.Require(false, field, absl::StrCat("shape ", FormatShape(shape), " has no axis ", axis));
  return 0;
}

}  // namespace bitraster
