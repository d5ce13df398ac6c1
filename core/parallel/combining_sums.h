// Sums in which neighbouring threads share many destinations, as pixels share texels and faces
// share vertices. On a GPU, a block combines its terms in shared memory and sends each destination
// once. That is part of the second level, so it changes no bit. For .cu files only.

#ifndef CORE_PARALLEL_COMBINING_SUMS_H_
#define CORE_PARALLEL_COMBINING_SUMS_H_

#include "core/numerics/packet_lanes.h"
#include "core/parallel/blocks.h"
#include "core/parallel/sum.h"

namespace bitraster {

// Terms that arrive together. Rows with one key have one tag, and the same destinations.
template <int kWidth>
struct TermRow {
  uint32_t key;  // Less than 2^32 - 1. Neighbours in memory should differ by one.
  uint32_t tag;
  float terms[kWidth];  // Up to three zeros at the end may lie past their tensor.
};

// Where one column of such rows goes.
struct ColumnTarget {
  int64_t first;
  uint32_t stride;
  bool goes_by_tag;

  BR_HD int64_t Of(uint32_t key, uint32_t tag) const {
    return first + static_cast<int64_t>(uint64_t{goes_by_tag ? tag : key} * stride);
  }
};

// A Layout has:
//   static constexpr int kWidth;
//   static constexpr bool kHasTags;
//   static constexpr int kLog2Entries;  // Of the table, which should end up less than half full.
//   BR_HD ColumnTarget TargetOf(int column) const;
//   static constexpr int LaneOfColumn(int column);
// The last places a row in a packet, each half of which goes to four destinations in a row. The
// first half starts with the first column, and only a layout with tags has a second.
template <typename Layout>
class CombiningSink {
 public:
  static constexpr int kWidth = Layout::kWidth;

  CombiningSink(const SumSink& sink, const Layout& layout) : sink_(sink), layout_(layout) {}

  BR_HD size_t shared_size() const {
    return sizeof(uint32_t) *
           (kKeyWords +
            kPlaneSize * (sink_.is_first_pass() ? kWidth : 2 * kWidth + kExponentWords));
  }

  // A block that has shared_size() calls it, and its threads call Add within `send`. A CPU has no
  // table: its terms go straight to their destinations, and need not be within `send`.
  template <typename Send>
  BR_HD void Combine(const Send& send) const {
#ifdef __CUDA_ARCH__
    BR_NO_UNROLL
    for (unsigned i = threadIdx.x; i < shared_size() / sizeof(uint4); i += kBlockThreads)
      SharedMemory<uint4>()[i] = {};
    SyncBlock();
    send();
    SyncBlock();
    Flush();
#else
    send();
#endif
  }

  // The 32 lanes of a warp call it together, those without a row too. Rows with one key mostly get
  // an entry for each `copy`, so that their atomics do not queue up.
  BR_HD void Add(const TermRow<kWidth>& row, bool is_real,
                 [[maybe_unused]] uint32_t copy = 0) const {
#ifdef __CUDA_ARCH__
    if (const int entry = Claim(row, is_real, copy); entry >= 0) return AddToEntry(entry, row);
#else
    if (is_real && AddAsPacket(row)) return;
#endif
    if (is_real) AddAlone(row);
  }

#ifndef __CUDA_ARCH__
  // Adds to kPacketSize destinations in a row. Those of zeros need not exist.
  BR_INLINE void AddRun(int64_t first, FloatPacket terms) const {
    if (AddHalves</*kHasSecond=*/true>(first, first + kHalf, terms)) return;
    ForEachBit((terms != 0).bits(), [&](int i) { sink_.Add({first}, i, LaneOf(terms, i)); });
  }
  // A hint that it will be called.
  BR_INLINE void FetchRun(int64_t first) const {
    Prefetch(sink_.exponents_ + first);
    if (sink_.is_first_pass()) return;
    Prefetch(sink_.Total(first));
    Prefetch(sink_.Total(first + kPacketSize - 1));
  }

  // A hint that the row will be added.
  BR_INLINE void Fetch(const TermRow<kWidth>& row) const {
    constexpr int kHalves = Layout::kHasTags ? 2 : 1;
    BR_UNROLL
    for (int half = 0; half < kHalves; ++half) {
      const int64_t destination = layout_.TargetOf(half * (kWidth - 1)).Of(row.key, row.tag);
      Prefetch(sink_.exponents_ + destination);
      if (!sink_.is_first_pass()) Prefetch(sink_.Total(destination));
    }
  }
#endif

 private:
  BR_HD void AddAlone(const TermRow<kWidth>& row) const {
    BR_UNROLL
    for (int c = 0; c < kWidth; ++c)
      sink_.Add({layout_.TargetOf(c).Of(row.key, row.tag)}, 0, row.terms[c]);
  }

#ifndef __CUDA_ARCH__
  static constexpr int kHalf = kPacketSize / 2;

