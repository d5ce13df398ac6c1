// Sums in which neighbouring pixels share many destinations, as they share texels. On a GPU, a tile
// of pixels combines its terms in shared memory and sends each destination once. That is part of
// the second level, so it changes no bit. For .cu files only.

#ifndef CORE_DEVICE_TILE_SUMS_H_
#define CORE_DEVICE_TILE_SUMS_H_

#include "core/device/parallel.h"
#include "core/device/sum.h"
#include "core/numerics/vector.h"

namespace bitraster {

// Takes terms for one group of channels of a tensor's rows. kChannels is the length of a row, or 0
// if that is not known at compile time.
template <int kChannels>
class TileSink {
 public:
  static constexpr int kTileSide = 16;

  TileSink(const SumSink& sink, ChannelGroup group) : sink_(sink), group_(group) {}

  BR_HD ChannelGroup group() const { return group_.Knowing<kChannels>(); }

  BR_HD void AddRow(SumSlot slot, int row, Vec4 terms) const {
    const int64_t first = slot.first + (row * group().channels + group().first);
#ifdef __CUDA_ARCH__
    if (const int entry = Claim(first, row + static_cast<uint32_t>(slot.first)); entry >= 0)
      return AddToEntry(entry, first, terms);
#endif
    for (int c = 0; c < width(); ++c) sink_.Add({first}, c, terms[c]);
  }

  // The rest serves SumOverTiles.

  BR_HD int word_count() const {
    return kEntries + kPlaneSize * width() * (sink_.is_first_pass() ? 1 : 2);
  }

  __device__ void Clear() const {
#pragma unroll 1
    for (int i = static_cast<int>(threadIdx.x); i < word_count() / 4; i += kThreads)
      reinterpret_cast<uint4*>(Keys())[i] = {};
  }

  __device__ void Flush() const {
    const int step = kThreads / width();
    const int c = static_cast<int>(threadIdx.x) % width();
    const int own = static_cast<int>(threadIdx.x) / width();
    if (own == step) return;
    if (sink_.is_first_pass()) {
      for (int entry = own; entry < kEntries; entry += step) {
        const uint32_t magnitude = Plane(c)[entry];
        if (magnitude != 0)
          AtomicMax(&sink_.exponents_[c - 1] + Keys()[entry],
                    SumExponent(FloatFromBits(magnitude)));
      }
      return;
    }
    int64_t* totals = sink_.Total(c - 1);
    for (int entry = own; entry < kEntries; entry += step) {
      const int64_t total =
          int64_t{static_cast<int32_t>(Plane(width() + c)[entry])} * kHalf + Plane(c)[entry];
      if (total != 0) AtomicAdd(totals + Keys()[entry], total);
    }
  }

 private:
  static constexpr int kThreads = kTileSide * kTileSide;
  // A trilinear sample has eight taps, and a tile has about two distinct texels for each pixel.
  static constexpr int kLog2Entries = 10;
  static constexpr int kEntries = 1 << kLog2Entries;
  static constexpr int kPlaneSize =
      kEntries + 12;  // Keeps the planes of an entry on different banks.
  // Shared memory adds only 32 bits at once, so a term is split here. Either part has room for
  // 2^14.
  static constexpr int64_t kHalf = 1 << 16;

  BR_HD int width() const { return group().count(); }

  // Each entry's first destination, plus 1.
  __device__ static uint32_t* Keys() {
    extern __shared__ uint4 tile_memory[];
    return reinterpret_cast<uint32_t*>(tile_memory);
  }
  __device__ static uint32_t* Plane(int i) { return Keys() + kEntries + i * kPlaneSize; }

  // -1 if there is no room. Two rows in a row stay together, and so do their atomics later.
  __device__ static int Claim(int64_t first, uint32_t row) {
    constexpr int kMaxProbes = 8;
    constexpr uint32_t kGoldenRatio = 0x9e3779b9u;
    if (first >= UINT32_MAX) return -1;
    const auto key = static_cast<uint32_t>(first + 1);
    uint32_t entry = (row / 2 * kGoldenRatio >> (33 - kLog2Entries)) * 2 + row % 2;
#pragma unroll 1
    for (int probe = 1; probe <= kMaxProbes; entry = (entry + 2 * probe++) % kEntries) {
      const uint32_t held = atomicCAS(&Keys()[entry], 0, key);
      if (held == 0 || held == key) return static_cast<int>(entry);
    }
    return -1;
  }

  __device__ void AddToEntry(int entry, int64_t first, Vec4 terms) const {
    constexpr int kMaxWidth = ChannelGroup::kSize;
    if (sink_.is_first_pass()) {
      BR_UNROLL
      for (int c = 0; c < kMaxWidth; ++c) {
        if (c < width()) atomicMax(&Plane(c)[entry], BitsOf(terms[c]) & ~kSignBit);
      }
      return;
    }
    uint32_t largest[kMaxWidth];
    BR_UNROLL
    for (int c = 0; c < kMaxWidth; ++c)
      largest[c] = c < width() ? LoadConstant(&sink_.exponents_[first] + c) : 0;
    BR_UNROLL
    for (int c = 0; c < kMaxWidth; ++c) {
      if (c >= width()) break;
      const int64_t scaled = ToFixedPoint(terms[c], largest[c]);
      atomicAdd(&Plane(c)[entry], static_cast<uint32_t>(scaled & (kHalf - 1)));
      atomicAdd(&Plane(width() + c)[entry], static_cast<uint32_t>(scaled >> 16));
    }
  }

  SumSink sink_;
  ChannelGroup group_;
};

namespace tile_sums_internal {

template <typename Sink, typename Body>
__global__ void __launch_bounds__(kMaxBlockSize, kMinBlocks<Body>)
    TileSumsKernel(ImageStack stack, Sink sink, bool reversed, Body body) {
  constexpr int kSide = Sink::kTileSide;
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
template <typename Sink, typename Body>
void SumOverTiles(Device& device, const char* name, const ImageStack& stack, const Sink& sink,
                  const Body& body) {
  constexpr int kSide = Sink::kTileSide;
  device.Launch(name, [&] {
    if (device.info().is_gpu) {
      const dim3 grid(BlockCount(stack.width, kSide), BlockCount(stack.height, kSide), stack.views);
      StartKernel(device, tile_sums_internal::TileSumsKernel<Sink, Body>,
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
