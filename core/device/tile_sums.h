// Sums in which neighbouring pixels share many destinations, as they share texels. On a GPU, a tile
// of pixels combines its terms in shared memory and sends each destination once. That is part of
// the second level, so it changes no bit. For .cu files only.

#ifndef CORE_DEVICE_TILE_SUMS_H_
#define CORE_DEVICE_TILE_SUMS_H_

#include "core/device/parallel.h"
#include "core/device/sum.h"
#include "core/numerics/vector.h"

namespace bitraster {

// Takes terms for the first `width` elements of rows that lie `stride` apart.
class TileSink {
 public:
  static constexpr int kMaxWidth = 4;
  static constexpr int kTileSide = 16;

  TileSink(const SumSink& sink, int width, int stride)
      : sink_(sink), width_(width), stride_(stride) {}

  BR_HD void AddRow(SumSlot slot, int row, Vec4 terms) const {
    const int64_t first = slot.first + int64_t{row} * stride_;
#ifdef __CUDA_ARCH__
    if (const int entry = Claim(first, row + static_cast<uint32_t>(slot.first)); entry >= 0)
      return AddToEntry(entry, first, terms);
#endif
    BR_UNROLL
    for (int c = 0; c < kMaxWidth; ++c) {
      if (c < width_) sink_.Add({first}, c, terms[c]);
    }
  }

  // The rest serves SumOverTiles.

  BR_HD int word_count() const {
    return kEntries + kPlaneSize * width_ * (is_first_pass() ? 1 : 2);
  }

  __device__ void Clear() const {
    for (int i = static_cast<int>(threadIdx.x); i < word_count() / 4; i += kThreads)
      reinterpret_cast<uint4*>(Keys())[i] = {};
  }

  __device__ void Flush() const {
    const auto c = static_cast<int>(threadIdx.x % kMaxWidth);
    if (c >= width_) return;
    for (int entry = static_cast<int>(threadIdx.x / kMaxWidth); entry < kEntries;
         entry += kThreads / kMaxWidth) {
      const uint32_t key = Keys()[entry];
      if (key == 0) continue;
      const int64_t destination = int64_t{key} - 1 + c;
      const uint32_t word = Plane(c)[entry];
      if (is_first_pass()) {
        if (word != 0) sink_.NoteExponent(&sink_.exponents_[destination], word);
      } else if (const int64_t total =
                     int64_t{static_cast<int32_t>(Plane(width_ + c)[entry])} * kHalf + word;
                 total != 0) {
        sink_.AddToTotal(destination, total);
      }
    }
  }

 private:
  static constexpr int kThreads = kTileSide * kTileSide;
  // A trilinear sample has eight taps, and a tile has about two distinct texels for each pixel.
  static constexpr int kLog2Entries = 10;
  static constexpr int kEntries = 1 << kLog2Entries;
  static constexpr int kPlaneSize =
      kEntries + 8;  // Keeps the planes of an entry on different banks.
  // Shared memory adds only 32 bits at once, so a term is split here. Either part has room for
  // 2^14.
  static constexpr int64_t kHalf = 1 << 16;

  BR_HD bool is_first_pass() const { return sink_.totals_ == nullptr; }

  // Each entry's first destination, plus 1.
  __device__ static uint32_t* Keys() {
    extern __shared__ uint4 tile_memory[];
    return reinterpret_cast<uint32_t*>(tile_memory);
  }
  __device__ static uint32_t* Plane(int i) { return Keys() + kEntries + i * kPlaneSize; }

#ifdef __CUDA_ARCH__
  // -1 if there is no room. Four rows in a row stay together, and so do their atomics later.
  __device__ static int Claim(int64_t first, uint32_t row) {
    constexpr int kMaxProbes = 4;
    constexpr uint32_t kGoldenRatio = 0x9e3779b9u;
    if (first >= UINT32_MAX) return -1;
    const auto key = static_cast<uint32_t>(first + 1);
    uint32_t entry = (row / 4 * kGoldenRatio >> (34 - kLog2Entries)) * 4 + row % 4;
#pragma unroll 1
    for (int probe = 0; probe < kMaxProbes; ++probe, entry = (entry + 4 * probe) % kEntries) {
      const uint32_t held = atomicCAS(&Keys()[entry], 0, key);
      if (held == 0 || held == key) return static_cast<int>(entry);
    }
    return -1;
  }

  __device__ void AddToEntry(int entry, int64_t first, Vec4 terms) const {
    if (is_first_pass()) {
      BR_UNROLL
      for (int c = 0; c < kMaxWidth; ++c) {
        if (c < width_ && terms[c] != 0) atomicMax(&Plane(c)[entry], SumExponent(terms[c]));
      }
      return;
    }
    uint32_t largest[kMaxWidth];
    BR_UNROLL
    for (int c = 0; c < kMaxWidth; ++c)
      largest[c] = c < width_ ? LoadConstant(&sink_.exponents_[first + c]) : 0;
    BR_UNROLL
    for (int c = 0; c < kMaxWidth; ++c) {
      if (c >= width_) break;
      const int64_t scaled = ToFixedPoint(terms[c], largest[c]);
      atomicAdd(&Plane(c)[entry], static_cast<uint32_t>(scaled & (kHalf - 1)));
      atomicAdd(&Plane(width_ + c)[entry], static_cast<uint32_t>(scaled >> 16));
    }
  }
#endif

  SumSink sink_;
  int width_;
  int stride_;
};

namespace tile_sums_internal {

template <typename Body>
__global__ void __launch_bounds__(kMaxBlockSize, kMinBlocks<Body>)
    TileSumsKernel(ImageStack stack, TileSink sink, bool reversed, Body body) {
  constexpr int kSide = TileSink::kTileSide;
  AwaitEarlierKernels();
  const Pixel pixel =
      Pixel::At(stack, static_cast<int>(blockIdx.z),
                static_cast<int>(blockIdx.y * kSide + threadIdx.x / kSide),
                static_cast<int>(BlockIndex(reversed) * kSide + threadIdx.x % kSide));
  const bool sends = pixel.row < stack.height && pixel.column < stack.width && body.Sends(pixel);
  if (__syncthreads_or(sends) == 0) return;
  sink.Clear();
  __syncthreads();
  if (sends) body(pixel, sink);
  __syncthreads();
  sink.Flush();
}

}  // namespace tile_sums_internal

// Calls body(Pixel, sink) wherever body.Sends(Pixel). It may add up to 64 rows.
template <typename Body>
void SumOverTiles(Device& device, const char* name, const ImageStack& stack, const TileSink& sink,
                  const Body& body) {
  constexpr int kSide = TileSink::kTileSide;
  device.Launch(name, [&] {
    if (device.info().is_gpu) {
      const dim3 grid(BlockCount(stack.width, kSide), BlockCount(stack.height, kSide), stack.views);
      StartKernel(device, tile_sums_internal::TileSumsKernel<Body>,
                  {grid, kSide * kSide, sink.word_count() * sizeof(uint32_t)}, stack, sink,
                  device.launch_shape().reversed, body);
      return;
    }
    RunOnPixels(device, stack, [&](Pixel pixel) {
      if (body.Sends(pixel)) body(pixel, sink);
    });
  });
}

}  // namespace bitraster

#endif  // CORE_DEVICE_TILE_SUMS_H_
