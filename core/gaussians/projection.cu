// Turns each Gaussian into a splat in each view, or counts why it is not drawn.

#include "core/gaussians/ellipse.h"
#include "core/gaussians/passes.h"

namespace bitraster {
namespace {

template <bool kMayBend>
struct ProjectGaussian {
  GaussianScene scene;
  const float* reaches;  // Of each view's lens, if there is one.
  SplatOutputs outputs;
  Counters counters;
  GaussianGuards guards;
  Splat* splats;
  Vec4* values;
  int32_t* first_slots;
  uint64_t* keys;
  int32_t* order;

  struct Drawn {
    Splat splat;
    Vec2 centre, radii;
    Vec3 conic;
    float depth;
  };

  BR_HD void operator()(int view, int gaussian) const {
    const int index = view * scene.count + gaussian;
    const Drawn drawn = Draw(view, gaussian);
    const auto tiles = static_cast<uint64_t>(drawn.splat.tiles.area());
    keys[index] = tiles << 32 | (tiles == 0 ? ~0u : OrderedKey(drawn.depth));
    order[index] = index;
    if (outputs.radii != nullptr) {
      outputs.radii[2 * index] = ToInt(drawn.radii.x);
      outputs.radii[2 * index + 1] = ToInt(drawn.radii.y);
    }
    if (outputs.centres != nullptr) outputs.centres[index] = drawn.centre;
    if (outputs.conics != nullptr) outputs.conics[index] = drawn.conic;
    if (outputs.depths != nullptr) outputs.depths[index] = drawn.depth;
    first_slots[index] = -1;
    if (tiles == 0) return;
    splats[index] = drawn.splat;
    WriteValues(view, gaussian, drawn.depth);
  }

  BR_HD void Check(int view, int gaussian, const PosedGaussian& posed, float opacity) const {
    if (posed.rotation.inverse_length == 0)
      RaiseAt(guards.rotation, view * scene.rotations.view_stride + 4 * gaussian);
    BR_UNROLL
    for (int k = 0; k < 3; ++k) {
      if (posed.scales[k] < 0)
        RaiseAt(guards.scale, 3 * (view * scene.scales.view_stride + gaussian) + k);
    }
    if (opacity < 0 || opacity > 1)
      RaiseAt(guards.opacity, view * scene.opacities.view_stride + gaussian);
    if (!scene.lens.is_valid(view)) AtomicStore(guards.lens, 1u);
  }

