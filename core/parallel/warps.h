// Work that 32 lanes share, written once. On a GPU each lane is a thread of a warp; on a CPU they
// take turns. Both combine the lanes' values in the same order. For .cu files only.
//
// Code outside ForEachLane and OneLane runs on every lane of a GPU and once on a CPU, so it must
// be the same for all lanes, and write no memory.

#ifndef CORE_PARALLEL_WARPS_H_
#define CORE_PARALLEL_WARPS_H_

#include <array>

#include "core/parallel/loops.h"

namespace bitraster {

template <typename T>
struct PerLane {
#ifdef __CUDA_ARCH__
  T own;
  BR_HD T& operator[](int /*lane*/) { return own; }
  BR_HD const T& operator[](int /*lane*/) const { return own; }
#else
  T values[kWarpSize];
  BR_HD T& operator[](int lane) { return values[lane]; }
  BR_HD const T& operator[](int lane) const { return values[lane]; }
#endif
};

// Calls body(lane).
template <typename Body>
BR_HD void ForEachLane(const Body& body) {
#ifdef __CUDA_ARCH__
  body(static_cast<int>(threadIdx.x % kWarpSize));
#else
  for (int lane = 0; lane < kWarpSize; ++lane) body(lane);
#endif
}

template <typename Body>
BR_HD void OneLane(const Body& body) {
#ifdef __CUDA_ARCH__
  if (threadIdx.x % kWarpSize != 0) return;
#endif
  body();
}

// After it, each lane sees what the others have written.
BR_HD void SyncLanes() {
#ifdef __CUDA_ARCH__
  __syncwarp();
#endif
}

// Runs `body` on one lane, and gives all lanes its result.
template <typename Body>
BR_HD int FromOneLane(const Body& body) {
#ifdef __CUDA_ARCH__
  return __shfl_sync(kWholeWarp, threadIdx.x % kWarpSize == 0 ? body() : 0, 0);
#else
  return body();
#endif
}

// The value of body(lane) for each lane.
template <typename Body>
BR_HD auto MapLanes(const Body& body) {
  PerLane<decltype(body(0))> results;
  ForEachLane([&](int lane) { results[lane] = body(lane); });
  return results;
}

// A bit for each lane, set where test(lane).
template <typename Test>
BR_HD uint32_t Ballot(const Test& test) {
#ifdef __CUDA_ARCH__
  return __ballot_sync(kWholeWarp, test(static_cast<int>(threadIdx.x % kWarpSize)));
#else
  uint32_t bits = 0;
  for (int lane = 0; lane < kWarpSize; ++lane) bits |= (test(lane) ? 1u : 0u) << lane;
  return bits;
#endif
}

BR_HD bool HasLane(uint32_t ballot, int lane) { return ((ballot >> lane) & 1) != 0; }
BR_HD int CountLanesBefore(uint32_t ballot, int lane) {
  return PopCount(ballot & ((1u << lane) - 1));
}

template <typename T>
BR_HD T Broadcast(const PerLane<T>& values, int lane) {
#ifdef __CUDA_ARCH__
  return __shfl_sync(kWholeWarp, values.own, lane);
#else
  return values[lane];
#endif
}

// Combines value(lane) in a tree: first with the lane 16 away, then 8, and so on. `combine`
// commutes.
template <typename Value, typename Combine>
BR_HD auto ReduceLanes(const Value& value, const Combine& combine) {
  auto values = MapLanes(value);
  BR_UNROLL
  for (int step = kWarpSize / 2; step > 0; step /= 2) {
#ifdef __CUDA_ARCH__
    values.own = combine(values.own, __shfl_xor_sync(kWholeWarp, values.own, step));
#else
    for (int lane = 0; lane < step; ++lane)
      values[lane] = combine(values[lane], values[lane + step]);
#endif
  }
  return values[0];
}

template <typename Value>
BR_HD auto SumOfLanes(const Value& value) {
  return ReduceLanes(value, [](auto a, auto b) { return a + b; });
}

#ifdef __CUDA_ARCH__
// Sums each of kCount elements over the lanes, in a tree that starts with the nearest lanes or with
// the farthest. The two lanes of a pair each keep half of the elements, so it takes about one
// shuffle for each element, and leaves each total on a lane of its own.
template <int kCount, bool kNearestFirst>
struct ScatteredSums {
  static_assert(kCount <= kWarpSize);
  static constexpr int kRounds = 5;
  static constexpr int kMostKept = (kCount + 1) / 2;