  // These return false, having changed nothing, if the terms need atomics or lie at the very end.
  BR_INLINE bool AddAsPacket(const TermRow<kWidth>& row) const {
    constexpr int kLast = kWidth - 1;
    const int64_t first = layout_.TargetOf(0).Of(row.key, row.tag);
    const int64_t second = !Layout::kHasTags ? first
                                             : layout_.TargetOf(kLast).Of(row.key, row.tag) -
                                                   (Layout::LaneOfColumn(kLast) - kHalf);
    const FloatPacket terms = PacketOf([&](int lane) {
      float term = 0;
      BR_UNROLL
      for (int c = 0; c < kWidth; ++c) term = Layout::LaneOfColumn(c) == lane ? row.terms[c] : term;
      return term;
    });
    return AddHalves<Layout::kHasTags>(first, second, terms);
  }

  template <bool kHasSecond>
  BR_INLINE bool AddHalves(int64_t first, int64_t second, FloatPacket terms) const {
    if (first < 0 || Max(first, second) + kHalf > sink_.copy_stride_) return false;
    const WordPacket largest = LoadHalves(sink_.exponents_ + first, sink_.exponents_ + second);
    if (sink_.is_first_pass()) {
      const WordPacket raised = Where(terms != 0, Max(largest, SumExponent(terms)), largest);
      if (!sink_.is_uncontended_) return AllOf(raised == largest);
      StoreHalf(sink_.exponents_ + first, raised, 0);
      if (kHasSecond) StoreHalf(sink_.exponents_ + second, raised, kHalf);
      return true;
    }
    if (!sink_.owns_totals()) return false;
    const FloatPacket scaled =
        Where(largest == kNonFiniteExponent, 0, InFixedPointUnits(terms, largest));
    AddRounded(sink_.Total(first), scaled, 0);
    if (kHasSecond) AddRounded(sink_.Total(second), scaled, kHalf);
    return true;
  }
#endif

  static constexpr int kEntries = 1 << Layout::kLog2Entries;
  static constexpr int kKeyWords = Layout::kHasTags ? 2 * kEntries : kEntries;
  static constexpr int kPlaneSize =
      kEntries + (kWidth == 3 ? 12 : (kWidth == 4 ? 8 : 4));  // Spreads an entry over the banks.
  // In the second pass, an entry keeps its destinations' exponents, a byte each.
  static constexpr int kExponentWords = kWidth > 4 ? 2 : 1;
  static constexpr int kExponentsPerWord = kWidth / kExponentWords;

  // Each entry's key, plus 1.
  __device__ static uint32_t* Keys() { return SharedMemory<uint32_t>(); }
  __device__ static uint32_t* Tags() { return Keys() + kEntries; }
  __device__ static uint32_t* Plane(int i) { return Keys() + kKeyWords + i * kPlaneSize; }

  // -1 if there is no room. Two keys in a row stay together, and so do their atomics later.
  __device__ static int Claim(const TermRow<kWidth>& row, bool is_real, uint32_t copy) {
    constexpr uint32_t kMaxProbes = 16;
    constexpr uint32_t kGoldenRatio = 0x9e3779b9u;
    const uint32_t own = row.key + 1;
    uint32_t entry =
        ((row.key / 2 + (copy << 16)) * kGoldenRatio >> (33 - Layout::kLog2Entries)) * 2 +
        row.key % 2;
    uint32_t held = is_real ? atomicCAS(&Keys()[entry], 0, own) : own;
    // The lanes leave this loop together, or they would go on one by one.
#pragma unroll 1
    for (uint32_t probe = 1; probe < kMaxProbes && __any_sync(kWholeWarp, held != 0 && held != own);
         ++probe) {
      if (held == 0 || held == own) continue;
      entry = (entry + 2 * probe) % kEntries;
      held = atomicCAS(&Keys()[entry], 0, own);
    }
    if (Layout::kHasTags && held == 0) Tags()[entry] = row.tag;
    return is_real && (held == 0 || held == own) ? static_cast<int>(entry) : -1;
  }

