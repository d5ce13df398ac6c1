// The passes in which a warp takes one sphere through its pixels in one bin. Neighbouring warps
// read the same bin's pixels, which therefore stay in the nearest cache.

#include "core/spheres/passes.h"

namespace bitraster {
namespace {

// One entry that some pixel took.
struct Piece {
  int entry;
  int owner;
  Pixel corner;  // Of its bin.
  BinEntry patches;

  // Calls body(pixel's index) for one lane's pixels, in reading order.
  template <typename Body>
  BR_HD void ForEachPixel(const ImageStack& stack, int lane, const Body& body) const {
    const int left = corner.column + LowestBit(patches.columns) * kPatchWidth;
    const int top = corner.row + LowestBit(patches.rows) * kPatchHeight;
    const int right = Min(left + PopCount(patches.columns) * kPatchWidth, stack.width);
    const int bottom = Min(top + PopCount(patches.rows) * kPatchHeight, stack.height);
    for (int row = top + lane / kPatchWidth; row < bottom; row += kPatchHeight) {
      const int line = Pixel::At(stack, corner.view, row, 0).index;
      for (int pixel = line + left + lane % kPatchWidth; pixel < line + right; pixel += kPatchWidth)
        body(pixel);
    }
  }
};

// What a hit needs first: its pixel's ray, and where that pixel stopped.
struct alignas(16) StoppedRay {
  Vec3 ray;
  int stop;
};

struct Pieces {
  SphereFrame frame;
  const int64_t* offsets;  // For each bin.
  const StoppedRay* rays;

  BR_HD Piece At(int index) const {
    const int bin =
        FirstWhere(frame.scene.bin_count(), [&](int b) { return offsets[b + 1] > index; });
    const int entry = frame.lists.starts[bin] + static_cast<int>(index - offsets[bin]);
    return {entry, frame.lists.owners[entry], frame.scene.CornerOf(bin),
            BinEntry::Of(frame.lists.keys[entry])};
  }

  // Calls body(pixel's index, ray, offset) for one lane's hits.
  template <typename Body>
  BR_HD void ForEachHit(const Piece& piece, const Disc& disc, int lane, const Body& body) const {
    piece.ForEachPixel(frame.scene.stack, lane, [&](int pixel) {
      const StoppedRay own = rays[pixel];
      const Vec3 offset = disc.Offset(own.ray);
      if (piece.entry < own.stop && frame.scene.Hits(disc, piece.corner.view, offset))
        body(pixel, own.ray, offset);
    });
  }
};

struct StoppedRays {
  SphereFrame frame;
  StoppedRay* rays;

  BR_HD void operator()(Pixel pixel) const {
    rays[pixel.index] = {frame.scene.PixelRay(pixel.view, pixel.row, pixel.column),
                         frame.stops[pixel.index]};
  }
};

struct PieceList {
  PieceList(Device& device, const SphereFrame& frame)
      : packing(
            Packing::Of(device, "spheres_pieces", frame.scene.bin_count(), Taken{frame.bin_stops})),
        rays(device.Allocate<StoppedRay>(frame.scene.stack.pixel_count())),
        pieces{frame, packing.offsets(), rays.get()} {
    ParallelForPixels(device, "spheres_pieces", frame.scene.stack, StoppedRays{frame, rays.get()});
    count = packing.Total(device, "pieces of spheres");
  }

  struct Taken {
    const uint32_t* bin_stops;

    BR_HD int64_t operator()(int64_t bin) const { return bin_stops[bin]; }
  };

  Packing packing;
  Buffer<StoppedRay> rays;
  Pieces pieces;
  int count = 0;
};

struct CountPixels {
  Pieces pieces;
  int32_t* counts;

