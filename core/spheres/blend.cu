// The passes in which a warp takes a patch of pixels through its bin's list.

#include "core/spheres/passes.h"

namespace bitraster {
namespace {

// A softmax that takes its terms one by one (Milakov and Gimelshein 2018).
struct RunningBlend {
  float top;
  float background = 1;
  float weight = 0;
  float distance = 0;
  Vec4 features{};

  BR_HD float total() const { return background + weight; }

  BR_HD void Add(const SphereHit& hit, float opacity, Vec4 hit_features) {
    if (hit.exponent > top) {
      const float scale = Exp2OfSmall(top - hit.exponent);
      *this = {hit.exponent, background * scale, weight * scale, distance * scale,
               features * scale};
    }
    const float w = hit.coverage * opacity * Exp2OfSmall(hit.exponent - top);
    weight += w;
    distance = Fma(w, hit.distance, distance);
    features = Fma(hit_features, w, features);
  }
};

BR_HD PerLane<Vec3> RaysOf(const SphereScene& scene, const Patch& patch) {
  return MapLanes(
      [&](int lane) { return scene.PixelRay(patch.view, patch.Row(lane), patch.Column(lane)); });
}

struct ColoredDisc {
  Disc disc;
  Vec4 features;
};

template <bool kInPerspective>
struct BlendPatch {
  SphereFrame frame;
  ChannelGroup group;
  const Vec4* features;
  float background_exponent;
  float cutoff;
  BlendOutputs outputs;
  Counters counters;

  BR_HD float LogWeightOf(int entry) const {
    return frame.lists.discs[frame.lists.owners[entry]].LargestLogWeight();
  }
  // The most that an entry, or any after it, can weigh in a pixel; infinite if that may be a lot.
  BR_HD static float Heaviest(float log_weight, float top) {
    const float excess = log_weight - top;
    return excess < 1 ? Exp2OfSmall(excess) : Infinity();
  }

  BR_HD void operator()(int index) const {
    const SphereScene& scene = frame.scene;
    const Patch patch = Patch::At(scene.stack, index);
    const int bin = scene.Bin(patch.view, patch.top, patch.left);
    const int start = frame.lists.starts[bin];
    const int end = frame.lists.starts[bin + 1];
    PerLane<Vec3> rays = RaysOf(scene, patch);
    auto blends = MapLanes([&](int /*lane*/) { return RunningBlend{background_exponent}; });
    auto stops = MapLanes([&](int /*lane*/) { return end; });
    const auto stop = [&](int lane, int entry) {
      stops[lane] = entry;
      rays[lane].x = QuietNan();  // It hits nothing.
    };
    ForEachLane([&](int lane) {
      if (!patch.Has(lane)) stop(lane, start);
    });

    for (int first = start; first < end; first += Min(kWarpSize, end - first)) {
      if (Patch::IsInterrupted(scene, first - start)) break;
      if (cutoff > 0) {
        const float log_weight = LogWeightOf(first);
        ForEachLane([&](int lane) {
          const RunningBlend& blend = blends[lane];
          if (stops[lane] == end && Heaviest(log_weight, blend.top) < cutoff * blend.total())
            stop(lane, first);
        });
        if (Ballot([&](int lane) { return stops[lane] == end; }) == 0) break;
      }
      const auto load = [&](int owner) {
        return ColoredDisc{frame.lists.discs[owner], features[owner]};
      };
      patch.ForEachDisc(frame.lists, first, end, load, [&](const ColoredDisc own) {
        ForEachLane([&](int lane) {
          const Vec3 offset = own.disc.Offset(rays[lane]);
          if (scene.Hits<kInPerspective>(own.disc, patch.view, offset))
            blends[lane].Add(own.disc.Hit(offset), own.disc.opacity, own.features);
        });
      });
    }

    const int last_stop =
        ReduceLanes([&](int lane) { return stops[lane]; }, [](int a, int b) { return Max(a, b); });
    OneLane([&] { AtomicMax(&frame.bin_stops[bin], static_cast<uint32_t>(last_stop - start)); });
    ForEachLane([&](int lane) {
      if (patch.Has(lane))
        Finish(patch.view, patch.PixelIndex(lane), rays[lane], blends[lane], stops[lane], end);
    });
  }

  BR_HD void Finish(int view, int pixel, Vec3 ray, const RunningBlend& blend, int stop,
                    int end) const {
    const float total = blend.total();
    const Vec4 sums = blend.features;
    group.Store(frame.color, pixel,
                {sums.x / total, sums.y / total, sums.z / total, sums.w / total});
    if (group.first > 0) return;
    const Softmax softmax{blend.top, total, blend.weight / total,
                          blend.distance / total * (frame.scene.orthographic ? 1 : ray.z)};
    frame.softmax[pixel] = softmax;
    frame.stops[pixel] = stop;
    if (outputs.alpha != nullptr) outputs.alpha[pixel] = softmax.alpha;
    if (outputs.depth != nullptr) outputs.depth[pixel] = softmax.depth;
    if (outputs.left_out != nullptr) {
      const float rest =
          stop == end ? 0 : ToFloat(end - stop) * Heaviest(LogWeightOf(stop), blend.top);
      outputs.left_out[pixel] = rest / (rest + total);
    }
    if (blend.weight > 0) counters.Increment(view, kCoveredPixels);
    if (stop < end) counters.Increment(view, kStoppedEarly);
  }
};

struct FindNearest {
  SphereFrame frame;
  int nearest;
  uint64_t* sorted;  // [pixels, nearest]: a hit's distance, and then its sphere.
  int32_t* ids;
  int32_t* hit_counts;
  Counters counters;

