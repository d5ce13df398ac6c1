// Images of one size, one for each view.

#ifndef CORE_DEVICE_IMAGE_STACK_H_
#define CORE_DEVICE_IMAGE_STACK_H_

#include "core/device/tensor.h"

namespace bitraster {

inline constexpr int64_t kMaxViews = 65535;      // The height of a CUDA grid.
inline constexpr int64_t kMaxImageSide = 16384;  // Keeps edge functions exact.
// In one stack. Each pixel may send eight terms to one destination of a sum.
inline constexpr int64_t kMaxPixelCount = int64_t{1} << 28;

struct ImageStack {
  int views = 0;
  int height = 0;
  int width = 0;

  BR_HD int pixel_count() const { return views * height * width; }
  Shape shape() const { return {views, height, width}; }
  Shape shape(int64_t channels) const { return {views, height, width, channels}; }
};

struct Pixel {
  int view;
  int row;
  int column;
  int index;  // Within the whole stack.

  BR_HD static Pixel At(const ImageStack& stack, int view, int row, int column) {
    return {view, row, column, (view * stack.height + row) * stack.width + column};
  }
  BR_HD static Pixel At(const ImageStack& stack, int index) {
    const int line = index / stack.width;
    return {line / stack.height, line % stack.height, index % stack.width, index};
  }
};

}  // namespace bitraster

#endif  // CORE_DEVICE_IMAGE_STACK_H_