  BR_HD void operator()(int index) const {
    if (pieces.frame.scene.interrupt.RequestedInWarp()) return;
    const Piece piece = pieces.At(index);
    const Disc disc = pieces.frame.lists.discs[piece.owner];
    const int count = SumOfLanes([&](int lane) {
      int own = 0;
      pieces.ForEachHit(piece, disc, lane, [&](int, Vec3, Vec3) { ++own; });
      return own;
    });
    OneLane([&] { AtomicAdd(&counts[piece.owner], count); });
  }
};

// A hit's weight has the gradient d_color . features + d_distance distance + d_any.
struct alignas(16) PixelGradient {
  float top;
  float d_distance;
  float d_any;
};

struct PreparePixels {
  Pieces pieces;
  SphereUpstream upstream;
  ChannelGroup group;
  Vec4* d_colors;
  PixelGradient* gradients;

  BR_HD void operator()(int64_t i) const {
    const auto pixel = static_cast<int>(i);
    const SphereFrame& frame = pieces.frame;
    const Softmax softmax = frame.softmax[pixel];
    const auto once = [&](const float* image) {
      return image == nullptr || group.first > 0 ? 0 : image[pixel] / softmax.total;
    };
    const Vec4 d_color = group.Load(upstream.color, pixel) * (1 / softmax.total);
    const float d_depth = once(upstream.depth);
    const float others = Fma(d_depth, softmax.depth, once(upstream.alpha) * (softmax.alpha - 1));
    d_colors[pixel] = d_color;
    gradients[pixel] = {softmax.top,
                        d_depth * (frame.scene.orthographic ? 1 : pieces.rays[pixel].ray.z),
                        -DotPlus(d_color, group.Load(frame.color, pixel), others)};
  }
};

// A piece's terms, in the order of DiscGradient.
constexpr int kRadiusTerm = 3;
constexpr int kOpacityTerm = 4;
constexpr int kFeatureTerms = 5;
constexpr int kLensTerms = 9;
BR_HD constexpr int TermCount(bool with_lens) { return with_lens ? kLensTerms + 4 : kLensTerms; }

BR_HD float TermOf(const DiscGradient& gradient, int term) {
  if (term >= kLensTerms) return gradient.intrinsics[term - kLensTerms];
  if (term >= kFeatureTerms) return gradient.features[term - kFeatureTerms];
  return term == kOpacityTerm ? gradient.opacity
                              : (term == kRadiusTerm ? gradient.radius : gradient.centre[term]);
}

// With kWithLens, the intrinsics get terms too.
template <bool kWithLens>
struct Differentiate {
  Pieces pieces;
  const Vec4* features;
  const Vec4* d_colors;
  const PixelGradient* gradients;
  const int32_t* divisors;
  float* terms;
  int32_t* owners;

  // With kWithLens, calls take(pixel's index, its point in camera space, that point's gradient)
  // for each hit.
  template <typename Take>
  BR_HD DiscGradient OfLane(const Piece& piece, const Disc& disc, int lane,
                            const Take& take) const {
    const SphereScene& scene = pieces.frame.scene;
    const Vec4 own_features = features[piece.owner];
    const float inverse_unit = 1 / disc.unit;
    const float growth = disc.steepness * inverse_unit * kLn2;
    const float fade = disc.opacity * disc.fade * inverse_unit;
    DiscGradient total{};
    pieces.ForEachHit(piece, disc, lane, [&](int pixel, Vec3 ray, Vec3 offset) {
      const SphereHit hit = disc.Hit(offset);
      const Vec4 d_color = d_colors[pixel];
      const PixelGradient d = gradients[pixel];
      const float power = Exp2OfSmall(hit.exponent - d.top);
      const float weight = hit.coverage * disc.opacity * power;
      const float d_weight =
          DotPlus(d_color, own_features, Fma(d.d_distance, hit.distance, d.d_any));
      const float d_distance = weight * Fma(-d_weight, growth, d.d_distance);
      const float d_power = d_weight * power;
      total.features = Fma(d_color, weight, total.features);
      total.opacity = Fma(d_power * hit.coverage, Fma(hit.exponent, kLn2, 1), total.opacity);

      const float inverse = ModerateReciprocal(hit.length * hit.half_chord);  // It serves both.
      const float by_chord = hit.half_chord > kLeastRoot ? d_distance * (inverse * hit.length) : 0;
      const float by_coverage = d_power * fade * (inverse * hit.half_chord);
      const float across = by_coverage - by_chord;
      total.centre = Fma(scene.orthographic ? Vec3{0, 0, 1} : ray,
                         Fma(-across, hit.sag, d_distance), total.centre);
      total.centre =
          Fma(offset, Fma(2 * disc.curvature * hit.sag, by_coverage, across), total.centre);
      total.radius =
          Fma(by_coverage, Dot(offset, offset), Fma(-by_chord, disc.radius, total.radius));

      if constexpr (kWithLens) {
        Vec2 point{ray.x, ray.y};
        Vec3 d_point = offset * -across;
        if (!scene.orthographic) {
          Vec3 d_ray =
              offset * -Fma(across, disc.range, disc.unit * Fma(by_chord, hit.sag, d_distance));
          d_ray.z += d.d_distance * weight * hit.distance / ray.z;
          d_point = Normalized{ray, ray.z}.Backward(d_ray);
          point = point * (1 / ray.z);
        }
        take(pixel, point, Vec2{d_point.x, d_point.y});
      }
    });
    return total;
  }

