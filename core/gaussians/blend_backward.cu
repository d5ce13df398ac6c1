// The gradient of the blend: a warp takes a whole tile through one segment of its list, back to
// front, so each entry has one owner and needs no atomics. A lane adds its pixel of each patch in
// order, and then the lanes are added as in SumOfLanes. That order decides bits.

#include <array>

#include "core/gaussians/staging.h"

namespace bitraster {
namespace {

constexpr int kRecordSize = kMomentCount + ChannelGroup::kSize;
using Record = std::array<FloatPacket, kRecordSize>;

// A pixel's values count only through their dot product with its upstream gradient, so one number
// stands for any count of channels.
struct PixelWalk {
  BlendEnd end;   // Its transmittance is that behind the splats that remain.
  float behind;   // What is seen through those splats.
  Vec4 upstream;  // Of the first group of values.
};

// The same for a packet of pixels.
struct PixelWalks {
  FloatPacket transmittance;
  IntPacket stop;
  FloatPacket behind;
  Vector4<FloatPacket> upstream;

  BR_HD void Set(int lane, const PixelWalk& walk) {
    SetLane(transmittance, lane, walk.end.transmittance);
    SetLane(stop, lane, walk.end.stop);
    SetLane(behind, lane, walk.behind);
    SetLane(upstream, lane, walk.upstream);
  }
};

// With kIsWide, there are further groups of values, which are read from memory for each splat.
template <bool kIsWide>
struct DifferentiateTile {
  GaussianFrame frame;
  GaussianImages<const float> upstream;
  bool with_absolute_sums;
  SplatRecords records;

  using Walks = PerPacket<std::array<PixelWalks, kPatchesPerTile>>;
  using PerPatch = PerPacket<std::array<FloatPacket, kPatchesPerTile>>;

  BR_HD Vec4 UpstreamAt(const TilePixels& pixels, Pixel pixel, int group) const {
    if (!pixels.Has(pixel)) return {};
    Vec4 d = frame.scene.Group(group).Load(upstream.color, pixel.index);
    if (upstream.depth != nullptr && group == frame.scene.group_count() - 1)
      d.w = upstream.depth[pixel.index];
    return d;
  }

  // A pixel as it is before the entry `end`, which starts a segment or ends the list.
  BR_HD PixelWalk WalkAt(const TilePixels& pixels, int end, int patch, int lane) const {
    const Pixel pixel = pixels.At(patch, lane);
    if (!pixels.Has(pixel)) return {};
    PixelWalk walk{frame.ends[pixel.index],
                   upstream.alpha == nullptr ? 0 : -upstream.alpha[pixel.index],
                   UpstreamAt(pixels, pixel, 0)};
    if (kIsWide || walk.end.stop <= end) return walk;
    const int64_t i = Checkpoints::IndexOf(end, patch, lane);
    const float transmittance = frame.checkpoints.transmittances[i];
    const float seen = DotPlus(frame.checkpoints.remainders[i], walk.upstream,
                               walk.behind * walk.end.transmittance);
    return {{transmittance, end}, seen / transmittance, walk.upstream};
  }

  // The later segments come first, since most of them are full.
  BR_HD void operator()(int index) const {
    const Checkpoints& checkpoints = frame.checkpoints;
    const int tile = index - (checkpoints.exist() ? static_cast<int>(checkpoints.visits[0]) : 0);
    if (tile >= frame.scene.tile_count()) return;
    const Segment segment =
        tile < 0 ? checkpoints.reached[index] : Segment{tile, frame.starts[tile]};
    const int left = frame.starts[segment.tile + 1] - segment.first;
    if (left == 0) return;
    Walk(segment.tile, segment.first,
         segment.first + (checkpoints.exist() ? Min(left, kSegmentLength) : left));
  }

