#include "absl/strings/str_cat.h"
#include "core/arrays/row_map.h"
#include "core/camera/lens.h"
#include "core/camera/ray_map.h"
#include "core/volume/rays.h"

namespace bitraster {
namespace {

// From camera to world.
struct InverseFormula {
  static constexpr int kOutputCount = 12;
  static constexpr const char* kDomain = "camera.pose: the rotation has no inverse";

  BR_HD bool operator()(const RowArguments& arguments, Dual* matrix) const {
    const Dual3 x = arguments.Vector(0, 0), y = arguments.Vector(0, 4), z = arguments.Vector(0, 8);
    const Dual3 offset{arguments.Scalar(0, 3), arguments.Scalar(0, 7), arguments.Scalar(0, 11)};
    const Dual determinant = Dot(x, Cross(y, z));
    const Dual3 a = Cross(y, z), b = Cross(z, x), c = Cross(x, y);
    BR_UNROLL
    for (int row = 0; row < 3; ++row) {
      const Dual3 linear{a[row] / determinant, b[row] / determinant, c[row] / determinant};
      SetMatrixRow(matrix, row, linear, -Dot(linear, offset));
    }
    return determinant.value != 0;
  }
};

struct PixelRays {
  bool orthographic;
  PerView<Vec4> to_world;
  PerView<float> intrinsics;
  RayMap map;

  // Where a pixel lies in camera space, as Lens::Unproject gives it.
  BR_HD Vec2 PointOf(Pixel pixel) const {
    return map.exists() ? map.At(pixel).point
                        : Lens::Of(intrinsics[pixel.view]).Unproject(pixel.row, pixel.column);
  }
  // In the world. It is zero for a pixel that sees nothing through its lens.
  BR_HD Normalized DirectionOf(Pixel pixel, Vec2 at) const {
    if (map.exists() && !map.At(pixel).exists()) return {};
    return Normalize(InWorld(pixel.view, Heading(at)));
  }

  // A pixel's ray in camera space: a point, with 1 after it, and a direction, with 0.
  BR_HD Vec4 Start(Vec2 at) const {
    return orthographic ? Vec4{at.x, at.y, 0, 1} : Vec4{0, 0, 0, 1};
  }
  BR_HD Vec4 Heading(Vec2 at) const {
    return orthographic ? Vec4{0, 0, 1, 0} : Vec4{at.x, at.y, 1, 0};
  }
  BR_HD Vec3 InWorld(int view, Vec4 v) const {
    return {DotPlus(to_world[view][0], v, 0), DotPlus(to_world[view][1], v, 0),
            DotPlus(to_world[view][2], v, 0)};
  }
};

struct WriteRays {
  PixelRays rays;
  Vec3* origins;
  Vec3* directions;
  float* depth_scales;
  uint32_t* bad_lens;

  BR_HD void operator()(Pixel pixel) const {
    if (!Lens::Of(rays.intrinsics[pixel.view]).is_valid()) AtomicStore(bad_lens, 1u);
    const Vec2 at = rays.PointOf(pixel);
    const Normalized heading = rays.DirectionOf(pixel, at);
    if (origins != nullptr) origins[pixel.index] = rays.InWorld(pixel.view, rays.Start(at));
    if (directions != nullptr) directions[pixel.index] = heading.unit;
    if (depth_scales != nullptr) depth_scales[pixel.index] = heading.inverse_length;
  }
};

struct RaysBackward {
  PixelRays rays;
  const Vec3* d_origins;
  const Vec3* d_directions;
  const float* d_depth_scales;
  SumSlot to_world, intrinsics, map;
  SumSink sink;

  BR_HD void operator()(Pixel pixel) const {
    const int view = pixel.view;
    const Vec2 at = rays.PointOf(pixel);
    const Normalized heading = rays.DirectionOf(pixel, at);
    const Vec3 d_start = d_origins == nullptr ? Vec3{} : d_origins[pixel.index];
    Vec3 d_heading = d_directions == nullptr ? Vec3{} : heading.Backward(d_directions[pixel.index]);
    if (d_depth_scales != nullptr)
      d_heading =
          Fma(heading.unit,
              -d_depth_scales[pixel.index] * heading.inverse_length * heading.inverse_length,
              d_heading);
    Vec4 d_at{};
    BR_UNROLL
    for (int row = 0; row < 3; ++row) {
      d_at = Fma(rays.to_world[view][row], (rays.orthographic ? d_start : d_heading)[row], d_at);
      const Vec4 d_row = Fma(rays.Start(at), d_start[row], rays.Heading(at) * d_heading[row]);
      for (int k = 0; to_world.wanted() && k < 4; ++k)
        sink.AddShared(to_world, (view * rays.to_world.view_stride + row) * 4 + k, d_row[k]);
    }
    if (rays.map.exists()) return rays.map.Send(sink, map, pixel, {{d_at.x, d_at.y}});
    const Vec4 d_lens = Lens::Of(rays.intrinsics[view]).UnprojectBackward(at, {d_at.x, d_at.y});
    for (int k = 0; intrinsics.wanted() && k < 4; ++k)
      sink.AddShared(intrinsics, view * rays.intrinsics.view_stride + k, d_lens[k]);
  }
};

class CameraRays : public Operator {
 public:
  explicit CameraRays(CameraRaysSettings settings) : settings_(std::move(settings)) {}

