// A voxel grid, marched, sampled and blended by one thread for each ray. It stores no sample, and
// so needs no budget.

#include "core/arrays/over.h"
#include "core/parallel/loops.h"
#include "core/volume/marcher.h"
#include "core/volume/voxels.h"

namespace bitraster {
namespace {

struct VolumeSample {
  RayPoint point;
  VoxelCell cell;
  float weight;
  float passed;  // The transmittance behind it.
};

struct Volume {
  Marcher marcher;
  VoxelGrid grid;
  float min_transmittance;
  int rays_per_view;
  const float* density;
  const float* features;

  BR_HD Vec4 FeaturesAt(const VoxelCell& cell, ChannelGroup group) const {
    Vec4 total{};
    BR_UNROLL
    for (int k = 0; k < 8; ++k)
      total = Fma(group.Load(features, grid.Voxel(cell.first, k)), cell.Weight(k), total);
    return total;
  }

  // Calls body(VolumeSample), front to back, wherever the density is not negative. Returns how many
  // samples it took.
  template <typename Body>
  BR_HD int ForEachSample(const Course& course, const Body& body) const {
    float transmittance = 1;
    int count = 0;
    for (int k = 0;
         k < marcher.max_points && count < marcher.max_steps && transmittance >= min_transmittance;
         ++k) {
      const RayPoint point = course.At(k);
      if (!(point.t < course.ray().far) || marcher.interrupt.RequestedAt<256>(k)) break;
      if (!marcher.IsSample(course, point)) continue;
      ++count;
      const VoxelCell cell = grid.CellAt(point.position);
      float value = 0;
      BR_UNROLL
      for (int corner = 0; corner < 8; ++corner)
        value = Fma(cell.Weight(corner), density[grid.Voxel(cell.first, corner)], value);
      if (value < 0) continue;
      const float weight = -Expm1(-value * point.step) * transmittance;
      transmittance -= weight;
      body(VolumeSample{point, cell, weight, transmittance});
    }
    return count;
  }
};

// For each ray. The depth is before its scale.
struct Blended {
  float* color;
  Vec2* alpha_and_distance;
};

struct BlendRay {
  Volume volume;
  ChannelGroup group;
  Blended blended;
  float* alpha;
  float* depth;
  Counters counters;

  BR_HD void operator()(int64_t index) const {
    const auto ray = static_cast<int>(index);
    const Course course = volume.marcher.CourseOf(ray);
    Vec4 color{};
    Vec2 others{};
    const int count = volume.ForEachSample(course, [&](const VolumeSample& sample) {
      if (sample.weight == 0) return;
      color = Fma(volume.FeaturesAt(sample.cell, group), sample.weight, color);
      others = Fma(Vec2{1, sample.point.t}, sample.weight, others);
    });
    group.Store(blended.color, ray, color);
    if (group.first > 0) return;
    blended.alpha_and_distance[ray] = others;
    if (alpha != nullptr) alpha[ray] = others.x;
    if (depth != nullptr) depth[ray] = others.y * course.ray().depth_scale;
    const int view = ray / volume.rays_per_view;
    if (count > 0) counters.Increment(view, kRaysWithSamples);
    if (!(course.ray().near < course.ray().far)) counters.Increment(view, kRaysMissed);
    if (count == volume.marcher.max_steps) counters.Increment(view, kRaysAtMaxSteps);
  }
};

struct VolumeSlots {
  SumSlot density, features, origins, directions, depth_scales;
};

// The first level of the voxels' sums: one ray's consecutive samples in one cell.
struct CellGradient {
  int first = -1;
  float density[8] = {};
  float weights[8] = {};  // Times the colour's gradient, these are the features'.
};

// The gradient is linear in the upstream ones, so each group of channels is a render of its own.
struct VolumeBackward {
  Volume volume;
  ChannelGroup group;
  Blended blended;
  const float* d_color;
  const float* d_alpha;
  const float* d_depth;
  VolumeSlots slots;
  SumSink sink;

  BR_HD void Send(const CellGradient& cell, Vec4 d_features) const {
    if (cell.first < 0) return;
    int64_t voxels[8];
    BR_UNROLL
    for (int k = 0; k < 8; ++k) {
      voxels[k] = volume.grid.Voxel(cell.first, k);
      const int64_t at = voxels[k] * group.channels + group.first;
      const Vec4 d = d_features * cell.weights[k];
      if (slots.features.wanted()) {
        sink.AddSeveral<4>(slots.features, {at, at + 1, at + 2, at + 3},
                           {d.x, group.count() > 1 ? d.y : 0, group.count() > 2 ? d.z : 0,
                            group.count() > 3 ? d.w : 0});
      }
    }
    if (slots.density.wanted()) sink.AddSeveral<8>(slots.density, voxels, cell.density);
  }