  BR_HD void Insert(int pixel, int held, uint64_t key) const {
    uint64_t* own = sorted + pixel * nearest;
    int place = Min(held, nearest);
    for (; place > 0 && key < own[place - 1]; --place) {
      if (place < nearest) own[place] = own[place - 1];
    }
    if (place < nearest) own[place] = key;
  }

  BR_HD void operator()(int index) const {
    const SphereScene& scene = frame.scene;
    const Patch patch = Patch::At(scene.stack, index);
    const int bin = scene.Bin(patch.view, patch.top, patch.left);
    const int start = frame.lists.starts[bin];
    const int end = start + static_cast<int>(frame.bin_stops[bin]);
    const PerLane<Vec3> rays = RaysOf(scene, patch);
    const auto stops = MapLanes(
        [&](int lane) { return patch.Has(lane) ? frame.stops[patch.PixelIndex(lane)] : 0; });
    PerLane<int> counts{};
    for (int first = start; first < end; first += Min(kWarpSize, end - first)) {
      if (Patch::IsInterrupted(scene, first - start)) break;
      patch.ForEachDisc(
          frame.lists, first, end, [](int owner) { return owner; },
          [&](int owner) {
            const Disc disc = frame.lists.discs[owner];
            ForEachLane([&](int lane) {
              const Vec3 offset = disc.Offset(rays[lane]);
              if (first >= stops[lane] || !scene.Hits(disc, patch.view, offset)) return;
              Insert(patch.PixelIndex(lane), counts[lane]++,
                     uint64_t{OrderedKey(disc.Hit(offset).distance)} << 32 |
                         static_cast<uint32_t>(owner - patch.view * scene.count));
            });
          });
    }
    ForEachLane([&](int lane) {
      if (!patch.Has(lane)) return;
      const int pixel = patch.PixelIndex(lane);
      if (hit_counts != nullptr) hit_counts[pixel] = counts[lane];
      for (int k = 0; k < nearest; ++k)
        ids[pixel * nearest + k] =
            k < counts[lane] ? static_cast<int32_t>(sorted[pixel * nearest + k]) : -1;
      if (nearest > 0 && counts[lane] > nearest) counters.Increment(patch.view, kOverNearest);
    });
  }
};

}  // namespace

Buffer<Vec4> GatherFeatures(Device& device, const SphereScene& scene, ChannelGroup group) {
  Buffer<Vec4> buffer = device.Allocate<Vec4>(scene.stack.views * scene.count);
  Vec4* features = buffer.get();
  ParallelForViews(device, "spheres_features", scene.stack.views, scene.count,
                   [=] BR_LAMBDA(int view, int sphere) {
                     features[view * scene.count + sphere] =
                         group.Load(scene.features[view], sphere);
                   });
  return buffer;
}

void BlendSpheres(Device& device, const SphereFrame& frame, float background_depth, float cutoff,
                  BlendOutputs outputs, Counters counters) {
  const SphereScene& scene = frame.scene;
  const int channels = frame.color == nullptr ? 0 : scene.channels;
  for (int first = 0; first == 0 || first < channels; first += ChannelGroup::kSize) {
    const ChannelGroup group{first, channels};
    const Buffer<Vec4> features = GatherFeatures(device, scene, group);
    const auto blend = [&]<bool kInPerspective> {
      ParallelForWarps(device, "spheres_blend", Patch::Count(scene.stack),
                       BlendPatch<kInPerspective>{frame, group, features.get(),
                                                  background_depth * kLog2E / scene.gamma, cutoff,
                                                  outputs, counters},
                       sizeof(ColoredDisc));
    };
    scene.orthographic ? blend.operator()<false>() : blend.operator()<true>();
  }
}

void FindNearestSpheres(Device& device, const SphereFrame& frame, int nearest, int32_t* ids,
                        int32_t* hit_counts, Counters counters) {
  if (ids == nullptr && hit_counts == nullptr) return;
  if (ids == nullptr) nearest = 0;
  const Buffer<uint64_t> sorted =
      device.Allocate<uint64_t>(frame.scene.stack.pixel_count() * nearest);
  ParallelForWarps(device, "spheres_nearest", Patch::Count(frame.scene.stack),
                   FindNearest{frame, nearest, sorted.get(), ids, hit_counts, counters},
                   sizeof(int));
}

}  // namespace bitraster
