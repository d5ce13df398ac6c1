// The soft silhouette of DIB-R (Chen et al. 2019): 1 on covered pixels, and elsewhere
// 1 - prod(1 - exp(-sharpness D^2)) over the faces whose grown boxes hold the pixel.
//
// Each face visits its own box and adds -log(1 - p) to the pixels there, as an integer, so there
// are no per-pixel lists to size or to order. Through a lens, each pixel measures D to the face
// as it appears from there (optics.h), and faces outside the field of view have no halo.

#include <bit>

#include "core/mesh/optics.h"
#include "core/mesh/raster/boxes.h"
#include "core/mesh/stages.h"
#include "core/numerics/elementary.h"

namespace bitraster {
namespace {

// A face lets at least this much through, so its -log is below 17, and kMaxFaceCount of them fit.
constexpr float kMinTransmittance = 0x1p-24f;
constexpr float kOpacityUnit = 0x1p-30f;
// Only faces that reach a tile with a background pixel in it have work to do.
constexpr int kTileSide = 4;
constexpr int kMaxTilesToSearch = 64;

// A face projected onto the screen, in NDC.
struct FlatFace {
  struct Nearest {
    float distance_squared;
    int edge;
    float along;  // From the edge's first corner, in [0, 1].
    Vec2 offset;  // From that point to the pixel.

    // The corners' weights in that point.
    BR_HD Vec3 Shares() const {
      const auto share = [&](int k) {
        return k == edge ? 1 - along : (k == NextCorner(edge) ? along : 0);
      };
      return {share(0), share(1), share(2)};
    }
  };

  BR_HD explicit FlatFace(const Corners& clip) {
    BR_UNROLL
    for (int k = 0; k < 3; ++k) corners[k] = XY(DivideByW(clip[k]));
    BR_UNROLL
    for (int k = 0; k < 3; ++k) {
      sides[k] = corners[NextCorner(k)] - corners[k];
      inverse_squares[k] = 1.0f / Dot(sides[k], sides[k]);
    }
  }

  BR_HD Nearest NearestTo(Vec2 point) const {
    Nearest best{.distance_squared = Infinity()};
    BR_UNROLL
    for (int k = 0; k < 3; ++k) {
      const Vec2 from_corner = point - corners[k];
      const float along = Clamp(Dot(from_corner, sides[k]) * inverse_squares[k], 0.0f, 1.0f);
      const Vec2 offset = Fma(sides[k], -along, from_corner);
      if (Dot(offset, offset) < best.distance_squared)
        best = {Dot(offset, offset), k, along, offset};
    }
    return best;
  }

  Vec2 corners[3] = {};
  Vec2 sides[3] = {};
  float inverse_squares[3] = {};
};

struct Halo {
  ScreenMesh mesh;
  const int32_t* face_id;
  DepthRange range;
  float sharpness;
  float reach;
  const uint32_t* face_limits;  // If not null, a pixel takes only faces below its limit.
  LensOptics lens;

  BR_HD Box BoxOf(int view, const Corners& clip, const FlatFace& flat) const {
    if (!lens.map.exists()) return BoxOf(flat);
    const Extent image = lens.ImageOf(view, clip);
    if (image.empty()) return {};
    const Interval margin{-reach, reach};
    return RayMap::PixelsIn<Box>(
        mesh.stack, {image.x + margin * mesh.half_size.x, image.y + margin * mesh.half_size.y});
  }

  BR_HD Box BoxOf(const FlatFace& flat) const {
    const Vec2* p = flat.corners;
    const Vec2 low = mesh.ToPixels(
        {Min(p[0].x, Min(p[1].x, p[2].x)) - reach, Min(p[0].y, Min(p[1].y, p[2].y)) - reach});
    const Vec2 high = mesh.ToPixels(
        {Max(p[0].x, Max(p[1].x, p[2].x)) + reach, Max(p[0].y, Max(p[1].y, p[2].y)) + reach});
    return Box{ToInt(Ceil(low.x)), ToInt(Ceil(low.y)), ToInt(Floor(high.x)) + 1,
               ToInt(Floor(high.y)) + 1}
        .Within(mesh.stack);
  }

  BR_HD bool Takes(Pixel pixel, int face) const {
    return LoadConstant(&face_id[pixel.index]) == kNoFace &&
           (face_limits == nullptr || static_cast<uint32_t>(face) < face_limits[pixel.index]);
  }

  // 1 - p.
  BR_HD float Transmittance(float distance_squared) const {
    return Max(-Expm1(-sharpness * distance_squared), kMinTransmittance);
  }