  __device__ void AddToEntry(int entry, const TermRow<kWidth>& row) const {
    if (sink_.is_first_pass()) {
      BR_UNROLL
      for (int c = 0; c < kWidth; ++c)
        atomicMax(&Plane(c)[entry], BitsOf(row.terms[c]) & ~kSignBit);
      return;
    }
    uint32_t exponents[kExponentWords];
    BR_UNROLL
    for (int i = 0; i < kExponentWords; ++i)
      exponents[i] = atomicOr(&Plane(2 * kWidth + i)[entry], 0);
    // Scattered loads would take most of the time, so only an entry's first visitors make them.
    BR_UNROLL
    for (int i = 0; i < kExponentWords; ++i) {
      if (exponents[i] != 0) continue;
      BR_UNROLL
      for (int k = 0; k < kExponentsPerWord; ++k)
        exponents[i] |=
            LoadConstant(
                &sink_.exponents_[layout_.TargetOf(i * kExponentsPerWord + k).Of(row.key, row.tag)])
            << 8 * k;
      atomicOr(&Plane(2 * kWidth + i)[entry], exponents[i]);
    }
    // Shared memory adds only 32 bits at once. A second word counts their few overflows.
    int64_t exact[kWidth];
    BR_UNROLL
    for (int c = 0; c < kWidth; ++c) {
      const int64_t scaled = ToFixedPoint(
          row.terms[c], exponents[c / kExponentsPerWord] >> 8 * (c % kExponentsPerWord) & 0xff);
      exact[c] =
          scaled + static_cast<int32_t>(atomicAdd(&Plane(c)[entry], static_cast<uint32_t>(scaled)));
    }
    BR_UNROLL
    for (int c = 0; c < kWidth; ++c) {
      const auto carry = static_cast<uint32_t>((exact[c] + kSignBit) >> 32);
      if (carry != 0) atomicAdd(&Plane(kWidth + c)[entry], carry);
    }
  }

  __device__ void Flush() const {
    constexpr int kStep = kBlockThreads / kWidth;
    const int c = static_cast<int>(threadIdx.x) % kWidth;
    const int own = static_cast<int>(threadIdx.x) / kWidth;
    if (own == kStep) return;
    const ColumnTarget target = layout_.TargetOf(c);
    const uint32_t* rows = target.goes_by_tag ? Tags() : Keys();
    const int64_t first = target.first - (target.goes_by_tag ? 0 : int64_t{target.stride});
    if (sink_.is_first_pass()) {
      uint32_t* exponents = sink_.exponents_ + first;
      for (int entry = own; entry < kEntries; entry += kStep) {
        const uint32_t magnitude = Plane(c)[entry];
        if (magnitude != 0)
          AtomicMax(exponents + uint64_t{rows[entry]} * target.stride,
                    SumExponent(FloatFromBits(magnitude)));
      }
      return;
    }
    int64_t* totals = sink_.Total(first);
    for (int entry = own; entry < kEntries; entry += kStep) {
      const int64_t total = (int64_t{static_cast<int32_t>(Plane(kWidth + c)[entry])} << 32) +
                            static_cast<int32_t>(Plane(c)[entry]);
      if (total != 0) AtomicAdd(totals + uint64_t{rows[entry]} * target.stride, total);
    }
  }

  SumSink sink_;
  Layout layout_;
};

namespace combining_sums_internal {

template <typename Sink, typename Body>
struct SumTile {
  static constexpr int kMaxRegisters = Body::kMaxRegisters;

  Sink sink;
  Body body;

  BR_HD void operator()(const Tile& tile) const {
#ifndef __CUDA_ARCH__
    if constexpr (requires { body.TakeSamples(Pixel{}, sink); }) {
      for (int first = 0; first < kBlockThreads && tile.PixelOf(first).row < tile.stack.height;
           first += kPacketSize) {
        ForEachBit(body.TakeSamples(tile.PixelOf(first), sink), [&](int lane) {
          const Pixel pixel = tile.PixelOf(first + lane);
          if (tile.IsInImage(pixel) && body.Sends(pixel)) body(pixel, true, sink);
        });
      }
      return;
    }
#endif
    const PerThread<bool> sends = MapThreads([&](int thread) {
      const Pixel pixel = tile.PixelOf(thread);
      return tile.IsInImage(pixel) && body.Sends(pixel);
    });
    if (!AnyThread(sends)) return;
    sink.Combine([&] {
      ForEachThread([&](int thread) {
        if (!HoldsForAllLanes(!sends[thread])) body(tile.PixelOf(thread), sends[thread], sink);
      });
    });
  }
};

}  // namespace combining_sums_internal

// Calls body(Pixel, true, sink) wherever body.Sends(Pixel), combining within tiles of 16 by 16. The
// other lanes of those warps get false, and their pixels need not exist. A body may have
// TakeSamples(Pixel, sink), as for ParallelForSamples.
template <typename Sink, typename Body>
void SumOverTiles(Device& device, const char* name, const ImageStack& stack, const Sink& sink,
                  const Body& body) {
  ParallelForTiles(device, name, stack, sink.shared_size(),
                   combining_sums_internal::SumTile<Sink, Body>{sink, body});
}

}  // namespace bitraster

#endif  // CORE_PARALLEL_COMBINING_SUMS_H_
