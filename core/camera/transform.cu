#include "absl/strings/str_cat.h"
#include "core/camera/transform.h"
#include "core/numerics/vector.h"
#include "core/parallel/loops.h"
#include "core/pipeline/context.h"
#include "core/pipeline/declaration.h"
#include "core/pipeline/shared_gradient.h"

namespace bitraster {
namespace {

// Renderers multiply coordinates in pairs, and the products must not overflow.
constexpr float kMaxCoordinate = 1e18f;
// First level of a matrix's gradient: this many consecutive points, added in order.
constexpr int kPointsPerRun = 32;

struct Operands {
  PerView<float> points;
  PerView<float> matrices;
  int views;
  int instances;
  int point_count;
  int point_size;
  int matrix_size;
  int rows;  // Of the matrix that are used.

  BR_HD float Coordinate(int view, int point, int k) const {
    return k < point_size ? points[view][point * point_size + k] : 1.0f;
  }
  BR_HD const float* Matrix(int view, int instance) const {
    return matrices[view] + instance * matrix_size;
  }
  BR_HD int OutputIndex(int view, int instance, int point) const {
    return ((view * instances + instance) * point_count + point) * rows;
  }
};

struct TransformPoints {
  Operands in;
  float* output;
  uint32_t* overflow;

  BR_HD void operator()(int view, int i) const {
    const int instance = in.instances == 1 ? 0 : i / in.point_count;
    const int point = i - instance * in.point_count;
    const Vec3 p{in.Coordinate(view, point, 0), in.Coordinate(view, point, 1),
                 in.Coordinate(view, point, 2)};
    const float w = in.Coordinate(view, point, 3);
    const auto* matrix = reinterpret_cast<const Vec4*>(in.Matrix(view, instance));
    const auto apply = [&](int row) {
      const Vec4 m = matrix[row];
      const float value = Fma(m.x, p.x, Fma(m.y, p.y, Fma(m.z, p.z, m.w * w)));
      if (!(Abs(value) <= kMaxCoordinate)) AtomicStore(overflow, 1u);
      return value;
    };
    float* to = output + in.OutputIndex(view, instance, point);
    if (in.rows == 4) {
      *reinterpret_cast<Vec4*>(to) = {apply(0), apply(1), apply(2), apply(3)};
    } else {
      for (int row = 0; row < in.rows; ++row) to[row] = apply(row);
    }
  }
};

struct GatherPointGradients {
  Operands in;
  const float* upstream;
  float* gradient;

  // What one view, or one instance in it, gives the point.
  BR_HD Vec4 Term(int own_view, int point, int use) const {
    const int step = in.instances == 1 ? use : use / in.instances;
    const int instance = use - step * in.instances;
    const auto* matrix = reinterpret_cast<const Vec4*>(in.Matrix(own_view + step, instance));
    const float* d_output = upstream + in.OutputIndex(own_view + step, instance, point);
    Vec4 term{};
    if (in.rows == 4) {
      const Vec4 d = *reinterpret_cast<const Vec4*>(d_output);
      BR_UNROLL
      for (int row = 0; row < 4; ++row) term = Fma(matrix[row], d[row], term);
    } else {
      for (int row = 0; row < in.rows; ++row) term = Fma(matrix[row], d_output[row], term);
    }
    return term;
  }

  BR_HD void operator()(int own_view, int point) const {
    const int uses = (in.points.view_stride == 0 ? in.views : 1) * in.instances;
    float sums[4];
    SumEachInAnyOrder(uses, [&](int use) { return Term(own_view, point, use); }, sums);
    float* own = gradient + own_view * in.points.view_stride + point * in.point_size;
    BR_UNROLL
    for (int k = 0; k < 4; ++k) {
      if (k < in.point_size) own[k] = sums[k];
    }
  }
};

struct SharedPointTerm {
  GatherPointGradients points;

  BR_HD float operator()(int64_t element, int use) const {
    const auto i = static_cast<int>(element);
    return points.Term(0, i / points.in.point_size, use)[i % points.in.point_size];
  }
};

struct SendMatrixGradients {
  Operands in;
  const float* upstream;
  int runs;
  SumSink sink;
  SumSlot slot;

