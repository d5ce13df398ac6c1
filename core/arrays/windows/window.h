// Where a sliding window lies on a stack of images, for convolution and pooling.

#ifndef CORE_ARRAYS_WINDOWS_WINDOW_H_
#define CORE_ARRAYS_WINDOWS_WINDOW_H_

#include "core/arrays/settings.h"
#include "core/numerics/scalar.h"
#include "core/pipeline/declaration.h"

namespace bitraster {

// Along the rows, or along the columns. A tap is one of the window's own rows or columns.
struct WindowAxis {
  int size;    // Of the image.
  int places;  // Of the window, and so the size of the output.
  int taps, stride, padding, dilation;

  // The pixel under a tap, or -1 for padding.
  BR_HD int PixelAt(int place, int tap) const {
    const int pixel = place * stride + tap * dilation - padding;
    return pixel >= 0 && pixel < size ? pixel : -1;
  }
  // The place that puts a tap on a pixel, or -1 if none does.
  BR_HD int PlaceFor(int pixel, int tap) const {
    const int offset = pixel + padding - tap * dilation;
    const int place = stride == 1 ? offset : offset / stride;
    return offset >= 0 && place * stride == offset && place < places ? place : -1;
  }
};

// An element of [items, rows, columns, channels].
struct ImageElement {
  int item, row, column, channel;

  BR_HD static ImageElement At(int64_t index, int rows, int columns, int channels) {
    const int pixel = static_cast<int>(index) / channels, line = pixel / columns;
    return {line / rows, line % rows, pixel % columns, static_cast<int>(index) % channels};
  }
};

struct Windows {
  struct Extent {
    int64_t rows, columns, row_dilation = 1, column_dilation = 1;
  };

  // For an image of `shape`. If they do not fit it, it refuses the plan.
  static Windows Declare(Declaration& plan, const Shape& shape, const SlidingWindow& window,
                         const Extent& extent);

  Shape OutputShape(Shape image, int64_t channels) const;

  BR_HD int PixelIndex(int item, int row, int column) const {
    return (item * rows.size + row) * columns.size + column;
  }
  BR_HD int PlaceIndex(int item, int row, int column) const {
    return (item * rows.places + row) * columns.places + column;
  }

  // Calls visit(tap's index, pixel's index) for the pixels under one place, in reading order.
  template <typename Visit>
  BR_HD void ForEachPixel(const ImageElement& place, const Visit& visit) const {
    for (int i = 0; i < rows.taps; ++i) {
      const int row = rows.PixelAt(place.row, i);
      for (int j = 0; row >= 0 && j < columns.taps; ++j) {
        const int column = columns.PixelAt(place.column, j);
        if (column >= 0) visit(i * columns.taps + j, PixelIndex(place.item, row, column));
      }
    }
  }
  // Calls visit(tap's index, place's index) for the places over one pixel, in the order of the
  // taps.
  template <typename Visit>
  BR_HD void ForEachPlace(const ImageElement& pixel, const Visit& visit) const {
    for (int i = 0; i < rows.taps; ++i) {
      const int row = rows.PlaceFor(pixel.row, i);
      for (int j = 0; row >= 0 && j < columns.taps; ++j) {
        const int column = columns.PlaceFor(pixel.column, j);
        if (column >= 0) visit(i * columns.taps + j, PlaceIndex(pixel.item, row, column));
      }
    }
  }

  WindowAxis rows, columns;
};

// A thread with more terms than this first asks whether its job was interrupted.
inline constexpr int kFewWindowTerms = 256;

}  // namespace bitraster

#endif  // CORE_ARRAYS_WINDOWS_WINDOW_H_
