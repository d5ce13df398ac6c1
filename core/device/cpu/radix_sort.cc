#include "core/device/cpu/radix_sort.h"

#include <algorithm>
#include <array>
#include <memory>
#include <utility>
#include <vector>

#include "core/numerics/scalar.h"

namespace bitraster {
namespace {

// A pass writes at two places for each digit, and more of them would not stay in the cache.
constexpr int kDigitBits = 8;
// Pairs for one task, which counts its own digits.
constexpr int64_t kChunkSize = 1 << 15;

void SortByDigit(Device& device, UnsortedPairs from, SortedPairs to, int64_t count, int shift,
                 int bits) {
  using Places = std::array<uint32_t, 1 << kDigitBits>;
  std::vector<Places> places(DivideRoundingUp(count, kChunkSize));
  const auto for_each_pair = [&](const auto& body) {
    device.RunOnThreads(std::ssize(places), 1, [&](int64_t begin, int64_t end) {
      const uint64_t mask = (uint64_t{1} << bits) - 1;
      for (int64_t chunk = begin; chunk < end; ++chunk) {
        Places own = places[chunk];
        for (int64_t i = chunk * kChunkSize, last = Min(i + kChunkSize, count); i < last; ++i)
          body(i, own[from.keys[i] >> shift & mask]++);
        places[chunk] = own;
      }
    });
  };
  for_each_pair([](int64_t /*i*/, uint32_t /*place*/) {});
  uint32_t total = 0;
  for (int digit = 0; digit < 1 << bits; ++digit) {
    for (Places& own : places) own[digit] = std::exchange(total, total + own[digit]);
  }
  // If an interrupt cut the counting short, it leaves out all of this.
  for_each_pair([=](int64_t i, uint32_t place) {
    to.keys[place] = from.keys[i];
    to.values[place] = from.values[i];
  });
}

}  // namespace

void RadixSort(Device& device, UnsortedPairs from, SortedPairs to, int64_t count, int key_bits) {
  const int passes = Max(DivideRoundingUp(key_bits, kDigitBits), 1);
  const auto keys = std::make_unique_for_overwrite<uint64_t[]>(passes > 1 ? count : 0);
  const auto values = std::make_unique_for_overwrite<int32_t[]>(passes > 1 ? count : 0);
  for (int pass = 0; pass < passes; ++pass) {
    const SortedPairs next = (passes - pass) % 2 == 1 ? to : SortedPairs{keys.get(), values.get()};
    const int shift = key_bits * pass / passes;
    SortByDigit(device, from, next, count, shift, key_bits * (pass + 1) / passes - shift);
    from = {next.keys, next.values};
  }
}

}  // namespace bitraster
