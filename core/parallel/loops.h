// Named parallel loops. Each sends one body to a GPU kernel or to the CPU's threads.
//
// A body is a BR_LAMBDA lambda, or a struct with a BR_HD call operator. Its result must not depend
// on the order of the calls. Include this header from .cu files only.

#ifndef CORE_PARALLEL_LOOPS_H_
#define CORE_PARALLEL_LOOPS_H_

#include "core/device/cuda/launch.h"
#include "core/device/image_stack.h"
#include "core/parallel/atomics.h"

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
enum class Team : uint8_t { kThread = 1, kHalfWarp = kWarpSize / 2, kWarp = kWarpSize };

BR_HD int LaneCount(Team team) { return Min(static_cast<int>(team), Lane::count()); }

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

// Calls body.operator()<kCount>(), with `count` itself if it is kUsual and otherwise with 0.
// Kernels that index by channel need a third fewer instructions when the compiler knows how many
// there are.
template <int kUsual, typename Body>
void WithChannelCount(int count, const Body& body) {
  count == kUsual ? body.template operator()<kUsual>() : body.template operator()<0>();
}

// On a CPU: calls run(body, begin, end) over pieces of [0, count). Each has its own copy of the
// body, so the compiler knows that no store changes that, and keeps its members in registers.
template <typename Body, typename Run>
void RunCopies(Device& device, int64_t count, int64_t grain, const Body& body, const Run& run) {
  device.RunOnThreads(count, grain,
                      [&](int64_t begin, int64_t end) { run(Body(body), begin, end); });
}

// How many times in turn a GPU's warp should take 32 pixels: a power of two, up to `most`. Fewer,
// longer-lived warps launch faster, but each step waits for memory, so a GPU needs many of them.
inline int StepsPerWarp(const DeviceInfo& info, const ImageStack& stack, int most) {
  constexpr int64_t kWarpsPerProcessor = 240;  // Nearly four times what it holds at once.
  const int64_t wanted = info.processor_count * kWarpsPerProcessor;
  while (most > 1 && stack.pixel_count() / (kWarpSize * most) < wanted) most /= 2;
  return most;
}

namespace loops_internal {

// Elements for one CPU task: enough to hide the cost of scheduling it.
inline constexpr int64_t kCpuGrain = 2048;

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

// A warp takes 32 columns of several rows, which are a power of two.
template <typename Body>
__global__ void __launch_bounds__(kMaxBlockSize, kMinBlocks<Body>)
    PixelsKernel(ImageStack stack, int rows_per_warp, bool reversed, Body body) {
  const auto column = static_cast<int>(BlockIndex(reversed) * kWarpSize + threadIdx.x % kWarpSize);
  const auto warp = static_cast<int>((blockIdx.y * blockDim.x + threadIdx.x) / kWarpSize);
  if (column >= stack.width) return;
  const int end = Min((warp + 1) * rows_per_warp, stack.height);
  if constexpr (requires { body.FirstRead(Pixel{}); }) {
    const int row = warp * rows_per_warp + (column & (rows_per_warp - 1));
    if (row < end)
      Prefetch(body.FirstRead(Pixel::At(stack, static_cast<int>(blockIdx.z), row, column)));
  }
#pragma unroll 1
  for (int row = warp * rows_per_warp; row < end; ++row) {
    body(Pixel::At(stack, static_cast<int>(blockIdx.z), row, column));
  }
}

template <int kLanes, typename Body>
BR_HD bool StopsQueue([[maybe_unused]] const Body& body, [[maybe_unused]] int64_t round) {
  if constexpr (requires { body.interrupt; }) {
    constexpr int kPeriod = Lane::count() == 1 ? 2 : 8;  // A CPU's items are larger.
    // The lanes of a smaller team must not wait for each other, so they may stop one by one.
    if constexpr (kLanes < kWarpSize)
      return body.interrupt.template RequestedAt<kPeriod>(static_cast<int>(round));
    else
      return body.interrupt.template RequestedInWarpAt<kPeriod>(static_cast<int>(round));
  } else {
    return false;
  }
}

template <int kLanes, typename Body>
__global__ void __launch_bounds__(kMaxBlockSize)
    QueueKernel(const uint32_t* size, int log2_parts, bool reversed, Body body) {
  const int64_t count = int64_t{*size} << log2_parts;
  const unsigned thread = BlockIndex(reversed) * blockDim.x + threadIdx.x;
  int round = 0;
  for (int64_t i = thread / kLanes; i < count; i += gridDim.x * blockDim.x / kLanes) {
    if (StopsQueue<kLanes>(body, round++)) return;
    body(static_cast<int>(i >> log2_parts), static_cast<int>(i & ((1 << log2_parts) - 1)),
         Lane{static_cast<int>(thread % kLanes)});
  }
}

}  // namespace loops_internal

