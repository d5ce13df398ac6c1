// Sums in which neighbouring threads share many destinations, as pixels share texels and faces
// share vertices. On a GPU, a block combines its terms in shared memory and sends each destination
// once. That is part of the second level, so it changes no bit. For .cu files only.

#ifndef CORE_DEVICE_COMBINING_SUMS_H_
#define CORE_DEVICE_COMBINING_SUMS_H_

#include "core/device/parallel.h"
#include "core/device/sum.h"
#include "core/numerics/vector.h"

namespace bitraster {

// Takes up to four terms for consecutive destinations. Those that are zero need not exist.
struct RowSink {
  SumSink sink;

  BR_HD void AddRow(SumSlot slot, int /*row*/, int element, Vec4 terms) const {
    sink.AddSeveral<4>({slot.first + element}, {0, 1, 2, 3}, {terms.x, terms.y, terms.z, terms.w});
  }
};

// The same for the first kWidth terms, within a kernel of kThreads that has shared_size().
template <int kWidth>
class CombiningSink {
 public:
  static constexpr int kThreads = 256;

  explicit CombiningSink(const SumSink& sink) : sink_(sink) {}

  BR_HD size_t shared_size() const {
    return sizeof(uint32_t) * (kEntries + kPlaneSize * kWidth * (sink_.is_first_pass() ? 1 : 2));
  }

  // All threads call it together. Each may add up to 64 rows in `send`.
  template <typename Send>
  __device__ void Combine(const Send& send) const {
#pragma unroll 1
    for (unsigned i = threadIdx.x; i < shared_size() / sizeof(uint4); i += kThreads)
      reinterpret_cast<uint4*>(Keys())[i] = {};
    __syncthreads();
    send();
    __syncthreads();
    Flush();
  }

  // `row` is any number that goes with `element`, and counts neighbours in memory by ones.
  BR_HD void AddRow([[maybe_unused]] SumSlot slot, [[maybe_unused]] int row,
                    [[maybe_unused]] int element, [[maybe_unused]] Vec4 terms) const {
#ifdef __CUDA_ARCH__
    AddOnGpu(slot, row, element, terms);
#endif
  }

 private:
  __device__ void AddOnGpu(SumSlot slot, int row, int element, Vec4 terms) const {
    const int64_t first = slot.first + element;
    const int entry = Claim(first, row + static_cast<uint32_t>(slot.first));
    if (entry < 0) {
#pragma unroll 1
      for (int c = 0; c < kWidth; ++c) sink_.Add({first}, c, terms[c]);
    } else if (sink_.is_first_pass()) {
      BR_UNROLL
      for (int c = 0; c < kWidth; ++c) {
        if (kWidth < 4 || terms[c] != 0) atomicMax(&Plane(c)[entry], BitsOf(terms[c]) & ~kSignBit);
      }
    } else {
      uint32_t largest[kWidth];
      BR_UNROLL
      for (int c = 0; c < kWidth; ++c)
        largest[c] = terms[c] != 0 ? LoadConstant(&sink_.exponents_[first] + c) : 0;
      BR_UNROLL
      for (int c = 0; c < kWidth; ++c) {
        if (kWidth == 4 && terms[c] == 0) continue;  // Rows of four are often padded.
        const int64_t scaled = ToFixedPoint(terms[c], largest[c]);
        atomicAdd(&Plane(c)[entry], static_cast<uint32_t>(scaled & (kHalf - 1)));
        atomicAdd(&Plane(kWidth + c)[entry], static_cast<uint32_t>(scaled >> 16));
      }
    }
  }

  static constexpr int kLog2Entries = 10;
  static constexpr int kEntries = 1 << kLog2Entries;
  static constexpr int kPlaneSize =
      kEntries + (kWidth == 4 ? 8 : 12);  // Spreads an entry over the banks.
  // Shared memory adds only 32 bits at once, so a term is split here. Either part has room for
  // 2^14.
  static constexpr int64_t kHalf = 1 << 16;

  // Each entry's first destination, plus 1.
  __device__ static uint32_t* Keys() {
    extern __shared__ uint4 combined_terms[];
    return reinterpret_cast<uint32_t*>(combined_terms);
  }
  __device__ static uint32_t* Plane(int i) { return Keys() + kEntries + i * kPlaneSize; }

