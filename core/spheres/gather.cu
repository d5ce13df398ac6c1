// The passes in which a warp takes one sphere through its pixels in one bin. Neighbouring pieces
// read the same bin's pixels, which therefore stay in the nearest cache.

#include <utility>

#include "core/parallel/warp_runs.h"
#include "core/spheres/passes.h"

namespace bitraster {
namespace {

// What a hit reads of its pixel. Its weight has the gradient
// d_color . features + d_distance distance + d_any.
struct HitPixel {
  Vec3 ray;
  int stop;  // The entry that the pixel stopped before. 0 outside the image.
  Vec4 d_color;
  float top;
  float d_distance;
  float d_any;
};

// Those of a patch, one for each lane. Each plane has a part of the ray, so the test for a hit
// loads them all at once. Otherwise a GPU would wait for the ray, and then again for the rest.
struct PatchPixels {
  Vec4 planes[3][kWarpSize];

  BR_HD void Store(int lane, const HitPixel& pixel) {
    planes[0][lane] = {pixel.ray.x, pixel.d_color.x, pixel.d_color.y, pixel.d_color.z};
    planes[1][lane] = {pixel.ray.y, pixel.d_color.w, pixel.top, pixel.d_distance};
    planes[2][lane] = {pixel.ray.z, FloatFromBits(pixel.stop), pixel.d_any, 0};
  }
  BR_HD HitPixel Load(int lane) const {
    const Vec4 a = planes[0][lane], b = planes[1][lane], c = planes[2][lane];
    return {{a.x, b.x, c.x}, static_cast<int>(BitsOf(c.y)), {a.y, a.z, a.w, b.y}, b.z, b.w, c.z};
  }
};

// One entry that some pixel took.
struct Piece {
  int entry;
  int owner;
  Pixel corner;  // Of its bin.
  BinEntry patches;

  // Calls body(pointer) for its patches among `all`, in reading order.
  template <typename Body>
  BR_HD void ForEachPatch(const ImageStack& stack, const PatchPixels* all, const Body& body) const {
    const int across = DivideRoundingUp(stack.width, kPatchWidth);
    const int top = corner.view * DivideRoundingUp(stack.height, kPatchHeight) +
                    corner.row / kPatchHeight + LowestBit(patches.rows);
    int first = top * across + corner.column / kPatchWidth + LowestBit(patches.columns);
    BR_NO_UNROLL
    for (uint32_t rows = patches.rows; rows != 0; rows &= rows - 1, first += across) {
      const PatchPixels* patch = all + first;
      int left = PopCount(patches.columns);
      BR_NO_UNROLL
      do {
        body(patch++);
      } while (--left > 0);
    }
  }
};

struct Pieces {
  SphereFrame frame;
  const int64_t* offsets;  // For each bin.
  PatchPixels* pixels;

  BR_HD Piece At(int index) const {
    const int bin =
        FirstWhereInWarp(frame.scene.bin_count(), [&](int b) { return offsets[b + 1] > index; });
    const int entry = frame.lists.starts[bin] + static_cast<int>(index - offsets[bin]);
    return {entry, frame.lists.owners[entry], frame.scene.CornerOf(bin),
            BinEntry::Of(frame.lists.keys[entry])};
  }

  // Calls body(index of a patch, HitPixel, offset) for one lane's hits.
  template <bool kInPerspective = false, typename Body>
  BR_HD void ForEachHit(const Piece& piece, const Disc& disc, int lane, const Body& body) const {
    piece.ForEachPatch(frame.scene.stack, pixels, [&](const PatchPixels* patch) {
      const HitPixel pixel = patch->Load(lane);
      const Vec3 offset = disc.Offset(pixel.ray);
      if (frame.scene.Hits<kInPerspective>(disc, piece.corner.view, offset) &&
          piece.entry < pixel.stop)
        body(static_cast<int>(patch - pixels), pixel, offset);
    });
  }
};

struct PreparePixels {
  Pieces pieces;
  SphereUpstream upstream;
  ChannelGroup group;

