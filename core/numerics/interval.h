// Interval arithmetic: a formula on intervals bounds all that it gives on their members, apart from
// rounding.

#ifndef CORE_NUMERICS_INTERVAL_H_
#define CORE_NUMERICS_INTERVAL_H_

#include "core/numerics/scalar.h"

namespace bitraster {

struct Interval {
  // Stands for infinity, which a product with 0 would turn into NaN.
  static constexpr float kUnbounded = 1e18f;

  float low = 0;
  float high = low;

  BR_HD static Interval Between(float a, float b) { return {Min(a, b), Max(a, b)}; }

  BR_HD bool empty() const { return !(low <= high); }
  BR_HD Interval Within(Interval other) const {
    return {Max(low, other.low), Min(high, other.high)};
  }
  BR_HD float LeastMagnitude() const { return Max(Max(low, -high), 0.0f); }
  BR_HD float LargestMagnitude() const { return Max(-low, high); }
};

BR_HD Interval operator+(Interval a, Interval b) { return {a.low + b.low, a.high + b.high}; }
BR_HD Interval operator-(Interval a, Interval b) { return {a.low - b.high, a.high - b.low}; }
BR_HD Interval operator*(Interval a, float s) { return Interval::Between(a.low * s, a.high * s); }
BR_HD Interval operator*(Interval a, Interval b) {
  const Interval first = a * b.low, second = a * b.high;
  return {Min(first.low, second.low), Max(first.high, second.high)};
}
BR_HD Interval operator/(Interval a, Interval b) {
  if (b.LeastMagnitude() == 0) return {-Interval::kUnbounded, Interval::kUnbounded};
  return a * Interval{1 / b.high, 1 / b.low};
}
BR_HD Interval Square(Interval a) {
  return {a.LeastMagnitude() * a.LeastMagnitude(), a.LargestMagnitude() * a.LargestMagnitude()};
}

}  // namespace bitraster

#endif  // CORE_NUMERICS_INTERVAL_H_
