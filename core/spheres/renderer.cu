#include "core/arrays/over.h"
#include "core/camera/camera.h"
#include "core/pipeline/context.h"
#include "core/pipeline/declaration.h"
#include "core/spheres/passes.h"
#include "core/spheres/settings.h"

namespace bitraster {
namespace {

constexpr float kMinGamma = 1e-5f;
constexpr int kMaxNearest = 64;

struct Rendered {
  SphereBins bins;
  Buffer<Softmax> softmax;
  Buffer<int32_t> stops;
  Buffer<uint32_t> bin_stops;
  Tensor color;
  Tensor pixel_count;
};

// Its settings' positions are in camera space, and its colour has no background.
class Blend : public Operator {
 public:
  explicit Blend(RenderSpheresSettings settings) : settings_(std::move(settings)) {}

  void Declare(Declaration& plan) override {
    const RenderSpheresSettings& s = settings_;
    centres_ = plan.Floats(s.positions);
    radii_ = plan.Floats(s.radii);
    opacities_ = plan.OptionalFloats(s.opacities);
    features_ = plan.OptionalFloats(s.features);
    intrinsics_ = plan.Floats(s.camera.intrinsics, "camera");
    const ImageStack stack = DeclarePosedCamera(plan, s.camera);
    map_ = RayMapRefs::Declare(plan, RayMapNames::Add(plan, s.camera));
    const int count = plan.size('N');
    scene_ = {stack,
              count,
              features_.exists() ? plan.size('C') : 0,
              s.camera.projection == Projection::kOrthographic,
              s.camera.near,
              s.camera.far,
              s.gamma};
    const int64_t discs = int64_t{stack.views} * count;
    CheckSettings(plan, discs);
    if (!plan.ok()) return;

    const Ref lens = map_.exists() ? map_.rays : intrinsics_;
    const std::vector<Ref> geometry{centres_, radii_, opacities_, lens};
    color_ = plan.Output(s.color, stack.shape(scene_.channels),
                         {centres_, radii_, opacities_, lens, features_});
    alpha_ = plan.Output(s.alpha, stack.shape(), geometry);
    depth_ = plan.Output(s.depth, stack.shape(), geometry);
    left_out_ = plan.Output(s.left_out, stack.shape(), {});
    ids_ = plan.IndexOutput(s.sphere_id, stack.shape(s.nearest), -1, count);
    hit_count_ = plan.IndexOutput(s.hit_count, stack.shape(), 0, count + int64_t{1});
    pixel_count_ =
        plan.IndexOutput(s.pixel_count, {stack.views, count}, 0, stack.height * stack.width + 1);

    constexpr int64_t kSizePerPixel = 68;
    plan.Scratch(
        discs * (SphereBins::kSizePerDisc + Sum::kSizePerElement * (5 + int64_t{scene_.channels})) +
        int64_t{Patch::Count(stack)} * kWarpSize * kSizePerPixel);
    tally_ = plan.Tally(
        {"covered_pixels", "spheres_before_near", "spheres_beyond_far", "spheres_off_screen",
         "spheres_degenerate", "pixels_stopped_early", "pixels_over_nearest"},
        stack.views);
    bad_radius_ = plan.ElementGuard("radii", radii_, "is negative");
    bad_opacity_ = plan.ElementGuard("opacities", opacities_, "is outside [0, 1]");
    bad_lens_ = plan.Guard(absl::StatusCode::kInvalidArgument, kBadLens);
    overflow_ = plan.Guard(absl::StatusCode::kOutOfRange,
                           "a sphere's size or weight overflows: check the camera's scale");
  }

  void Forward(Context& context) const override {
    Device& device = context.device();
    const SphereScene scene = Read(context);
    const Counters counters = context.counters(tally_);
    context.Write(color_);
    Rendered rendered{{device,
                       scene,
                       counters,
                       {context.guard(bad_radius_), context.guard(bad_opacity_),
                        context.guard(bad_lens_), context.guard(overflow_)}},
                      device.Allocate<Softmax>(scene.stack.pixel_count()),
                      device.Allocate<int32_t>(scene.stack.pixel_count()),
                      device.AllocateFilled<uint32_t>(scene.bin_count()),
                      context.tensor(color_)};
    const SphereFrame frame = FrameOf(scene, rendered);
    BlendSpheres(device, frame, settings_.background_depth, settings_.cutoff,
                 {context.Write(alpha_), context.Write(depth_), context.Write(left_out_)},
                 counters);
    FindNearestSpheres(device, frame, static_cast<int>(settings_.nearest),
                       context.Write<int32_t>(ids_), context.Write<int32_t>(hit_count_), counters);
    if (context.Wants(pixel_count_) || settings_.average_gradients) {
      rendered.pixel_count =
          context.WriteAnyway(pixel_count_, {DType::kInt32, {scene.stack.views, scene.count}});
      device.Fill(rendered.pixel_count.data<void>(), 0, rendered.pixel_count.type().size());
      CountSpherePixels(device, frame, rendered.pixel_count.data<int32_t>());
    }
    context.Save(std::move(rendered));
  }

