// Work that a block of 256 threads shares, written once. On a GPU they are a thread block, with
// shared memory and barriers; on a CPU one thread takes their turns in order. For .cu files only.
//
// As in warps.h, code outside ForEachThread and MapThreads runs on every thread of a GPU and once
// on a CPU, so it must be the same for all threads, and write no memory. A thread may read what
// others wrote to shared memory only after a barrier: SyncBlock or AnyThread.

#ifndef CORE_PARALLEL_BLOCKS_H_
#define CORE_PARALLEL_BLOCKS_H_

#include "core/parallel/loops.h"

namespace bitraster {

inline constexpr int kBlockThreads = kMaxBlockSize;
inline constexpr int kTileSide = 16;
static_assert(kTileSide * kTileSide == kBlockThreads);

template <typename T>
struct PerThread {
#ifdef __CUDA_ARCH__
  T own;
  BR_HD T& operator[](int /*thread*/) { return own; }
  BR_HD const T& operator[](int /*thread*/) const { return own; }
#else
  T values[kBlockThreads];
  BR_HD T& operator[](int thread) { return values[thread]; }
  BR_HD const T& operator[](int thread) const { return values[thread]; }
#endif
};

// Calls body(thread).
template <typename Body>
BR_HD void ForEachThread(const Body& body) {
#ifdef __CUDA_ARCH__
  body(static_cast<int>(threadIdx.x));
#else
  for (int thread = 0; thread < kBlockThreads; ++thread) body(thread);
#endif
}

// The value of body(thread) for each thread.
template <typename Body>
BR_HD auto MapThreads(const Body& body) {
  PerThread<decltype(body(0))> results;
  ForEachThread([&](int thread) { results[thread] = body(thread); });
  return results;
}

BR_HD void SyncBlock() {
#ifdef __CUDA_ARCH__
  __syncthreads();
#endif
}

BR_HD bool AnyThread(const PerThread<bool>& flags) {
#ifdef __CUDA_ARCH__
  return __syncthreads_or(flags.own) != 0;
#else
  bool any = false;
  for (const bool flag : flags.values) any |= flag;
  return any;
#endif
}

// The most that every GPU gives a block without being asked for more.
inline constexpr size_t kMaxSharedSize = 48 << 10;

// The bytes that the loop was asked for, uninitialised, and aligned for any vector load.
template <typename T>
BR_HD T* SharedMemory() {
#ifdef __CUDA_ARCH__
  extern __shared__ uint4 shared_memory[];
#else
  static thread_local uint4 shared_memory[kMaxSharedSize / sizeof(uint4)];
#endif
  return reinterpret_cast<T*>(shared_memory);
}

// Within ParallelForWarps: the warp's own 32 elements of it, one for each lane's `sizeof(T)` bytes.
template <typename T>
BR_HD T* SharedByWarp() {
#ifdef __CUDA_ARCH__
  return SharedMemory<T>() + threadIdx.x / kWarpSize * kWarpSize;
#else
  return SharedMemory<T>();
#endif
}

// A square of kTileSide pixels a side, with a pixel for each thread, in reading order.
struct Tile {
  ImageStack stack;
  int view, top, left;

  BR_HD Pixel PixelOf(int thread) const {
    const auto index = static_cast<unsigned>(thread);
    return Pixel::At(stack, view, top + static_cast<int>(index / kTileSide),
                     left + static_cast<int>(index % kTileSide));
  }
  // Tiles at the right and the bottom reach past the image.
  BR_HD bool IsInImage(Pixel pixel) const {
    return pixel.row < stack.height && pixel.column < stack.width;
  }
};

namespace blocks_internal {

template <typename Body>
__global__ void __launch_bounds__(kBlockThreads, kMinBlocks<Body>)
    TilesKernel(ImageStack stack, bool reversed, Body body) {
  body(Tile{stack, static_cast<int>(blockIdx.z), static_cast<int>(blockIdx.y * kTileSide),
            static_cast<int>(BlockIndex(reversed) * kTileSide)});
}

template <typename Body>
__global__ void __launch_bounds__(kBlockThreads, kMinBlocks<Body>)
    BlocksKernel(bool reversed, Body body) {
  body(static_cast<int>(BlockIndex(reversed)));
}

template <typename Body>
__global__ void __launch_bounds__(kBlockThreads, kMinBlocks<Body>) ChunksKernel(Body body) {
  const int count = body.count();
  for (int first = static_cast<int>(blockIdx.x) * kBlockThreads; first < count;
       first += static_cast<int>(gridDim.x) * kBlockThreads) {
    body(first, count);
    SyncBlock();
  }
}

}  // namespace blocks_internal

// Calls body(Tile) for each tile of each view, with a block that has `shared_size` bytes of shared
// memory, at most kMaxSharedSize.
template <typename Body>
void ParallelForTiles(Device& device, const char* name, const ImageStack& stack, size_t shared_size,
                      const Body& body) {
  const int rows = DivideRoundingUp(stack.height, kTileSide);
  device.Launch(name, [&] {
    if (device.info().is_gpu) {
      StartKernel(device, blocks_internal::TilesKernel<Body>,
                  {BlockCount(stack.width, kTileSide), static_cast<unsigned>(rows),
                   static_cast<unsigned>(stack.views), kBlockThreads, shared_size},
                  stack, device.launch_shape().reversed, body);
      return;
    }
    RunCopies(device, int64_t{stack.views} * rows, 1, body,
              [&](const Body& body, int64_t begin, int64_t end) {
                for (auto i = static_cast<int>(begin); i < end; ++i) {
                  for (int left = 0; left < stack.width; left += kTileSide)
                    body(Tile{stack, i / rows, i % rows * kTileSide, left});
                }
              });
  });
}

// Calls body(i) for i in [0, count), each with such a block.
template <typename Body>
void ParallelForBlocks(Device& device, const char* name, int count, size_t shared_size,
                       const Body& body) {
  if (count == 0) return;
  device.Launch(name, [&] {
    if (device.info().is_gpu) {
      StartKernel(device, blocks_internal::BlocksKernel<Body>,
                  {static_cast<unsigned>(count), 1, 1, kBlockThreads, shared_size},
                  device.launch_shape().reversed, body);
      return;
    }
    RunCopies(device, count, 1, body, [&](const Body& body, int64_t begin, int64_t end) {
      for (auto i = static_cast<int>(begin); i < end; ++i) body(i);
    });
  });
}

// For a list whose length, body.count(), only the device knows: calls body(first, count) with a
// block for each kBlockThreads items from `first`. The last chunk may reach past `count`.
// Body::kMaxRegisters sets how many blocks there are.
template <typename Body>
void ParallelForChunks(Device& device, const char* name, size_t shared_size, const Body& body) {
  device.Launch(name, [&] {
    if (device.info().is_gpu) {
      constexpr unsigned kBlocksPerProcessor =
          kRegistersPerProcessor / kBlockThreads / Body::kMaxRegisters;
      StartKernel(
          device, blocks_internal::ChunksKernel<Body>,
          {device.info().processor_count * kBlocksPerProcessor, 1, 1, kBlockThreads, shared_size},
          body);
      return;
    }
    const int count = body.count();
    RunCopies(device, DivideRoundingUp(count, kBlockThreads), /*grain=*/2, body,
              [&](const Body& body, int64_t begin, int64_t end) {
                for (auto i = static_cast<int>(begin); i < end; ++i) body(i * kBlockThreads, count);
              });
  });
}

}  // namespace bitraster

#endif  // CORE_PARALLEL_BLOCKS_H_