  BR_HD DiscGradient OfLane(const Piece& piece, const Disc& disc, int lane) const {
    Vec4 d_intrinsics{};
    DiscGradient total = OfLane(piece, disc, lane, [&](int /*pixel*/, Vec2 point, Vec2 d_point) {
      const Lens lens = Lens::Of(pieces.frame.scene.intrinsics[piece.corner.view]);
      d_intrinsics = Fma(lens.UnprojectBackward(point, d_point), 1, d_intrinsics);
    });
    total.intrinsics = d_intrinsics;
    return total;
  }

  BR_HD void operator()(int index) const {
    if (pieces.frame.scene.interrupt.RequestedInWarp()) return OneLane([&] { owners[index] = 0; });
    const Piece piece = pieces.At(index);
    const Disc disc = pieces.frame.lists.discs[piece.owner];
    const auto totals = MapLanes([&](int lane) { return OfLane(piece, disc, lane); });
    PerLane<float> own{};
    constexpr int kTermCount = TermCount(kWithLens);
    BR_UNROLL
    for (int term = 0; term < kTermCount; ++term) {
      const float total = SumOfLanes([&](int lane) { return TermOf(totals[lane], term); });
      ForEachLane([&](int lane) { own[lane] = lane == term ? total : own[lane]; });
    }
    ForEachLane([&](int lane) {
      if (lane >= TermCount(kWithLens)) return;
      terms[int64_t{index} * TermCount(kWithLens) + lane] =
          divisors == nullptr ? own[lane] : own[lane] / ToFloat(Max(divisors[piece.owner], 1));
    });
    OneLane([&] { owners[index] = piece.owner; });
  }
};

// With a distorting lens: each hit's gradient of its pixel's ray.
struct SendSphereRays {
  Differentiate<true> hits;
  SumSlot slot;
  SumSink sink;

  BR_HD void operator()(int index) const {
    const SphereScene& scene = hits.pieces.frame.scene;
    if (scene.interrupt.RequestedInWarp()) return;
    const Piece piece = hits.pieces.At(index);
    const Disc disc = hits.pieces.frame.lists.discs[piece.owner];
    const float share =
        hits.divisors == nullptr ? 1 : 1 / ToFloat(Max(hits.divisors[piece.owner], 1));
    ForEachLane([&](int lane) {
      hits.OfLane(piece, disc, lane, [&](int pixel, Vec2 /*point*/, Vec2 d_point) {
        scene.map.Send(sink, slot, Pixel::At(scene.stack, pixel), {d_point * share});
      });
    });
  }
};

struct SendTerms {
  SphereScene scene;
  int first_channel;
  int term_count;
  const float* terms;
  const int32_t* owners;
  SphereSlots slots;
  SumSink sink;