  BR_HD void operator()(int index) const {
    const Patch patch = Patch::At(pieces.frame.scene.stack, index);
    ForEachLane([&](int lane) {
      const Vec3 ray = pieces.frame.scene.PixelRay(patch.view, patch.Row(lane), patch.Column(lane));
      HitPixel pixel{ray};
      if (patch.Has(lane)) pixel = At(patch.PixelIndex(lane), ray);
      pieces.pixels[index].Store(lane, pixel);
    });
  }

  BR_HD HitPixel At(int pixel, Vec3 ray) const {
    const SphereFrame& frame = pieces.frame;
    const Softmax softmax = frame.softmax[pixel];
    const auto once = [&](const float* image) {
      return image == nullptr || group.first > 0 ? 0 : image[pixel] / softmax.total;
    };
    const Vec4 d_color = group.Load(upstream.color, pixel) * (1 / softmax.total);
    const float d_depth = once(upstream.depth);
    const float others = Fma(d_depth, softmax.depth, once(upstream.alpha) * (softmax.alpha - 1));
    return {ray,
            frame.stops[pixel],
            d_color,
            softmax.top,
            d_depth * (frame.scene.orthographic ? 1 : ray.z),
            -DotPlus(d_color, group.Load(frame.color, pixel), others)};
  }
};

struct PieceList {
  // Waits for the device. The pixels are then prepared for the first group of `channels`.
  PieceList(Device& device, const SphereFrame& frame, SphereUpstream upstream = {},
            int channels = 0)
      : packing(
            Packing::Of(device, "spheres_pieces", frame.scene.bin_count(), Taken{frame.bin_stops})),
        pixels(device.Allocate<PatchPixels>(Patch::Count(frame.scene.stack))),
        pieces{frame, packing.offsets(), pixels.get()} {
    count = packing.Total(device, "pieces of spheres",
                          [&] { Prepare(device, upstream, {0, channels}); });
  }

  void Prepare(Device& device, SphereUpstream upstream, ChannelGroup group) const {
    ParallelForWarps(device, "spheres_pieces", Patch::Count(pieces.frame.scene.stack),
                     PreparePixels{pieces, upstream, group});
  }

  struct Taken {
    const uint32_t* bin_stops;

    BR_HD int64_t operator()(int64_t bin) const { return bin_stops[bin]; }
  };

  Packing packing;
  Buffer<PatchPixels> pixels;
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
      pieces.ForEachHit(piece, disc, lane, [&](int, const HitPixel&, Vec3) { ++own; });
      return own;
    });
    OneLane([&] { AtomicAdd(&counts[piece.owner], count); });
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
template <bool kWithLens, bool kInPerspective = false>
struct Differentiate {
  static constexpr int kMaxRegisters = kWithLens ? 128 : 64;

  Pieces pieces;
  const Vec4* features;
  const int32_t* divisors;
  float* terms;
  int32_t* owners;

  // With kWithLens, calls take(a patch's index, its pixel's point in camera space, that point's
  // gradient) for each hit.
  template <typename Take>
  BR_HD DiscGradient OfLane(const Piece& piece, const Disc& disc, int lane,
                            const Take& take) const {
    const SphereScene& scene = pieces.frame.scene;
    const Vec4 own_features = features[piece.owner];
    const float inverse_unit = 1 / disc.unit;
    const float growth = disc.steepness * inverse_unit * kLn2;
    const float fade = disc.opacity * disc.fade * inverse_unit;
    DiscGradient total{};
    pieces.ForEachHit<kInPerspective>(
        piece, disc, lane, [&](int patch, const HitPixel& pixel, Vec3 offset) {
          const Vec3 ray = pixel.ray;
          const SphereHit hit = disc.Hit(offset);
          const float power = Exp2OfSmall(hit.exponent - pixel.top);
          const float weight = hit.coverage * disc.opacity * power;
          const float d_weight = DotPlus(pixel.d_color, own_features,
                                         Fma(pixel.d_distance, hit.distance, pixel.d_any));
          const float d_distance = weight * Fma(-d_weight, growth, pixel.d_distance);
          const float d_power = d_weight * power;
          total.features = Fma(pixel.d_color, weight, total.features);
          total.opacity = Fma(d_power * hit.coverage, Fma(hit.exponent, kLn2, 1), total.opacity);

          const float inverse = ModerateReciprocal(hit.length * hit.half_chord);  // It serves both.
          const float by_chord =
              hit.half_chord > kLeastRoot ? d_distance * (inverse * hit.length) : 0;
          const float by_coverage = d_power * fade * (inverse * hit.half_chord);
          const float across = by_coverage - by_chord;
          total.centre = Fma(!kInPerspective && scene.orthographic ? Vec3{0, 0, 1} : ray,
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
              d_ray.z += pixel.d_distance * weight * hit.distance / ray.z;
              d_point = Normalized{ray, ray.z}.Backward(d_ray);
              point = point * (1 / ray.z);
            }
            take(patch, point, Vec2{d_point.x, d_point.y});
          }
        });
    return total;
  }

