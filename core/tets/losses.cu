// Regularisers on the field's gradients. A tetrahedron whose gradient is zero does not count.

#include "core/losses/ratio_loss.h"
#include "core/tets/field.h"

namespace bitraster {
namespace {

struct GradientValues {
  static constexpr int kRunLength = 8;

  PerView<Vec3> gradients;
  Vec3* d_gradients = nullptr;

  BR_HD static int Load(int /*item*/, int tet) { return tet; }
  BR_HD void SetGradient(int item, int tet, Vec3 d) const {
    d_gradients[item * gradients.view_stride + tet] = d;
  }
};

struct EikonalFormula : GradientValues {
  BR_HD Ratio Term(int item, int tet) const {
    const Normalized n = Normalize(gradients[item][tet]);
    const float excess = Dot(n.unit, gradients[item][tet]) - 1;
    return n.inverse_length == 0 ? Ratio{} : Ratio{excess * excess, 1};
  }

  BR_HD void Backward(int item, int tet, Ratio d_term) const {
    SetGradient(
        item, tet,
        (gradients[item][tet] - Normalize(gradients[item][tet]).unit) * (2 * d_term.numerator));
  }
};

// A vertex's direction is the one that agrees best with its tetrahedra, so holding it fixed changes
// no derivative.
struct NormalFormula : GradientValues {
  const Index4* indices;
  PerView<Vec3> sums;  // Of the unit normals around each vertex.

  BR_HD Vec3 MeanAtCorners(int item, int tet) const {
    Vec3 total{};
    for (const int vertex : indices[tet].at) total = total + Normalize(sums[item][vertex]).unit;
    return total * 0.25f;
  }

  BR_HD Ratio Term(int item, int tet) const {
    const Normalized n = Normalize(gradients[item][tet]);
    return n.inverse_length == 0 ? Ratio{} : Ratio{1 - Dot(n.unit, MeanAtCorners(item, tet)), 1};
  }

  BR_HD void Backward(int item, int tet, Ratio d_term) const {
    SetGradient(
        item, tet,
        Normalize(gradients[item][tet]).Backward(MeanAtCorners(item, tet) * -d_term.numerator));
  }
};

struct SendNormals {
  PerView<Vec3> gradients;
  const Index4* indices;
  int vertex_count;
  SumSlot slot;
  SumSink sink;

  BR_HD void operator()(int view, int tet) const {
    const Vec3 n = Normalize(gradients[view][tet]).unit;
    for (const int vertex : indices[tet].at) {
      const int64_t first = 3 * (int64_t{view} * vertex_count + vertex);
      sink.AddSeveral<3>(slot, {first, first + 1, first + 2}, {n.x, n.y, n.z});
    }
  }
};

class SumNormals : public Operator {
 public:
  SumNormals(TetGrid grid, std::string gradients, std::string sums)
      : grid_(std::move(grid)),
        gradients_name_(std::move(gradients)),
        sums_name_(std::move(sums)) {}

  void Declare(Declaration& plan) override {
    tets_ = TetRefs::Declare(plan, grid_).tets;
    gradients_ = plan.Floats("grid", gradients_name_, "B?,N,3");
    sums_ = plan.Output("grid", sums_name_, {plan.ViewCount(), plan.size('V'), 3}, {});
  }

  void Forward(Context& context) const override {
    const Shape& shape = context.shape(sums_);
    Sum sum(context.device());
    const SumSlot slot = sum.Reserve(ElementCount(shape));
    sum.Run([&](const SumSink& sink) {
      ParallelForViews(
          context.device(), "tets_vertex_normals", static_cast<int>(shape[0]),
          static_cast<int>(context.shape(tets_)[0]),
          SendNormals{context.ReadPerView<Vec3>(gradients_), context.Read<Index4>(tets_),
                      static_cast<int>(shape[1]), slot, sink});
    });
    context.Set(sums_, sum.Result(slot, shape));
  }

 private:
  TetGrid grid_;
  std::string gradients_name_, sums_name_;
  Ref tets_, gradients_, sums_;
};

template <typename Formula>
class TetLoss : public RatioLoss<Formula> {
 public:
  TetLoss(TetGrid grid, LossOutputs outputs)
      : grid_(std::move(grid)), outputs_(std::move(outputs)) {}

  void Declare(Declaration& plan) override {
    const std::string gradients = plan.Temporary("field_gradients");
    plan.Add(MakeOperator(TetGradientsSettings{grid_, gradients}));
    gradients_ = plan.Floats("grid", gradients, "B?,N,3");
    if constexpr (kOnNormals) {
      const std::string sums = plan.Temporary("vertex_normals");
      plan.Add(std::make_unique<SumNormals>(grid_, gradients, sums));
      sums_ = plan.Floats("grid", sums, "B?,V,3");
      tets_ = plan.Indices("grid.tets", grid_.tets, "N,4", 0, plan.size('V'));
    }
    this->DeclareOutputs(plan, outputs_, plan.size('B'), plan.size('N'), {gradients_});
  }

 protected:
  Formula Read(const Context& context) const override {
    Formula formula{};
    formula.gradients = context.ReadPerView<Vec3>(gradients_);
    if constexpr (kOnNormals) {
      formula.indices = context.Read<Index4>(tets_);
      formula.sums = context.ReadPerView<Vec3>(sums_);
    }
    return formula;
  }

  void AttachGradients(Context& context, Formula& formula) const override {
    formula.d_gradients = context.WriteGradient<Vec3>(gradients_);
  }

 private:
  static constexpr bool kOnNormals = std::is_same_v<Formula, NormalFormula>;

  TetGrid grid_;
  LossOutputs outputs_;
  Ref gradients_, sums_, tets_;
};

}  // namespace

OperatorPtr MakeOperator(const EikonalLossSettings& settings) {
  return std::make_unique<TetLoss<EikonalFormula>>(settings.grid, LossOutputs::Of(settings));
}

OperatorPtr MakeOperator(const TetNormalLossSettings& settings) {
  return std::make_unique<TetLoss<NormalFormula>>(settings.grid, LossOutputs::Of(settings));
}

}  // namespace bitraster
