// The first level of the sums from pixels to the corners of their faces. For .cu files only.
//
// The image is cut into tiles of 8 by 4. Within a tile, the terms of one face are added in float:
// in reading order, each with its neighbour, then each such pair with the next, and so on. Both
// facts decide bits, and belong to the numerics version.

#ifndef CORE_MESH_FACE_SUMS_H_
#define CORE_MESH_FACE_SUMS_H_

#include <array>

#include "core/device/parallel.h"
#include "core/mesh/corner_sums.h"

namespace bitraster {

// A column is one quantity, such as x or a channel, with a term for each of a face's corners.
template <int kColumns>
using CornerTerms = std::array<Vec3, kColumns>;

namespace face_sums_internal {

inline constexpr int kTileWidth = 8;
inline constexpr int kTileHeight = kWarpSize / kTileWidth;
// A patch is the tiles that claim their records together. One warp or one thread takes it.
inline constexpr int kTilesAcross = 4;
inline constexpr int kTilesInPatch = 8;
inline constexpr int kPatchWidth = kTilesAcross * kTileWidth;
inline constexpr int kPatchHeight = kTilesInPatch / kTilesAcross * kTileHeight;

// Sums a patch into records. If they do not fit, it becomes a leftover, and each pass of the second
// level sums it again and sends the sums at once.
template <typename Body>
struct PatchSummer {
  static constexpr int kColumns = Body::kPositions + Body::kChannels;
  using Terms = CornerTerms<kColumns>;

  Body body;
  ImageStack stack;
  const int32_t* face_id;

  BR_HD Pixel PixelAt(Pixel corner, int tile, int lane) const {
    const int y = tile / kTilesAcross * kTileHeight + (lane >> 3);
    const int x = tile % kTilesAcross * kTileWidth + (lane & (kTileWidth - 1));
    return {corner.view, corner.row + y, corner.column + x, corner.index + y * stack.width + x};
  }
  BR_HD int FaceAt(Pixel pixel) const {
    return pixel.row < stack.height && pixel.column < stack.width
               ? LoadConstant(&face_id[pixel.index])
               : kNoFace;
  }

  // Calls take(nth, ViewAndFace, Terms) for each face of each tile, unless begin(count), which is
  // called on one lane, is negative. `nth` counts up from what that returns.
  template <typename Begin, typename Take>
  BR_HD void Sum(Pixel corner, const Begin& begin, const Take& take) const {
#ifdef __CUDA_ARCH__
    SumOnGpu(corner, begin, take);
#else
    SumOnCpu(corner, begin, take);
#endif
  }

  template <typename Begin, typename Take>
  __device__ void SumOnGpu(Pixel corner, const Begin& begin, const Take& take) const {
    const auto lane = static_cast<int>(threadIdx.x % kWarpSize);
    const uint32_t below = (1u << lane) - 1;
    int faces[kTilesInPatch];
    int all = kNoFace;
    BR_UNROLL
    for (int tile = 0; tile < kTilesInPatch; ++tile)
      all &= faces[tile] = FaceAt(PixelAt(corner, tile, lane));
    if (__all_sync(kWholeWarp, all == kNoFace)) return;
    int count = 0;
    BR_UNROLL
    for (int tile = 0; tile < kTilesInPatch; ++tile) {
      if (faces[tile] != kNoFace) body.Prefetch(PixelAt(corner, tile, lane).index, faces[tile]);
      const uint32_t same = __match_any_sync(kWholeWarp, faces[tile]);
      count += PopCount(__ballot_sync(kWholeWarp, faces[tile] != kNoFace && (same & below) == 0));
    }
    int next = __shfl_sync(kWholeWarp, lane == 0 ? begin(count) : 0, 0);
    if (next < 0) return;

#pragma unroll 1
    for (int tile = 0; tile < kTilesInPatch; ++tile) {
      const Pixel pixel = PixelAt(corner, tile, lane);
      const int face = FaceAt(pixel);
      if (__all_sync(kWholeWarp, face == kNoFace)) continue;
      Terms terms{};
      if (face != kNoFace) terms = body.Terms(body.Load(pixel.view, face), pixel);
      const uint32_t same = __match_any_sync(kWholeWarp, face);
      const int rank = PopCount(same & below);
      // In each round, a lane takes in the one that is `step` ranks above it.
      uint32_t above = face == kNoFace ? 0 : same & ~below << 1;
#pragma unroll 1
      for (int step = 1; __any_sync(kWholeWarp, above != 0); step *= 2) {
        const int source = LowestBit(above);
        BR_UNROLL
        for (Vec3& column : terms) {
          const Vec3 other{__shfl_sync(kWholeWarp, column.x, source),
                           __shfl_sync(kWholeWarp, column.y, source),
                           __shfl_sync(kWholeWarp, column.z, source)};
          if (above != 0) column = column + other;
        }
        above &= __ballot_sync(kWholeWarp, (rank & (2 * step - 1)) == 0);
      }
      const bool leads = face != kNoFace && rank == 0;
      const uint32_t leaders = __ballot_sync(kWholeWarp, leads);
      if (leads) take(next + PopCount(leaders & below), ViewAndFace{pixel.view, face}, terms);
      next += PopCount(leaders);
    }
  }

