#include "core/device/fill.h"
#include "core/device/parallel.h"

namespace bitraster {
namespace {

struct FillWords {
  static constexpr int kStoresPerThread = 8;

  uint32_t* words;
  int64_t count;
  uint32_t word;

  BR_HD void operator()(int64_t thread) const {
    const int64_t first = thread / kWarpSize * (kWarpSize * kStoresPerThread) + thread % kWarpSize;
    BR_UNROLL
    for (int64_t k = 0; k < kStoresPerThread; ++k) {
      const int64_t i = first + k * kWarpSize;
      if (i < count / 4) reinterpret_cast<uint4*>(words)[i] = {word, word, word, word};
    }
    if (thread < count % 4) words[count - 1 - thread] = word;
  }
};

}  // namespace

bool FillWithKernel(Device& device, void* to, uint8_t byte, int64_t size) {
  if (reinterpret_cast<uintptr_t>(to) % sizeof(uint4) != 0 || size % 4 != 0) return false;
  constexpr int64_t kSizePerWarp = int64_t{sizeof(uint4)} * kWarpSize * FillWords::kStoresPerThread;
  ParallelFor(device, "fill", DivideRoundingUp(size, kSizePerWarp) * kWarpSize,
              FillWords{static_cast<uint32_t*>(to), size / 4, byte * 0x01010101u});
  return true;
}

}  // namespace bitraster