  BR_HD void Walk(int tile, int start, int end) const {
    const TilePixels pixels = TilePixels::Of(frame.scene, tile);
    Walks walks;
    int stops[kPatchesPerTile], stop = 0;
    BR_UNROLL
    for (int patch = 0; patch < kPatchesPerTile; ++patch) {
      ForEachLane(
          [&](int lane) { walks[lane][patch].Set(lane, WalkAt(pixels, end, patch, lane)); });
      stops[patch] = static_cast<int>(~LeastOfLanes(
          [&](int lane) { return ~static_cast<uint32_t>(LaneOf(walks[lane][patch].stop, lane)); }));
      stop = Max(stop, stops[patch]);
    }
    const auto corners = MapPackets([&](int first) {
      return PacketOf([&](int i) { return TilePixels::CentreOf(pixels.At(0, first + i)); });
    });

    for (int round = 0; stop > start; stop -= kWarpSize, ++round) {
      if (frame.scene.interrupt.template RequestedInWarpAt<kRoundsPerInterruptCheck>(round)) return;
      const auto entries = MapLanes([&](int lane) { return stop - 1 - lane; });
      const auto listed = MapLanes([&](int lane) {
        TileEntry entry = TileEntry::Of(entries[lane] >= start ? frame.keys[entries[lane]] : 0);
        BR_UNROLL
        for (int patch = 0; patch < kPatchesPerTile; ++patch) {
          if (entries[lane] >= stops[patch]) entry.patches &= ~(1u << patch);
        }
        return entry;
      });
      const int count = StagedSplat::Stage(frame, 0, entries, listed);
      for (int i = 0; i < count; ++i) Take(StagedSplat::At(i), pixels, corners, walks);
    }
  }

  BR_HD void Take(const StagedSplat staged, const TilePixels& pixels,
                  const PerPacket<Vector2<FloatPacket>>& corners, Walks& walks) const {
    const int slot = frame.slots[staged.entry];
    const Splat splat = staged.splat();
    PerPacket<Record> sums{};
    PerPatch seen{}, weights{};
    if constexpr (kIsWide) AddLaterGroups(staged, pixels, seen);
    BR_UNROLL
    for (int patch = 0; patch < kPatchesPerTile; ++patch) {
      if (!HasLane(staged.patches, patch)) continue;
      const Vec2 shift{ToFloat(patch % kPatchesAcross * kSplatPatchWidth),
                       ToFloat(patch / kPatchesAcross * kSplatPatchHeight)};
      ForEachPacket([&](int first) {
        PixelWalks& walk = walks[first][patch];
        const Vector2<FloatPacket> offset =
            splat.OffsetAt(corners[first] + Replicate<FloatPacket>(shift));
        const FloatPacket level = splat.LevelAt(offset);
        const MaskPacket takes = level >= kLeastLevel && staged.entry < walk.stop;
        if (!AnyOf(takes)) return;
        const FloatPacket uncapped = Exp2OfSmall(level),
                          alpha = Min(uncapped, frame.scene.max_alpha);
        const FloatPacket transmittance = walk.transmittance * ModerateReciprocal(1 - alpha);
        const FloatPacket weight = alpha * transmittance;
        const FloatPacket gain = DotPlus(Replicate<FloatPacket>(staged.values), walk.upstream,
                                         (kIsWide ? seen[first][patch] : 0) - walk.behind);
        walk.transmittance = Where(takes, transmittance, walk.transmittance);
        walk.behind = Where(takes, Fma(alpha, gain, walk.behind), walk.behind);
        if constexpr (kIsWide) weights[first][patch] = Where(takes, weight, 0.0f);
        Record added = sums[first];
        Add(added, splat, offset, Where(alpha == uncapped, weight * gain, 0.0f));
        BR_UNROLL
        for (int c = 0; c < ChannelGroup::kSize; ++c)
          added[kMomentCount + c] = Fma(weight, walk.upstream[c], added[kMomentCount + c]);
        BR_UNROLL
        for (int k = 0; k < kRecordSize; ++k)
          sums[first][k] = Where(takes, added[k], sums[first][k]);
      });
    }
    float* record = &records.At(slot)->x;
    SumEachOverLanes(sums, [&](int k, float total) { record[k] = total; });
    OneLane([&] { records.is_written[slot] = 1; });
    if constexpr (kIsWide) SumLaterGroups(staged, pixels, weights, record);
  }

