// The forward blend: a warp takes a patch of pixels through its tile's list, front to back.

#include "core/gaussians/staging.h"

namespace bitraster {
namespace {

// The blends of a packet of pixels.
struct PixelBlends {
  Vector2<FloatPacket> centre;
  FloatPacket least_level;  // Infinite once the pixel has stopped.
  FloatPacket transmittance = 1;
  IntPacket stop = 0;
  Vector4<FloatPacket> values{};  // Of the present segment.
  Vector4<FloatPacket> earlier{};

  BR_HD MaskPacket has_stopped() const { return least_level > 0; }
  BR_HD BlendEnd EndOf(int lane) const { return {LaneOf(transmittance, lane), LaneOf(stop, lane)}; }

  BR_HD void Take(const StagedSplat& staged, float max_alpha) {
    const Splat splat = staged.splat();
    const FloatPacket level = splat.LevelAt(splat.OffsetAt(centre));
    MaskPacket takes = level >= least_level;
    if (!AnyOf(takes)) return;
    const FloatPacket alpha = Min(Exp2OfSmall(level), max_alpha);
    const FloatPacket rest = transmittance * (1 - alpha);
    if (const MaskPacket stops = takes && rest <= kLeastTransmittance; AnyOf(stops)) {
      least_level = Where(stops, Infinity(), least_level);
      takes = takes && !stops;
      if (!AnyOf(takes)) return;
    }
    values = Where(takes, Fma(Replicate<FloatPacket>(staged.values), alpha * transmittance, values),
                   values);
    transmittance = Where(takes, rest, transmittance);
    stop = Where(takes, staged.entry + 1, stop);
  }
};

struct BlendSplatPatch {
  GaussianFrame frame;
  int group;
  GaussianImages<float> images;
  Counters counters;

  BR_HD void operator()(int index) const {
    const GaussianScene& scene = frame.scene;
    const int tile = index / kPatchesPerTile, patch = index % kPatchesPerTile;
    const TilePixels pixels = TilePixels::Of(scene, tile);
    auto blends = MapPackets([&](int first) {
      const auto pixel = [&](int i) { return pixels.At(patch, first + i); };
      return PixelBlends{
          PacketOf([&](int i) { return TilePixels::CentreOf(pixel(i)); }),
          PacketOf([&](int i) { return pixels.Has(pixel(i)) ? kLeastLevel : Infinity(); })};
    });
    const int start = frame.starts[tile], length = frame.starts[tile + 1] - start;
    const auto fetch = [&](int round) {
      return MapLanes([&](int lane) {
        const int64_t nth = int64_t{round} * kWarpSize + lane;
        return nth < length ? frame.keys[start + nth] : 0;
      });
    };
    int segment = start;
    auto keys = fetch(0);
    for (int round = 0; int64_t{round} * kWarpSize < length; ++round) {
      if (BallotOfPackets([&](int first) { return !blends[first].has_stopped(); }) == 0) break;
      if (scene.interrupt.RequestedInWarpAt<kRoundsPerInterruptCheck>(round)) break;
      if (round > 0 && round % (kSegmentLength / kWarpSize) == 0) {
        segment += kSegmentLength;
        BeginSegment({tile, segment}, patch, blends);
      }
      const auto listed = MapLanes([&](int lane) {
        TileEntry entry = TileEntry::Of(keys[lane]);
        entry.patches &= 1u << patch;
        return entry;
      });
      keys = fetch(round + 1);
      const auto entries =
          MapLanes([&](int lane) { return start + Min(round * kWarpSize + lane, length); });
      const int count = StagedSplat::Stage(frame, group, entries, listed);
      for (int i = 0; i < count; ++i) {
        const StagedSplat staged = StagedSplat::At(i);
        ForEachPacket([&](int first) { blends[first].Take(staged, scene.max_alpha); });
      }
    }

    const int covered =
        PopCount(BallotOfPackets([&](int first) { return blends[first].stop > 0; }));
    OneLane([&] {
      if (group == 0 && covered > 0) counters.Add(pixels.view, kGaussianPixels, covered);
    });
    if (frame.checkpoints.exist())
      ForEachLane([&](int lane) {
        SumRemainders(start, segment, patch, lane, LaneOf(blends[lane].values, lane));
      });
    ForEachLane([&](int lane) {
      if (const Pixel pixel = pixels.At(patch, lane); pixels.Has(pixel))
        Finish(pixel.index, blends[lane], lane);
    });
  }

  // The checkpoint holds the values of the segment before it, until SumRemainders.
  BR_HD void BeginSegment(Segment segment, int patch, PerPacket<PixelBlends>& blends) const {
    const Checkpoints& checkpoints = frame.checkpoints;
    if (checkpoints.exist()) {
      ForEachLane([&](int lane) {
        const int64_t i = Checkpoints::IndexOf(segment.first, patch, lane);
        checkpoints.transmittances[i] = LaneOf(blends[lane].transmittance, lane);
        checkpoints.remainders[i] = LaneOf(blends[lane].values, lane);
      });
    }
    ForEachPacket([&](int first) {
      PixelBlends& blend = blends[first];
      blend.earlier = Fma(blend.values, 1, blend.earlier);
      blend.values = {};
    });
    OneLane([&] {
      if (checkpoints.exist() &&
          AtomicAdd(&checkpoints.visits[1 + Checkpoints::NumberOf(segment.first)], 1u) == 0)
        checkpoints.reached[AtomicAdd(checkpoints.visits, 1u)] = segment;
    });
  }

  BR_HD void SumRemainders(int start, int last, int patch, int lane, Vec4 remainder) const {
    for (int first = last; first > start; first -= kSegmentLength) {
      Vec4& stored = frame.checkpoints.remainders[Checkpoints::IndexOf(first, patch, lane)];
      const Vec4 before = stored;
      stored = remainder;
      remainder = Fma(before, 1, remainder);
    }
  }

  BR_HD void Finish(int pixel, const PixelBlends& blends, int lane) const {
    const Vec4 values = Fma(LaneOf(blends.values, lane), 1, LaneOf(blends.earlier, lane));
    const BlendEnd end = blends.EndOf(lane);
    frame.scene.Group(group).Store(images.color, pixel, values);
    if (images.depth != nullptr && group == frame.scene.group_count() - 1)
      images.depth[pixel] = values.w;
    if (group > 0) return;
    frame.ends[pixel] = end;
    if (images.alpha != nullptr) images.alpha[pixel] = 1 - end.transmittance;
  }
};

}  // namespace

void BlendSplats(Device& device, const GaussianFrame& frame, const GaussianImages<float>& images,
                 Counters counters) {
  const GaussianScene& scene = frame.scene;
  for (int group = 0; group < scene.GroupsNeeded(images.depth != nullptr); ++group) {
    ParallelForWarps(device, "gaussians_blend", scene.tile_count() * kPatchesPerTile,
                     BlendSplatPatch{frame, group, images, counters}, sizeof(StagedSplat));
  }
}

}  // namespace bitraster
