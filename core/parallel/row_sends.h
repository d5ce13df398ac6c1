// Sends short rows of terms, such as a vertex's three coordinates, to a Sum. A GPU's cache serves
// the neighbouring atomics of one instruction together, so the lanes trade their rows until
// neighbours hold neighbouring terms. That is part of the second level, so it changes no bit. It is
// called as the code of warps.h is. For .cu files only.

#ifndef CORE_PARALLEL_ROW_SENDS_H_
#define CORE_PARALLEL_ROW_SENDS_H_

#include "core/parallel/blocks.h"
#include "core/parallel/sum.h"
#include "core/parallel/warps.h"

namespace bitraster {

// Each lane may stage one entry of kRows rows, with kWidth terms in each.
template <int kRows, int kWidth>
class RowSender {
 public:
  struct Entry {
    uint32_t firsts[kRows];  // Each row's first element. It need not exist if the terms are zero.
    float terms[kRows][kWidth];
  };

  // For ParallelForWarps.
  static constexpr size_t kSharedSizePerLane = sizeof(Entry);

  BR_HD static Entry& Stage(int nth) { return SharedByWarp<Entry>()[nth]; }

  // Sends the first `count` entries. A row's term c goes to its first element plus offset(c).
  template <typename Offset>
  BR_HD static void Send(const SumSink& sink, SumSlot slot, int count, const Offset& offset) {
#ifdef __CUDA_ARCH__
    __syncwarp();
    const unsigned start = threadIdx.x % kWarpSize;
#else
    const unsigned start = 0;
#endif
    for (unsigned i = start; i < static_cast<unsigned>(count) * kRows * kWidth;
         i += Lane::count()) {
      const Entry& entry = Stage(static_cast<int>(i / (kRows * kWidth)));
      const unsigned row = i / kWidth % kRows, c = i % kWidth;
      sink.Add(slot, int64_t{entry.firsts[row]} + offset(static_cast<int>(c)), entry.terms[row][c]);
    }
#ifdef __CUDA_ARCH__
    __syncwarp();
#endif
  }
};

}  // namespace bitraster

#endif  // CORE_PARALLEL_ROW_SENDS_H_
