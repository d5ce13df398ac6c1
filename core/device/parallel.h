// Named parallel loops. Each sends one body to a GPU kernel or to the CPU's threads.
//
// A body is a BR_LAMBDA lambda, or a struct with a BR_HD call operator. Its result must not depend
// on the order of the calls. Include this header from .cu files only.

#ifndef CORE_DEVICE_PARALLEL_H_
#define CORE_DEVICE_PARALLEL_H_

#include <cuda_runtime.h>

#include "core/device/atomics.h"
#include "core/device/device.h"
#include "core/device/image_stack.h"

namespace bitraster {

// One of the threads that share a piece of work: a warp's on a GPU, a single one on a CPU.
struct Lane {
  int index = 0;

  BR_HD static constexpr int count() {
#ifdef __CUDA_ARCH__
    return kWarpSize;
#else
    return 1;
#endif
  }
};

// How many GPU threads share a piece of work.
enum class Team : uint8_t { kThread = 1, kWarp = kWarpSize };

// Calls body(channel) in order. The usual count is unrolled, so that its loads overlap.
template <typename Body>
BR_HD void ForEachChannel(int count, const Body& body) {
  if (count == 3) {
    body(0);
    body(1);
    body(2);
  } else {
    for (int channel = 0; channel < count; ++channel) body(channel);
  }
}

namespace parallel_internal {

inline constexpr int kMaxBlockSize = 256;
// Elements for one CPU task: enough to hide the cost of scheduling it.
inline constexpr int64_t kCpuGrain = 2048;

__device__ inline unsigned BlockIndex(bool reversed) {
  return reversed ? gridDim.x - 1 - blockIdx.x : blockIdx.x;
}

template <typename Body>
__global__ void __launch_bounds__(kMaxBlockSize)
    ForKernel(int64_t count, bool reversed, Body body) {
  const int64_t i = int64_t{BlockIndex(reversed)} * blockDim.x + threadIdx.x;
  if (i < count) body(i);
}

template <typename Body>
__global__ void __launch_bounds__(kMaxBlockSize) ViewsKernel(int count, bool reversed, Body body) {
  const auto i = static_cast<int>(BlockIndex(reversed) * blockDim.x + threadIdx.x);
  if (i < count) body(static_cast<int>(blockIdx.y), i);
}

// A warp takes 32 columns of several rows. Fewer, longer-lived blocks launch faster.
inline constexpr int kRowsPerWarp = 4;

template <typename Body>
__global__ void __launch_bounds__(kMaxBlockSize)
    PixelsKernel(ImageStack stack, bool reversed, Body body) {
  const auto column = static_cast<int>(BlockIndex(reversed) * kWarpSize + threadIdx.x % kWarpSize);
  const auto warp = static_cast<int>((blockIdx.y * blockDim.x + threadIdx.x) / kWarpSize);
  if (column >= stack.width) return;
  const int end = Min((warp + 1) * kRowsPerWarp, stack.height);
#pragma unroll 1
  for (int row = warp * kRowsPerWarp; row < end; ++row) {
    body(Pixel::At(stack, static_cast<int>(blockIdx.z), row, column));
  }
}

template <int kLanes, typename Body>
__global__ void __launch_bounds__(kMaxBlockSize)
    QueueKernel(const uint32_t* size, int log2_parts, bool reversed, Body body) {
  const int64_t count = int64_t{*size} << log2_parts;
  const unsigned thread = BlockIndex(reversed) * blockDim.x + threadIdx.x;
  for (int64_t i = thread / kLanes; i < count; i += gridDim.x * blockDim.x / kLanes) {
    body(static_cast<int>(i >> log2_parts), static_cast<int>(i & ((1 << log2_parts) - 1)),
         Lane{static_cast<int>(thread % kLanes)});
  }
}

inline cudaStream_t StreamOf(const Device& device) {
  return static_cast<cudaStream_t>(device.stream());
}

inline unsigned BlockCount(int64_t count, int64_t per_block) {
  return static_cast<unsigned>(DivideRoundingUp(count, per_block));
}

}  // namespace parallel_internal

// Calls body(i) for i in [0, count). `weight` is about how many elements one call handles.
template <typename Body>
void ParallelFor(Device& device, const char* name, int64_t count, const Body& body,
                 int64_t weight = 1) {
  namespace internal = parallel_internal;
  if (count == 0) return;
  device.Launch(name, [&] {
    const LaunchShape shape = device.launch_shape();
    if (device.info().is_gpu) {
      internal::ForKernel<<<internal::BlockCount(count, shape.block_size), shape.block_size, 0,
                            internal::StreamOf(device)>>>(count, shape.reversed, body);
      return;
    }
    device.RunOnThreads(count, internal::kCpuGrain / weight, [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i) body(i);
    });
  });
}

