#include <algorithm>

#include "absl/strings/str_cat.h"
#include "core/base/status_macros.h"
#include "core/optimize/resize.h"
#include "core/parallel/loops.h"
#include "core/parallel/sum.h"
#include "core/pieces/host_tensors.h"
#include "core/pipeline/plan.h"

namespace bitraster {
namespace {

constexpr int64_t kMaxSourcesPerRow = 64;

template <typename... Parts>
absl::Status RefuseUnless(bool condition, const Parts&... message) {
  return condition ? absl::OkStatus() : absl::InvalidArgumentError(absl::StrCat(message...));
}

struct AverageSources {
  int old_count, new_count, row_size, sources_per_row;
  const int32_t* sources;
  const float* old_values;
  float* values;

  BR_HD void operator()(int64_t element) const {
    const int row = static_cast<int>(element) / row_size;
    const int32_t* own = sources + row % new_count * sources_per_row;
    const int first = row / new_count * old_count * row_size + static_cast<int>(element) % row_size;
    int count = 0;
    for (int k = 0; k < sources_per_row; ++k) count += own[k] >= 0 ? 1 : 0;
    // Dividing first keeps the sum from overflowing.
    values[element] = SumInAnyOrder(sources_per_row, [&](int k) {
      return own[k] < 0 ? 0 : old_values[first + own[k] * row_size] / ToFloat(count);
    });
  }
};

absl::StatusOr<Tensor> MapRows(Device& device, const Tensor& old, int64_t axis,
                               const Tensor& sources) {
  Shape shape = old.shape();
  BR_RETURN_IF_ERROR(RefuseUnless(axis >= -std::ssize(shape) && axis < std::ssize(shape),
                                  "axis: shape ", FormatShape(shape), " has no axis ", axis));
  if (axis < 0) axis += std::ssize(shape);
  const TensorType& map = sources.type();
  const int64_t per_row = map.shape.size() == 2 ? map.shape[1] : 1;
  BR_RETURN_IF_ERROR(RefuseUnless(map.dtype == DType::kInt32 && !map.shape.empty() &&
                                      map.shape.size() <= 2 && per_row <= kMaxSourcesPerRow,
                                  "sources: must be [N] or [N, K] indices, with K at most ",
                                  kMaxSourcesPerRow));
  const int64_t old_count = std::exchange(shape[axis], map.shape[0]);
  BR_RETURN_IF_ERROR(RefuseUnless(map.range.min >= -1 && map.range.max < old_count,
                                  "sources: they hold ", map.range.min, " to ", map.range.max,
                                  ", outside [-1, ", old_count, ")"));
  BR_RETURN_IF_ERROR(CheckShape(shape));
  Tensor mapped(device, {.shape = shape});
  ParallelFor(
      device, "resize", mapped.count(),
      AverageSources{static_cast<int>(old_count), static_cast<int>(map.shape[0]),
                     static_cast<int>(ElementCount({shape.begin() + axis + 1, shape.end()})),
                     static_cast<int>(per_row), sources.data<int32_t>(), old.data<float>(),
                     mapped.data<float>()});
  return mapped;
}

absl::Status ApplySources(Device& device, const RowSources& rows, const TensorMap& given,
                          FitState& state) {
  const auto old = state.tensors.find(rows.tensor);
  BR_RETURN_IF_ERROR(
      RefuseUnless(old != state.tensors.end() && old->second.type().dtype == DType::kFloat32,
                   "tensor: ", Quote(rows.tensor), " is not a float input"));
  BR_RETURN_IF_ERROR(
      RefuseUnless(given.contains(rows.sources) && !state.tensors.contains(rows.sources),
                   "sources: ", Quote(rows.sources), " must be a new name among the tensors"));
  const Tensor& sources = given.at(rows.sources);
  BR_ASSIGN_OR_RETURN(const Tensor value,
                      MapRows(device, OnDevice(device, old->second), rows.axis, sources));
  state.Resize(rows.tensor, value);
  if (!state.moments.contains(rows.tensor)) return absl::OkStatus();
  Moments& moments = state.moments.at(rows.tensor);
  for (Tensor* moment : {&moments.first, &moments.second}) {
    if (!moment->exists()) continue;
    BR_ASSIGN_OR_RETURN(*moment, MapRows(device, *moment, rows.axis, sources));
  }
  return absl::OkStatus();
}

absl::Status ApplyValue(const std::string& name, const Tensor& value, bool is_mapped,
                        FitState& state) {
  BR_RETURN_IF_ERROR(RefuseUnless(state.tensors.contains(name), "is not an input"));
  const TensorType old = state.tensors.at(name).type();
  BR_RETURN_IF_ERROR(RefuseUnless(
      value.type().dtype == old.dtype && value.shape().size() == old.shape.size(), "expected ",
      DTypeName(old.dtype), " with ", old.shape.size(), " axes: the rows to keep go in sources"));
  BR_RETURN_IF_ERROR(RefuseUnless(!is_mapped || value.shape() == old.shape, "has shape ",
                                  FormatShape(value.shape()), ", but its sources give ",
                                  FormatShape(old.shape)));
  state.Resize(name, value);
  if (state.moments.contains(name) && value.shape() != old.shape) state.moments.at(name) = {};
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<FitState> ResizeState(Device& device, const FitState& state,
                                     const TensorMap& tensors,
                                     const std::vector<RowSources>& rows) {
  FitState next = state;
  for (size_t i = 0; i < rows.size(); ++i) {
    BR_RETURN_IF_ERROR(
        WithContext(absl::StrCat("rows[", i, "]"), ApplySources(device, rows[i], tensors, next)));
  }
  for (const auto& [name, value] : tensors) {
    if (std::ranges::count(rows, name, &RowSources::sources) > 0) continue;
    const bool is_mapped = std::ranges::count(rows, name, &RowSources::tensor) > 0;
    BR_RETURN_IF_ERROR(
        WithContext("tensor " + Quote(name), ApplyValue(name, value, is_mapped, next)));
  }
  BR_RETURN_IF_ERROR(device.status());
  return next;
}

}  // namespace bitraster