  // The gradient of the nearest point, for a pixel's `weight`.
  BR_HD Vec2 Pull(const FlatFace::Nearest& nearest, float weight) const {
    const float p = Exp(-sharpness * nearest.distance_squared);
    return nearest.offset * (2 * sharpness * weight * p / Transmittance(nearest.distance_squared));
  }
};

struct QueueFaces {
  Halo halo;
  const uint8_t* open_tiles;
  ImageStack tiles;
  BoxQueues queues;

  BR_HD bool NearBackground(int view, const Box& box) const {
    const Box span{box.left / kTileSide, box.top / kTileSide, (box.right - 1) / kTileSide + 1,
                   (box.bottom - 1) / kTileSide + 1};
    if (span.width() * span.height() > kMaxTilesToSearch) return true;
    uint32_t open = 0;
    for (int row = span.top; row < span.bottom; ++row) {
      for (int column = span.left; column < span.right; ++column) {
        open |= open_tiles[Pixel::At(tiles, view, row, column).index];
      }
    }
    return open != 0;
  }

  BR_HD void operator()(int view, int face) const {
    const Corners clip = halo.mesh.CornersOf(view, face);
    const Index3 index = halo.mesh.faces[face];
    const Vec3 z = Zs(DivideByW(clip));
    if (!AllInFront(clip) || RepeatsAnIndex(index) || Max(z.x, Max(z.y, z.z)) < halo.range.near ||
        Min(z.x, Min(z.y, z.z)) > halo.range.far) {
      return;
    }
    const Box box = halo.BoxOf(view, clip, FlatFace(clip));
    if (!box.empty() && NearBackground(view, box))
      queues.Push(box, view * halo.mesh.face_count + face);
  }
};

// Adds each face's opacity to the pixels that take it, or with `counts`, only counts them.
template <bool kWithLens>
struct SpreadFaces {
  Halo halo;
  uint64_t* opacities;
  uint32_t* counts;

  BR_HD void operator()(int item, Pieces pieces, Lane lane) const {
    const ScreenMesh& mesh = halo.mesh;
    const int view = item / mesh.face_count;
    const int face = item % mesh.face_count;
    const Corners clip = mesh.CornersOf(view, face);
    const FlatFace flat(clip);
    pieces.ForEach(
        kWithLens ? halo.BoxOf(view, clip, flat) : halo.BoxOf(flat), [&](const Box& piece) {
          ForEachPixel(piece, lane, [&](int row, int column) {
            const Pixel pixel = Pixel::At(mesh.stack, view, row, column);
            if (!halo.Takes(pixel, face) || (kWithLens && !halo.lens.Sees(pixel))) return;
            if (counts != nullptr) {
              AtomicAdd(&counts[pixel.index], 1u);
              return;
            }
            const FlatFace seen = kWithLens ? FlatFace(halo.lens.From(mesh, pixel, clip)) : flat;
            const float opacity =
                -Log(halo.Transmittance(seen.NearestTo(mesh.Centre(pixel)).distance_squared));
            AtomicAdd(&opacities[pixel.index],
                      static_cast<uint64_t>(Fma(opacity, 1 / kOpacityUnit, 0.5f)));
          });
        });
  }
};

void Spread(Device& device, const char* name, const BoxQueues& queues, const Halo& halo,
            uint64_t* opacities, uint32_t* counts) {
  if (halo.lens.map.exists())
    return ForEachQueuedBox(device, name, queues, SpreadFaces<true>{halo, opacities, counts});
  ForEachQueuedBox(device, name, queues, SpreadFaces<false>{halo, opacities, counts});
}

BR_HD float Opacity(const uint64_t* opacities, int pixel) {
  return ToFloat(static_cast<int64_t>(opacities[pixel])) * kOpacityUnit;
}

// First level of the sum: each row of each piece of a face's box, from left to right.
struct SendMaskGradients {
  // A lane takes a row, and the boxes of small faces have too few for a whole warp.
  static constexpr Team kTeam = Team::kHalfWarp;

  Halo halo;
  const float* weights;  // For each pixel: its gradient times all that its faces let through.
  SumSink sink;
  SumSlot slot;

