#include "core/device/cpu/cpu_device.h"

#include <tbb/blocked_range.h>
#include <tbb/info.h>
#include <tbb/parallel_for.h>

#include <cstring>
#include <numeric>

#include "absl/strings/str_cat.h"
#include "core/device/cpu/radix_sort.h"
#include "core/numerics/float_mode.h"

namespace bitraster {
namespace {

// Below this, one thread fills or copies faster than several can be woken.
constexpr int64_t kBytesPerTask = 1 << 20;

DeviceInfo DescribeCpu(const DeviceOptions& options) {
  const int threads =
      options.thread_count > 0 ? options.thread_count : tbb::info::default_concurrency();
  // Half: the host also holds requests and replies.
  const int64_t memory = options.host_memory_size / 2;
  return {.id = "cpu",
          .name = absl::StrCat("CPU, ", threads, threads == 1 ? " thread" : " threads"),
          .processor_count = threads,
          .memory_limit = options.memory_limit > 0 ? options.memory_limit : memory,
          .fallback_reason = options.fallback_reason};
}

}  // namespace

CpuDevice::CpuDevice(const DeviceOptions& options)
    : Device(DescribeCpu(options), options.sibling), arena_(info().processor_count) {}

void CpuDevice::Fill(void* to, uint8_t byte, int64_t size) {
  Launch("fill", [&] {
    RunOnThreads(size, kBytesPerTask, [&](int64_t begin, int64_t end) {
      std::memset(static_cast<char*>(to) + begin, byte, end - begin);
    });
  });
}

void CpuDevice::Copy(void* to, const void* from, int64_t size) {
  Launch("copy", [&] {
    RunOnThreads(size, kBytesPerTask, [&](int64_t begin, int64_t end) {
      std::memcpy(static_cast<char*>(to) + begin, static_cast<const char*>(from) + begin,
                  end - begin);
    });
  });
}

void CpuDevice::ExclusiveScan(const int64_t* values, int64_t* sums, int64_t count) {
  Launch("scan", [&] {
    sums[0] = 0;
    std::inclusive_scan(values, values + count, sums + 1);
  });
}

void CpuDevice::SortPairs(const uint64_t* keys, const int32_t* values, uint64_t* sorted_keys,
                          int32_t* sorted_values, int64_t count, int key_bits) {
  Launch("sort",
         [&] { RadixSort(*this, {keys, values}, {sorted_keys, sorted_values}, count, key_bits); });
}

void CpuDevice::RunOnThreads(int64_t count, int64_t grain,
                             absl::FunctionRef<void(int64_t, int64_t)> body) {
  if (count == 0) return;
  const LaunchShape shape = launch_shape();
  grain = std::max<int64_t>(1, grain * shape.block_size / LaunchShape{}.block_size);
  arena_.execute([&] {
    tbb::parallel_for(tbb::blocked_range<int64_t>(0, count, grain), [&](const auto& range) {
      const ScopedFloatMode mode;
      cpu_thread_index = tbb::this_task_arena::current_thread_index();
      // A range may hold any number of grains.
      for (int64_t begin = range.begin(); begin < range.end() && !interrupt().Poll();
           begin += grain) {
        const int64_t end = std::min(begin + grain, range.end());
        shape.reversed ? body(count - end, count - begin) : body(begin, end);
      }
    });
  });
}

int CpuDevice::Mark() {
  marks_.push_back(std::chrono::steady_clock::now());
  return static_cast<int>(marks_.size()) - 1;
}

double CpuDevice::SecondsBetween(int first_mark, int last_mark) {
  return std::chrono::duration<double>(marks_[last_mark] - marks_[first_mark]).count();
}

std::unique_ptr<Device> OpenCpuDevice(const DeviceOptions& options) {
  return std::make_unique<CpuDevice>(options);
}

}  // namespace bitraster
