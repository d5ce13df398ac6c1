// Counts that kernels keep for each view, such as the faces that lie behind the camera.

#ifndef CORE_PIPELINE_COUNTERS_H_
#define CORE_PIPELINE_COUNTERS_H_

#include "core/device/device.h"
#include "core/parallel/atomics.h"

namespace bitraster {

// Raises an ElementGuard. Of several elements, it names the first.
BR_HD void RaiseAt(uint32_t* guard, int64_t element) {
  AtomicMax(guard, ~static_cast<uint32_t>(element));
}

// Laid out [copy, view, kPerView]. The copies keep atomics from queueing up at one address.
struct Counters {
  static constexpr int kPerView = 8;
  static constexpr int kGpuCopyCount = 16;

  uint32_t* words;
  int views;

  static int CopyCount(const DeviceInfo& info) {
    return info.is_gpu ? kGpuCopyCount : info.processor_count;
  }

  BR_HD void Add(int view, int counter, uint32_t amount) const {
#ifdef __CUDA_ARCH__
    const int copy = (blockIdx.x + blockIdx.y) % kGpuCopyCount;
    atomicAdd(&words[(copy * views + view) * kPerView + counter], amount);
#else
    words[(int64_t{cpu_thread_index} * views + view) * kPerView + counter] += amount;
#endif
  }

  // The threads of a warp that arrive together share one atomic.
  BR_HD void Increment(int view, int counter) const {
#ifdef __CUDA_ARCH__
    const uint32_t peers = __match_any_sync(__activemask(), view * kPerView + counter);
    if (__ffs(peers) - 1 == threadIdx.x % kWarpSize) Add(view, counter, __popc(peers));
#else
    Add(view, counter, 1);
#endif
  }
};

}  // namespace bitraster

#endif  // CORE_PIPELINE_COUNTERS_H_