  // -1 if there is no room. Two rows in a row stay together, and so do their atomics later.
  __device__ static int Claim(int64_t first, uint32_t row) {
    constexpr int kMaxProbes = 12;
    constexpr uint32_t kGoldenRatio = 0x9e3779b9u;
    const uint32_t together = __activemask();
    const auto key = static_cast<uint32_t>(first + 1);
    uint32_t entry = (row / 2 * kGoldenRatio >> (33 - kLog2Entries)) * 2 + row % 2;
    bool is_found = false;
    // The lanes leave this loop together, or they would go on one by one.
    bool seeks = first < UINT32_MAX;
#pragma unroll 1
    for (int probe = 1; __any_sync(together, seeks); ++probe) {
      if (!seeks) continue;
      const uint32_t held = atomicCAS(&Keys()[entry], 0, key);
      is_found = held == 0 || held == key;
      seeks = !is_found && probe < kMaxProbes;
      if (seeks) entry = (entry + 2 * probe) % kEntries;
    }
    return is_found ? static_cast<int>(entry) : -1;
  }

  __device__ void Flush() const {
    constexpr int kStep = kThreads / kWidth;
    const int c = static_cast<int>(threadIdx.x) % kWidth;
    const int own = static_cast<int>(threadIdx.x) / kWidth;
    if (own == kStep) return;
    if (sink_.is_first_pass()) {
      for (int entry = own; entry < kEntries; entry += kStep) {
        const uint32_t magnitude = Plane(c)[entry];
        if (magnitude != 0)
          AtomicMax(&sink_.exponents_[c - 1] + Keys()[entry],
                    SumExponent(FloatFromBits(magnitude)));
      }
      return;
    }
    int64_t* totals = sink_.Total(c - 1);
    for (int entry = own; entry < kEntries; entry += kStep) {
      const int64_t total =
          int64_t{static_cast<int32_t>(Plane(kWidth + c)[entry])} * kHalf + Plane(c)[entry];
      if (total != 0) AtomicAdd(totals + Keys()[entry], total);
    }
  }

  SumSink sink_;
};

namespace combining_sums_internal {

// With a trilinear texture, such a tile has about half as many texels as the sink has entries.
inline constexpr int kTileSide = 16;

template <int kWidth, typename Body>
__global__ void __launch_bounds__(kMaxBlockSize, kMinBlocks<Body>)
    TileSumsKernel(ImageStack stack, CombiningSink<kWidth> sink, bool reversed, Body body) {
  AwaitEarlierKernels();
  const Pixel pixel =
      Pixel::At(stack, static_cast<int>(blockIdx.z),
                static_cast<int>(blockIdx.y * kTileSide + threadIdx.x / kTileSide),
                static_cast<int>(BlockIndex(reversed) * kTileSide + threadIdx.x % kTileSide));
  const bool sends = pixel.row < stack.height && pixel.column < stack.width && body.Sends(pixel);
  if (__syncthreads_or(sends) == 0) return;
  sink.Combine([&] {
    if (sends) body(pixel, sink);
  });
}

}  // namespace combining_sums_internal

// Calls body(Pixel, a sink with AddRow) wherever body.Sends(Pixel).
template <int kWidth, typename Body>
void SumOverTiles(Device& device, const char* name, const ImageStack& stack, const SumSink& sink,
                  const Body& body) {
  using combining_sums_internal::kTileSide;
  device.Launch(name, [&] {
    if (device.info().is_gpu) {
      const CombiningSink<kWidth> combining(sink);
      StartKernel(
          device, combining_sums_internal::TileSumsKernel<kWidth, Body>,
          {BlockCount(stack.width, kTileSide), BlockCount(stack.height, kTileSide),
           static_cast<unsigned>(stack.views), kTileSide * kTileSide, combining.shared_size()},
          stack, combining, device.launch_shape().reversed, body);
      return;
    }
    RunOnPixels(device, stack, [&](Pixel pixel) {
      if (body.Sends(pixel)) body(pixel, RowSink{sink});
    });
  });
}

}  // namespace bitraster

#endif  // CORE_DEVICE_COMBINING_SUMS_H_
