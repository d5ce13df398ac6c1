// Shapes as patterns, such as "B?,V,3". proto/bitraster/v1/options.proto gives the notation.

#ifndef CORE_PIPELINE_SHAPE_PATTERN_H_
#define CORE_PIPELINE_SHAPE_PATTERN_H_

#include <array>
#include <map>
#include <optional>
#include <string>
#include <string_view>

#include "core/device/tensor.h"

namespace bitraster {

// A size for some of the capital letters. A mesh that changes is planned in every step, so this
// allocates nothing.
class LetterSizes {
 public:
  std::optional<int64_t> Find(char letter) const {
    return letter >= 'A' && letter <= 'Z' ? sizes_[letter - 'A'] : std::nullopt;
  }
  void Set(char letter, std::optional<int64_t> size) { sizes_.at(letter - 'A') = size; }
  // Sets it unless it has a size already, and returns its size.
  int64_t Bind(char letter, int64_t size) {
    size = Find(letter).value_or(size);
    Set(letter, size);
    return size;
  }

 private:
  std::array<std::optional<int64_t>, 26> sizes_;
};

// What the letters of one operator's patterns have turned out to be.
struct ShapeBindings {
  // If `shape` fits, binds the pattern's new letters, and returns the elements from one view's
  // slice to the next: 0 if the views share the tensor.
  std::optional<int64_t> Match(const Shape& shape, std::string_view pattern);
  // The shape of an output. Nothing if the pattern has an axis whose size is not known.
  std::optional<Shape> Expand(std::string_view pattern) const;
  // For a message, such as "[B?, V, 3] with B = 8".
  std::string Describe(std::string_view pattern) const;

  LetterSizes sizes;
  std::map<char, Shape> groups;  // For "*A".
  bool is_batched = false;       // Whether any input has its optional axis for the views.
};

// The axes of a pattern that are numbers: {3, 4} for "*,3,4".
Shape FixedAxesOf(std::string_view pattern);

}  // namespace bitraster

#endif  // CORE_PIPELINE_SHAPE_PATTERN_H_