  static constexpr int StepOf(int round) {
    return kNearestFirst ? 1 << round : kWarpSize / 2 >> round;
  }
  // The elements that a lane has before a round.
  static constexpr int CountAt(int round) { return (kCount + (1 << round) - 1) >> round; }

  static constexpr int LaneOf(int element) {
    int lane = 0;
    BR_UNROLL
    for (int round = 0; round < kRounds; ++round) {
      if (element < CountAt(round + 1)) continue;
      element -= CountAt(round + 1);
      lane |= StepOf(round);
    }
    return lane;
  }

  __device__ __forceinline__ explicit ScatteredSums(std::array<float, kCount> kept) {
    BR_UNROLL
    for (int round = 0; round < kRounds; ++round) {
      const int step = StepOf(round), count = CountAt(round), half = CountAt(round + 1);
      const bool is_upper = (threadIdx.x & step) != 0;
      BR_UNROLL
      for (int k = 0; k < kMostKept; ++k) {  // With `half` as its bound, nvcc would not unroll it.
        if (k >= half) continue;
        const float lower = kept[k], upper = k + half < count ? kept[k + half] : lower;
        kept[k] = (is_upper ? upper : lower) +
                  __shfl_xor_sync(kWholeWarp, is_upper ? lower : upper, step);
      }
      element += is_upper ? half : 0;
      real_count = is_upper ? real_count - half : Min(real_count, half);
    }
    total = kept[0];
  }