  BR_HD void operator()(int item, Pieces pieces, Lane lane) const {
    const ScreenMesh& mesh = halo.mesh;
    const int view = item / mesh.face_count;
    const int face = item % mesh.face_count;
    const Corners clip = mesh.CornersOf(view, face);
    const FlatFace flat(clip);
    pieces.ForEach(halo.BoxOf(flat), [&](const Box& piece) {
      for (int row = piece.top + lane.index; row < piece.bottom; row += LaneCount(kTeam)) {
        // Listing a row's weighted pixels first keeps the lanes from waiting at each other's.
        const float* row_weights = &weights[Pixel::At(mesh.stack, view, row, piece.left).index];
        uint32_t weighted = 0;
        for (int i = 0; i < piece.width(); ++i)
          weighted |= (LoadConstant(row_weights + i) != 0 ? 1u : 0u) << i;
        if (weighted == 0) continue;
        Vec3 d_x{};
        Vec3 d_y{};
        for (; weighted != 0; weighted &= weighted - 1) {
          const Pixel pixel = Pixel::At(mesh.stack, view, row, piece.left + LowestBit(weighted));
          const float weight = LoadConstant(&weights[pixel.index]);
          if (halo.face_limits != nullptr && !halo.Takes(pixel, face)) continue;
          const FlatFace::Nearest nearest = flat.NearestTo(mesh.Centre(pixel));
          const Vec2 pull = halo.Pull(nearest, weight);
          d_x = Fma(nearest.Shares(), pull.x, d_x);
          d_y = Fma(nearest.Shares(), pull.y, d_y);
        }
        const CornerGradients d = DivideByWBackward(clip, d_x, d_y);
        BR_UNROLL
        for (int k = 0; k < 3; ++k)
          mesh.SendGradient(sink, slot, view, mesh.faces[face][k], {d.x[k], d.y[k]}, d.w[k]);
      }
    });
  }
};

// Through a lens, each pixel's terms go straight to the order-free sum.
struct SendLensMaskGradients {
  Halo halo;
  const float* weights;
  SumSink sink;
  MeshSlots slots;

  BR_HD void operator()(int item, Pieces pieces, Lane lane) const {
    const ScreenMesh& mesh = halo.mesh;
    const int view = item / mesh.face_count, face = item % mesh.face_count;
    const Corners clip = mesh.CornersOf(view, face);
    pieces.ForEach(halo.BoxOf(view, clip, FlatFace(clip)), [&](const Box& piece) {
      ForEachPixel(piece, lane, [&](int row, int column) {
        const Pixel pixel = Pixel::At(mesh.stack, view, row, column);
        if (weights[pixel.index] == 0 || !halo.Takes(pixel, face) || !halo.lens.Sees(pixel)) return;
        const Corners seen = halo.lens.From(mesh, pixel, clip);
        const FlatFace::Nearest nearest = FlatFace(seen).NearestTo(mesh.Centre(pixel));
        const Vec2 pull = halo.Pull(nearest, weights[pixel.index]);
        halo.lens.Send(
            mesh, sink, slots, pixel, face,
            DivideByWBackward(seen, nearest.Shares() * pull.x, nearest.Shares() * pull.y),
            /*reaches_jacobian=*/true);
      });
    });
  }
};

// Each pixel's greatest limit below which it has at most `max_faces` faces, found bit by bit.
Buffer<uint32_t> FindFaceLimits(Device& device, Halo halo, const BoxQueues& queues,
                                int64_t max_faces, Counters capped) {
  const ImageStack stack = halo.mesh.stack;
  const Buffer<uint32_t> count_buffer = device.AllocateFilled<uint32_t>(stack.pixel_count());
  Buffer<uint32_t> limit_buffer = device.AllocateFilled<uint32_t>(stack.pixel_count());
  uint32_t* counts = count_buffer.get();
  uint32_t* limits = limit_buffer.get();
  halo.face_limits = limits;
  const auto face_count = static_cast<uint32_t>(halo.mesh.face_count);
  for (uint32_t bit = std::bit_floor(face_count); bit != 0; bit /= 2) {
    ParallelForPixels(device, "soft_mask_cap", stack,
                      [=] BR_LAMBDA(Pixel pixel) { limits[pixel.index] += bit; });
    Spread(device, "soft_mask_cap", queues, halo, nullptr, counts);
    ParallelForPixels(device, "soft_mask_cap", stack, [=] BR_LAMBDA(Pixel pixel) {
      if (counts[pixel.index] > max_faces) limits[pixel.index] -= bit;
      counts[pixel.index] = 0;
      if (bit == 1 && limits[pixel.index] < face_count) capped.Increment(pixel.view, 0);
    });
  }
  return limit_buffer;
}

class SoftMask : public Operator {
 public:
  struct State {
    BoxQueueMemory boxes;
    Buffer<uint64_t> opacities;
    Buffer<uint32_t> face_limits;
  };

  SoftMask(ProjectedMesh mesh, SoftMaskSettings settings)
      : projected_(std::move(mesh)), settings_(std::move(settings)) {}