  // All zeros if it is not drawn.
  BR_HD Drawn Draw(int view, int gaussian) const {
    const auto leave_out = [&](GaussianCounter cause) {
      counters.Increment(view, cause);
      return Drawn{};
    };
    const PosedGaussian posed = PosedGaussian::Of(scene, view, gaussian);
    float opacity = scene.opacities[view][gaussian];
    Check(view, gaussian, posed, opacity);
    const Vec3 position = posed.ToCamera(posed.mean, 1);
    if (position.z < scene.near || (position.z <= 0 && !scene.orthographic))
      return leave_out(kGaussiansBeforeNear);
    if (position.z > scene.far) return leave_out(kGaussiansBeyondFar);

    const auto linear = Linearization<kMayBend>::Of(scene, view, position);
    if (kMayBend && IsBeyondReach(view, linear.point)) return leave_out(kGaussiansOffScreen);
    const Ellipse ellipse =
        Ellipse::Of(posed.Scale(posed.UnscaledAxes(linear.jacobian)), scene.blur);
    const Whitening whitening = ellipse.Whiten(kUnitsPerDeviation);
    Vec2 centre = linear.centre;
    if (scene.screen_offsets.exists()) {
      const float* offset = scene.screen_offsets[view] + 2 * gaussian;
      centre = centre + Vec2{offset[0], offset[1]};
    }
    if (!IsFinite(ellipse.determinant + ellipse.xx + ellipse.yy + Dot(centre, centre) +
                  Square(whitening.p) + Square(whitening.q) + Square(whitening.r)))
      return leave_out(kGaussiansDegenerate);
    if (scene.antialiased) opacity *= ellipse.Compensation();
    const float level = Log2(Min(opacity, 1.0f));
    if (!(level >= kLeastLevel)) return leave_out(kGaussiansTransparent);

    const float deviations = Sqrt(level - kLeastLevel) / kUnitsPerDeviation;
    const Vec2 radii{Ceil(deviations * Sqrt(ellipse.xx)), Ceil(deviations * Sqrt(ellipse.yy))};
    if (Max(radii.x, radii.y) <= scene.min_radius) return leave_out(kGaussiansTooSmall);
    const Vec2 low = centre - radii, high = centre + radii;
    constexpr float kPerPixel = 1.0f / kSplatTileSide;
    const auto first = [](float x, int n) { return Clamp(ToInt(Floor(x * kPerPixel)), 0, n); };
    const auto end = [](float x, int n) { return Clamp(ToInt(Ceil(x * kPerPixel)), 0, n); };
    const int across = scene.tiles_across(), down = scene.tiles_down();
    const ImageBox tiles = ImageBox::Of(first(low.x, across), first(low.y, down),
                                        end(high.x, across), end(high.y, down));
    if (tiles.empty() || low.x >= ToFloat(scene.stack.width) ||
        low.y >= ToFloat(scene.stack.height))
      return leave_out(kGaussiansOffScreen);
    return {{centre, whitening, level, tiles}, linear.centre, radii, ellipse.Conic(), position.z};
  }

  // The lens's polynomial would fold such a point back into the image.
  BR_HD bool IsBeyondReach(int view, Vec2 point) const {
    const float slope = Sqrt(Dot(point, point));
    return (scene.lens.fisheye ? Atan(slope) : slope) >= reaches[view];
  }

  BR_HD void WriteValues(int view, int gaussian, float depth) const {
    const int groups = scene.group_count();
    Vec4* own = values + int64_t{view * scene.count + gaussian} * groups;
    for (int g = 0; g < groups; ++g) {
      Vec4 value = scene.harmonics.exists()
                       ? scene.HarmonicsOf(view, gaussian)
                             .Color(scene.DirectionTo(view, gaussian).unit, scene.Group(g))
                       : scene.Group(g).Load(scene.features[view], gaussian);
      if (g == groups - 1) value.w = depth;
      own[g] = value;
    }
  }
};

struct FindLensReach {
  LensParameters lens;
  float* reaches;

  BR_HD void operator()(int64_t view) const {
    reaches[view] = lens.Model(static_cast<int>(view)).Reach(lens.fisheye);
  }
};

}  // namespace

Splats ProjectGaussians(Device& device, const GaussianScene& scene, const SplatOutputs& outputs,
                        Counters counters, GaussianGuards guards, Pairs& by_depth) {
  const int count = scene.splat_count();
  const Splats splats{device.Allocate<Splat>(count),
                      device.Allocate<Vec4>(int64_t{count} * scene.group_count()),
                      device.Allocate<int32_t>(count)};
  const auto project = [&]<bool kMayBend>(const float* reaches) {
    constexpr int kWeight = 16;
    ParallelForViews(
        device, "gaussians_project", scene.stack.views, scene.count,
        ProjectGaussian<kMayBend>{scene, reaches, outputs, counters, guards, splats.ellipses.get(),
                                  splats.values.get(), splats.first_slots.get(),
                                  by_depth.keys.get(), by_depth.values.get()},
        kWeight);
  };
  if (!scene.has_lens) {
    project.operator()<false>(nullptr);
    return splats;
  }
  const Buffer<float> reaches = device.Allocate<float>(scene.stack.views);
  ParallelFor(device, "gaussians_project", scene.stack.views,
              FindLensReach{scene.lens, reaches.get()});
  project.operator()<true>(reaches.get());
  return splats;
}

}  // namespace bitraster
