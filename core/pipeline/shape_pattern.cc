#include "core/pipeline/shape_pattern.h"

#include "absl/container/inlined_vector.h"
#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"

namespace bitraster {
namespace {

using Axes = absl::InlinedVector<std::string_view, kMaxRank>;

Axes AxesOf(std::string_view pattern) {
  Axes axes;
  for (const std::string_view axis : absl::StrSplit(pattern, ',', absl::SkipEmpty()))
    axes.push_back(axis);
  return axes;
}

// As Match, for a pattern without alternatives. It may bind letters even if the shape does not fit.
std::optional<int64_t> MatchOne(ShapeBindings& bindings, const Shape& shape,
                                std::string_view pattern) {
  Axes axes = AxesOf(pattern);
  const std::string_view first = axes.empty() ? "" : axes[0];
  const bool any_leading = first.starts_with('*');
  const bool has_views = first.ends_with('?') && shape.size() == axes.size();
  const bool per_view = has_views && shape[0] != 1;
  if (has_views) bindings.is_batched = true;
  if (any_leading || (first.ends_with('?') && !per_view)) axes.erase(axes.begin());

  if (any_leading || has_views ? shape.size() < axes.size() : shape.size() != axes.size())
    return std::nullopt;
  auto actual = shape.end() - std::ssize(axes);
  if (any_leading && first.size() > 1) {
    const Shape leading(shape.begin(), actual);
    if (bindings.groups.emplace(first[1], leading).first->second != leading) return std::nullopt;
  }
  for (const std::string_view axis : axes) {
    int64_t expected = *actual;
    if (absl::ascii_isupper(axis[0])) {
      expected = bindings.sizes.Bind(axis[0], *actual);
    } else if (axis != "_" && !absl::SimpleAtoi(axis, &expected)) {
      return std::nullopt;
    }
    if (*actual++ != expected) return std::nullopt;
  }
  return per_view && shape[0] > 0 ? ElementCount(shape) / shape[0] : 0;
}

}  // namespace

std::optional<int64_t> ShapeBindings::Match(const Shape& shape, std::string_view pattern) {
  for (const std::string_view alternative : absl::StrSplit(pattern, '|')) {
    const ShapeBindings before = *this;
    if (const std::optional<int64_t> view_stride = MatchOne(*this, shape, alternative))
      return view_stride;
    *this = before;
  }
  return std::nullopt;
}

std::optional<Shape> ShapeBindings::Expand(std::string_view pattern) const {
  Shape shape;
  shape.reserve(kMaxRank);
  for (const std::string_view axis : AxesOf(pattern)) {
    if (int64_t size = 0; absl::SimpleAtoi(axis, &size)) {
      shape.push_back(size);
    } else if (axis.size() == 2 && axis[0] == '*' && groups.contains(axis[1])) {
      shape.insert(shape.end(), groups.at(axis[1]).begin(), groups.at(axis[1]).end());
    } else if (axis == "B?" || axis == "B") {
      if (axis == "B" || is_batched) shape.push_back(sizes.Find('B').value_or(1));
    } else if (const std::optional<int64_t> known = sizes.Find(axis[0]);
               known && axis.size() == 1) {
      shape.push_back(*known);
    } else {
      return std::nullopt;
    }
  }
  return shape;
}

std::string ShapeBindings::Describe(std::string_view pattern) const {
  std::string text =
      absl::StrCat("[", absl::StrReplaceAll(pattern, {{",", ", "}, {"|", "] or ["}}), "]");
  const char* joint = " with ";
  const auto explain = [&](const std::string& axis, const absl::AlphaNum& value) {
    if (pattern.find(axis) != std::string_view::npos)
      absl::StrAppend(&text, std::exchange(joint, ", "), axis, " = ", value);
  };
  for (const auto& [letter, group] : groups) explain({'*', letter}, FormatShape(group));
  for (char letter = 'A'; letter <= 'Z'; ++letter) {
    if (const std::optional<int64_t> size = sizes.Find(letter)) explain({letter}, *size);
  }
  return text;
}

Shape FixedAxesOf(std::string_view pattern) {
  Shape shape;
  for (const std::string_view axis : AxesOf(pattern)) {
    if (int64_t size = 0; absl::SimpleAtoi(axis, &size)) shape.push_back(size);
  }
  return shape;
}

}  // namespace bitraster
