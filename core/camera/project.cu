// From points in the world to pixel coordinates, through any camera that has a pose.

#include "core/camera/lens.h"
#include "core/camera/lens_inputs.h"
#include "core/parallel/loops.h"

namespace bitraster {
namespace {

struct PointsInView {
  PerView<Vec3> points;  // In camera space.
  LensParameters lens;
  int count;
  bool orthographic;

  // What x and y are divided by. OpenCV too takes a depth of 0 as 1.
  BR_HD float Divisor(Vec3 point) const { return orthographic || point.z == 0 ? 1 : point.z; }
  BR_HD Vec2 AtDepthOne(Vec3 point) const {
    return {point.x / Divisor(point), point.y / Divisor(point)};
  }
};

struct ProjectPoints {
  PointsInView in;
  Vec2* pixels;
  float* depths;
  uint32_t* bad_lens;

  BR_HD void operator()(int view, int i) const {
    if (!in.lens.is_valid(view)) AtomicStore(bad_lens, 1u);
    const Vec3 point = in.points[view][i];
    if (depths != nullptr) depths[view * in.count + i] = point.z;
    if (pixels == nullptr) return;
    const Vec2 at = in.AtDepthOne(point);
    const Mapped<float> image = in.lens.Model(view).Project(in.lens.fisheye, at.x, at.y);
    pixels[view * in.count + i] = {image.x, image.y};
  }
};

struct ProjectBackward {
  PointsInView in;
  const Vec2* d_pixels;
  const float* d_depths;
  SumSlot points;
  LensParameters::Slots lens;
  SumSink sink;

  BR_HD void operator()(int view, int i) const {
    const Vec3 point = in.points[view][i];
    const Vec2 at = in.AtDepthOne(point);
    const Vec2 d = d_pixels == nullptr ? Vec2{} : d_pixels[view * in.count + i];
    Vec3 d_point{0, 0, d_depths == nullptr ? 0 : d_depths[view * in.count + i]};
    if (d.x != 0 || d.y != 0) {
      const Mapped<float> image = in.lens.Model(view).Project(in.lens.fisheye, at.x, at.y);
      const Vec2 d_xy = Fma(Vec2{image.xx, image.xy}, d.x, Vec2{image.yx, image.yy} * d.y) *
                        (1 / in.Divisor(point));
      const bool is_divided = !in.orthographic && point.z != 0;
      d_point = {d_xy.x, d_xy.y, is_divided ? d_point.z - Dot(d_xy, at) : d_point.z};
      in.lens.Send(sink, lens, view, [&](const LensModel<Dual>& model) {
        const Mapped<Dual> varied = model.Project(in.lens.fisheye, {at.x}, {at.y});
        return Dot(d, {varied.x.derivative, varied.y.derivative});
      });
    }
    if (!points.wanted()) return;
    const int64_t first = 3 * (view * in.points.view_stride + i);
    sink.AddSeveral<3>(points, {first, first + 1, first + 2}, {d_point.x, d_point.y, d_point.z});
  }
};

class Project : public Operator {
 public:
  explicit Project(ProjectSettings settings) : settings_(std::move(settings)) {}

  void Declare(Declaration& plan) override {
    const Camera& camera = settings_.camera;
    plan.Require(camera.projection != Projection::kClipSpace, "camera.projection",
                 "points cannot be projected from clip space");
    plan.Floats(settings_.points);
    views_ = DeclarePosedCamera(plan, camera).views;
    count_ = plan.size('V');
    const std::string moved = plan.Temporary("in_camera");
    plan.Add(MakeOperator(TransformSettings{
        .points = settings_.points, .matrix = AddPose(plan, camera), .output = moved}));
    points_ = plan.Floats("points", moved, "B?,V,3");
    plan.SumsGradientOf(points_);
    lens_ = LensInputs::Declare(plan, camera);
    pixels_ = plan.Output(settings_.pixels, {views_, count_, 2},
                          {points_, lens_.intrinsics, lens_.distortion});
    depth_ = plan.Output(settings_.depth, {views_, count_}, {points_});
    bad_lens_ = plan.Guard(absl::StatusCode::kInvalidArgument, kBadLens);
  }

  void Forward(Context& context) const override {
    ParallelForViews(context.device(), "project", views_, count_,
                     ProjectPoints{Read(context), context.Write<Vec2>(pixels_),
                                   context.Write(depth_), context.guard(bad_lens_)});
  }

  void Backward(Context& context) const override {
    Sum sum(context.device());
    ProjectBackward send{Read(context), context.Upstream<Vec2>(pixels_), context.Upstream(depth_),
                         context.ReserveGradient(sum, points_), lens_.Reserve(context, sum)};
    sum.Run([&](const SumSink& sink) {
      send.sink = sink;
      ParallelForViews(context.device(), "project_backward", views_, count_, send);
    });
    context.AddGradient(points_, sum, send.points);
    lens_.AddGradients(context, sum, send.lens);
  }

 private:
  PointsInView Read(const Context& context) const {
    return {context.ReadPerView<Vec3>(points_), lens_.Read(context), count_,
            settings_.camera.projection == Projection::kOrthographic};
  }

  ProjectSettings settings_;
  LensInputs lens_;
  Ref points_, pixels_, depth_;
  int views_ = 0, count_ = 0, bad_lens_ = 0;
};

}  // namespace

OperatorPtr MakeOperator(const ProjectSettings& settings) {
  return std::make_unique<Project>(settings);
}

}  // namespace bitraster
