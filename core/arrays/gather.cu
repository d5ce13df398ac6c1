// Picks rows by index.

#include "core/arrays/settings.h"
#include "core/parallel/loops.h"
#include "core/pipeline/context.h"
#include "core/pipeline/declaration.h"

namespace bitraster {
namespace {

struct GatheredRows {
  int row_count, channels, index_count;
  const int32_t* indices;

  BR_HD int SourceOf(int64_t element) const {
    const int row = static_cast<int>(element) / channels;
    return (row / index_count * row_count + indices[row % index_count]) * channels +
           static_cast<int>(element) % channels;
  }
};

struct GatherRows {
  GatheredRows rows;
  const float* values;
  float* output;

  BR_HD void operator()(int64_t i) const { output[i] = values[rows.SourceOf(i)]; }
};

struct ScatterRows {
  GatheredRows rows;
  const float* upstream;
  SumSlot slot;
  SumSink sink;

  BR_HD void operator()(int64_t i) const { sink.Add(slot, rows.SourceOf(i), upstream[i]); }
};

class Gather : public Operator {
 public:
  explicit Gather(GatherSettings settings) : settings_(std::move(settings)) {}

  void Declare(Declaration& plan) override {
    SplitRows(plan);
    values_ = plan.Floats(settings_.values);
    indices_ = plan.Indices(settings_.indices, 0, plan.size('V'));
    output_ = plan.Output(settings_.output, /*sources=*/{values_});
    plan.SumsGradientOf(values_);
    rows_ = {plan.size('V'), plan.size('C'), static_cast<int>(ElementCount(plan.shape(indices_)))};
  }

  void Forward(Context& context) const override {
    ParallelFor(context.device(), "gather", ElementCount(context.shape(output_)),
                GatherRows{Read(context), context.Read(values_), context.Write(output_)});
  }

  void Backward(Context& context) const override {
    Sum sum(context.device());
    const SumSlot slot = context.ReserveGradient(sum, values_);
    sum.Run([&](const SumSink& sink) {
      ParallelFor(context.device(), "gather_backward", ElementCount(context.shape(output_)),
                  ScatterRows{Read(context), context.Upstream(output_), slot, sink});
    });
    context.AddGradient(values_, sum, slot);
  }

 private:
  void SplitRows(Declaration& plan) const {
    const bool has_leading_axes = plan.WholeShape(settings_.values).size() > 2;
    plan.SplitsRows(has_leading_axes ? std::string_view(settings_.values) : settings_.indices);
  }

  GatheredRows Read(const Context& context) const {
    return {rows_.row_count, rows_.channels, rows_.index_count, context.Read<int32_t>(indices_)};
  }

  GatherSettings settings_;
  GatheredRows rows_{};
  Ref values_, indices_, output_;
};

}  // namespace

OperatorPtr MakeOperator(const GatherSettings& settings) {
  return std::make_unique<Gather>(settings);
}

}  // namespace bitraster