// Calls body(view, i) for each view and each i in [0, count).
template <typename Body>
void ParallelForViews(Device& device, const char* name, int views, int count, const Body& body,
                      int64_t weight = 1) {
  namespace internal = parallel_internal;
  if (views == 0 || count == 0) return;
  device.Launch(name, [&] {
    const LaunchShape shape = device.launch_shape();
    if (device.info().is_gpu) {
      const dim3 grid(internal::BlockCount(count, shape.block_size), views);
      internal::ViewsKernel<<<grid, shape.block_size, 0, internal::StreamOf(device)>>>(
          count, shape.reversed, body);
      return;
    }
    const int64_t grain = internal::kCpuGrain / weight;
    device.RunOnThreads(int64_t{views} * count, grain, [&](int64_t begin, int64_t end) {
      auto view = static_cast<int>(begin / count);
      auto i = static_cast<int>(begin % count);
      for (int64_t left = end - begin; left > 0; --left) {
        body(view, i);
        if (++i == count) {
          i = 0;
          ++view;
        }
      }
    });
  });
}

// Calls body(Pixel) for each pixel.
template <typename Body>
void ParallelForPixels(Device& device, const char* name, const ImageStack& stack,
                       const Body& body) {
  namespace internal = parallel_internal;
  if (stack.pixel_count() == 0) return;
  device.Launch(name, [&] {
    const LaunchShape shape = device.launch_shape();
    if (device.info().is_gpu) {
      const int rows = shape.block_size / kWarpSize * internal::kRowsPerWarp;
      const dim3 grid(internal::BlockCount(stack.width, kWarpSize),
                      internal::BlockCount(stack.height, rows), stack.views);
      internal::PixelsKernel<<<grid, shape.block_size, 0, internal::StreamOf(device)>>>(
          stack, shape.reversed, body);
      return;
    }
    const int64_t lines = int64_t{stack.views} * stack.height;
    device.RunOnThreads(lines, internal::kCpuGrain / stack.width, [&](int64_t begin, int64_t end) {
      for (auto line = static_cast<int>(begin); line < end; ++line) {
        const int view = line / stack.height;
        const int row = line % stack.height;
        for (int column = 0; column < stack.width; ++column) {
          body(Pixel::At(stack, view, row, column));
        }
      }
    });
  });
}

// For a queue whose `size` only the device knows: each lane of a team calls body(item, part, Lane),
// for each item and each of its `parts`, which are a power of two.
template <Team kTeam, typename Body>
void ParallelForQueue(Device& device, const char* name, const uint32_t* size, int parts,
                      const Body& body) {
  namespace internal = parallel_internal;
  device.Launch(name, [&] {
    const LaunchShape shape = device.launch_shape();
    if (device.info().is_gpu) {
      constexpr int kThreadsPerProcessor = 2048;
      const int blocks = device.info().processor_count * (kThreadsPerProcessor / shape.block_size);
      internal::QueueKernel<static_cast<int>(kTeam)>
          <<<blocks, shape.block_size, 0, internal::StreamOf(device)>>>(size, LowestBit(parts),
                                                                        shape.reversed, body);
      return;
    }
    const int64_t grain = 256 / static_cast<int>(kTeam);
    device.RunOnThreads(int64_t{*size} * parts, grain, [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i) {
        body(static_cast<int>(i / parts), static_cast<int>(i % parts), Lane{});
      }
    });
  });
}

}  // namespace bitraster

#endif  // CORE_DEVICE_PARALLEL_H_
