// Rectangles of pixels.

#ifndef CORE_PARALLEL_IMAGE_BOX_H_
#define CORE_PARALLEL_IMAGE_BOX_H_

#include "core/device/image_stack.h"
#include "core/numerics/vector.h"

namespace bitraster {

// Columns [left, right) of rows [top, bottom).
template <typename Int>
struct alignas(8) BoxOf {
  Int left, top, right, bottom;

  BR_HD static BoxOf Of(int left, int top, int right, int bottom) {
    return {static_cast<Int>(left), static_cast<Int>(top), static_cast<Int>(right),
            static_cast<Int>(bottom)};
  }

  // The pixels whose centres lie from `low` to `high`, with a little to spare for rounding.
  BR_HD static BoxOf Between(const ImageStack& stack, Vec2 low, Vec2 high) {
    constexpr float kSlack = 1.0f / 64;
    const auto first = [](float x, int size) {
      return Clamp(ToInt(Ceil(x - (0.5f + kSlack))), 0, size);
    };
    const auto end = [](float x, int size) {
      return Clamp(ToInt(Floor(x + (0.5f + kSlack))), 0, size);
    };
    return Of(first(low.x, stack.width), first(low.y, stack.height), end(high.x, stack.width),
              end(high.y, stack.height));
  }

  BR_HD int width() const { return right - left; }
  BR_HD int height() const { return bottom - top; }
  BR_HD bool empty() const { return right <= left || bottom <= top; }
  BR_HD int area() const { return empty() ? 0 : width() * height(); }

  BR_HD BoxOf Within(BoxOf other) const {
    return {Max(left, other.left), Max(top, other.top), Min(right, other.right),
            Min(bottom, other.bottom)};
  }
  BR_HD BoxOf Within(const ImageStack& stack) const {
    return Within(Of(0, 0, stack.width, stack.height));
  }
};

// It may reach far outside the image.
using Box = BoxOf<int>;
// Within the image, and half the size, for lists in memory.
using ImageBox = BoxOf<int16_t>;

}  // namespace bitraster

#endif  // CORE_PARALLEL_IMAGE_BOX_H_