  int element = 0;
  int real_count = kCount;  // In the end, positive if this lane has an element.
  float total;
};
#endif

// SumOfLanes for each element of an array. It calls take(k, total) on one lane for each.
template <size_t kCount, typename Take>
BR_HD void SumEachOverLanes(const PerLane<std::array<float, kCount>>& terms, const Take& take) {
#ifdef __CUDA_ARCH__
  const ScatteredSums<kCount, /*kNearestFirst=*/false> sums(terms.own);
  if (sums.real_count > 0) take(sums.element, sums.total);
#else
  PerLane<std::array<float, kCount>> sums = terms;
  for (int step = kWarpSize / 2; step > 0; step /= 2) {
    for (int lane = 0; lane < step; ++lane) {
      for (size_t k = 0; k < kCount; ++k) sums[lane][k] += sums[lane + step][k];
    }
  }
  for (size_t k = 0; k < kCount; ++k) take(static_cast<int>(k), sums[0][k]);
#endif
}

template <typename Value>
BR_HD auto LeastOfLanes(const Value& value) {
#if __CUDA_ARCH__ >= 800
  if constexpr (std::is_same_v<decltype(value(0)), uint32_t>)
    return __reduce_min_sync(kWholeWarp, MapLanes(value).own);
  else
#endif
    return ReduceLanes(value, [](auto a, auto b) { return Min(a, b); });
}

template <typename Value>
BR_HD uint32_t OrOfLanes(const Value& value) {
#if __CUDA_ARCH__ >= 800
  return __reduce_or_sync(kWholeWarp, MapLanes(value).own);
#else
  return ReduceLanes(value, [](uint32_t a, uint32_t b) { return a | b; });
#endif
}

// Each lane takes the value `step` lanes below it, or above if that is negative; zero past the end.
BR_HD PerLane<float> ShiftLanes(const PerLane<float>& values, int step) {
  return MapLanes([&](int lane) {
    const float other = Broadcast(values, (lane - step) & (kWarpSize - 1));
    return lane - step >= 0 && lane - step < kWarpSize ? other : 0.0f;
  });
}

// Each lane's value plus those of the lanes below it, or above it if `direction` is -1 and not 1
// (Hillis and Steele 1986).
BR_HD PerLane<float> RunningSums(PerLane<float> values, int direction) {
  BR_UNROLL
  for (int step = 1; step < kWarpSize; step *= 2) {
    const PerLane<float> others = ShiftLanes(values, step * direction);
    ForEachLane([&](int lane) { values[lane] += others[lane]; });
  }
  return values;
}

#ifdef __CUDA_ARCH__
// Another lane's copy of a struct.
template <typename T>
__device__ __forceinline__ T FromLane(const T& own, int lane) {
  uint32_t words[sizeof(T) / sizeof(uint32_t)];
  static_assert(sizeof(words) == sizeof(T));
  memcpy(words, &own, sizeof(T));
  BR_UNROLL
  for (uint32_t& word : words) word = __shfl_sync(kWholeWarp, word, lane);
  T other;
  memcpy(&other, words, sizeof(T));
  return other;
}
#endif

namespace warps_internal {

template <typename Body>
__global__ void __launch_bounds__(kMaxBlockSize, kMinBlocks<Body>)
    WarpsKernel(int count, bool reversed, Body body) {
  const unsigned i = BlockIndex(reversed) * (blockDim.x / kWarpSize) + threadIdx.x / kWarpSize;
  if (i < static_cast<unsigned>(count)) body(static_cast<int>(i));
}

template <typename Body>
__global__ void __launch_bounds__(kMaxBlockSize, kMinBlocks<Body>)
    PatchesKernel(ImageStack stack, int width, int height, bool reversed, Body body) {
  const auto row = static_cast<int>((blockIdx.y * blockDim.x + threadIdx.x) / kWarpSize) * height;
  if (row < stack.height)
    body(Pixel::At(stack, static_cast<int>(blockIdx.z), row,
                   static_cast<int>(BlockIndex(reversed)) * width));
}

}  // namespace warps_internal

// Calls body(i) for i in [0, count), each with 32 lanes. Each thread adds `shared_size_per_lane`
// bytes to its block's SharedMemory.
template <typename Body>
void ParallelForWarps(Device& device, const char* name, int count, const Body& body,
                      size_t shared_size_per_lane = 0) {
  if (count == 0) return;
  device.Launch(name, [&] {
    const LaunchShape shape = device.launch_shape();
    if (device.info().is_gpu) {
      const int size = shape.block_size;
      StartKernel(device, warps_internal::WarpsKernel<Body>,
                  {BlockCount(count, size / kWarpSize), 1, 1, size, size * shared_size_per_lane},
                  count, shape.reversed, body);
      return;
    }
    constexpr int kGrain = 8;
    RunCopies(device, count, kGrain, body, [&](const Body& body, int64_t begin, int64_t end) {
      for (auto i = static_cast<int>(begin); i < end; ++i) body(i);
    });
  });
}

// Cuts the images into patches, and calls body(Pixel) with the top left pixel of each, with 32
// lanes. Patches at the right and the bottom reach past the image.
template <typename Body>
void ParallelForPatches(Device& device, const char* name, const ImageStack& stack, int width,
                        int height, const Body& body) {
  const int rows = DivideRoundingUp(stack.height, height);
  device.Launch(name, [&] {
    const LaunchShape shape = device.launch_shape();
    if (device.info().is_gpu) {
      StartKernel(device, warps_internal::PatchesKernel<Body>,
                  {BlockCount(stack.width, width), BlockCount(rows, shape.block_size / kWarpSize),
                   static_cast<unsigned>(stack.views), shape.block_size},
                  stack, width, height, shape.reversed, body);
      return;
    }
    RunCopies(device, int64_t{stack.views} * rows, 1, body,
              [&](const Body& body, int64_t begin, int64_t end) {
                for (auto i = static_cast<int>(begin); i < end; ++i) {
                  for (int column = 0; column < stack.width; column += width)
                    body(Pixel::At(stack, i / rows, i % rows * height, column));
                }
              });
  });
}

}  // namespace bitraster

#endif  // CORE_PARALLEL_WARPS_H_
