// The first level of the sums from pixels to the corners of their faces. For .cu files only.
//
// The image is cut into tiles of 8 by 4. Within a tile, the terms of one face are added in float:
// in reading order, each with its neighbour, then each such pair with the next, and so on. Both
// facts decide bits, and belong to the numerics version.

#ifndef CORE_MESH_SURFACE_FACE_SUMS_H_
#define CORE_MESH_SURFACE_FACE_SUMS_H_

#include <array>

#include "core/mesh/surface/corner_sums.h"
#include "core/parallel/lane_groups.h"
#include "core/parallel/pixel_packet.h"

namespace bitraster {

// A column is one quantity, such as x or a channel, with a term for each of a face's corners.
template <int kColumns, typename Real = float>
using CornerTerms = std::array<Vector3<Real>, kColumns>;

namespace face_sums_internal {

inline constexpr int kTileWidth = 8;
inline constexpr int kTileHeight = kWarpSize / kTileWidth;
// A patch is the tiles that claim their records together. One warp takes it. These sizes are
// those of the largest patch, which is the only one on a CPU.
inline constexpr int kTilesAcross = 4;
inline constexpr int kTilesInPatch = 8;
inline constexpr int kPatchWidth = kTilesAcross * kTileWidth;
inline constexpr int kPatchHeight = kTilesInPatch / kTilesAcross * kTileHeight;

// Patches that have only the first tiles of the largest. Their size changes no bit.
struct Patches {
  int tile_count;

  static Patches For(const DeviceInfo& info, const ImageStack& stack) {
    return {info.is_gpu ? StepsPerWarp(info, stack, kTilesInPatch) : kTilesInPatch};
  }

  int width() const { return Min(tile_count, kTilesAcross) * kTileWidth; }
  int height() const { return DivideRoundingUp(tile_count, kTilesAcross) * kTileHeight; }
  int64_t CountIn(const ImageStack& stack) const {
    return int64_t{stack.views} * DivideRoundingUp(stack.height, height()) *
           DivideRoundingUp(stack.width, width());
  }
};

// A "pixel" of the result is a tile of `stack`.
inline ImageStack TilesOf(const ImageStack& stack) {
  return {stack.views, DivideRoundingUp(stack.height, kTileHeight),
          DivideRoundingUp(stack.width, kTileWidth)};
}

// Sums a patch into records. If they do not fit, it becomes a leftover, and each pass of the second
// level sums it again and sends the sums at once.
template <typename Body>
struct PatchSummer {
  static constexpr int kColumns = Body::kPositions + Body::kChannels;
  using Terms = CornerTerms<kColumns>;

  Body body;
  ImageStack stack;
  const int32_t* face_id;
  int tile_count;  // In a patch.

  template <typename Integer>
  BR_HD PixelsOf<Integer> PixelAt(Pixel corner, int tile, Integer lane) const {
    const Integer y = tile / kTilesAcross * kTileHeight + (lane >> 3);
    const Integer x = tile % kTilesAcross * kTileWidth + (lane & (kTileWidth - 1));
    return {corner.view, corner.row + y, corner.column + x, corner.index + y * stack.width + x};
  }
  BR_HD int FaceAt(Pixel pixel) const {
    const bool is_inside = pixel.row < stack.height && pixel.column < stack.width;
    const int face = LoadConstant(&face_id[is_inside ? pixel.index : 0]);  // Without a branch.
    return is_inside ? face : kNoFace;
  }

  BR_HD PerLane<int> FacesOf(Pixel corner, int tile) const {
#ifndef __CUDA_ARCH__
    if (corner.row + kPatchHeight <= stack.height && corner.column + kPatchWidth <= stack.width) {
      PerLane<int> faces;
      for (int first = 0; first < kWarpSize; first += kTileWidth) {
        const int index = PixelAt(corner, tile, first).index;
        memcpy(&faces[first], &face_id[index], kTileWidth * sizeof(int));
        Prefetch(&face_id[Min(index + 2 * kPatchWidth, stack.pixel_count() - 1)]);
      }
      return faces;
    }
#endif
    return MapLanes([&](int lane) { return FaceAt(PixelAt(corner, tile, lane)); });
  }

