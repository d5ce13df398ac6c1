// Inverts a lens at each pixel by Newton's method, and differentiates the result implicitly.

#include "core/camera/lens.h"
#include "core/camera/lens_inputs.h"
#include "core/camera/ray_map.h"
#include "core/parallel/loops.h"

namespace bitraster {
namespace {

constexpr int kRaySize = sizeof(LensRay) / sizeof(float);
constexpr int kBoundsSize = sizeof(LensBounds) / sizeof(float);

// Finds the point within reach that the polynomial bends to `target`. It starts on the axis, and
// halves each step that would cross a fold or come no closer.
BR_HD bool Unbend(const LensBounds& lens, Vec2 target, Vec2& point) {
  constexpr int kMaxSteps = 48;
  constexpr float kLeastDeterminant = 0x1p-16f;
  // Of the squared error: one that is as small as floats allow, and one that is good enough.
  const float exact = 0x1p-46f * Dot(target, target), close = 0x1p-36f * Dot(target, target);
  point = {};
  Vec2 step = target;
  float error = Dot(target, target);
  for (int i = 0; i < kMaxSteps && error > exact; ++i) {
    const Vec2 next = point + step;
    const Mapped<float> at = lens.model.Bend(next.x, next.y);
    const Vec2 miss = target - Vec2{at.x, at.y};
    if (Dot(miss, miss) < error && Dot(next, next) < Square(lens.reach) && at.xx + at.yy > 0 &&
        at.xx * at.yy - at.xy * at.yx > kLeastDeterminant) {
      point = next;
      error = Dot(miss, miss);
      step = StepFor(at, miss);
    } else if (error <= close) {
      break;
    } else {
      step = step * 0.5f;
    }
  }
  return error <= close && IsFinite(error);
}

BR_HD LensRay RayThrough(const LensBounds& lens, bool fisheye, int row, int column) {
  const LensModel<float>& model = lens.model;
  const Lens pinhole{{model.fx, model.fy}, {model.cx, model.cy}};
  Vec2 point;
  if (!pinhole.is_valid() || !Unbend(lens, pinhole.Unproject(row, column), point)) return {};
  if (const float angle = Sqrt(Dot(point, point)); fisheye && angle > 0) {
    const SinCos turn = SinCosDegrees(angle * (180 / kPi));
    point = point * (turn.sin / (turn.cos * angle));
  }
  const Mapped<float> at = model.Project(fisheye, point.x, point.y);
  return {point, {at.xx, at.xy}, {at.yx, at.yy}};
}

struct WriteLensModels {
  LensParameters parameters;
  LensBounds* bounds;
  uint32_t* bad_lens;

  BR_HD void operator()(int64_t i) const {
    const auto view = static_cast<int>(i);
    if (!parameters.is_valid(view)) AtomicStore(bad_lens, 1u);
    const LensModel<float> model = parameters.Model(view);
    bounds[view] = {model, model.Reach(parameters.fisheye), {}};
  }
};

struct WriteLensRays {
  const LensBounds* bounds;
  bool fisheye;
  LensRay* rays;
  uint32_t* extremes;  // For each view: the ordered keys of the greatest -x, x, -y and y.

  BR_HD void operator()(Pixel pixel) const {
    const LensRay ray = RayThrough(bounds[pixel.view], fisheye, pixel.row, pixel.column);
    rays[pixel.index] = ray;
    if (!ray.exists()) return;
    const Vec4 sides{-ray.point.x, ray.point.x, -ray.point.y, ray.point.y};
    BR_UNROLL
    for (int k = 0; k < 4; ++k) {
      uint32_t* extreme = &extremes[4 * pixel.view + k];
      if (OrderedKey(sides[k]) > AtomicLoad(extreme)) AtomicMax(extreme, OrderedKey(sides[k]));
    }
  }
};

struct WriteLensFields {
  const uint32_t* extremes;
  LensBounds* bounds;

  BR_HD void operator()(int64_t view) const {
    const auto side = [&](int k) {
      const uint32_t key = extremes[4 * view + k];
      constexpr float kMargin = 0x1p-16f;  // For rounding in the shapes' extents.
      if (key == 0) return -1.0f;          // No pixel has a ray, and the field is empty.
      return Fma(Abs(FloatFromOrderedKey(key)), kMargin, FloatFromOrderedKey(key) + kMargin);
    };
    bounds[view].field = {{-side(0), side(1)}, {-side(2), side(3)}};
  }
};

// A pixel stays where it is, so as a parameter moves its point's image, the point moves back.
struct SendLensGradients {
  LensParameters parameters;
  const LensRay* rays;
  const LensRay* upstream;
  LensParameters::Slots slots;
  SumSink sink;