  BR_HD void Add(Record& sums, const Splat& splat, Vector2<FloatPacket> offset,
                 FloatPacket d_log_alpha) const {
    const Vector2<FloatPacket> weighted = offset * d_log_alpha;
    sums[kOne] += d_log_alpha;
    sums[kU] += weighted.x;
    sums[kV] += weighted.y;
    sums[kUU] = Fma(weighted.x, offset.x, sums[kUU]);
    sums[kUV] = Fma(weighted.x, offset.y, sums[kUV]);
    sums[kVV] = Fma(weighted.y, offset.y, sums[kVV]);
    if (!with_absolute_sums) return;
    const Vector2<FloatPacket> d_centre = splat.whitening.Transposed(weighted);
    sums[kAbsoluteX] += Abs(d_centre.x);
    sums[kAbsoluteY] += Abs(d_centre.y);
  }

  // Calls body(first_lane, patch, upstream) for the packets of the splat's patches.
  template <typename Body>
  BR_HD void ForEachUpstream(const StagedSplat& staged, const TilePixels& pixels, int group,
                             const Body& body) const {
    BR_UNROLL
    for (int patch = 0; patch < kPatchesPerTile; ++patch) {
      if (!HasLane(staged.patches, patch)) continue;
      ForEachPacket([&](int first) {
        body(first, patch, PacketOf([&](int i) {
               return UpstreamAt(pixels, pixels.At(patch, first + i), group);
             }));
      });
    }
  }

  BR_HD void AddLaterGroups(const StagedSplat& staged, const TilePixels& pixels,
                            PerPatch& seen) const {
    const int64_t splat = TileEntry::Of(frame.keys[staged.entry]).splat;
    for (int group = 1; group < records.value_groups; ++group) {
      const Vec4 values = frame.values[splat * frame.scene.group_count() + group];
      ForEachUpstream(staged, pixels, group, [&](int first, int patch, Vector4<FloatPacket> d) {
        seen[first][patch] = DotPlus(Replicate<FloatPacket>(values), d, seen[first][patch]);
      });
    }
  }

  BR_HD void SumLaterGroups(const StagedSplat& staged, const TilePixels& pixels,
                            const PerPatch& weights, float* record) const {
    for (int group = 1; group < records.value_groups; ++group) {
      PerPacket<std::array<FloatPacket, ChannelGroup::kSize>> sums{};
      ForEachUpstream(staged, pixels, group, [&](int first, int patch, Vector4<FloatPacket> d) {
        BR_UNROLL
        for (int c = 0; c < ChannelGroup::kSize; ++c)
          sums[first][c] = Fma(weights[first][patch], d[c], sums[first][c]);
      });
      SumEachOverLanes(sums, [&](int c, float total) {
        record[kMomentCount + group * ChannelGroup::kSize + c] = total;
      });
    }
  }
};

}  // namespace

void DifferentiateBlend(Device& device, const GaussianFrame& frame, int checkpoint_count,
                        const GaussianImages<const float>& upstream, bool with_absolute_sums,
                        const SplatRecords& records) {
  const int count = frame.scene.tile_count() + checkpoint_count;
  const auto walk = [&]<bool kIsWide>() {
    ParallelForWarps(device, "gaussians_blend_backward", count,
                     DifferentiateTile<kIsWide>{frame, upstream, with_absolute_sums, records},
                     sizeof(StagedSplat));
  };
  records.value_groups > 1 ? walk.operator()<true>() : walk.operator()<false>();
}

}  // namespace bitraster
