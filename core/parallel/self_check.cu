#include <algorithm>
#include <numeric>

#include "absl/strings/str_cat.h"
#include "core/numerics/elementary.h"
#include "core/numerics/float_mode.h"
#include "core/numerics/hash.h"
#include "core/parallel/loops.h"
#include "core/parallel/self_check.h"
#include "core/parallel/sum.h"

namespace bitraster {
namespace {

// Large enough for CUB to take its multi-block paths.
constexpr int64_t kCount = 50'000;

// Touches division, roots, subnormals, and a product that contraction would round differently.
BR_HD float Formula(int64_t i) {
  const float x = RandomUniform(0, 0, i) + 0.5f;
  const float subnormal = x * 0x1p-70f * 0x1p-70f;
  return (x * x - x) + Log(x) / Sqrt(x) + Exp(x) + subnormal * 0x1p70f * 0x1p70f;
}

bool ArithmeticIsRight(Device& device) {
  const Buffer<float> buffer = device.AllocateFilled<float>(kCount);
  float* results = buffer.get();
  ParallelFor(device, "self_check", kCount, [=] BR_LAMBDA(int64_t i) { results[i] = Formula(i); });
  std::vector<float> expected(kCount);
  for (int64_t i = 0; i < kCount; ++i) expected[i] = Formula(i);
  return device.DownloadVector(results, kCount) == expected;
}

bool ScansRightly(Device& device, int64_t count) {
  std::vector<int64_t> values(count + 1);
  std::iota(values.begin(), values.end(), 1);
  const Buffer<int64_t> sums = device.AllocateFilled<int64_t>(count + 1);
  device.ExclusiveScan(device.AllocateCopy(values).get(), sums.get(), count);
  for (int64_t i = 0; i <= count; ++i) values[i] = i * (i + 1) / 2;
  return device.DownloadVector(sums.get(), count + 1) == values;
}

// A GPU scans short lists with another kernel.
bool ScanIsRight(Device& device) {
  return ScansRightly(device, kCount) && ScansRightly(device, kCount / 10);
}

bool SortIsRight(Device& device) {
  std::vector<uint64_t> keys(kCount);
  std::vector<int32_t> order(kCount);
  std::iota(order.begin(), order.end(), 0);
  constexpr int kKeyBits = 44;
  // Repeats test stability.
  for (int64_t i = 0; i < kCount; ++i) keys[i] = Mix(i % 1000) ^ Mix(i) << kKeyBits;
  const Buffer<uint64_t> sorted_keys = device.AllocateFilled<uint64_t>(kCount);
  const Buffer<int32_t> sorted_order = device.AllocateFilled<int32_t>(kCount);
  device.SortPairs(device.AllocateCopy(keys).get(), device.AllocateCopy(order).get(),
                   sorted_keys.get(), sorted_order.get(), kCount, kKeyBits);
  const auto sorted_part = [](uint64_t key) { return key << (64 - kKeyBits); };
  std::ranges::stable_sort(order, {}, [&](int i) { return sorted_part(keys[i]); });
  std::ranges::stable_sort(keys, {}, sorted_part);
  return device.DownloadVector(sorted_keys.get(), kCount) == keys &&
         device.DownloadVector(sorted_order.get(), kCount) == order;
}

struct AddIntegers {
  SumSink sink;
  SumSlot slot;

  BR_HD void operator()(int64_t i) const {
    sink.Add(slot, 0, ToFloat(i % 4));
    if (i % 5 != 0) sink.AddShared(slot, 1 + i % 2, ToFloat(i % 4));
  }
};

bool SumIsRight(Device& device) {
  Sum sum(device);
  const SumSlot slot = sum.Reserve(3);
  sum.Run([&](const SumSink& sink) {
    ParallelFor(device, "self_check", kCount, AddIntegers{sink, slot});
  });
  return device.DownloadVector(sum.Result(slot, {3}).data<float>(), 3) ==
         std::vector<float>{75'000, 20'000, 40'000};
}

}  // namespace

absl::Status WrongAnswerError(const Device& device, std::string_view what) {
  return absl::FailedPreconditionError(absl::StrCat(
      device.info().id, " (", device.info().name, ") gave a wrong answer to the known ", what,
      " problem; architectures built: ", BuiltArchitectures()));
}

absl::Status CheckKnownAnswers(Device& device) {
  const ScopedFloatMode mode;
  const std::pair<std::string_view, bool (*)(Device&)> checks[] = {
      {"arithmetic", ArithmeticIsRight},
      {"scan", ScanIsRight},
      {"sort", SortIsRight},
      {"sum", SumIsRight}};
  for (const auto& [name, is_right] : checks) {
    device.BeginJob();
    const bool right = is_right(device);
    if (absl::Status status = device.EndJob().status(); !status.ok()) return status;
    if (!right) return WrongAnswerError(device, name);
  }
  return absl::OkStatus();
}

}  // namespace bitraster