// Calls body(i) for i in [0, count). `weight` is about how many elements one call handles.
template <typename Body>
void ParallelFor(Device& device, const char* name, int64_t count, const Body& body,
                 int64_t weight = 1) {
  namespace internal = loops_internal;
  if (count == 0) return;
  device.Launch(name, [&] {
    const LaunchShape shape = device.launch_shape();
    if (device.info().is_gpu) {
      StartKernel(device, internal::ForKernel<Body>,
                  {BlockCount(count, shape.block_size), 1, 1, shape.block_size}, count,
                  shape.reversed, body);
      return;
    }
    RunCopies(device, count, internal::kCpuGrain / weight, body,
              [&](const Body& body, int64_t begin, int64_t end) {
                for (int64_t i = begin; i < end; ++i) body(i);
              });
  });
}

// Calls body(view, i) for each view and each i in [0, count). Each thread adds
// `shared_size_per_thread` bytes to its block's SharedMemory.
template <typename Body>
void ParallelForViews(Device& device, const char* name, int views, int count, const Body& body,
                      int64_t weight = 1, size_t shared_size_per_thread = 0) {
  namespace internal = loops_internal;
  if (views == 0 || count == 0) return;
  device.Launch(name, [&] {
    const LaunchShape shape = device.launch_shape();
    if (device.info().is_gpu) {
      const dim3 grid(BlockCount(count, shape.block_size), views);
      StartKernel(
          device, internal::ViewsKernel<Body>,
          {grid.x, grid.y, grid.z, shape.block_size, shape.block_size * shared_size_per_thread},
          count, shape.reversed, body);
      return;
    }
    const int64_t grain = internal::kCpuGrain / weight;
    RunCopies(device, int64_t{views} * count, grain, body,
              [&](const Body& body, int64_t begin, int64_t end) {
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

// Calls body(Pixel) for each pixel. If body.FirstRead(Pixel) gives an address, it is fetched early.
// If the body has TakePacket(Pixel), a CPU gives that the first of kCpuPacketSize pixels in a row.
template <typename Body>
void ParallelForPixels(Device& device, const char* name, const ImageStack& stack,
                       const Body& body) {
  namespace internal = loops_internal;
  if (stack.pixel_count() == 0) return;
  device.Launch(name, [&] {
    const LaunchShape shape = device.launch_shape();
    if (device.info().is_gpu) {
      const int rows_per_warp = StepsPerWarp(device.info(), stack, /*most=*/4);
      const int rows = shape.block_size / kWarpSize * rows_per_warp;
      const dim3 grid(BlockCount(stack.width, kWarpSize), BlockCount(stack.height, rows),
                      stack.views);
      StartKernel(device, internal::PixelsKernel<Body>, {grid.x, grid.y, grid.z, shape.block_size},
                  stack, rows_per_warp, shape.reversed, body);
      return;
    }
    const int64_t lines = int64_t{stack.views} * stack.height;
    RunCopies(device, lines, internal::kCpuGrain / stack.width, body,
              [&](const Body& body, int64_t begin, int64_t end) {
                for (auto line = static_cast<int>(begin); line < end; ++line) {
                  const int view = line / stack.height;
                  const int row = line % stack.height;
                  int column = 0;
                  if constexpr (requires { body.TakePacket(Pixel{}); }) {
                    for (; column + kCpuPacketSize <= stack.width; column += kCpuPacketSize)
                      body.TakePacket(Pixel::At(stack, view, row, column));
                  }
                  for (; column < stack.width; ++column) body(Pixel::At(stack, view, row, column));
                }
              });
  });
}

// Whether `test` holds on all 32 lanes of a warp, which call it together. On a CPU, where lanes
// take turns, only the caller's own test counts.
BR_HD bool HoldsForAllLanes(bool test) {
#ifdef __CUDA_ARCH__
  return __all_sync(kWholeWarp, test) != 0;
#else
  return test;
#endif
}

// Within ParallelForPixels: whether the pixel's warp ends inside the image, so that all its lanes
// run.
BR_HD bool IsInFullWarp(const ImageStack& stack, Pixel pixel) {
  return (pixel.column | (Lane::count() - 1)) < stack.width;
}

// Writes zeros, if all the pixels of a full warp do.
BR_HD void ClearPixel(Pixel pixel, int channels, float* image) {
  const int lane = pixel.column % Lane::count();
  float* first = image + (pixel.index - lane) * channels + lane;
  ForEachChannel(channels, [&](int c) { first[c * Lane::count()] = 0; });
}

// Writes value(channel) for each of a pixel's channels. With three of them, within
// ParallelForPixels, either every pixel calls it or none does: a warp trades its values, so that
// each store fills whole cache lines.
template <typename Value>
BR_HD void StorePixel([[maybe_unused]] const ImageStack& stack, Pixel pixel, int channels,
                      float* image, const Value& value) {
  float* own = image + pixel.index * channels;
#ifdef __CUDA_ARCH__
  if (channels == 2) {
    *reinterpret_cast<float2*>(own) = {value(0), value(1)};
    return;
  }
  if (channels == 3 && IsInFullWarp(stack, pixel)) {
    const float values[3] = {value(0), value(1), value(2)};
    const int lane = pixel.column % kWarpSize;
    float traded[3];
    BR_UNROLL
    for (int c = 0; c < 3; ++c) {
      constexpr int kThird = 11;  // Modulo 32.
      const int source = (lane - c) * kThird & (kWarpSize - 1);
      traded[c] = __shfl_sync(kWholeWarp, values[c], source);
    }
    BR_UNROLL
    for (int line = 0; line < 3; ++line) {
      const int c = (lane + line * kWarpSize) % 3;
      own[line * kWarpSize - 2 * lane] = c == 0 ? traded[0] : (c == 1 ? traded[1] : traded[2]);
    }
    return;
  }
#endif
  ForEachChannel(channels, [&](int c) { own[c] = value(c); });
}

// For a queue whose `size` only the device knows: each lane of a team calls body(item, part, Lane),
// for each item and each of its `parts`, which are a power of two. If the body has a member
// `InterruptCheck interrupt`, an interrupt leaves out the items that remain.
template <Team kTeam, typename Body>
void ParallelForQueue(Device& device, const char* name, const uint32_t* size, int parts,
                      const Body& body) {
  namespace internal = loops_internal;
  device.Launch(name, [&] {
    const LaunchShape shape = device.launch_shape();
    if (device.info().is_gpu) {
      // Few enough to be on the GPU at once, so that an empty queue costs little.
      constexpr int kThreadsPerProcessor = 1024;
      const unsigned blocks =
          device.info().processor_count * (kThreadsPerProcessor / shape.block_size);
      StartKernel(device, internal::QueueKernel<static_cast<int>(kTeam), Body>,
                  {blocks, 1, 1, shape.block_size}, size, LowestBit(parts), shape.reversed, body);
      return;
    }
    const int64_t grain = 256 / static_cast<int>(kTeam);
    RunCopies(device, int64_t{*size} * parts, grain, body,
              [&](const Body& body, int64_t begin, int64_t end) {
                for (int64_t i = begin; i < end; ++i) {
                  if (internal::StopsQueue<static_cast<int>(kTeam)>(body, i)) return;
                  body(static_cast<int>(i / parts), static_cast<int>(i % parts), Lane{});
                }
              });
  });
}

}  // namespace bitraster

#endif  // CORE_PARALLEL_LOOPS_H_
