#include "core/numerics/packet.h"

#include <gtest/gtest.h>

#include <numeric>
#include <vector>

#include "core/numerics/elementary.h"
#include "core/numerics/hash.h"
#include "core/numerics/moderate.h"
#include "core/numerics/packet_lanes.h"

namespace bitraster {
namespace {

// Half of them are values at which instructions tend to differ.
float AwkwardFloat(int operand, int index) {
  const float special[] = {0.0f,      -0.0f,      1,           -1,        1e-42f,
                           kMaxFloat, Infinity(), -Infinity(), QuietNan()};
  const uint64_t bits = RandomBits(7, operand, index);
  return bits % 2 == 0 ? special[bits / 2 % std::size(special)]
                       : (RandomUniform(8, operand, index) - 0.5f) * 40;
}

template <typename Formula>
void ExpectTheScalarsBits(const Formula& formula) {
  for (int first = 0; first < 20'000; first += kPacketSize) {
    const auto packet = [&](int operand) {
      return PacketOf([&](int i) { return AwkwardFloat(operand, first + i); });
    };
    const FloatPacket a = packet(0), b = packet(1), c = packet(2);
    const FloatPacket results = formula(a, b, c);
    for (int i = 0; i < kPacketSize; ++i) {
      const float expected = formula(LaneOf(a, i), LaneOf(b, i), LaneOf(c, i));
      if (std::isnan(expected) && std::isnan(LaneOf(results, i))) continue;
      ASSERT_EQ(BitsOf(LaneOf(results, i)), BitsOf(expected))
          << LaneOf(a, i) << ", " << LaneOf(b, i) << ", " << LaneOf(c, i);
    }
  }
}

TEST(Packet, ArithmeticGivesEachLaneTheScalarsBits) {
  ExpectTheScalarsBits([](auto a, auto b, auto c) { return a * b + c; });
  ExpectTheScalarsBits([](auto a, auto b, auto c) { return -Fma(a, b, c); });
  ExpectTheScalarsBits([](auto a, auto b, auto c) { return -(a - b) / Abs(c); });
  ExpectTheScalarsBits([](auto a, auto, auto) { return ModerateReciprocal(a); });
  ExpectTheScalarsBits([](auto a, auto, auto) { return Exp2OfSmall(Clamp(a, -200.0f, 1.0f)); });
}

TEST(Packet, ChoicesTreatZerosAndNanAsTheScalarsDo) {
  ExpectTheScalarsBits([](auto a, auto b, auto) { return Min(a, b); });
  ExpectTheScalarsBits([](auto a, auto b, auto) { return Max(a, b); });
  ExpectTheScalarsBits([](auto a, auto b, auto c) { return Clamp(a, b, c); });
  ExpectTheScalarsBits([](auto a, auto b, auto c) { return Where(!(a >= b) && a != c, a, b); });
  ExpectTheScalarsBits([](auto a, auto b, auto c) { return Where(a <= b || a == c, b, c); });
  ExpectTheScalarsBits(
      [](auto a, auto b, auto c) { return Where(OrderedKey(a) > OrderedKey(b), b, c); });
}

TEST(Packet, SumsKeepTheirOrders) {
  for (int round = 0; round < 100; ++round) {
    const auto term = [&](int row, int lane) { return RandomUniform(round, row, lane) - 0.5f; };
    FloatPacket rows[kPacketSize];
    for (int row = 0; row < kPacketSize; ++row)
      rows[row] = PacketOf([&](int lane) { return term(row, lane); });
    for (int row = 0; row < kPacketSize; ++row) {
      const auto pair = [&](int a, int b) { return term(row, a) + term(row, b); };
      EXPECT_EQ(LaneOf(SumEachNearestFirst(rows), row),
                (pair(0, 1) + pair(2, 3)) + (pair(4, 5) + pair(6, 7)));
      EXPECT_EQ(SumFarthestFirst(rows[row]), (pair(0, 4) + pair(2, 6)) + (pair(1, 5) + pair(3, 7)));
    }
  }
}

TEST(Packet, VectorsKeepTheirLanesAndComponents) {
  const auto vector = [](int i) {
    return Vec4{ToFloat(i), ToFloat(10 + i), ToFloat(20 + i), ToFloat(30 + i)};
  };
  const Vector4<FloatPacket> packets = PacketOf(vector);
  Vec4 stored[kPacketSize];
  for (int i = 0; i < kPacketSize; ++i) stored[i] = vector(i);
  const Vector4<FloatPacket> loaded = LoadVectors([&](int i) { return &stored[i]; });
  for (int i = 0; i < kPacketSize; ++i) {
    for (int k = 0; k < 4; ++k) {
      EXPECT_EQ(LaneOf(packets, i)[k], vector(i)[k]);
      EXPECT_EQ(LaneOf(loaded, i)[k], vector(i)[k]);
    }
  }
}

TEST(Packet, TriplesAreLoadedAndStoredWithNothingBetween) {
  std::vector<float> stored(size_t{3} * kPacketSize), copy(stored.size());
  std::iota(stored.begin(), stored.end(), 1.0f);
  const Vector4<FloatPacket> loaded = LoadVectors<3>([&](size_t i) { return &stored[3 * i]; });
  EXPECT_TRUE(AllOf(loaded.y == ToFloat(3 * LaneNumbers() + 2) && loaded.w == 0));
  StoreVectors(copy.data(), {loaded.x, loaded.y, loaded.z});
  EXPECT_EQ(copy, stored);
}

TEST(Packet, PairsWithSixtyFourBitNumbersExactly) {
  for (int round = 0; round < 1000; ++round) {
    const auto random = [&](int operand, int lane) { return RandomBits(round, operand, lane); };
    const int64_t first = static_cast<int64_t>(random(0, 0)) >> (12 + round % 50);
    const int64_t step = static_cast<int64_t>(random(0, 1)) >> (30 + round % 32);
    // Halves are rounded to even, and equal high words are decided by the low ones.
    const FloatPacket terms = PacketOf(
        [&](int i) { return ToFloat(static_cast<int>(random(1, i)) >> round % 32) * 0.5f; });
    const auto word = [&](int operand, int lane) {
      return static_cast<uint32_t>(random(operand, lane) % 4) << 30;
    };
    const auto words = [&](int operand) {
      return WithSameBits<WordPacket>(
          PacketOf([&](int i) { return static_cast<int>(word(operand, i)); }));
    };
    const auto key = [&](int high, int lane) {
      return uint64_t{word(high, lane)} << 32 | word(high + 1, lane);
    };
    int64_t totals[kPacketSize];
    uint64_t keys[kPacketSize];
    for (int i = 0; i < kPacketSize; ++i) {
      totals[i] = first;
      keys[i] = key(2, i);
    }
    AddRounded(totals, terms, 0);
    AddRounded(totals + 4, terms, 4);
    KeepGreater(keys, keys + 4, words(4), words(5));
    for (int i = 0; i < kPacketSize; ++i) {
      ASSERT_EQ(BitsOf(LaneOf(RoundedSeries(first, step), i)), BitsOf(ToFloat(first + i * step)));
      ASSERT_EQ(totals[i], first + llrintf(LaneOf(terms, i)));
      ASSERT_EQ(keys[i], Max(key(2, i), key(4, i)));
    }
  }
}

}  // namespace
}  // namespace bitraster