  void Backward(Context& context) const override {
    const auto& rendered = context.Saved<Rendered>();
    Sum sum(context.device());
    const auto reserve = [&](Ref input) { return context.ReserveGradient(sum, input); };
    const SphereSlots slots{reserve(centres_),  reserve(radii_),      reserve(opacities_),
                            reserve(features_), reserve(intrinsics_), reserve(map_.rays)};
    SumSphereGradients(
        context.device(), FrameOf(Read(context), rendered),
        {context.Upstream(color_), context.Upstream(alpha_), context.Upstream(depth_),
         settings_.average_gradients ? rendered.pixel_count.data<int32_t>() : nullptr},
        slots, sum);
    context.AddGradient(centres_, sum, slots.centres);
    context.AddGradient(radii_, sum, slots.radii);
    context.AddGradient(opacities_, sum, slots.opacities);
    context.AddGradient(features_, sum, slots.features);
    context.AddGradient(intrinsics_, sum, slots.intrinsics);
    context.AddGradient(map_.rays, sum, slots.rays);
  }

 private:
  void CheckSettings(Declaration& plan, int64_t discs) const {
    const RenderSpheresSettings& s = settings_;
    plan.Require(s.camera.far > s.camera.near && s.camera.far != 0, "camera.far",
                 "is required: spheres are weighed by where they lie between near and far");
    plan.Require(s.gamma >= kMinGamma && s.gamma <= 1, "gamma", "must lie in [1e-5, 1]");
    plan.Require(s.background_depth >= 0 && s.background_depth <= 1, "background_depth",
                 "must lie in [0, 1]");
    plan.Require(s.cutoff >= 0 && s.cutoff <= 1, "cutoff", "must lie in [0, 1]");
    plan.Require(s.nearest >= 1 && s.nearest <= kMaxNearest, "nearest",
                 absl::StrCat("must lie in [1, ", kMaxNearest, "]"));
    plan.Require(features_.exists() || s.color.empty(), "features", "are required for a colour");
    plan.Require(discs <= kMaxElementCount, "positions", "times the views exceed the limit of 2^31",
                 absl::StatusCode::kResourceExhausted);
  }

  SphereScene Read(const Context& context) const {
    SphereScene scene = scene_;
    scene.interrupt = context.device().interrupt_check();
    scene.centres = context.ReadPerView<Vec3>(centres_);
    scene.radii = context.ReadPerView(radii_);
    scene.opacities = context.ReadPerView(opacities_);
    scene.features = context.ReadPerView(features_);
    scene.intrinsics = context.ReadPerView(intrinsics_);
    scene.map = map_.Read(context);
    return scene;
  }

  static SphereFrame FrameOf(const SphereScene& scene, const Rendered& rendered) {
    return {scene,
            rendered.bins.lists(),
            rendered.softmax.get(),
            rendered.stops.get(),
            rendered.bin_stops.get(),
            rendered.color.data<float>()};
  }

  RenderSpheresSettings settings_;
  SphereScene scene_{};
  RayMapRefs map_;
  Ref centres_, radii_, opacities_, features_, intrinsics_;
  Ref color_, alpha_, depth_, left_out_, ids_, hit_count_, pixel_count_;
  int tally_ = 0, bad_radius_ = 0, bad_opacity_ = 0, bad_lens_ = 0, overflow_ = 0;
};

}  // namespace

OperatorPtr MakeOperator(const RenderSpheresSettings& settings) {
  return MakeComposition([settings](Declaration& plan) {
    plan.Floats(settings.positions);
    DeclarePosedCamera(plan, settings.camera);
    RenderSpheresSettings blend = settings;
    blend.positions = plan.Temporary("centres");
    plan.Add(MakeOperator(TransformSettings{.points = settings.positions,
                                            .matrix = AddPose(plan, settings.camera),
                                            .output = blend.positions}));
    AddWithBackground(plan, settings.background, settings.color, settings.alpha,
                      [&](const auto& color, const auto& alpha) {
                        blend.color = color;
                        blend.alpha = alpha;
                        plan.Add(std::make_unique<Blend>(blend));
                      });
  });
}

}  // namespace bitraster