  BR_HD void operator()(int64_t i) const {
    const int owner = owners[i / term_count];
    const auto term = static_cast<int>(i % term_count);
    const int view = owner / scene.count;
    const int sphere = owner % scene.count;
    if (term >= kLensTerms)
      return sink.AddShared(slots.intrinsics,
                            view * scene.intrinsics.view_stride + term - kLensTerms, terms[i]);
    SumSlot slot = slots.centres;
    int64_t element = (view * scene.centres.view_stride + sphere) * 3 + term;
    if (term >= kFeatureTerms) {
      const int channel = first_channel + term - kFeatureTerms;
      slot = channel < scene.channels ? slots.features : SumSlot{};
      element = view * scene.features.view_stride + sphere * scene.channels + channel;
    } else if (term >= kRadiusTerm) {
      slot = term == kRadiusTerm ? slots.radii : slots.opacities;
      element =
          view * (term == kRadiusTerm ? scene.radii.view_stride : scene.opacities.view_stride) +
          sphere;
    }
    if (slot.wanted()) sink.Add(slot, element, terms[i]);
  }
};

}  // namespace

void CountSpherePixels(Device& device, const SphereFrame& frame, int32_t* counts) {
  const PieceList list(device, frame);
  ParallelForWarps(device, "spheres_count", list.count, CountPixels{list.pieces, counts});
}

// The gradient is linear in the upstream ones, so each group of channels is a render of its own.
void SumSphereGradients(Device& device, const SphereFrame& frame, SphereUpstream upstream,
                        SphereSlots slots, Sum& sum) {
  const SphereScene& scene = frame.scene;
  const PieceList list(device, frame);
  const int channels = upstream.color == nullptr ? 0 : scene.channels;
  const int groups = Max(DivideRoundingUp(channels, ChannelGroup::kSize), 1);
  if (int64_t{groups} * list.count > kMaxSumTerms)
    device.Fail(absl::ResourceExhaustedError(
        "the spheres' pieces times their channels exceed the limit of 2^33"));
  const int term_count = TermCount(slots.intrinsics.wanted());
  const int64_t group_size = int64_t{list.count} * term_count;
  const Buffer<float> terms = device.Allocate<float>(groups * group_size);
  const Buffer<int32_t> owners = device.Allocate<int32_t>(list.count);
  const Buffer<Vec4> d_colors = device.Allocate<Vec4>(scene.stack.pixel_count());
  const Buffer<PixelGradient> gradients = device.Allocate<PixelGradient>(scene.stack.pixel_count());

  // Fills the pixels' buffers for one group, and returns its features.
  const auto prepare = [&](int i) {
    const ChannelGroup group{i * ChannelGroup::kSize, channels};
    Buffer<Vec4> features = GatherFeatures(device, scene, group);
    ParallelFor(device, "spheres_pieces", scene.stack.pixel_count(),
                PreparePixels{list.pieces, upstream, group, d_colors.get(), gradients.get()});
    return features;
  };

  for (int i = 0; i < groups && device.ok(); ++i) {
    const Buffer<Vec4> features = prepare(i);
    const auto differentiate = [&]<bool kWithLens> {
      ParallelForWarps(
          device, "spheres_backward", list.count,
          Differentiate<kWithLens>{list.pieces, features.get(), d_colors.get(), gradients.get(),
                                   upstream.divisors, terms.get() + i * group_size, owners.get()});
    };
    slots.intrinsics.wanted() ? differentiate.operator()<true>()
                              : differentiate.operator()<false>();
  }
  sum.Run([&](const SumSink& sink) {
    for (int i = 0; i < groups; ++i) {
      ParallelFor(device, "spheres_sum", group_size,
                  SendTerms{scene, i * ChannelGroup::kSize, term_count,
                            terms.get() + i * group_size, owners.get(), slots, sink});
      if (!slots.rays.wanted()) continue;
      const Buffer<Vec4> features = prepare(i);
      ParallelForWarps(device, "spheres_sum_rays", list.count,
                       SendSphereRays{{list.pieces, features.get(), d_colors.get(), gradients.get(),
                                       upstream.divisors},
                                      slots.rays,
                                      sink});
    }
  });
}

}  // namespace bitraster
