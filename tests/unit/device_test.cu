#include <xmmintrin.h>

#include <algorithm>
#include <numeric>

#include "core/device/cuda/short_lists.h"
#include "core/mesh/self_check.h"
#include "core/numerics/elementary.h"
#include "core/numerics/hash.h"
#include "core/numerics/moderate.h"
#include "core/parallel/blocks.h"
#include "core/parallel/loops.h"
#include "core/parallel/packing.h"
#include "core/parallel/self_check.h"
#include "core/parallel/sum.h"
#include "core/parallel/warp_runs.h"
#include "core/pipeline/transfer.h"
#include "tests/unit/devices.h"

namespace bitraster {
namespace {

using DeviceTest = OnEachDevice;
INSTANTIATE_TEST_SUITE_P(, DeviceTest, testing::Values("cpu", "cuda"));

TEST_P(DeviceTest, GivesTheKnownAnswers) {
  EXPECT_EQ(CheckKnownAnswers(*device_), absl::OkStatus());
  EXPECT_EQ(CheckKnownRender(*device_), absl::OkStatus());
}

BR_HD float Term(int64_t i) {
  return (RandomUniform(1, 0, i) - 0.5f) * Exp(180 * RandomUniform(2, 0, i % 1009) - 100);
}

struct SendTerms {
  SumSink sink;
  SumSlot slot;
  int destinations;