  void Declare(Declaration& plan) override {
    stack_ = DeclarePosedCamera(plan, settings_.camera);
    const std::string inverse = plan.Temporary("to_world");
    plan.Add(MakeRowMap(InverseFormula{},
                        {{"camera.pose", AddPose(plan, settings_.camera), {plan.size('R'), 4}}},
                        {"camera", inverse, {3, 4}}));
    to_world_ = plan.Floats("camera.pose", inverse, "B?,3,4");
    intrinsics_ = plan.Floats(settings_.camera.intrinsics, "camera");
    map_ = RayMapRefs::Declare(plan, RayMapNames::Add(plan, settings_.camera));
    const std::vector<Ref> sources{to_world_, map_.exists() ? map_.rays : intrinsics_};
    origins_ = plan.Output(settings_.origins, stack_.shape(3), sources);
    directions_ = plan.Output(settings_.directions, stack_.shape(3), sources);
    depth_scales_ = plan.Output(settings_.depth_scales, stack_.shape(), sources);
    bad_lens_ = plan.Guard(absl::StatusCode::kInvalidArgument, kBadLens);
  }

  void Forward(Context& context) const override {
    ParallelForPixels(
        context.device(), "camera_rays", stack_,
        WriteRays{Read(context), context.Write<Vec3>(origins_), context.Write<Vec3>(directions_),
                  context.Write(depth_scales_), context.guard(bad_lens_)});
  }

  void Backward(Context& context) const override {
    Sum sum(context.device());
    RaysBackward send{Read(context),
                      context.Upstream<Vec3>(origins_),
                      context.Upstream<Vec3>(directions_),
                      context.Upstream(depth_scales_),
                      context.ReserveGradient(sum, to_world_),
                      context.ReserveGradient(sum, intrinsics_),
                      context.ReserveGradient(sum, map_.rays)};
    sum.Run([&](const SumSink& sink) {
      send.sink = sink;
      ParallelForPixels(context.device(), "camera_rays_backward", stack_, send);
    });
    context.AddGradient(to_world_, sum, send.to_world);
    context.AddGradient(intrinsics_, sum, send.intrinsics);
    context.AddGradient(map_.rays, sum, send.map);
  }

 private:
  PixelRays Read(const Context& context) const {
    return {settings_.camera.projection == Projection::kOrthographic,
            context.ReadPerView<Vec4>(to_world_), context.ReadPerView(intrinsics_),
            map_.Read(context)};
  }

  CameraRaysSettings settings_;
  ImageStack stack_;
  Ref to_world_, intrinsics_, origins_, directions_, depth_scales_;
  RayMapRefs map_;
  int bad_lens_ = 0;
};

class RayBounds : public Operator {
 public:
  explicit RayBounds(RayBoundsSettings settings) : settings_(std::move(settings)) {}

  void Declare(Declaration& plan) override {
    RayRefs::Split(plan, settings_.rays);
    rays_ = RayRefs::Declare(plan, settings_.rays, settings_.cube);
    near_ = plan.Output(settings_.near, rays_.shape, {});
    far_ = plan.Output(settings_.far, rays_.shape, {});
  }

  void Forward(Context& context) const override {
    const RayList rays = rays_.Read(context);
    float* near = context.Write(near_);
    float* far = context.Write(far_);
    ParallelFor(context.device(), "ray_bounds", rays.count, [=] BR_LAMBDA(int64_t i) {
      const Ray ray = rays.At(static_cast<int>(i));
      if (near != nullptr) near[i] = ray.near;
      if (far != nullptr) far[i] = ray.far;
    });
  }

 private:
  RayBoundsSettings settings_;
  RayRefs rays_;
  Ref near_, far_;
};

}  // namespace

void RayRefs::Split(Declaration& plan, const Rays& rays) {
  if (plan.SplitsRows(rays.origins, 2)) plan.SplitsRows(rays.directions);
}

RayRefs RayRefs::Declare(Declaration& plan, const Rays& rays, const Cube& cube) {
  RayRefs refs{.origins = plan.Floats("rays.origins", rays.origins, "*,3"),
               .directions = plan.Floats("rays.directions", rays.directions, "*,3"),
               .cube = cube};
  refs.shape = plan.shape(refs.origins);
  plan.Require(plan.shape(refs.directions) == refs.shape, "rays.directions",
               absl::StrCat("must have the shape of the origins, ", FormatShape(refs.shape)));
  if (!refs.shape.empty()) refs.shape.pop_back();
  refs.depth_scales = refs.PerRay(plan, "rays.depth_scales", rays.depth_scales);
  CheckBound(plan, "bound", cube.bound);
  plan.Require(IsFinite(cube.near), "near", "must be finite");
  plan.Require(cube.far == 0 || (IsFinite(cube.far) && cube.far > cube.near), "far",
               "must be finite and beyond near, or 0 for no limit");
  refs.guard = plan.ElementGuard("rays.directions", refs.directions,
                                 "begins a direction whose length is neither 1 nor 0");
  return refs;
}

Ref RayRefs::PerRay(Declaration& plan, std::string_view field, std::string_view name) const {
  if (plan.IsPiece(origins)) plan.SplitsRows(name);
  const Ref ref = plan.OptionalFloats(field, name, "*");
  plan.Require(!ref.exists() || plan.shape(ref) == shape, field,
               absl::StrCat("must have an element for each ray: ", FormatShape(shape)));
  return ref;
}

Shape RayRefs::ShapeWith(int64_t channels) const {
  Shape with = shape;
  with.push_back(channels);
  return with;
}

OperatorPtr MakeOperator(const CameraRaysSettings& settings) {
  return std::make_unique<CameraRays>(settings);
}

OperatorPtr MakeOperator(const RayBoundsSettings& settings) {
  return std::make_unique<RayBounds>(settings);
}

}  // namespace bitraster