  BR_HD void operator()(int view, int i) const {
    const int element = i % (4 * in.rows);
    const int run = i / (4 * in.rows) % runs;
    const int instance = i / (4 * in.rows) / runs;
    const int end = Min((run + 1) * kPointsPerRun, in.point_count);
    float term = 0;
    for (int point = run * kPointsPerRun; point < end; ++point) {
      term = Fma(upstream[in.OutputIndex(view, instance, point) + element / 4],
                 in.Coordinate(view, point, element % 4), term);
    }
    sink.Add(slot, in.Matrix(view, instance) - in.matrices.data + element, term);
  }
};

class Transform : public Operator {
 public:
  Transform(TransformSettings settings, bool is_projective)
      : settings_(std::move(settings)), is_projective_(is_projective) {}

  void Declare(Declaration& plan) override {
    points_ = plan.Floats("points", settings_.points, is_projective_ ? "B?,V,K" : "B?,V,3");
    matrix_ = plan.Floats("matrix", settings_.matrix, settings_.instanced ? "B?,N,R,4" : "B?,R,4");
    plan.Require(is_projective_ || plan.size('R') == 3 || plan.size('R') == 4, "matrix",
                 "must have 3 or 4 rows");
    sizes_ = {.views = plan.ViewCount(),
              .instances = plan.size('N'),
              .point_count = plan.size('V'),
              .point_size = is_projective_ ? plan.size('K') : 3,
              .matrix_size = 4 * plan.size('R'),
              .rows = is_projective_ ? plan.size('R') : 3};
    Shape shape{int64_t{sizes_.instances} * sizes_.point_count, sizes_.rows};
    if (is_projective_ || plan.batched()) shape.insert(shape.begin(), sizes_.views);
    output_ = plan.Output(settings_.output, shape, {points_, matrix_});
    overflow_ = plan.Guard(absl::StatusCode::kOutOfRange,
                           absl::StrCat("a transformed coordinate exceeds ", kMaxCoordinate));
    plan.Scratch(Sum::kSizePerElement * ElementCount(plan.shape(matrix_)));
  }

  void Forward(Context& context) const override {
    const Operands in = Read(context);
    ParallelForViews(context.device(), "transform", in.views, in.instances * in.point_count,
                     TransformPoints{in, context.Write(output_), context.guard(overflow_)});
  }

  void Backward(Context& context) const override {
    Device& device = context.device();
    const Operands in = Read(context);
    const float* upstream = context.Upstream(output_);
    if (context.WantsGradient(points_) && context.merges(points_) != nullptr) {
      SumSharedGradient(context, points_, in.views * in.instances, SharedPointTerm{{in, upstream}});
    } else if (context.WantsGradient(points_)) {
      ParallelForViews(
          device, "transform_backward", points_.view_stride == 0 ? 1 : in.views, in.point_count,
          GatherPointGradients{in, upstream, context.WriteGradient(points_)}, in.views);
    }
    Sum sum(device);
    const SumSlot slot = context.ReserveGradient(sum, matrix_);
    const int runs = DivideRoundingUp(in.point_count, kPointsPerRun);
    sum.Run([&](const SumSink& sink) {
      ParallelForViews(device, "transform_matrix_backward", in.views,
                       in.instances * runs * 4 * in.rows,
                       SendMatrixGradients{in, upstream, runs, sink, slot}, kPointsPerRun);
    });
    context.AddGradient(matrix_, sum, slot);
  }

 private:
  Operands Read(const Context& context) const {
    Operands in = sizes_;
    in.points = context.ReadPerView(points_);
    in.matrices = context.ReadPerView(matrix_);
    return in;
  }

  TransformSettings settings_;
  bool is_projective_;
  Operands sizes_{};
  Ref points_, matrix_, output_;
  int overflow_ = 0;
};

}  // namespace

OperatorPtr MakeOperator(const TransformSettings& settings) {
  return std::make_unique<Transform>(settings, /*is_projective=*/false);
}

OperatorPtr MakeProjection(const TransformSettings& settings) {
  return std::make_unique<Transform>(settings, /*is_projective=*/true);
}

}  // namespace bitraster