  template <typename Begin, typename Take>
  void SumOnCpu(Pixel corner, const Begin& begin, const Take& take) const {
    struct Group {
      int tile, face;
      uint32_t lanes;
    };
    Group groups[kTilesInPatch * kWarpSize];
    int count = 0;
    for (int tile = 0; tile < kTilesInPatch; ++tile) {
      for (int lane = 0, first = count; lane < kWarpSize; ++lane) {
        const int face = FaceAt(PixelAt(corner, tile, lane));
        if (face == kNoFace) continue;
        int i = count - 1;
        while (i >= first && groups[i].face != face) --i;
        if (i < first) groups[i = count++] = {tile, face, 0};
        groups[i].lanes |= 1u << lane;
      }
    }
    const int next = count == 0 ? -1 : begin(count);
    for (int i = 0; i < count && next >= 0; ++i) {
      const auto face = body.Load(corner.view, groups[i].face);
      Terms terms[kWarpSize];
      int size = 0;
      for (uint32_t lanes = groups[i].lanes; lanes != 0; lanes &= lanes - 1)
        terms[size++] = body.Terms(face, PixelAt(corner, groups[i].tile, LowestBit(lanes)));
      for (int step = 1; step < size; step *= 2) {
        for (int k = 0; k + step < size; k += 2 * step) {
          for (int c = 0; c < kColumns; ++c) terms[k][c] = terms[k][c] + terms[k + step][c];
        }
      }
      take(next + i, ViewAndFace{corner.view, groups[i].face}, terms[0]);
    }
  }
};

template <typename Body>
struct WriteRecords {
  static constexpr int kMaxRegisters = 64;
  using Summer = PatchSummer<Body>;

  Summer summer;
  Records records;
  int32_t* leftovers;  // The index of each one's first pixel.

  BR_HD void operator()(Pixel corner) const {
    const auto claim = [&](int count) {
      const int first = records.Claim(count);
      if (first < 0) leftovers[AtomicAdd(&records.counts->leftovers, 1u)] = corner.index;
      return first;
    };
    summer.Sum(corner, claim,
               [&](int record, ViewAndFace owner, const typename Summer::Terms& terms) {
                 constexpr int kColumns = Summer::kColumns;
                 constexpr int kPlanes = Records::PlaneCount(kColumns);
                 float words[4 * kPlanes] = {FloatFromBits(owner.view), FloatFromBits(owner.face)};
                 BR_UNROLL
                 for (int i = 0; i < 3 * kColumns; ++i)
                   words[2 + i] = terms[i % kColumns][i / kColumns];
                 BR_UNROLL
                 for (int i = 0; i < kPlanes; ++i)
                   records.At(record, i) = {words[4 * i], words[4 * i + 1], words[4 * i + 2],
                                            words[4 * i + 3]};
               });
  }
};

template <typename Body>
struct SendLeftovers {
  using Summer = PatchSummer<Body>;

  Summer summer;
  CornerTargets targets;
  SumSink sink;
  const int32_t* leftovers;