  BR_HD void operator()(int64_t i) const {
    if (i % 3 == 0) return sink.AddShared(slot, i % destinations, Term(i));
    sink.Add(slot, i % destinations, Term(i));
  }
};

TEST_P(DeviceTest, SumsMatchOneThreadInEveryLaunchShape) {
  constexpr int kTerms = 200'000;
  for (const int destinations : {1, 7, 1009, 100'000}) {
    std::vector<float> expected(destinations);
    for (int d = 0; d < destinations; ++d) {
      expected[d] = SumInAnyOrder(DivideRoundingUp(kTerms - d, destinations),
                                  [&](int k) { return Term(d + k * destinations); });
    }
    for (uint64_t seed = 0; seed < 6; ++seed) {
      device_->BeginJob({LaunchShape::FromSeed(seed)});
      Sum sum(*device_);
      const SumSlot slot = sum.Reserve(destinations);
      sum.Run([&](const SumSink& sink) {
        ParallelFor(*device_, "test", kTerms, SendTerms{sink, slot, destinations});
      });
      ASSERT_EQ(
          device_->DownloadVector(sum.Result(slot, {destinations}).data<float>(), destinations),
          expected);
    }
  }
}

struct CountVisits {
  uint32_t* visits;

  BR_HD void operator()(Pixel pixel) const { AtomicAdd(&visits[pixel.index], 1u); }
};

TEST_P(DeviceTest, PixelLoopVisitsEachPixelOnceInEveryLaunchShape) {
  // On a GPU, a warp takes more rows of the larger ones.
  for (const ImageStack stack : {ImageStack{3, 37, 67}, {3, 1001, 1003}, {3, 1499, 1501}}) {
    for (uint64_t seed = 0; seed < (stack.height < 100 ? 10 : 2); ++seed) {
      device_->BeginJob({LaunchShape::FromSeed(seed)});
      const Buffer<uint32_t> visits = device_->AllocateFilled<uint32_t>(stack.pixel_count());
      ParallelForPixels(*device_, "test", stack, CountVisits{visits.get()});
      ASSERT_EQ(device_->DownloadVector(visits.get(), stack.pixel_count()),
                std::vector<uint32_t>(stack.pixel_count(), 1));
    }
  }
}

// Adds one more than what it finds for each answer that a search of `count` can have.
struct AddSearches {
  static constexpr int kMaxRegisters = 64;

  int count;
  uint32_t* found;

  BR_HD void operator()(int answer) const {
    const int first = FirstWhereInWarp(count, [&](int i) { return i >= answer; });
    OneLane([&] { AtomicAdd(&found[answer], static_cast<uint32_t>(first + 1)); });
  }
};

TEST_P(DeviceTest, WarpRunsMakeEachCallOnceAndWarpsFindEachAnswer) {
  for (const int count : {2, 31, 32, 33, 1024, 1025, 40'000}) {
    for (uint64_t seed = 0; seed < 4; ++seed) {
      device_->BeginJob({LaunchShape::FromSeed(seed)});
      const Buffer<uint32_t> found = device_->AllocateFilled<uint32_t>(count);
      ParallelForWarpRuns(*device_, "test", count, AddSearches{count, found.get()});
      std::vector<uint32_t> expected(count);
      std::iota(expected.begin(), expected.end(), 1);
      ASSERT_EQ(device_->DownloadVector(found.get(), count), expected);
    }
  }
}

TEST_P(DeviceTest, ScansListsOfEveryLength) {
  for (const int count :
       {0, 1, 7, 8, 9, 8191, 8192, 8193, 100'001, kMaxShortScan, kMaxShortScan + 1}) {
    std::vector<int64_t> values(count), expected(count + 1);
    for (int i = 0; i < count; ++i) {
      values[i] = static_cast<int64_t>(Mix(i) >> 24);
      expected[i + 1] = expected[i] + values[i];
    }
    device_->BeginJob();
    const Buffer<int64_t> sums = device_->AllocateFilled<int64_t>(count + 1, 0xff);
    device_->ExclusiveScan(device_->AllocateCopy(values).get(), sums.get(), count);
    ASSERT_EQ(device_->DownloadVector(sums.get(), count + 1), expected);
  }
}

// Where `mask` has few bits, most keys are equal. The rest of each key must travel with it.
void ExpectStableSort(Device& device, int count, int key_bits, uint64_t mask) {
  const uint64_t sorted_bits = UINT64_MAX >> (64 - key_bits);
  std::vector<uint64_t> keys(count);
  std::vector<int32_t> order(count);
  for (int i = 0; i < count; ++i) keys[i] = Mix(i) | (sorted_bits & ~mask);
  std::iota(order.begin(), order.end(), 0);
  device.BeginJob();
  const Pairs sorted(device, count);
  device.SortPairs(device.AllocateCopy(keys).get(), device.AllocateCopy(order).get(),
                   sorted.keys.get(), sorted.values.get(), count, key_bits);
  std::ranges::stable_sort(order, {}, [&](int i) { return keys[i] & sorted_bits; });
  std::vector<uint64_t> expected(count);
  for (int i = 0; i < count; ++i) expected[i] = keys[order[i]];
  SCOPED_TRACE(testing::Message() << count << " keys of " << key_bits << " bits");
  EXPECT_TRUE(device.DownloadVector(sorted.values.get(), count) == order);
  EXPECT_TRUE(device.DownloadVector(sorted.keys.get(), count) == expected);
}

TEST_P(DeviceTest, SortsListsOfEveryLengthStably) {
  for (const int count : {0, 1, 2047, 2048, 2049, 32'768, 34'817}) {
    for (const int key_bits : {1, 8, 9, 23, 32, 64}) {
      for (const uint64_t mask : {UINT64_MAX, uint64_t{0x100101}})
        ExpectStableSort(*device_, count, key_bits, mask);
    }
  }
  for (const int count : {kMaxShortSort, kMaxShortSort + 1})
    ExpectStableSort(*device_, count, 19, UINT64_MAX);
}

struct Halve {
  float* values;

  BR_HD void operator()(int64_t i) const { values[i] *= 0.5f; }
};

// Each pixel gets the index of its mirror image across its tile's diagonal, or -1 past the image.
struct TransposeTile {
  int32_t* mirrors;

  BR_HD void operator()(const Tile& tile) const {
    int32_t* indices = SharedMemory<int32_t>();
    ForEachThread([&](int thread) {
      const Pixel pixel = tile.PixelOf(thread);
      indices[thread] = tile.IsInImage(pixel) ? pixel.index : -1;
    });
    SyncBlock();
    ForEachThread([&](int thread) {
      const Pixel pixel = tile.PixelOf(thread);
      if (tile.IsInImage(pixel))
        mirrors[pixel.index] = indices[thread % kTileSide * kTileSide + thread / kTileSide];
    });
  }
};

TEST_P(DeviceTest, ABlocksThreadsShareMemory) {
  const ImageStack stack{2, 21, 37};
  std::vector<int32_t> expected;
  for (int i = 0; i < stack.pixel_count(); ++i) {
    const Pixel pixel = Pixel::At(stack, i);
    const int shift = pixel.column % kTileSide - pixel.row % kTileSide;
    const bool exists = pixel.row + shift < stack.height && pixel.column - shift < stack.width;
    expected.push_back(exists ? i + shift * (stack.width - 1) : -1);
  }
  for (uint64_t seed = 0; seed < 2; ++seed) {
    device_->BeginJob({LaunchShape::FromSeed(seed)});
    const Buffer<int32_t> mirrors = device_->AllocateFilled<int32_t>(stack.pixel_count());
    ParallelForTiles(*device_, "test", stack, kBlockThreads * sizeof(int32_t),
                     TransposeTile{mirrors.get()});
    EXPECT_EQ(device_->DownloadVector(mirrors.get(), stack.pixel_count()), expected);
  }
}

TEST_P(DeviceTest, KeepsSubnormalsWhateverTheCallersMode) {
  constexpr int kCount = 50'000;
  const Tensor values = FullTensor(*device_, {kCount}, 0x1p-130f);
  const unsigned saved = _mm_getcsr();
  constexpr unsigned kFlushAndTreatAsZero = 0x8040;
  _mm_setcsr(saved | kFlushAndTreatAsZero);
  ParallelFor(*device_, "test", kCount, Halve{values.data<float>()});
  EXPECT_EQ(_mm_getcsr() & kFlushAndTreatAsZero, kFlushAndTreatAsZero);
  _mm_setcsr(saved);
  EXPECT_EQ(device_->DownloadVector(values.data<float>(), kCount),
            std::vector<float>(kCount, 0x1p-131f));
}

struct CountWrongRoots {
  uint32_t* wrong;

  BR_HD void operator()(int64_t i) const {
    for (const float scale : {0x1p-100f, 1.0f, 0x1p98f}) {
      const float x = FloatFromBits(BitsOf(1.0f) + static_cast<uint32_t>(i)) * scale;
      if (ModerateSqrt(x) != Sqrt(x) || ModerateReciprocal(x) != 1 / x) AtomicAdd(wrong, 1u);
    }
  }
};

TEST_P(DeviceTest, ModerateRootsAndReciprocalsAreExactForEverySignificand) {
  const Buffer<uint32_t> wrong = device_->AllocateFilled<uint32_t>(1);
  ParallelFor(*device_, "test", 1 << 24, CountWrongRoots{wrong.get()});
  EXPECT_EQ(device_->DownloadVector(wrong.get(), 1)[0], 0u);
}

TEST_P(DeviceTest, FingerprintSeesOneBitTheOrderAndTheShape) {
  const auto fingerprint = [&](const Shape& shape, const std::vector<float>& values) {
    return Inspect(*device_, {Tensor({.shape = shape}, device_->AllocateCopy(values))})[0]
        .fingerprint;
  };
  const uint64_t plain = fingerprint({2}, {0, 1});
  EXPECT_EQ(fingerprint({2}, {0, 1}), plain);
  EXPECT_NE(fingerprint({2}, {-0.0f, 1}), plain);
  EXPECT_NE(fingerprint({2}, {1, 0}), plain);
  EXPECT_NE(fingerprint({1, 2}, {0, 1}), plain);
}

TEST_P(DeviceTest, RunningOutOfMemoryFailsOneJobAndFreesEverything) {
  FullTensor(*device_, {1 << 27}, 1);
  EXPECT_TRUE(absl::IsResourceExhausted(device_->EndJob().status()));
  EXPECT_EQ(device_->memory_in_use(), 0);
  EXPECT_EQ(CheckKnownRender(*device_), absl::OkStatus());
}

}  // namespace
}  // namespace bitraster
