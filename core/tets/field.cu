// What can be said of each tetrahedron alone.

#include "core/tets/field.h"

namespace bitraster {
namespace {

struct MarkVisible {
  Tets tets;
  PerView<float> sharpness;
  float threshold;
  int32_t* kept;

  BR_HD void operator()(int view, int tet) const {
    kept[view * tets.count + tet] = tets.IsVisible(view, tet, *sharpness[view], threshold) ? 1 : 0;
  }
};

Shape WithViews(Declaration& plan, Shape shape) {
  if (plan.batched()) shape.insert(shape.begin(), plan.size('B'));
  return shape;
}

class FilterTets : public Operator {
 public:
  explicit FilterTets(FilterTetsSettings settings) : settings_(std::move(settings)) {}

  void Declare(Declaration& plan) override {
    grid_ = TetRefs::Declare(plan, settings_.grid);
    sharpness_ = SharpnessRef::Declare(plan, settings_.opacity);
    views_ = plan.ViewCount();
    kept_ = plan.IndexOutput(settings_.kept, WithViews(plan, {plan.size('N')}), 0, 2);
  }

  void Forward(Context& context) const override {
    const Tets tets = grid_.Read(context, views_);
    ParallelForViews(context.device(), "tets_filter", views_, tets.count,
                     MarkVisible{tets, sharpness_.ReadChecked(context),
                                 settings_.opacity.alpha_threshold, context.Write<int32_t>(kept_)});
  }

 private:
  FilterTetsSettings settings_;
  TetRefs grid_;
  SharpnessRef sharpness_{};
  Ref kept_;
  int views_ = 0;
};

struct FindGradients {
  Tets tets;
  Vec3* gradients;

  BR_HD void operator()(int view, int tet) const {
    gradients[view * tets.count + tet] = FieldGradient(tets.CornersOf(view, tet)).value();
  }
};

struct GradientsBackward {
  Tets tets;
  const Vec3* upstream;
  TetSlots slots;
  SumSink sink;

  BR_HD void operator()(int view, int tet) const {
    const Vec3 d_gradient = upstream[view * tets.count + tet];
    if (d_gradient.x == 0 && d_gradient.y == 0 && d_gradient.z == 0) return;
    const Corners d = FieldGradient(tets.CornersOf(view, tet)).Backward(d_gradient);
    const Index4 index = tets.indices[tet];
    BR_UNROLL
    for (int k = 0; k < 4; ++k) slots.Send(sink, tets, view, index.at[k], d.at[k]);
  }
};

class TetGradients : public Operator {
 public:
  explicit TetGradients(TetGradientsSettings settings) : settings_(std::move(settings)) {}

  void Declare(Declaration& plan) override {
    grid_ = TetRefs::Declare(plan, settings_.grid);
    views_ = plan.ViewCount();
    gradients_ = plan.Output(settings_.gradients, WithViews(plan, {plan.size('N'), 3}),
                             {grid_.vertices, grid_.sdf});
  }

  void Forward(Context& context) const override {
    const Tets tets = grid_.Read(context, views_);
    ParallelForViews(context.device(), "tets_gradients", views_, tets.count,
                     FindGradients{tets, context.Write<Vec3>(gradients_)});
  }

  void Backward(Context& context) const override {
    const Tets tets = grid_.Read(context, views_);
    Sum sum(context.device());
    const TetSlots slots = grid_.Reserve(context, sum);
    sum.Run([&](const SumSink& sink) {
      ParallelForViews(context.device(), "tets_gradients_backward", views_, tets.count,
                       GradientsBackward{tets, context.Upstream<Vec3>(gradients_), slots, sink});
    });
    grid_.AddGradients(context, sum, slots);
  }

 private:
  TetGradientsSettings settings_;
  TetRefs grid_;
  Ref gradients_;
  int views_ = 0;
};

}  // namespace

PerView<float> SharpnessRef::ReadChecked(const Context& context) const {
  const float* values = context.Read(ref);
  uint32_t* word = context.guard(guard);
  ParallelFor(context.device(), "tets_filter", context.tensor(ref).count(),
              [=] BR_LAMBDA(int64_t i) {
                if (!(values[i] > 0)) RaiseAt(word, i);
              });
  return context.ReadPerView(ref);
}

OperatorPtr MakeOperator(const FilterTetsSettings& settings) {
  return std::make_unique<FilterTets>(settings);
}

OperatorPtr MakeOperator(const TetGradientsSettings& settings) {
  return std::make_unique<TetGradients>(settings);
}

}  // namespace bitraster
