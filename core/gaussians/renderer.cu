#include "core/arrays/over.h"
#include "core/camera/lens.h"
#include "core/gaussians/passes.h"
#include "core/gaussians/settings.h"
#include "core/pipeline/shared_gradient.h"

namespace bitraster {
namespace {

struct DrawnGaussians {
  Splats splats;
  TileLists lists;
  Buffer<BlendEnd> ends;
  int checkpoint_count = 0;
  Buffer<float> transmittances;
  Buffer<Vec4> remainders;
  Buffer<uint32_t> visits;
  Buffer<Segment> reached;

  void AllocateCheckpoints(Device& device) {
    checkpoint_count = Checkpoints::NumberOf(static_cast<int>(lists.entries.count)) + 1;
    transmittances = device.Allocate<float>(int64_t{checkpoint_count} * Checkpoints::kPixels);
    remainders = device.Allocate<Vec4>(int64_t{checkpoint_count} * Checkpoints::kPixels);
    visits = device.AllocateFilled<uint32_t>(1 + checkpoint_count);
    reached = device.Allocate<Segment>(checkpoint_count);
  }

  GaussianFrame Frame(const GaussianScene& scene) const {
    return {scene,
            splats.ellipses.get(),
            splats.values.get(),
            lists.entries.keys.get(),
            splats.first_slots.get(),
            lists.entries.values.get(),
            lists.starts.get(),
            ends.get(),
            {transmittances.get(), remainders.get(), visits.get(), reached.get()}};
  }
};

struct ViewTerm {
  const float* terms;
  int64_t count;

  BR_HD float operator()(int64_t i, int view) const { return terms[view * count + i]; }
};

struct AddViews {
  ViewTerm term;
  int views;
  float* sums;

  BR_HD void operator()(int64_t i) const {
    sums[i] = SumInAnyOrder(views, [&](int view) { return term(i, view); });
  }
};

// Gradients that kernels write for each view. Those of inputs that views share are then added up.
class ViewGradients {
 public:
  ViewGradients(Context& context, int views) : context_(context), views_(views) {}

  template <typename T>
  T* Write(Ref input) {
    const bool is_merged = context_.WantsGradient(input) && context_.merges(input) != nullptr;
    float* gradient = is_merged ? nullptr : context_.WriteGradient(input);
    if (is_merged || (gradient != nullptr && views_ > 1 && input.view_stride == 0)) {
      const int64_t count = ElementCount(context_.shape(input));
      buffers_.push_back(context_.device().Allocate<float>(views_ * count));
      const ViewTerm term{buffers_.back().get(), count};
      if (is_merged) {
        merged_.emplace_back(input, term);
      } else {
        sums_.push_back({term, views_, gradient});
      }
      gradient = buffers_.back().get();
    }
    return reinterpret_cast<T*>(gradient);
  }

  void AddUp() const {
    Device& device = context_.device();
    for (const AddViews& sum : sums_)
      ParallelFor(device, "gaussians_add_views", sum.term.count, sum, views_);
    Sum sum(device, Sum::Senders::kOneForEachDestination);
    std::vector<SumSlot> slots;
    slots.reserve(merged_.size());
    for (const auto& [input, term] : merged_) slots.push_back(context_.ReserveGradient(sum, input));
    sum.Run([&](const SumSink& sink) {
      for (size_t i = 0; i < slots.size(); ++i) {
        ParallelFor(device, "gaussians_add_views", merged_[i].second.count,
                    SendGatheredTerms<ViewTerm>{merged_[i].second, views_, slots[i], sink}, views_);
      }
    });
    for (size_t i = 0; i < slots.size(); ++i) context_.AddGradient(merged_[i].first, sum, slots[i]);
  }

 private:
  Context& context_;
  int views_;
  std::vector<Buffer<float>> buffers_;
  std::vector<AddViews> sums_;
  std::vector<std::pair<Ref, ViewTerm>> merged_;  // With those of the job's other pieces.
};

// Its colour has no background.
class DrawGaussians : public Operator {
 public:
  explicit DrawGaussians(RenderGaussiansSettings settings) : settings_(std::move(settings)) {}