  BR_HD void operator()(int item, int /*part*/, Lane /*lane*/) const {
    summer.Sum(
        Pixel::At(summer.stack, leftovers[item]), [](int /*count*/) { return 0; },
        [&](int /*nth*/, ViewAndFace owner, const typename Summer::Terms& terms) {
          for (int corner = 0; corner < 3; ++corner) {
            BR_UNROLL
            for (int c = 0; c < Summer::kColumns; ++c)
              targets.Send(sink, owner, corner, c, Body::kPositions, terms[c][corner]);
          }
        });
  }
};

template <typename Body>
__global__ void __launch_bounds__(kMaxBlockSize, kMinBlocks<WriteRecords<Body>>)
    FaceSumsKernel(bool reversed, WriteRecords<Body> write) {
  const ImageStack& stack = write.summer.stack;
  const auto row =
      static_cast<int>((blockIdx.y * blockDim.x + threadIdx.x) / kWarpSize) * kPatchHeight;
  if (row < stack.height)
    write(Pixel::At(stack, static_cast<int>(blockIdx.z), row,
                    static_cast<int>(BlockIndex(reversed)) * kPatchWidth));
}

template <typename Body>
void RecordPatches(Device& device, const char* name, const WriteRecords<Body>& write) {
  const ImageStack& stack = write.summer.stack;
  const int rows = DivideRoundingUp(stack.height, kPatchHeight);
  device.Launch(name, [&] {
    const LaunchShape shape = device.launch_shape();
    if (device.info().is_gpu) {
      StartKernel(
          device, FaceSumsKernel<Body>,
          {BlockCount(stack.width, kPatchWidth), BlockCount(rows, shape.block_size / kWarpSize),
           static_cast<unsigned>(stack.views), shape.block_size},
          shape.reversed, write);
      return;
    }
    device.RunOnThreads(int64_t{stack.views} * rows, 1, [&](int64_t begin, int64_t end) {
      for (auto i = static_cast<int>(begin); i < end; ++i) {
        for (int column = 0; column < stack.width; column += kPatchWidth)
          write(Pixel::At(stack, i / rows, i % rows * kPatchHeight, column));
      }
    });
  });
}

}  // namespace face_sums_internal

// Serves one Sum::Run, which calls Send alike in both of its passes.
class FaceSums {
 public:
  // Bytes beyond the Sum's.
  static int64_t Size(const ImageStack& stack) {
    constexpr int kMaxColumns = 7;
    return Capacity(stack) * Records::PlaneCount(kMaxColumns) * int64_t{sizeof(Vec4)} +
           PatchCount(stack) * int64_t{sizeof(int32_t)};
  }

  // `call_count` is how often each pass calls Send. The records of only one call are held at a
  // time.
  FaceSums(Device& device, const ImageStack& stack, const int32_t* face_id, int call_count = 1)
      : device_(device), stack_(stack), face_id_(face_id), keeps_records_(call_count == 1) {}

  // A Body has:
  //   static constexpr int kPositions, kChannels;  // Its columns, as CornerTargets counts them.
  //   BR_HD void Prefetch(int pixel, int face) const;
  //   BR_HD Face Load(int view, int face) const;  // Whatever the face's pixels share.
  //   BR_HD CornerTerms<kPositions + kChannels> Terms(const Face&, Pixel) const;
  template <typename Body>
  void Send(const char* name, const SumSink& sink, const CornerTargets& targets, const Body& body) {
    namespace internal = face_sums_internal;
    const internal::PatchSummer<Body> summer{body, stack_, face_id_};
    const bool is_new = counts_ == nullptr;
    if (is_new) {
      counts_ = device_.AllocateFilled<Records::Counts>(1);
      words_ = device_.Allocate<Vec4>(Capacity(stack_) * Records::PlaneCount(summer.kColumns));
      leftovers_ = device_.Allocate<int32_t>(PatchCount(stack_));
    }
    if (!device_.ok()) return;
    const Records records{counts_.get(), words_.get(), Capacity(stack_)};
    if (is_new)
      internal::RecordPatches(device_, name,
                              internal::WriteRecords<Body>{summer, records, leftovers_.get()});
    SendRecords(device_, name, records, Body::kPositions, Body::kChannels, targets, sink);
    ParallelForQueue<Team::kWarp>(
        device_, name, &counts_->leftovers, 1,
        internal::SendLeftovers<Body>{summer, targets, sink, leftovers_.get()});
    if (keeps_records_ && sink.is_first_pass()) return;
    counts_.reset();
    words_.reset();
  }

 private:
  // Enough for faces of two pixels over a third of the frame.
  static int64_t Capacity(const ImageStack& stack) { return int64_t{stack.pixel_count()} * 2 / 9; }
  static int64_t PatchCount(const ImageStack& stack) {
    return int64_t{stack.views} * DivideRoundingUp(stack.height, face_sums_internal::kPatchHeight) *
           DivideRoundingUp(stack.width, face_sums_internal::kPatchWidth);
  }

  Device& device_;
  ImageStack stack_;
  const int32_t* face_id_;
  bool keeps_records_;
  Buffer<Records::Counts> counts_;
  Buffer<Vec4> words_;
  Buffer<int32_t> leftovers_;
};

}  // namespace bitraster

#endif  // CORE_MESH_FACE_SUMS_H_