  BR_HD void operator()(Pixel pixel) const {
    const LensRay ray = rays[pixel.index], d = upstream[pixel.index];
    const bool reaches_jacobian = !IsZero({d.column.x, d.column.y, d.row.x, d.row.y});
    if (!ray.exists() || (d.point.x == 0 && d.point.y == 0 && !reaches_jacobian)) return;
    const Mapped<float> jacobian{0, 0, ray.column.x, ray.column.y, ray.row.x, ray.row.y};
    parameters.Send(sink, slots, pixel.view, [&](const LensModel<Dual>& model) {
      const auto project = [&](Vec2 rate) {
        return model.Project(parameters.fisheye, {ray.point.x, rate.x}, {ray.point.y, rate.y});
      };
      const Mapped<Dual> fixed = project({});
      const Vec2 rate = StepFor(jacobian, {-fixed.x.derivative, -fixed.y.derivative});
      if (!reaches_jacobian) return Dot(d.point, rate);
      const Mapped<Dual> moved = project(rate);
      return Dot(d.point, rate) + Dot(d.column, {moved.xx.derivative, moved.xy.derivative}) +
             Dot(d.row, {moved.yx.derivative, moved.yy.derivative});
    });
  }
};

class TraceLens : public Operator {
 public:
  TraceLens(Camera camera, RayMapNames names)
      : camera_(std::move(camera)), names_(std::move(names)) {}

  void Declare(Declaration& plan) override {
    lens_ = LensInputs::Declare(plan, camera_);
    plan.Bind('H', camera_.height);
    plan.Bind('W', camera_.width);
    stack_ = plan.Images("camera");  // One view, if all share the lens.
    rays_ = plan.Output("camera", names_.rays, stack_.shape(kRaySize),
                        {lens_.intrinsics, lens_.distortion});
    bounds_ = plan.Output("camera", names_.bounds, {stack_.views, kBoundsSize}, {});
    bad_lens_ = plan.Guard(absl::StatusCode::kInvalidArgument, kBadLens);
    plan.Scratch(int64_t{sizeof(LensBounds) + 4 * sizeof(uint32_t)} * stack_.views);
  }

  void Forward(Context& context) const override {
    Device& device = context.device();
    const Tensor rays = context.WriteAnyway(rays_, {DType::kFloat32, stack_.shape(kRaySize)});
    const Tensor bounds =
        context.WriteAnyway(bounds_, {DType::kFloat32, {stack_.views, kBoundsSize}});
    const Buffer<uint32_t> extremes = device.AllocateFilled<uint32_t>(int64_t{4} * stack_.views);
    ParallelFor(
        device, "lens_rays", stack_.views,
        WriteLensModels{lens_.Read(context), bounds.data<LensBounds>(), context.guard(bad_lens_)});
    ParallelForPixels(device, "lens_rays", stack_,
                      WriteLensRays{bounds.data<LensBounds>(), lens_.fisheye, rays.data<LensRay>(),
                                    extremes.get()});
    ParallelFor(device, "lens_rays", stack_.views,
                WriteLensFields{extremes.get(), bounds.data<LensBounds>()});
    context.Save(rays);
  }

  void Backward(Context& context) const override {
    Sum sum(context.device());
    SendLensGradients send{lens_.Read(context), context.Saved<Tensor>().data<LensRay>(),
                           context.Upstream<LensRay>(rays_), lens_.Reserve(context, sum)};
    sum.Run([&](const SumSink& sink) {
      send.sink = sink;
      ParallelForPixels(context.device(), "lens_rays_backward", stack_, send);
    });
    lens_.AddGradients(context, sum, send.slots);
  }

 private:
  Camera camera_;
  RayMapNames names_;
  LensInputs lens_;
  ImageStack stack_;
  Ref rays_, bounds_;
  int bad_lens_ = 0;
};

}  // namespace

RayMapNames RayMapNames::Add(Declaration& plan, const Camera& camera) {
  if (!BendsLines(camera)) return {};
  RayMapNames names{plan.Temporary("lens_rays"), plan.Temporary("lens_bounds"),
                    camera.projection == Projection::kFisheye};
  plan.Add(std::make_unique<TraceLens>(camera, names));
  return names;
}

RayMapRefs RayMapRefs::Declare(Declaration& plan, const RayMapNames& names) {
  const RayMapRefs refs{plan.OptionalFloats("camera", names.rays, "B?,H,W,6"),
                        plan.OptionalFloats("camera", names.bounds, "B?,_"), names.fisheye};
  plan.SumsGradientOf(refs.rays);
  return refs;
}

RayMap RayMapRefs::Read(const Context& context) const {
  if (!exists()) return {};
  return {context.ReadPerView<LensRay>(rays), context.ReadPerView<LensBounds>(bounds),
          static_cast<int>(context.shape(rays)[2]), fisheye};
}

}  // namespace bitraster
