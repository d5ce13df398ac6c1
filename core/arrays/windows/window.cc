#include "core/arrays/windows/window.h"

#include "absl/strings/str_cat.h"

namespace bitraster {
namespace {

WindowAxis DeclareWindowAxis(Declaration& plan, std::string_view name, int64_t size, int64_t taps,
                             int64_t stride, int64_t padding, int64_t dilation) {
  const int64_t padded = size + 2 * padding;
  plan.Require(Min(taps, Min(stride, dilation)) > 0, "window",
               "its size, its strides and its dilations must be positive");
  plan.Require(Max(padded, Max(taps, Max(stride, dilation))) <= kMaxElementCount, "window",
               "is too large");
  if (!plan.ok()) return {};
  const int64_t span = (taps - 1) * dilation + 1;
  plan.Require(span <= padded, "window",
               absl::StrCat("spans ", span, " ", name, ", but the padded image has ", padded));
  return {static_cast<int>(size),    static_cast<int>((padded - Min(span, padded)) / stride + 1),
          static_cast<int>(taps),    static_cast<int>(stride),
          static_cast<int>(padding), static_cast<int>(dilation)};
}

}  // namespace

Windows Windows::Declare(Declaration& plan, const Shape& shape, const SlidingWindow& window,
                         const Extent& extent) {
  return {DeclareWindowAxis(plan, "rows", shape.end()[-3], extent.rows, window.row_stride,
                            window.row_padding, extent.row_dilation),
          DeclareWindowAxis(plan, "columns", shape.end()[-2], extent.columns, window.column_stride,
                            window.column_padding, extent.column_dilation)};
}

Shape Windows::OutputShape(Shape image, int64_t channels) const {
  image.resize(image.size() - 3);
  image.insert(image.end(), {rows.places, columns.places, channels});
  return image;
}

}  // namespace bitraster
