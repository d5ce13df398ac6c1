#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <functional>
#include <numeric>
#include <random>
#include <set>

#include "core/numerics/elementary.h"
#include "core/numerics/fixed_point.h"
#include "core/numerics/hash.h"

namespace bitraster {
namespace {

// The worst error over seeded arguments, in units of the last place of the double's value.
double WorstUlps(const std::function<float(float)>& ours, double (*exact)(double),
                 const std::function<float(float)>& argument) {
  double worst = 0;
  for (int i = 0; i < 200'000; ++i) {
    const float x = argument(RandomUniform(1, 0, i));
    const double ulp = std::ldexp(1.0, std::max(std::ilogb(exact(x)), -126) - 23);
    worst = std::max(worst, std::abs(ours(x) - exact(x)) / ulp);
  }
  return worst;
}

TEST(Elementary, ExpIsWithinTwoUlpsDownToSubnormals) {
  EXPECT_LE(WorstUlps(Exp, std::exp, [](float u) { return 191 * u - 103; }), 2);
  EXPECT_EQ(Exp(-200), 0);
  EXPECT_EQ(Exp(0), 1);
  EXPECT_EQ(Exp(89.5f), Infinity());
}

TEST(Elementary, Expm1IsAccurateNearZero) {
  EXPECT_LE(WorstUlps(Expm1, std::expm1, [](float u) { return -std::exp(23 * u - 20); }), 3);
}

TEST(Elementary, LogIsWithinThreeUlps) {
  EXPECT_LE(WorstUlps(Log, std::log, [](float u) { return std::exp(188 * u - 100); }), 3);
  EXPECT_LE(WorstUlps(Log, std::log, [](float u) { return 0.5f + u; }), 3);
  EXPECT_EQ(Log(1), 0);
  EXPECT_EQ(Log(0), -Infinity());
}

TEST(Elementary, AtanIsWithinThreeUlps) {
  EXPECT_LE(WorstUlps(Atan, std::atan, [](float u) { return 6 * u - 3; }), 3);
  EXPECT_LE(WorstUlps(Atan, std::atan, [](float u) { return std::exp(80 * u - 40); }), 3);
  EXPECT_EQ(Atan(-Infinity()), -kPi / 2);
}

TEST(Elementary, SineAndCosineOfDegrees) {
  for (int i = 0; i < 100'000; ++i) {
    const float degrees = 4000 * RandomUniform(2, 0, i) - 2000;
    ASSERT_NEAR(SinCosDegrees(degrees).sin, std::sin(degrees * M_PI / 180), 2e-7);
    ASSERT_NEAR(SinCosDegrees(degrees).cos, std::cos(degrees * M_PI / 180), 2e-7);
  }
  EXPECT_EQ(SinCosDegrees(-270).sin, 1);
  EXPECT_EQ(SinCosDegrees(-270).cos, 0);
}

TEST(Scalar, OrderedKeysSortAsFloatsDo) {
  const float ascending[] = {-Infinity(), -1, -1e-45f, 0, 1e-45f, 1, Infinity()};
  EXPECT_TRUE(std::ranges::is_sorted(ascending, std::less_equal<>(), OrderedKey));
  EXPECT_EQ(OrderedKey(-0.0f), OrderedKey(0.0f));
}

TEST(Scalar, NegatingAnFmaKeepsTheSignOfZero) {
  const volatile float zero = 0;
  EXPECT_EQ(BitsOf(-Fma(1, zero, -zero)), kSignBit);
}

float SumOf(const std::vector<float>& terms) {
  return SumInAnyOrder(static_cast<int>(terms.size()), [&](int i) { return terms[i]; });
}

TEST(FixedPoint, IgnoresOrderAndKeepsItsBoundWhereAFloatSumDoesNot) {
  std::mt19937 shuffler(1);  // NOLINT(bugprone-random-generator-seed): tests repeat.
  for (const double scale : {1e-42, 1e-20, 1.0, 1e20}) {
    std::vector<float> terms(5000);
    for (size_t i = 0; i < terms.size(); ++i) {
      terms[i] = static_cast<float>(scale * (RandomUniform(3, 0, i) - 0.5) *
                                    std::pow(10, 8 * RandomUniform(4, 0, i)));
    }
    const double exact = std::accumulate(terms.begin(), terms.end(), 0.0);
    const double largest =
        std::abs(std::ranges::max(terms, {}, [](float t) { return std::abs(t); }));
    const float first = SumOf(terms);
    EXPECT_NEAR(first, exact, 5000 * 0x1p-32 * largest + 0x1p-24 * std::abs(exact));

    std::set<float> float_sums;
    for (int run = 0; run < 10; ++run) {
      std::ranges::shuffle(terms, shuffler);
      EXPECT_EQ(BitsOf(SumOf(terms)), BitsOf(first));
      float_sums.insert(std::accumulate(terms.begin(), terms.end(), 0.0f));
    }
    EXPECT_GT(float_sums.size(), 1);
  }
}

TEST(FixedPoint, EdgeCases) {
  EXPECT_EQ(SumOf({}), 0);
  EXPECT_EQ(SumOf({1e-45f, 1e-45f}), 2 * 1e-45f);
  EXPECT_EQ(SumOf({kMaxFloat, kMaxFloat, -kMaxFloat}), kMaxFloat);
  EXPECT_EQ(SumOf({kMaxFloat, kMaxFloat}), Infinity());
  EXPECT_FALSE(IsFinite(SumOf({1, QuietNan()})));
  EXPECT_FALSE(IsFinite(SumOf({Infinity(), -Infinity()})));
}

}  // namespace
}  // namespace bitraster
