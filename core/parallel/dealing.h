// Shares uneven work among the lanes of a warp. For .cu files only.

#ifndef CORE_PARALLEL_DEALING_H_
#define CORE_PARALLEL_DEALING_H_

#include "core/parallel/blocks.h"
#include "core/parallel/warps.h"

namespace bitraster {

// The bytes of shared memory that DealParts takes for each thread.
template <typename Job>
inline constexpr size_t kDealingSize =
    (sizeof(Job) + sizeof(uint4) - 1) / sizeof(uint4) * sizeof(uint4);

// Each lane brings a job of `count` parts, and the parts of all are dealt out to the lanes in
// order. Calls body(job, part, is_real): lanes that are left over take part with `is_real` false,
// so that the body can deal out parts again. That inner call gives the outer one's kDealingSize as
// `kSizeInUse`. Unlike the functions of warps.h, it is called as one lane's code, by all 32
// together. On a CPU it is a plain loop.
template <size_t kSizeInUse = 0, typename Job, typename Body>
BR_HD void DealParts(const Job& job, int count, const Body& body) {
#ifdef __CUDA_ARCH__
  const uint32_t busy = __ballot_sync(kWholeWarp, count > 0);
  if (busy == 0) return;
  const auto lane = static_cast<int>(threadIdx.x % kWarpSize);
  int end = count;
  BR_UNROLL
  for (int step = 1; step < kWarpSize; step *= 2) {
    const int below = __shfl_up_sync(kWholeWarp, end, step);
    if (lane >= step) end += below;
  }
  const int total = __shfl_sync(kWholeWarp, end, kWarpSize - 1);

  // The jobs that have parts, in planes of four words, so that their banks do not conflict.
  constexpr int kPlanes = kDealingSize<Job> / sizeof(uint4);
  uint4* jobs = SharedMemory<uint4>() + kSizeInUse / sizeof(uint4) * blockDim.x +
                (threadIdx.x - lane) * kPlanes;
  uint4 words[kPlanes] = {};
  memcpy(words, &job, sizeof(Job));
  __syncwarp();
  BR_UNROLL
  for (int k = 0; k < kPlanes; ++k) {
    if (count > 0) jobs[k * kWarpSize + CountLanesBefore(busy, lane)] = words[k];
  }
  __syncwarp();

  // `start` is the lane that gets the first part of this lane's job, counted from this round's.
  uint32_t start = count > 0 ? end - count : INT32_MAX;
  for (int left = total, last_job = -1, parts_dealt = 0; left > 0; left -= kWarpSize) {
    const uint32_t starts =
        OrOfLanes([&](int /*lane*/) { return start < kWarpSize ? 1u << start : 0; });
    const uint32_t so_far = starts << (kWarpSize - 1 - lane);
    BR_UNROLL
    for (int k = 0; k < kPlanes; ++k) words[k] = jobs[k * kWarpSize + last_job + PopCount(so_far)];
    Job dealt;
    memcpy(&dealt, words, sizeof(Job));
    body(dealt, so_far == 0 ? parts_dealt + lane : __clz(so_far), lane < left);
    last_job += PopCount(starts);
    parts_dealt = starts == 0 ? parts_dealt + kWarpSize : __clz(starts) + 1;
    start -= kWarpSize;
  }
#else
  for (int part = 0; part < count; ++part) body(job, part, true);
#endif
}

}  // namespace bitraster

#endif  // CORE_PARALLEL_DEALING_H_
