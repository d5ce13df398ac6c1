#include "core/arrays/elementwise/functions.h"

namespace bitraster {

const FunctionTraits& TraitsOf(ElementwiseFunction function) {
  constexpr std::string_view kNegative = "its operand is negative";
  constexpr std::string_view kInfinite = "its operand has overflowed";
  constexpr std::string_view kBeyondOne = "its operand is outside [-1, 1]";
  constexpr std::string_view kCancelling = "its operands are infinities that cancel";
  // In the order of the enum.
  static constexpr FunctionTraits kTraits[] = {
      {"copy", 1, "a"},
      {"stop_gradient", 1, ""},
      {"negative", 1, "a"},
      {"abs", 1, "a"},
      {"sign", 1, ""},
      {"floor", 1, ""},
      {"ceil", 1, ""},
      {"round", 1, ""},
      {"sqrt", 1, "a", kNegative},
      {"exp", 1, "a"},
      {"expm1", 1, "a"},
      {"log", 1, "a", kNegative},
      {"log1p", 1, "a", "its operand is below -1"},
      {"sin", 1, "a", kInfinite},
      {"cos", 1, "a", kInfinite},
      {"tan", 1, "a", kInfinite},
      {"asin", 1, "a", kBeyondOne},
      {"acos", 1, "a", kBeyondOne},
      {"atan", 1, "a"},
      {"tanh", 1, "a"},
      {"sigmoid", 1, "a"},
      {"add", 2, "ab", kCancelling},
      {"subtract", 2, "ab", kCancelling},
      {"multiply", 2, "ab", "it is 0 times an infinity"},
      {"divide", 2, "ab", "it is 0 over 0, or one infinity over another"},
      {"remainder", 2, "ab", "it divides by 0, or divides an infinity"},
      {"pow", 2, "ab", "a negative base needs a whole exponent"},
      {"atan2", 2, "ab"},
      {"minimum", 2, "ab"},
      {"maximum", 2, "ab"},
      {"equal", 2, ""},
      {"not_equal", 2, ""},
      {"less", 2, ""},
      {"less_equal", 2, ""},
      {"greater", 2, ""},
      {"greater_equal", 2, ""},
      {"where", 3, "bc"},
      {"clip", 3, "abc"},
  };
  static_assert(std::size(kTraits) == static_cast<size_t>(ElementwiseFunction::kClip) + 1);
  return kTraits[static_cast<int>(function)];
}

}  // namespace bitraster
