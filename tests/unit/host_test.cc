// The host's memory, its sort, and stopping a job.

#include <gmock/gmock.h>

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <numeric>

#include "core/device/cpu/cpu_device.h"
#include "core/device/cuda/gpu_support.h"
#include "core/numerics/hash.h"

namespace bitraster {
namespace {

int64_t SizeWith(const std::map<std::string, std::string>& files) {
  const std::filesystem::path root =
      std::filesystem::path(testing::TempDir()) / ("bitraster-root-" + std::to_string(getpid()));
  for (const auto& [name, text] : files) {
    std::filesystem::create_directories((root / name).parent_path());
    std::ofstream(root / name) << text;
  }
  const int64_t size = FindHostMemorySize(root);
  std::filesystem::remove_all(root);
  return size;
}

TEST(HostMemory, IsTheLowestLimitOfTheControlGroups) {
  const int64_t physical = SizeWith({});
  EXPECT_GT(physical, 1 << 28);
  // A container of version 2, without and with a limit.
  EXPECT_EQ(SizeWith({{"proc/self/cgroup", "0::/\n"}, {"sys/fs/cgroup/memory.max", "max\n"}}),
            physical);
  EXPECT_EQ(SizeWith({{"proc/self/cgroup", "0::/\n"}, {"sys/fs/cgroup/memory.max", "5000\n"}}),
            5000);
  // A batch job, whose limit is on a group above its own.
  EXPECT_EQ(SizeWith({{"proc/self/cgroup", "0::/job:7/step\n"},
                      {"sys/fs/cgroup/job:7/memory.max", "5000\n"},
                      {"sys/fs/cgroup/job:7/step/memory.max", "6000\n"}}),
            5000);
  // A container of version 1 is told its path on the host, but has only its own group mounted.
  EXPECT_EQ(SizeWith({{"proc/self/cgroup", "5:cpu,cpuacct:/docker/a\n4:memory:/docker/a\n0::/\n"},
                      {"sys/fs/cgroup/memory/memory.limit_in_bytes", "5000\n"}}),
            5000);
  EXPECT_EQ(SizeWith({{"proc/self/cgroup", "4:memory:/\n"},
                      {"sys/fs/cgroup/memory/memory.limit_in_bytes", "9223372036854771712\n"}}),
            physical);
}

TEST(GpuSupport, OnlyALackOfMemoryLeavesTheGpuUsable) {
  const absl::Status full =
      ExplainCudaError(cudaErrorMemoryAllocation, "out of memory", "launching");
  EXPECT_TRUE(absl::IsResourceExhausted(full));
  EXPECT_THAT(full.message(), testing::HasSubstr("another process may hold"));
  EXPECT_TRUE(absl::IsUnavailable(ExplainCudaError(cudaErrorIllegalAddress, "bad", "running")));
}

TEST(CpuSort, IsStableAcrossTasksForAnyNumberOfKeyBits) {
  CpuDevice device({.thread_count = 3});
  for (const int count : {0, 1, 100'003}) {
    for (const int bits : {0, 1, 8, 9, 24, 37, 64}) {
      std::vector<uint64_t> keys(count), sorted(count);
      std::vector<int32_t> order(count), sorted_order(count);
      std::iota(order.begin(), order.end(), 0);
      for (int i = 0; i < count; ++i) keys[i] = Mix(i % 5000);
      device.BeginJob();
      device.SortPairs(keys.data(), order.data(), sorted.data(), sorted_order.data(), count, bits);
      ASSERT_TRUE(device.EndJob().ok());
      std::ranges::stable_sort(order, {},
                               [&](int i) { return bits == 0 ? 0 : keys[i] << (64 - bits); });
      ASSERT_EQ(sorted_order, order) << bits;
      for (int i = 0; i < count; ++i) ASSERT_EQ(sorted[i], keys[order[i]]);
    }
  }
}

TEST(Interrupt, StopsASortAndSparesTheNextJob) {
  constexpr int64_t kCount = 1 << 22;
  std::vector<uint64_t> keys(kCount), sorted(kCount);
  std::vector<int32_t> values(kCount), sorted_values(kCount);
  for (int64_t i = 0; i < kCount; ++i) keys[i] = i * 0x9e3779b97f4a7c15 | 1;
  CpuDevice device({.thread_count = 1});
  device.BeginJob({.check_wanted = [] { return absl::CancelledError("gone"); }});
  device.SortPairs(keys.data(), values.data(), sorted.data(), sorted_values.data(), kCount, 64);
  EXPECT_EQ(device.EndJob().status(), absl::CancelledError("gone"));
  EXPECT_NE(sorted.back(), std::ranges::max(keys));

  device.BeginJob();
  device.SortPairs(keys.data(), values.data(), sorted.data(), sorted_values.data(), 1000, 64);
  EXPECT_TRUE(device.EndJob().ok());
  EXPECT_EQ(sorted[0], 1);
}

}  // namespace
}  // namespace bitraster