  // Calls take(nth, ViewAndFace, Terms) for each face of each tile, unless begin(count), which is
  // called on one lane, is negative. `nth` counts up from what that returns.
  template <typename Begin, typename Take>
  BR_HD void Sum(Pixel corner, const Begin& begin, const Take& take) const {
#ifndef __CUDA_ARCH__
    // The faces lie anywhere in memory. Loading them all first lets those loads overlap.
    LaneGroups groups[kTilesInPatch];
    int count = 0;
    for (int tile = 0; tile < kTilesInPatch; ++tile) {
      new (&groups[tile]) LaneGroups(FacesOf(corner, tile));
      count += groups[tile].count();
      for (int i = 0; i < groups[tile].count(); ++i) {
        const Pixel pixel = PixelAt(corner, tile, groups[tile].last_lane(i));
        body.Prefetch(pixel.index, groups[tile].key(i));
      }
    }
    int next = count == 0 ? -1 : begin(count);
    if (next < 0) return;
    decltype(body.Load(0, 0)) faces[kTilesInPatch * kWarpSize];
    auto* face = faces;
    for (const LaneGroups& tile : groups) {
      for (int i = 0; i < tile.count(); ++i) *face++ = body.Load(corner.view, tile.key(i));
    }
    face = faces;
    for (int tile = 0; tile < kTilesInPatch; ++tile) {
      SumTile(
          corner, tile, groups[tile], [&](int /*index*/) -> const auto& { return *face++; }, next,
          take);
      next += groups[tile].count();
    }
#else
    PerLane<int> faces[kTilesInPatch];
    BR_UNROLL
    for (int tile = 0; tile < kTilesInPatch; ++tile)
      faces[tile] = tile < tile_count ? FacesOf(corner, tile) : PerLane<int>{kNoFace};
    const auto sees_a_face = [&](int lane) {
      int all = kNoFace;
      BR_UNROLL
      for (const PerLane<int>& tile : faces) all &= tile[lane];
      return all != kNoFace;
    };
    if (Ballot(sees_a_face) == 0) return;
    int count = 0;
    BR_UNROLL
    for (int tile = 0; tile < kTilesInPatch; ++tile) {
      if (tile == tile_count) break;
      ForEachLane([&](int lane) {
        if (faces[tile][lane] != kNoFace)
          body.Prefetch(PixelAt(corner, tile, lane).index, faces[tile][lane]);
      });
      count += LaneGroups(faces[tile]).count();
    }
    int next = FromOneLane([&] { return begin(count); });
    if (next < 0) return;

    // Unrolled, this loop would not fit in the registers, so it reads the faces again.
    BR_NO_UNROLL
    for (int tile = 0; tile < tile_count; ++tile) {
      const LaneGroups groups(FacesOf(corner, tile));
      if (groups.count() == 0) continue;
      SumTile(
          corner, tile, groups, [&](int face) { return body.Load(corner.view, face); }, next, take);
      next += groups.count();
    }
#endif
  }

  template <typename Load, typename Take>
  BR_HD void SumTile(Pixel corner, int tile, const LaneGroups& groups, const Load& load, int first,
                     const Take& take) const {
    groups.Sum<requires { Body::kTakesPackets; }>(
        load,
        [&](const auto& face, auto lane) { return body.Terms(face, PixelAt(corner, tile, lane)); },
        [&](int nth, int face, const Terms& terms) {
          take(first + nth, ViewAndFace{corner.view, face}, terms);
        });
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

}  // namespace face_sums_internal

// Serves one Sum::Run, which calls Send alike in both of its passes.
class FaceSums {
 public:
  // Bytes beyond the Sum's.
  static int64_t Size(const ImageStack& stack) {
    constexpr int kMaxColumns = 7;
    return Capacity(stack) * Records::PlaneCount(kMaxColumns) * int64_t{sizeof(Vec4)} +
           face_sums_internal::Patches{1}.CountIn(stack) * int64_t{sizeof(int32_t)};
  }

  // `call_count` is how often each pass calls Send. The records of only one call are held at a
  // time.
  FaceSums(Device& device, const ImageStack& stack, const int32_t* face_id, int call_count = 1)
      : device_(device),
        stack_(stack),
        patches_(face_sums_internal::Patches::For(device.info(), stack)),
        face_id_(face_id),
        keeps_records_(call_count == 1) {}

  // A Body has:
  //   static constexpr int kPositions, kChannels;  // Its columns, as CornerTargets counts them.
  //   BR_HD void Prefetch(int pixel, int face) const;
  //   BR_HD Face Load(int view, int face) const;  // Whatever the face's pixels share.
  //   BR_HD CornerTerms<kPositions + kChannels> Terms(const Face&, Pixel) const;
  // If it has a member kTakesPackets, then Terms takes a PixelPacket too.
  template <typename Body>
  void Send(const char* name, const SumSink& sink, const CornerTargets& targets, const Body& body) {
    namespace internal = face_sums_internal;
    const internal::PatchSummer<Body> summer{body, stack_, face_id_, patches_.tile_count};
    const bool is_new = counts_ == nullptr;
    if (is_new) {
      counts_ = device_.AllocateFilled<Records::Counts>(1);
      words_ = device_.Allocate<Vec4>(Capacity(stack_) * Records::PlaneCount(summer.kColumns));
      leftovers_ = device_.Allocate<int32_t>(patches_.CountIn(stack_));
    }
    if (!device_.ok()) return;
    const Records records{counts_.get(), words_.get(), Capacity(stack_)};
    if (is_new)
      ParallelForPatches(device_, name, stack_, patches_.width(), patches_.height(),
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

  Device& device_;
  ImageStack stack_;
  face_sums_internal::Patches patches_;
  const int32_t* face_id_;
  bool keeps_records_;
  Buffer<Records::Counts> counts_;
  Buffer<Vec4> words_;
  Buffer<int32_t> leftovers_;
};

}  // namespace bitraster

#endif  // CORE_MESH_SURFACE_FACE_SUMS_H_
