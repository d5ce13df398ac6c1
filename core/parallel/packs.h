// A loop in which each thread takes a pack of elements, and has a few packs of scratch memory that
// it can index as it runs. It suits a kernel that interprets a program: the cost of decoding an
// instruction is shared by the pack. For .cu files only.

#ifndef CORE_PARALLEL_PACKS_H_
#define CORE_PARALLEL_PACKS_H_

#include "core/numerics/vector.h"
#include "core/parallel/blocks.h"

namespace bitraster {

inline constexpr int kGpuPackSize = 8;   // More would not leave registers for enough warps.
inline constexpr int kCpuPackSize = 32;  // Long enough for loops over it to become vector code.
// Such that one warp's scratch fits in a block's shared memory.
inline constexpr int kMaxScratchPacks = kMaxSharedSize / (kWarpSize * kGpuPackSize * sizeof(float));

struct alignas(Vec4) Pack {
#ifdef __CUDA_ARCH__
  static constexpr int kSize = kGpuPackSize;
#else
  static constexpr int kSize = kCpuPackSize;
#endif
  static constexpr int kQuads = kSize / 4;

  float values[kSize];

  BR_HD float& operator[](int j) { return values[j]; }
  BR_HD float operator[](int j) const { return values[j]; }

  BR_HD Vec4 Quad(int q) const {
    return {values[4 * q], values[4 * q + 1], values[4 * q + 2], values[4 * q + 3]};
  }
  BR_HD void SetQuad(int q, Vec4 quad) {
    values[4 * q] = quad.x;
    values[4 * q + 1] = quad.y;
    values[4 * q + 2] = quad.z;
    values[4 * q + 3] = quad.w;
  }

  // Calls body(j) for each place.
  template <typename Body>
  BR_HD static void ForEach(const Body& body) {
    BR_UNROLL
    for (int j = 0; j < kSize; ++j) body(j);
  }
  template <typename Body>
  BR_HD static Pack Of(const Body& body) {
    Pack pack;
    ForEach([&](int j) { pack[j] = body(j); });
    return pack;
  }
};

// One thread's elements and scratch. The lanes of a warp take turns at runs of four elements, so
// that each of its loads and stores is whole cache lines.
class PackThread {
 public:
  BR_HD PackThread(uint32_t thread, uint32_t count, int scratch_packs)
      : first_(thread / Lane::count() * Lane::count() * Pack::kSize + thread % Lane::count() * 4),
        count_(count),
        scratch_(OwnScratch(scratch_packs)) {}

  // Which element has place j. Places past the end repeat the last element, and are not stored.
  BR_HD int Element(int j) const { return static_cast<int>(Min(Position(j), count_ - 1)); }

  // Of a tensor that has an element for each of the loop's.
  BR_HD Pack Load(const float* tensor) const {
    if (!is_whole()) return Pack::Of([&](int j) { return tensor[Element(j)]; });
    Pack pack;
    BR_UNROLL
    for (int q = 0; q < Pack::kQuads; ++q)
      pack.SetQuad(q, *reinterpret_cast<const Vec4*>(tensor + Position(4 * q)));
    return pack;
  }
  BR_HD void Store(float* tensor, const Pack& pack) const {
    if (!is_whole()) {
      return Pack::ForEach([&](int j) {
        if (Position(j) < count_) tensor[Position(j)] = pack[j];
      });
    }
    BR_UNROLL
    for (int q = 0; q < Pack::kQuads; ++q)
      *reinterpret_cast<Vec4*>(tensor + Position(4 * q)) = pack.Quad(q);
  }

  BR_HD Pack ReadScratch(int slot) const {
    Pack pack;
    BR_UNROLL
    for (int q = 0; q < Pack::kQuads; ++q) pack.SetQuad(q, Scratch(slot, q));
    return pack;
  }
  BR_HD void WriteScratch(int slot, const Pack& pack) const {
    BR_UNROLL
    for (int q = 0; q < Pack::kQuads; ++q) Scratch(slot, q) = pack.Quad(q);
  }

  BR_HD bool has_elements() const { return first_ < count_; }

 private:
  BR_HD uint32_t Position(int j) const { return first_ + j / 4 * 4 * Lane::count() + j % 4; }
  BR_HD bool is_whole() const { return Position(Pack::kSize - 1) < count_; }

  BR_HD static Vec4* OwnScratch([[maybe_unused]] int packs) {
#ifdef __CUDA_ARCH__
    const uint32_t lane = threadIdx.x % kWarpSize;
    Vec4* own = SharedMemory<Vec4>() + (threadIdx.x - lane) * packs * Pack::kQuads + lane;
    // The shuffle changes nothing, but stops the compiler from working this out again at each use.
    const auto address = static_cast<uint32_t>(__cvta_generic_to_shared(own));
    return static_cast<Vec4*>(__cvta_shared_to_generic(__shfl_sync(kWholeWarp, address, lane)));
#else
    return SharedMemory<Vec4>();
#endif
  }
  BR_HD Vec4& Scratch(int slot, int q) const {
    return scratch_[(slot * Pack::kQuads + q) * Lane::count()];
  }

  uint32_t first_;
  uint32_t count_;
  Vec4* scratch_;
};

namespace packs_internal {

// __grid_constant__ lets the body index its own members without a copy of it for each thread.
template <typename Body>
__global__ void __launch_bounds__(kMaxBlockSize, kMinBlocks<Body>)
    PacksKernel(uint32_t count, bool reversed, int scratch_packs,
                const __grid_constant__ Body body) {
  const PackThread thread(BlockIndex(reversed) * blockDim.x + threadIdx.x, count, scratch_packs);
  if (thread.has_elements()) body(thread);
}

}  // namespace packs_internal

// Calls body(PackThread) until each of `count` elements has been in a pack.
template <typename Body>
void ParallelForPacks(Device& device, const char* name, int64_t count, int scratch_packs,
                      const Body& body) {
  if (count == 0) return;
  device.Launch(name, [&] {
    const LaunchShape shape = device.launch_shape();
    if (device.info().is_gpu) {
      const int block_size =
          Min(shape.block_size, kMaxScratchPacks / Max(scratch_packs, 1) * kWarpSize);
      const int64_t elements = int64_t{block_size} * kGpuPackSize;
      StartKernel(
          device, packs_internal::PacksKernel<Body>,
          {BlockCount(count, elements), 1, 1, block_size, elements * scratch_packs * sizeof(float)},
          static_cast<uint32_t>(count), shape.reversed, scratch_packs, body);
      return;
    }
    device.RunOnThreads(DivideRoundingUp<int64_t>(count, kCpuPackSize),
                        loops_internal::kCpuGrain / kCpuPackSize, [&](int64_t begin, int64_t end) {
                          for (int64_t i = begin; i < end; ++i)
                            body(PackThread(i, static_cast<uint32_t>(count), scratch_packs));
                        });
  });
}

}  // namespace bitraster

#endif  // CORE_PARALLEL_PACKS_H_