  BR_HD DiscGradient OfLane(const Piece& piece, const Disc& disc, int lane) const {
    Vec4 d_intrinsics{};
    DiscGradient total = OfLane(piece, disc, lane, [&](int /*patch*/, Vec2 point, Vec2 d_point) {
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
    constexpr int kTermCount = TermCount(kWithLens);
    const auto of_lanes = MapLanes([&](int lane) {
      const DiscGradient gradient = OfLane(piece, disc, lane);
      std::array<float, kTermCount> own;
      BR_UNROLL
      for (int term = 0; term < kTermCount; ++term) own[term] = TermOf(gradient, term);
      return own;
    });
    SumEachOverLanes(of_lanes, [&](int term, float total) {
      terms[int64_t{index} * kTermCount + term] =
          divisors == nullptr ? total : total / ToFloat(Max(divisors[piece.owner], 1));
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
      hits.OfLane(piece, disc, lane, [&](int patch, Vec2 /*point*/, Vec2 d_point) {
        const int pixel = Patch::At(scene.stack, patch).PixelIndex(lane);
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
  const int channels = upstream.color == nullptr ? 0 : scene.channels;
  const PieceList list(device, frame, upstream, channels);
  const int groups = Max(DivideRoundingUp(channels, ChannelGroup::kSize), 1);
  if (int64_t{groups} * list.count > kMaxSumTerms)
    device.Fail(absl::ResourceExhaustedError(
        "the spheres' pieces times their channels exceed the limit of 2^33"));
  const int term_count = TermCount(slots.intrinsics.wanted());
  const int64_t group_size = int64_t{list.count} * term_count;
  const Buffer<float> terms = device.Allocate<float>(groups * group_size);
  const Buffer<int32_t> owners = device.Allocate<int32_t>(list.count);

  int prepared_group = 0;
  // Fills the pixels' buffers for one group, and returns its features.
  const auto prepare = [&](int i) {
    const ChannelGroup group{i * ChannelGroup::kSize, channels};
    if (std::exchange(prepared_group, i) != i) list.Prepare(device, upstream, group);
    return GatherFeatures(device, scene, group);
  };

  for (int i = 0; i < groups && device.ok(); ++i) {
    const Buffer<Vec4> features = prepare(i);
    const auto differentiate = [&]<bool kWithLens, bool kInPerspective> {
      ParallelForWarpRuns(
          device, "spheres_backward", list.count,
          Differentiate<kWithLens, kInPerspective>{list.pieces, features.get(), upstream.divisors,
                                                   terms.get() + i * group_size, owners.get()});
    };
    if (slots.intrinsics.wanted()) {
      differentiate.operator()<true, false>();
    } else {
      scene.orthographic ? differentiate.operator()<false, false>()
                         : differentiate.operator()<false, true>();
    }
  }
  sum.Run([&](const SumSink& sink) {
    for (int i = 0; i < groups; ++i) {
      ParallelFor(device, "spheres_sum", group_size,
                  SendTerms{scene, i * ChannelGroup::kSize, term_count,
                            terms.get() + i * group_size, owners.get(), slots, sink});
      if (!slots.rays.wanted()) continue;
      const Buffer<Vec4> features = prepare(i);
      ParallelForWarps(
          device, "spheres_sum_rays", list.count,
          SendSphereRays{{list.pieces, features.get(), upstream.divisors}, slots.rays, sink});
    }
  });
}

}  // namespace bitraster