  void Declare(Declaration& plan) override {
    const RenderGaussiansSettings& s = settings_;
    means_ = plan.Floats(s.means);
    rotations_ = plan.Floats(s.rotations);
    scales_ = plan.Floats(s.scales);
    opacities_ = plan.Floats(s.opacities);
    plan.Require(s.features.empty() || s.harmonics.empty(), "harmonics",
                 "cannot be given together with features");
    features_ = plan.OptionalFloats(s.features);
    harmonics_ = plan.OptionalFloats(s.harmonics);
    screen_offsets_ = plan.OptionalFloats(s.screen_offsets);
    absolute_probe_ = plan.OptionalFloats(s.absolute_probe);
    const ImageStack stack = DeclarePosedCamera(plan, s.camera);
    lens_ = LensInputs::Declare(plan, s.camera);
    pose_ = plan.Floats("camera.pose", AddPose(plan, s.camera), "B?,R,4");
    if (harmonics_.exists())
      to_eye_ = plan.Floats("camera.pose", AddEyeMatrix(plan, s.camera), "B?,3,4");
    scene_ = {.stack = stack,
              .count = plan.size('N'),
              .channels = features_.exists() || harmonics_.exists() ? plan.size('C') : 0,
              .harmonic_count = harmonics_.exists() ? plan.size('K') : 1,
              .orthographic = s.camera.projection == Projection::kOrthographic,
              .has_lens = BendsLines(s.camera),
              .antialiased = s.antialiased,
              .near = s.camera.near,
              .far = s.camera.far == 0 ? kMaxFloat : s.camera.far,
              .blur = s.blur,
              .max_alpha = s.max_alpha,
              .min_radius = s.min_radius};
    ChooseDegree(plan);
    CheckSettings(plan);
    if (plan.ok()) DeclareResults(plan);
  }

  void Forward(Context& context) const override {
    Device& device = context.device();
    const GaussianScene scene = Read(context);
    const Counters counters = context.counters(tally_);
    Pairs by_depth(device, scene.splat_count());
    DrawnGaussians drawn;
    drawn.splats = ProjectGaussians(device, scene,
                                    {context.Write<int32_t>(radii_), context.Write<Vec2>(centres_),
                                     context.Write<Vec3>(conics_), context.Write(mean_depths_)},
                                    counters,
                                    {context.guard(bad_rotation_), context.guard(bad_scale_),
                                     context.guard(bad_opacity_), context.guard(bad_lens_)},
                                    by_depth);
    drawn.lists = ListSplats(device, scene, drawn.splats, std::move(by_depth));
    drawn.ends = device.Allocate<BlendEnd>(scene.stack.pixel_count());
    if (context.RunsBackward() && scene.group_count() == 1) drawn.AllocateCheckpoints(device);
    BlendSplats(device, drawn.Frame(scene),
                {context.Write(color_), context.Write(alpha_), context.Write(depth_)}, counters);
    context.Save(std::move(drawn));
  }

