// Each elementwise function with its partial derivatives. A kernel that uses only the value pays
// for only that. At kinks and ties, the derivatives are PyTorch's.

#ifndef CORE_ARRAYS_ELEMENTWISE_FUNCTIONS_H_
#define CORE_ARRAYS_ELEMENTWISE_FUNCTIONS_H_

#include "core/arrays/settings.h"
#include "core/numerics/moderate.h"
#include "core/numerics/transcendental.h"

namespace bitraster {

inline constexpr int kMaxOperands = 3;

struct FunctionResult {
  float value;
  float d_a = 0, d_b = 0, d_c = 0;
};

struct FunctionTraits {
  std::string_view name;
  int operand_count;
  std::string_view differentiable;  // The letters of the operands that get a gradient.
  std::string_view nan_cause;       // Empty if only a NaN gives a NaN.
};

const FunctionTraits& TraitsOf(ElementwiseFunction function);

namespace functions_internal {

BR_HD float Truth(bool condition) { return condition ? 1.0f : 0.0f; }
BR_HD float Sign(float a) { return a > 0 ? 1.0f : (a < 0 ? -1.0f : a); }

// Takes `a` if it wins or is NaN, so that a NaN on either side comes through.
BR_HD FunctionResult Choose(bool a_wins, float a, float b) {
  const float share = a == b ? 0.5f : Truth(a_wins);
  return {a_wins || IsNan(a) ? a : b, share, 1 - share};
}

BR_HD FunctionResult Tanh(float a) {
  // Past this the result is 1, and the derivative is below 2^-96.
  constexpr float kLargest = 34;
  const float t = BranchlessExpm1(2 * Min(Abs(a), kLargest));
  const float inverse = ModerateReciprocal(t + 2);
  const float size = t < 2 ? t * inverse : Fma(-2, inverse, 1);
  return {WithSignOf(size, a), (t + 1) * inverse * (4 * inverse)};
}

BR_HD FunctionResult Sigmoid(float a) {
  const float small = BranchlessExp(-Abs(a));
  const float upper = ModerateReciprocal(1 + small);
  const float lower = small * upper;
  return {a < 0 ? lower : upper, lower * upper};
}

BR_HD FunctionResult Angle(float y, float x) {
  const float largest = Max(Abs(x), Abs(y));  // Keeps the squares in range.
  const float u = x / largest, v = y / largest;
  const float inverse = 1 / Fma(u, u, v * v) / largest;
  if (largest == 0) return {Atan2(y, x)};
  return {Atan2(y, x), u * inverse, -v * inverse};
}

BR_HD float CosineOfAsin(float a) { return Sqrt((1 - a) * (1 + a)); }

}  // namespace functions_internal

template <int kCount>
struct OperandCount {};

// Calls use(OperandCount, formula) with the function's formula, which takes a, b and c to a
// FunctionResult. So the choice is made once for all the elements that `use` loops over.
template <typename Use>
BR_HD void WithFormula(ElementwiseFunction function, const Use& use) {
  namespace internal = functions_internal;
  using internal::Truth;
  using R = FunctionResult;
  const auto unary = [&](const auto& formula) {
    use(OperandCount<1>{}, [&](float a, float /*b*/, float /*c*/) { return formula(a); });
  };
  const auto binary = [&](const auto& formula) {
    use(OperandCount<2>{}, [&](float a, float b, float /*c*/) { return formula(a, b); });
  };
  switch (function) {
    case ElementwiseFunction::kCopy:
    case ElementwiseFunction::kStopGradient:
      return unary([](float a) { return R{a, 1}; });
    case ElementwiseFunction::kNegative:
      return unary([](float a) { return R{-a, -1}; });
    case ElementwiseFunction::kAbs:
      return unary([](float a) { return R{Abs(a), internal::Sign(a)}; });
    case ElementwiseFunction::kSign:
      return unary([](float a) { return R{internal::Sign(a)}; });
    case ElementwiseFunction::kFloor:
      return unary([](float a) { return R{Floor(a)}; });
    case ElementwiseFunction::kCeil:
      return unary([](float a) { return R{Ceil(a)}; });
    case ElementwiseFunction::kRound:
      return unary([](float a) { return R{RoundHalfEven(a)}; });
    case ElementwiseFunction::kSqrt:
      return unary([](float a) { return R{Sqrt(a), 0.5f * (1 / Abs(Sqrt(a)))}; });
    case ElementwiseFunction::kExp:
      return unary([](float a) {
        const float power = BranchlessExp(a);
        return R{power, power};
      });
    case ElementwiseFunction::kExpm1:
      return unary([](float a) { return R{Expm1(a), BranchlessExp(a)}; });
    case ElementwiseFunction::kLog:
      return unary([](float a) { return R{Log(a), 1 / Abs(a)}; });
    case ElementwiseFunction::kLog1p:
      return unary([](float a) { return R{Log1p(a), 1 / (1 + a)}; });
    case ElementwiseFunction::kSin:
      return unary([](float a) {
        const SinCos angle = SinCosRadians(a);
        return R{angle.sin, angle.cos};
      });
    case ElementwiseFunction::kCos:
      return unary([](float a) {
        const SinCos angle = SinCosRadians(a);
        return R{angle.cos, -angle.sin};
      });
    case ElementwiseFunction::kTan:
      return unary([](float a) {
        const SinCos angle = SinCosRadians(a);
        const float slope = angle.sin / angle.cos;
        return R{slope, Fma(slope, slope, 1)};
      });
    case ElementwiseFunction::kAsin:
      return unary([](float a) {
        const float cosine = internal::CosineOfAsin(a);
        return R{Atan2(a, cosine), 1 / cosine};
      });
    case ElementwiseFunction::kAcos:
      return unary([](float a) {
        const float sine = internal::CosineOfAsin(a);
        return R{Atan2(sine, a), -1 / sine};
      });
    case ElementwiseFunction::kAtan:
      return unary([](float a) { return R{Atan2(a, 1), 1 / Fma(a, a, 1)}; });
    case ElementwiseFunction::kTanh:
      return unary([](float a) { return internal::Tanh(a); });
    case ElementwiseFunction::kSigmoid:
      return unary([](float a) { return internal::Sigmoid(a); });
    case ElementwiseFunction::kAdd:
      return binary([](float a, float b) { return R{a + b, 1, 1}; });
    case ElementwiseFunction::kSubtract:
      return binary([](float a, float b) { return R{a - b, 1, -1}; });
    case ElementwiseFunction::kMultiply:
      return binary([](float a, float b) { return R{a * b, b, a}; });
    case ElementwiseFunction::kDivide:
      return binary([](float a, float b) { return R{a / b, 1 / b, -(a / b) / b}; });
    case ElementwiseFunction::kRemainder:
      return binary([](float a, float b) {
        const float rest = Remainder(a, b);
        return R{rest, 1, RoundHalfEven((rest - a) / b)};
      });
    case ElementwiseFunction::kPow:
      return binary([](float a, float b) {
        const float power = Power(a, b);
        return R{power, b == 0 ? 0 : b * Power(a, b - 1), a == 0 ? 0 : power * Log(a)};
      });
    case ElementwiseFunction::kAtan2:
      return binary([](float a, float b) { return internal::Angle(a, b); });
    case ElementwiseFunction::kMinimum:
      return binary([](float a, float b) { return internal::Choose(a < b, a, b); });
    case ElementwiseFunction::kMaximum:
      return binary([](float a, float b) { return internal::Choose(a > b, a, b); });
    case ElementwiseFunction::kEqual:
      return binary([](float a, float b) { return R{Truth(a == b)}; });
    case ElementwiseFunction::kNotEqual:
      return binary([](float a, float b) { return R{Truth(a != b)}; });
    case ElementwiseFunction::kLess:
      return binary([](float a, float b) { return R{Truth(a < b)}; });
    case ElementwiseFunction::kLessEqual:
      return binary([](float a, float b) { return R{Truth(a <= b)}; });
    case ElementwiseFunction::kGreater:
      return binary([](float a, float b) { return R{Truth(a > b)}; });
    case ElementwiseFunction::kGreaterEqual:
      return binary([](float a, float b) { return R{Truth(a >= b)}; });
    case ElementwiseFunction::kWhere:
      return use(OperandCount<3>{}, [](float a, float b, float c) {
        return R{a != 0 ? b : c, 0, Truth(a != 0), Truth(a == 0)};
      });
    case ElementwiseFunction::kClip:
      return use(OperandCount<3>{}, [](float a, float low, float high) {
        const float raised = Max(a, low);
        if (IsNan(low) || IsNan(high)) return R{QuietNan()};
        if (raised > high) return R{high, 0, 0, 1};
        return R{raised, Truth(a >= low), Truth(a < low)};
      });
  }
}

}  // namespace bitraster

#endif  // CORE_ARRAYS_ELEMENTWISE_FUNCTIONS_H_
