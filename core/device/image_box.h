// A rectangle of pixels.

#ifndef CORE_DEVICE_IMAGE_BOX_H_
#define CORE_DEVICE_IMAGE_BOX_H_

#include "core/device/image_stack.h"
#include "core/numerics/vector.h"

namespace bitraster {

// Its right and its bottom are excluded.
struct alignas(8) ImageBox {
  int16_t left, top, right, bottom;

  BR_HD static ImageBox Of(int left, int top, int right, int bottom) {
    return {static_cast<int16_t>(left), static_cast<int16_t>(top), static_cast<int16_t>(right),
            static_cast<int16_t>(bottom)};
  }

  // The pixels whose centres lie from `low` to `high`, with a little to spare for rounding.
  BR_HD static ImageBox Between(const ImageStack& stack, Vec2 low, Vec2 high) {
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
  BR_HD int area() const { return right <= left || bottom <= top ? 0 : width() * (bottom - top); }

  BR_HD ImageBox Within(ImageBox other) const {
    return {Max(left, other.left), Max(top, other.top), Min(right, other.right),
            Min(bottom, other.bottom)};
  }
};

}  // namespace bitraster

#endif  // CORE_DEVICE_IMAGE_BOX_H_