  BR_HD void Send(SumSlot slot, int ray, Vec3 d) const {
    if (slot.wanted())
      sink.AddSeveral<3>(slot, {3 * ray, 3 * ray + 1, 3 * ray + 2}, {d.x, d.y, d.z});
  }

  BR_HD void operator()(int64_t index) const {
    const auto ray = static_cast<int>(index);
    const Course course = volume.marcher.CourseOf(ray);
    const auto once = [&](const float* image) {
      return image == nullptr || group.first > 0 ? 0 : image[ray];
    };
    const Vec4 d_features = group.Load(d_color, ray);
    const Vec2 d_others{once(d_alpha), once(d_depth) * course.ray().depth_scale};
    const Vec2 others = blended.alpha_and_distance[ray];
    float behind = DotPlus(d_features, group.Load(blended.color, ray), Dot(d_others, others));
    CellGradient cell;
    RayGradient d_ray{};
    volume.ForEachSample(course, [&](const VolumeSample& sample) {
      if (sample.cell.first != cell.first) {
        Send(cell, d_features);
        cell = {sample.cell.first};
      }
      const float d_weight = DotPlus(d_features, volume.FeaturesAt(sample.cell, group),
                                     Fma(d_others.y, sample.point.t, d_others.x));
      behind = Fma(-sample.weight, d_weight, behind);
      const float d_density = Fma(sample.passed, d_weight, -behind) * sample.point.step;
      BR_UNROLL
      for (int k = 0; k < 8; ++k) {
        cell.density[k] = Fma(sample.cell.Weight(k), d_density, cell.density[k]);
        cell.weights[k] = Fma(sample.cell.Weight(k), sample.weight, cell.weights[k]);
      }
      if (!slots.origins.wanted() && !slots.directions.wanted()) return;
      Vec3 d_position{};
      BR_UNROLL
      for (int k = 0; k < 8; ++k) {
        const int voxel = volume.grid.Voxel(sample.cell.first, k);
        const float d_corner =
            DotPlus(d_features * sample.weight, group.Load(volume.features, voxel),
                    d_density * volume.density[voxel]);
        d_position = Fma(sample.cell.WeightGradient(k), d_corner, d_position);
      }
      d_ray.Add(sample.point.t, d_position);
    });
    Send(cell, d_features);
    Send(slots.origins, ray, d_ray.origin);
    Send(slots.directions, ray, d_ray.direction);
    if (slots.depth_scales.wanted()) sink.Add(slots.depth_scales, ray, once(d_depth) * others.y);
  }
};

struct Rendered {
  Tensor color;
  Buffer<Vec2> alpha_and_distance;

  Blended get() const { return {color.data<float>(), alpha_and_distance.get()}; }
};

// Its settings have rays, and its colour has no background.
class Blend : public Operator {
 public:
  Blend(RenderVolumeSettings settings, int views) : settings_(std::move(settings)), views_(views) {}

  void Declare(Declaration& plan) override {
    const RenderVolumeSettings& s = settings_;
    const Camera camera = s.camera.value_or(Camera{});
    RayRefs::Split(plan, s.rays.value_or(Rays{}));
    in_ = MarchingRefs::Declare(plan, s.rays.value_or(Rays{}),
                                {.bound = s.bound, .near = camera.near, .far = camera.far},
                                s.marching);
    density_ = plan.Floats(s.density);
    features_ = plan.OptionalFloats(s.features);
    grid_ = VoxelGrid::Declare(plan, "density", s.bound);
    channels_ = features_.exists() ? plan.size('C') : 0;
    plan.Require(features_.exists() || s.color.empty(), "features", "are required for a colour");
    plan.Require(s.min_transmittance >= 0 && s.min_transmittance <= 1, "min_transmittance",
                 "must lie in [0, 1]");
    const RayRefs& rays = in_.rays;
    // A line passes through at most four of the cells around a voxel.
    plan.Require(
        ElementCount(rays.shape) * DivideRoundingUp<int64_t>(channels_, ChannelGroup::kSize) <=
            kMaxSumTerms / 4,
        "features", "times the rays exceed the limit of 2^31",
        absl::StatusCode::kResourceExhausted);
    color_ = plan.Output(s.color, rays.ShapeWith(channels_),
                         {density_, rays.origins, rays.directions, features_});
    alpha_ = plan.Output(s.alpha, rays.shape, {density_, rays.origins, rays.directions});
    depth_ = plan.Output(s.depth, rays.shape,
                         {density_, rays.origins, rays.directions, rays.depth_scales});
    plan.Scratch(Sum::kSizePerElement *
                     (ElementCount(plan.shape(density_)) + ElementCount(plan.shape(features_))) +
                 ElementCount(rays.shape) * int64_t{sizeof(Vec2)});
    for (const Ref input : {rays.origins, rays.directions, rays.depth_scales})
      plan.SumsGradientOf(input);
    tally_ = plan.Tally({"covered_pixels", "rays_missed", "rays_at_max_steps"},
                        s.camera ? std::optional(views_) : std::nullopt);
  }