  void Backward(Context& context) const override {
    Device& device = context.device();
    const auto& drawn = context.Saved<DrawnGaussians>();
    const GaussianFrame frame = drawn.Frame(Read(context));
    const GaussianScene& scene = frame.scene;
    const GaussianImages<const float> upstream{context.Upstream(color_), context.Upstream(alpha_),
                                               context.Upstream(depth_)};
    const int64_t slot_count = drawn.lists.entries.count;
    SplatRecords records{.value_groups = scene.GroupsNeeded(upstream.depth != nullptr)};
    const Buffer<Vec4> groups = device.Allocate<Vec4>(slot_count * records.group_count());
    const Buffer<uint8_t> is_written = device.AllocateFilled<uint8_t>(slot_count);
    records.groups = groups.get();
    records.is_written = is_written.get();
    DifferentiateBlend(device, frame, drawn.checkpoint_count, upstream,
                       context.WantsGradient(absolute_probe_), records);

    const bool wants_harmonics = context.WantsGradient(harmonics_);
    const Buffer<float> d_sums =
        device.Allocate<float>(wants_harmonics ? int64_t{scene.splat_count()} * scene.channels : 0);
    ViewGradients views(context, scene.stack.views);
    const SplatGradients gradients{views.Write<Vec3>(means_),
                                   views.Write<Vec3>(scales_),
                                   views.Write<Vec4>(rotations_),
                                   views.Write<float>(opacities_),
                                   wants_harmonics ? d_sums.get() : views.Write<float>(features_),
                                   views.Write<Vec2>(screen_offsets_),
                                   views.Write<Vec2>(absolute_probe_)};
    Sum sum(device);
    const CameraSlots slots{context.ReserveGradient(sum, pose_),
                            context.ReserveGradient(sum, to_eye_), lens_.Reserve(context, sum)};
    DifferentiateProjection(device, frame, drawn.lists, records,
                            {context.Upstream<Vec2>(centres_), context.Upstream<Vec3>(conics_),
                             context.Upstream(mean_depths_)},
                            gradients, slots, sum);
    views.AddUp();
    if (context.merges(harmonics_) != nullptr) {
      Sum shared(device, Sum::Senders::kOneForEachDestination);
      const SumSlot slot = context.ReserveGradient(shared, harmonics_);
      shared.Run(
          [&](const SumSink& sink) { SendHarmonics(device, scene, d_sums.get(), slot, sink); });
      context.AddGradient(harmonics_, shared, slot);
    } else if (float* d_harmonics = context.WriteGradient(harmonics_)) {
      DifferentiateHarmonics(device, scene, d_sums.get(), d_harmonics);
    }
    context.AddGradient(pose_, sum, slots.pose);
    context.AddGradient(to_eye_, sum, slots.to_eye);
    lens_.AddGradients(context, sum, slots.lens);
  }

 private:
  void ChooseDegree(Declaration& plan) {
    int& degree = scene_.degree;
    while (degree < kMaxDegree && (degree + 1) * (degree + 1) < scene_.harmonic_count) ++degree;
    plan.Require((degree + 1) * (degree + 1) == scene_.harmonic_count, "harmonics",
                 absl::StrCat("has ", scene_.harmonic_count,
                              " coefficients for each channel; expected 1, 4, 9, 16 or 25"));
    const int64_t wanted = settings_.max_degree.value_or(degree);
    plan.Require(wanted <= degree, "max_degree",
                 absl::StrCat("is ", wanted, ", but the harmonics end at degree ", degree));
    degree = static_cast<int>(Min<int64_t>(wanted, degree));
  }

  void CheckSettings(Declaration& plan) const {
    const RenderGaussiansSettings& s = settings_;
    plan.Require(s.blur >= 0 && IsFinite(s.blur), "blur", "must be finite, and not negative");
    plan.Require(s.max_alpha > 0 && s.max_alpha <= 1, "max_alpha", "must lie in (0, 1]");
    plan.Require(s.min_radius >= 0, "min_radius", "must not be negative");
    plan.Require(features_.exists() || harmonics_.exists() || s.color.empty(), "features",
                 "or harmonics are required for a colour");
    constexpr auto kLimit = absl::StatusCode::kResourceExhausted;
    plan.Require(
        int64_t{scene_.stack.views} * scene_.count <= kMaxElementCount / Max(scene_.channels, 4),
        "means", "times the views, times the channels or 4, exceed the limit of 2^31", kLimit);
    plan.Require(!plan.ok() || scene_.tile_count() < (1 << TileEntry::kTileBits), "camera",
                 "exceeds the limit of 2^24 tiles of 16 by 16 pixels", kLimit);
  }

