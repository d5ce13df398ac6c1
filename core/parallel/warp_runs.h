// A loop over warps' calls that are long and uneven, and of which neighbours read the same memory.
// Each of a GPU's multiprocessors takes a run of calls at a time, so that this memory stays in its
// own cache, and each of its warps takes the run's next call as it ends one. For .cu files only.

#ifndef CORE_PARALLEL_WARP_RUNS_H_
#define CORE_PARALLEL_WARP_RUNS_H_

#include "core/parallel/warps.h"

namespace bitraster {

namespace warp_runs_internal {

// One block of this size fills a multiprocessor.
template <typename Body>
inline constexpr int kBlockSize = kRegistersPerProcessor / Body::kMaxRegisters;

// Shorter runs miss the cache more often, and longer ones share out the last calls less evenly.
inline constexpr uint32_t kRunLength = 32;

// Returns the block's next call. Its `cursor` holds the first call of its run in the upper half,
// and in the lower how often one was asked for. `claimed` counts the calls in the runs of all
// blocks.
__device__ inline uint32_t TakeCall(uint64_t* cursor, uint32_t* claimed) {
  while (true) {
    const uint64_t old = AtomicAdd(cursor, uint64_t{1});
    const auto first = static_cast<uint32_t>(old >> 32), taken = static_cast<uint32_t>(old);
    if (taken < kRunLength) return first + taken;
    if (taken > kRunLength) continue;  // Another warp is claiming the next run.
    const uint32_t next = AtomicAdd(claimed, kRunLength);
    atomicExch(reinterpret_cast<unsigned long long*>(cursor), uint64_t{next} << 32 | 1);
    return next;
  }
}

template <typename Body>
__global__ void __launch_bounds__(kBlockSize<Body>, 1)
    RunsKernel(uint32_t count, uint32_t* claimed, bool reversed, Body body) {
  __shared__ uint64_t cursor;
  if (threadIdx.x == 0) cursor = kRunLength;
  __syncthreads();
  while (true) {
    const uint32_t i = FromOneLane([&] { return TakeCall(&cursor, claimed); });
    if (i >= count) return;
    body(static_cast<int>(reversed ? count - 1 - i : i));
  }
}

}  // namespace warp_runs_internal

// As ParallelForWarps, without shared memory. Body::kMaxRegisters is a power of two, and at
// least 64.
template <typename Body>
void ParallelForWarpRuns(Device& device, const char* name, int count, const Body& body) {
  namespace internal = warp_runs_internal;
  if (!device.info().is_gpu || count == 0) return ParallelForWarps(device, name, count, body);
  const Buffer<uint32_t> claimed = device.AllocateFilled<uint32_t>(1);
  device.Launch(name, [&] {
    StartKernel(device, internal::RunsKernel<Body>,
                {.x = static_cast<unsigned>(device.info().processor_count),
                 .block_size = internal::kBlockSize<Body>},
                count, claimed.get(), device.launch_shape().reversed, body);
  });
}

}  // namespace bitraster

#endif  // CORE_PARALLEL_WARP_RUNS_H_
