// Matrix products with NumPy's rules for vectors and batches.

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "core/arrays/products/products.h"
#include "core/arrays/settings.h"
#include "core/pipeline/context.h"

namespace bitraster {
namespace {

// A vector is one row.
Matrices MatricesOf(const Shape& shape) {
  if (shape.size() == 1) return {{}, 1, shape[0]};
  return {{shape.begin(), shape.end() - 2}, shape.end()[-2], shape.back()};
}

// Counts the batch's axes after the first `kept` as rows.
Matrices WithBatchAsRows(const Matrices& matrices, size_t kept) {
  const auto split =
      matrices.batch.begin() + static_cast<int>(std::min(kept, matrices.batch.size()));
  return {{matrices.batch.begin(), split},
          matrices.rows * ElementCount({split, matrices.batch.end()}),
          matrices.columns};
}

class Matmul : public Operator {
 public:
  explicit Matmul(MatmulSettings settings) : settings_(std::move(settings)) {}

  void Declare(Declaration& plan) override {
    // Rows of a matrix are not split, since a chunk of the other's gradient spans several.
    const size_t rank = std::max(
        {size_t{3}, plan.WholeShape(settings_.a).size(), plan.WholeShape(settings_.b).size()});
    plan.SplitsRows(settings_.a, rank);
    plan.SplitsRows(settings_.b, rank);
    a_ = plan.Floats("a", settings_.a, "*,_");
    b_ = plan.Floats("b", settings_.b, "*,_");
    if (!plan.ok()) return;
    const Shape a_shape = plan.shape(a_), b_shape = plan.shape(b_);
    const Matrices a = MatricesOf(a_shape);
    Matrices b = MatricesOf(b_shape);
    if (b_shape.size() == 1) b = {{}, b_shape[0], 1};
    const std::optional<Shape> batch = BroadcastShapes(a.batch, b.batch);
    plan.Require(
        batch && a.columns == b.rows, "b",
        absl::StrCat("cannot multiply ", FormatShape(a_shape), " by ", FormatShape(b_shape)));
    if (!batch) return;
    Shape shape = *batch;
    if (a_shape.size() > 1) shape.push_back(a.rows);
    if (b_shape.size() > 1) shape.push_back(b.columns);
    output_ = plan.Output(settings_.output, shape, {a_, b_});
    if (!output_.exists()) return;
    PlanProducts(*batch, a, b);
    plan.Scratch(std::max({forward_.scratch_size(), d_a_.scratch_size(), d_b_.scratch_size()}));
  }

  void Forward(Context& context) const override {
    context.Set(output_, forward_.Run(context.device(), context.Read(a_), context.Read(b_),
                                      context.shape(output_)));
  }

  void Backward(Context& context) const override {
    Device& device = context.device();
    const float* upstream = context.Upstream(output_);
    if (context.WantsGradient(a_))
      context.AddGradient(
          a_, d_a_.Run(device, upstream, context.Read(b_), context.shape(a_), context.merges(a_)));
    if (context.WantsGradient(b_))
      context.AddGradient(
          b_, d_b_.Run(device, context.Read(a_), upstream, context.shape(b_), context.merges(b_)));
  }

 private:
  void PlanProducts(const Shape& batch, const Matrices& a, const Matrices& b) {
    // With one b for all, a batch is just more rows. No chunk of b's gradient spans two items of
    // the first axis, so their order does not matter.
    const bool shares_b = b.batch.empty();
    const Matrices rows = shares_b ? WithBatchAsRows(a, 0) : a;
    const Matrices items = shares_b ? WithBatchAsRows(a, 1) : a;
    const Matrices results{shares_b ? rows.batch : batch, rows.rows, b.columns};
    const Matrices item_results{shares_b ? items.batch : batch, items.rows, b.columns};
    forward_ = Products(results.batch, rows, b, results.batch);
    d_a_ = Products(results.batch, results, b.Transposed(), rows.batch);
    d_b_ = Products(item_results.batch, items.Transposed(), item_results, b.batch);
  }

  MatmulSettings settings_;
  Ref a_, b_, output_;
  Products forward_, d_a_, d_b_;
};

}  // namespace

OperatorPtr MakeOperator(const MatmulSettings& settings) {
  return std::make_unique<Matmul>(settings);
}

}  // namespace bitraster