  void DeclareResults(Declaration& plan) {
    const RenderGaussiansSettings& s = settings_;
    const ImageStack& stack = scene_.stack;
    const auto with = [](std::vector<Ref> refs, std::initializer_list<Ref> more) {
      refs.insert(refs.end(), more);
      return refs;
    };
    const std::vector<Ref> place{means_, pose_, lens_.intrinsics, lens_.distortion};
    const std::vector<Ref> shape = with(place, {rotations_, scales_});
    const std::vector<Ref> cover = with(shape, {opacities_, screen_offsets_, absolute_probe_});
    color_ = plan.Output(s.color, stack.shape(scene_.channels),
                         with(cover, {features_, harmonics_, to_eye_}));
    alpha_ = plan.Output(s.alpha, stack.shape(), cover);
    depth_ = plan.Output(s.depth, stack.shape(), cover);
    radii_ = plan.IndexOutput(s.radii, {stack.views, scene_.count, 2}, 0, (1 << 30) + 1);
    centres_ = plan.Output(s.centres, {stack.views, scene_.count, 2}, place);
    conics_ = plan.Output(s.conics, {stack.views, scene_.count, 3}, shape);
    mean_depths_ = plan.Output(s.mean_depths, {stack.views, scene_.count}, {means_, pose_});

    // The tiles' lists are counted as the job runs. This foresees one entry for each splat.
    constexpr int64_t kSizePerSplat = 216, kSizePerGroup = 48, kSizePerTile = 4;
    constexpr int64_t kFirstCheckpointSize = 8192;
    plan.Scratch(scene_.splat_count() * (kSizePerSplat + kSizePerGroup * scene_.group_count()) +
                 stack.pixel_count() * int64_t{sizeof(BlendEnd)} +
                 scene_.tile_count() * kSizePerTile + kFirstCheckpointSize);
    plan.SumsGradientOf(pose_);
    plan.SumsGradientOf(to_eye_);
    for (const Ref input : {means_, rotations_, scales_, opacities_, features_, harmonics_}) {
      if (plan.is_piece() && !plan.IsPiece(input)) plan.SumsGradientOf(input);
    }
    tally_ = plan.Tally(
        {"covered_pixels", "gaussians_before_near", "gaussians_beyond_far", "gaussians_off_screen",
         "gaussians_transparent", "gaussians_too_small", "gaussians_degenerate"},
        stack.views);
    bad_rotation_ = plan.ElementGuard("rotations", rotations_, "starts a quaternion of length 0");
    bad_scale_ = plan.ElementGuard("scales", scales_, "is negative: pass scales, not logarithms");
    bad_opacity_ =
        plan.ElementGuard("opacities", opacities_, "is outside [0, 1]: pass opacities, not logits");
    bad_lens_ = plan.Guard(absl::StatusCode::kInvalidArgument, kBadLens);
  }

  GaussianScene Read(const Context& context) const {
    GaussianScene scene = scene_;
    if (context.in_fit() && settings_.steps_per_degree > 0) {
      scene.degree = static_cast<int>(
          Min<uint64_t>(scene.degree, context.fit_step() / settings_.steps_per_degree));
    }
    scene.means = context.ReadPerView<Vec3>(means_);
    scene.scales = context.ReadPerView<Vec3>(scales_);
    scene.rotations = context.ReadPerView(rotations_);
    scene.opacities = context.ReadPerView(opacities_);
    scene.features = context.ReadPerView(features_);
    scene.harmonics = context.ReadPerView(harmonics_);
    scene.screen_offsets = context.ReadPerView(screen_offsets_);
    scene.pose = context.ReadPerView<Vec4>(pose_);
    scene.to_eye = context.ReadPerView<Vec4>(to_eye_);
    scene.lens = lens_.Read(context);
    scene.interrupt = context.device().interrupt_check();
    return scene;
  }

  RenderGaussiansSettings settings_;
  GaussianScene scene_{};
  LensInputs lens_;
  Ref means_, rotations_, scales_, opacities_, features_, harmonics_;
  Ref screen_offsets_, absolute_probe_, pose_, to_eye_;
  Ref color_, alpha_, depth_, radii_, centres_, conics_, mean_depths_;
  int tally_ = 0, bad_rotation_ = 0, bad_scale_ = 0, bad_opacity_ = 0, bad_lens_ = 0;
};

}  // namespace

OperatorPtr MakeOperator(const RenderGaussiansSettings& settings) {
  return MakeComposition([settings](Declaration& plan) {
    RenderGaussiansSettings draw = settings;
    AddWithBackground(plan, settings.background, settings.color, settings.alpha,
                      [&](const auto& color, const auto& alpha) {
                        draw.color = color;
                        draw.alpha = alpha;
                        plan.Add(std::make_unique<DrawGaussians>(draw));
                      });
  });
}

}  // namespace bitraster
