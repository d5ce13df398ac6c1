// Shapes and axes as NumPy treats them, and the map from an element's index to its place in memory.

#ifndef CORE_ARRAYS_AXES_H_
#define CORE_ARRAYS_AXES_H_

#include <optional>
#include <vector>

#include "core/numerics/scalar.h"
#include "core/pipeline/declaration.h"

namespace bitraster {

// Takes the row-major index of an element of some shape to the sum of its coordinates times their
// strides. It can slice, transpose and broadcast.
class IndexMap {
 public:
  // The identity.
  IndexMap() = default;
  // `shape` is a tensor's, and every sum fits in an int.
  IndexMap(const Shape& shape, const Shape& strides);

  BR_HD bool is_linear() const { return inner_count_ == 0; }
  BR_HD bool is_identity() const { return is_linear() && outer_stride_ == 1; }
  BR_HD bool is_constant() const { return is_linear() && outer_stride_ == 0; }
  // From the place of the first element to that of the second.
  BR_HD int first_step() const { return is_linear() ? outer_stride_ : strides_[0]; }

  BR_HD int operator()(int index) const {
    auto rest = static_cast<uint32_t>(index);
    int offset = 0;
    BR_UNROLL  // Or a kernel may copy the arrays to index them.
        for (int axis = 0; axis < kMaxInner; ++axis) {
      if (axis == inner_count_) break;
      const auto outer =
          static_cast<uint32_t>(uint64_t{rest} * multipliers_[axis] >> shifts_[axis]);
      offset += static_cast<int>(rest - outer * sizes_[axis]) * strides_[axis];
      rest = outer;
    }
    return offset + static_cast<int>(rest) * outer_stride_;
  }

 private:
  static constexpr int kMaxInner = kMaxRank - 1;

  // Axes that follow each other in memory are merged. The arrays have all but the outermost, from
  // the last axis on. A product and a shift divide by a size (Granlund and Montgomery 1994).
  uint32_t sizes_[kMaxInner] = {};
  uint32_t multipliers_[kMaxInner] = {};
  int strides_[kMaxInner] = {};
  int outer_stride_ = 1;
  uint8_t shifts_[kMaxInner] = {};
  uint8_t inner_count_ = 0;
};

// Of a packed array. An empty axis counts as one of size 1.
Shape StridesOf(const Shape& shape);
// Those that repeat a packed array over `rank` axes: 0 on each that it lacks or has size 1 on.
Shape BroadcastStrides(const Shape& shape, size_t rank);
// Nothing if they do not broadcast.
std::optional<Shape> BroadcastShapes(const Shape& a, const Shape& b);

// A flag for each axis.
using AxisSet = std::vector<bool>;
// The axes of `broadcast` along which an array of `shape` is repeated.
AxisSet RepeatedAxes(const Shape& shape, const Shape& broadcast);
// The items whose flags equal `flag`.
Shape Select(const Shape& items, const AxisSet& axes, bool flag);

// Counts a caller's axis from 0. If `shape` has no such axis, it refuses the plan.
int DeclareAxis(Declaration& plan, std::string_view field, int64_t axis, const Shape& shape);

}  // namespace bitraster

#endif  // CORE_ARRAYS_AXES_H_