  void Forward(Context& context) const override {
    Device& device = context.device();
    const Volume volume = Read(context);
    context.Write(color_);
    const Rendered rendered{context.tensor(color_),
                            device.Allocate<Vec2>(volume.marcher.rays.count)};
    BlendRay blend{volume,
                   {},
                   rendered.get(),
                   context.Write(alpha_),
                   context.Write(depth_),
                   context.counters(tally_)};
    Launch(device, "volume_blend", context.Wants(color_), blend);
    context.Save(rendered);
  }

  void Backward(Context& context) const override {
    Sum sum(context.device());
    const auto reserve = [&](Ref input) { return context.ReserveGradient(sum, input); };
    const RayRefs& rays = in_.rays;
    const VolumeSlots slots{reserve(density_), reserve(features_), reserve(rays.origins),
                            reserve(rays.directions), reserve(rays.depth_scales)};
    sum.Run([&](const SumSink& sink) {
      Launch(context.device(), "volume_backward", context.Upstream(color_) != nullptr,
             VolumeBackward{Read(context),
                            {},
                            context.Saved<Rendered>().get(),
                            context.Upstream(color_),
                            context.Upstream(alpha_),
                            context.Upstream(depth_),
                            slots,
                            sink});
    });
    context.AddGradient(density_, sum, slots.density);
    context.AddGradient(features_, sum, slots.features);
    context.AddGradient(rays.origins, sum, slots.origins);
    context.AddGradient(rays.directions, sum, slots.directions);
    context.AddGradient(rays.depth_scales, sum, slots.depth_scales);
  }

 private:
  // Once for each group of channels.
  template <typename Kernel>
  void Launch(Device& device, const char* name, bool with_color, Kernel kernel) const {
    constexpr int kSamplesPerRay = 128;  // About.
    for (kernel.group = {0, with_color ? channels_ : 0};
         kernel.group.first == 0 || kernel.group.count() > 0;
         kernel.group.first += ChannelGroup::kSize)
      ParallelFor(device, name, kernel.volume.marcher.rays.count, kernel, kSamplesPerRay);
  }

  Volume Read(const Context& context) const {
    const Marcher marcher = in_.Read(context);
    return {marcher,
            grid_,
            settings_.min_transmittance,
            marcher.rays.count / views_,
            context.Read(density_),
            context.Read(features_)};
  }

  RenderVolumeSettings settings_;
  int views_;
  MarchingRefs in_;
  VoxelGrid grid_{};
  int channels_ = 0, tally_ = 0;
  Ref density_, features_, color_, alpha_, depth_;
};

}  // namespace

OperatorPtr MakeOperator(const RenderVolumeSettings& settings) {
  return MakeComposition([settings](Declaration& plan) {
    RenderVolumeSettings blend = settings;
    plan.Require(settings.camera || (settings.rays && !settings.rays->origins.empty()), "camera",
                 "give either a camera or rays");
    int views = 1;
    if (settings.camera) {
      views = DeclarePosedCamera(plan, *settings.camera).views;
      const CameraRaysSettings rays{.camera = *settings.camera,
                                    .origins = plan.Temporary("origins"),
                                    .directions = plan.Temporary("directions"),
                                    .depth_scales = plan.Temporary("depth_scales")};
      plan.Add(MakeOperator(rays));
      blend.rays = {.origins = rays.origins,
                    .directions = rays.directions,
                    .depth_scales = rays.depth_scales};
    }
    AddWithBackground(plan, settings.background, settings.color, settings.alpha,
                      [&](const auto& color, const auto& alpha) {
                        blend.color = color;
                        blend.alpha = alpha;
                        plan.Add(std::make_unique<Blend>(blend, views));
                      });
  });
}

}  // namespace bitraster