  void Declare(Declaration& plan) override {
    const SoftMaskOptions& options = settings_.soft;
    plan.Require(options.sharpness > 0 && IsFinite(options.sharpness), "soft.sharpness",
                 "must be positive and finite");
    plan.Require(options.reach >= 0 && IsFinite(options.reach), "soft.reach",
                 "must be finite and not negative");
    mesh_ = MeshRefs::Declare(plan, projected_);
    face_id_ = DeclareFaceIds(plan, "face_id", settings_.face_id);
    mask_ = plan.Output(settings_.mask, mesh_.stack.shape(), {mesh_.clip, mesh_.lens.rays});
    if (options.max_faces > 0) tally_ = plan.Tally({"pixels_over_max_faces"}, mesh_.stack.views);
    plan.Scratch(mesh_.SumSize() + 4 * mesh_.face_view_count() +
                 int64_t{20} * mesh_.stack.pixel_count());
  }

  void Forward(Context& context) const override {
    Device& device = context.device();
    const ImageStack stack = mesh_.stack;
    const auto* face_id = context.Read<int32_t>(face_id_);
    const ImageStack tiles{stack.views, DivideRoundingUp(stack.height, kTileSide),
                           DivideRoundingUp(stack.width, kTileSide)};
    const Buffer<uint8_t> tile_buffer = device.Allocate<uint8_t>(tiles.pixel_count());
    uint8_t* open_tiles = tile_buffer.get();
    ParallelForPixels(device, "soft_mask_tiles", tiles, [=] BR_LAMBDA(Pixel tile) {
      int32_t any = 0;
      for (int i = 0; i < kTileSide * kTileSide; ++i) {
        any |= face_id[Pixel::At(stack, tile.view,
                                 Min(tile.row * kTileSide + i / kTileSide, stack.height - 1),
                                 Min(tile.column * kTileSide + i % kTileSide, stack.width - 1))
                           .index];
      }
      open_tiles[tile.index] = any < 0 ? 1 : 0;
    });

    State state{{device, mesh_.face_view_count()},
                device.AllocateFilled<uint64_t>(stack.pixel_count())};
    const BoxQueues& queues = state.boxes.queues;
    ParallelForViews(device, "soft_mask_queue", stack.views, mesh_.face_count,
                     QueueFaces{Read(context, state), open_tiles, tiles, queues});
    if (settings_.soft.max_faces > 0) {
      state.face_limits = FindFaceLimits(device, Read(context, state), queues,
                                         settings_.soft.max_faces, context.counters(tally_));
    }
    uint64_t* opacities = state.opacities.get();
    Spread(device, "soft_mask", queues, Read(context, state), opacities, nullptr);
    float* mask = context.Write(mask_);
    ParallelForPixels(device, "soft_mask_finish", stack, [=] BR_LAMBDA(Pixel pixel) {
      mask[pixel.index] =
          face_id[pixel.index] != kNoFace ? 1 : 0 - Expm1(-Opacity(opacities, pixel.index));
    });
    context.Save(std::move(state));
  }

  void Backward(Context& context) const override {
    Device& device = context.device();
    const auto& state = context.Saved<State>();
    const Buffer<float> weight_buffer = device.Allocate<float>(mesh_.stack.pixel_count());
    float* weights = weight_buffer.get();
    const float* upstream = context.Upstream(mask_);
    const uint64_t* opacities = state.opacities.get();
    const auto* face_id = context.Read<int32_t>(face_id_);
    ParallelForPixels(device, "soft_mask_weights", mesh_.stack, [=] BR_LAMBDA(Pixel pixel) {
      const int i = pixel.index;
      weights[i] = face_id[i] != kNoFace ? 0 : upstream[i] * Exp(-Opacity(opacities, i));
    });
    Sum sum(device);
    const MeshSlots slots = mesh_.ReserveGradients(context, sum);
    const Halo halo = Read(context, state);
    sum.Run([&](const SumSink& sink) {
      const BoxQueues& queues = state.boxes.queues;
      if (mesh_.lens.exists())
        return ForEachQueuedBox(device, "soft_mask_backward", queues,
                                SendLensMaskGradients{halo, weights, sink, slots});
      ForEachQueuedBox<SendMaskGradients::kTeam>(
          device, "soft_mask_backward", queues, SendMaskGradients{halo, weights, sink, slots.clip});
    });
    mesh_.AddGradients(context, sum, slots);
  }

 private:
  Halo Read(const Context& context, const State& state) const {
    return {mesh_.Read(context),       context.Read<int32_t>(face_id_),
            projected_.depth_range,    settings_.soft.sharpness,
            settings_.soft.reach,      state.face_limits.get(),
            {mesh_.lens.Read(context)}};
  }

  ProjectedMesh projected_;
  SoftMaskSettings settings_;
  MeshRefs mesh_;
  Ref face_id_, mask_;
  int tally_ = 0;
};

}  // namespace

OperatorPtr MakeSoftMask(ProjectedMesh mesh, SoftMaskSettings settings) {
  return std::make_unique<SoftMask>(std::move(mesh), std::move(settings));
}

}  // namespace bitraster
