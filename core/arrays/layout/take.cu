// Take and ScatterAdd, each of which is the other's gradient.

#include "absl/strings/str_cat.h"
#include "core/arrays/reduce/axis_sums.h"
#include "core/arrays/settings.h"
#include "core/parallel/loops.h"
#include "core/pipeline/context.h"

namespace bitraster {
namespace {

// For each picked element, its place among the values.
struct Places {
  IndexMap index_of, line_of;
  int axis_size, axis_stride;
  const int32_t* indices;

  BR_HD int operator()(int64_t element) const {
    const int index = indices[index_of(static_cast<int>(element))];
    return line_of(static_cast<int>(element)) +
           (index < 0 ? index + axis_size : index) * axis_stride;
  }
};

struct PickValues {
  Places places;
  const float* values;
  float* picked;

  BR_HD void operator()(int64_t i) const { picked[i] = values[places(i)]; }
};

struct SendPicked {
  Places places;
  IndexMap term_of;
  const float* terms;
  SumSlot slot;
  SumSink sink;

  BR_HD void operator()(int64_t i) const {
    sink.Add(slot, places(i), terms[term_of(static_cast<int>(i))]);
  }
};

// What both operators know of the values, the indices and the picked elements.
class Picking {
 public:
  template <typename Settings>
  void Declare(Declaration& plan, const Settings& settings) {
    values = plan.Floats(settings.values);
    const Shape from = plan.shape(values);
    const int axis = DeclareAxis(plan, "axis", settings.axis, from);
    if (!plan.ok()) return;
    const auto size = static_cast<int>(from[axis]);
    indices_ = plan.Indices(settings.indices, -size, size);
    const Shape given = plan.shape(indices_);
    // Both with the axes of the picked elements, and with size 1 on those that they are repeated
    // along.
    Shape lines = from, indices = given;
    lines[axis] = 1;
    Shape strides = BroadcastStrides(from, from.size());
    const int64_t axis_stride = std::exchange(strides[axis], 0);
    if (!settings.along_axis) {
      lines.insert(lines.erase(lines.begin() + axis), given.size(), 1);
      strides.insert(strides.erase(strides.begin() + axis), given.size(), 0);
      indices.insert(indices.begin(), axis, 1);
      indices.resize(lines.size(), 1);
    }
    const std::optional<Shape> both = BroadcastShapes(lines, indices);
    plan.Require(both && indices.size() == lines.size(), "indices",
                 absl::StrCat("shape ", FormatShape(given), " does not fit values of shape ",
                              FormatShape(from), " along axis ", axis));
    shape = both.value_or(Shape{});
    const absl::Status fits = CheckShape(shape);
    plan.Require(fits.ok(), "indices", fits.message(), fits.code());
    if (!plan.ok()) return;
    places_ = {IndexMap(shape, BroadcastStrides(indices, shape.size())), IndexMap(shape, strides),
               size, static_cast<int>(axis_stride)};
  }

  void Pick(const Context& context, const float* from, float* picked) const {
    ParallelFor(context.device(), "take", ElementCount(shape),
                PickValues{Read(context), from, picked});
  }

  void Send(const Context& context, const IndexMap& term_of, const float* terms, SumSlot slot,
            const SumSink& sink) const {
    ParallelFor(context.device(), "scatter_add", ElementCount(shape),
                SendPicked{Read(context), term_of, terms, slot, sink});
  }

  Ref values;
  Shape shape;  // Of the picked elements.

 private:
  Places Read(const Context& context) const {
    Places places = places_;
    places.indices = context.Read<int32_t>(indices_);
    return places;
  }

  Ref indices_;
  Places places_{};
};

class Take : public Operator {
 public:
  explicit Take(TakeSettings settings) : settings_(std::move(settings)) {}

  void Declare(Declaration& plan) override {
    if (plan.cut().exists()) SplitRows(plan);
    picking_.Declare(plan, settings_);
    output_ = plan.Output(settings_.output, picking_.shape, {picking_.values});
    plan.SumsGradientOf(picking_.values);
  }

  void Forward(Context& context) const override {
    picking_.Pick(context, context.Read(picking_.values), context.Write(output_));
  }

  void Backward(Context& context) const override {
    Sum sum(context.device());
    const SumSlot slot = context.ReserveGradient(sum, picking_.values);
    sum.Run([&](const SumSink& sink) {
      picking_.Send(context, IndexMap(), context.Upstream(output_), slot, sink);
    });
    context.AddGradient(picking_.values, sum, slot);
  }

 private:
  // The output's first axis is that of the values, unless the indices take its place.
  void SplitRows(Declaration& plan) const {
    const int64_t rank = std::ssize(plan.WholeShape(settings_.values));
    const bool picks_rows = settings_.axis == 0 || settings_.axis == -rank;
    if (!picks_rows) plan.SplitsRows(settings_.values);
    if (picks_rows || settings_.along_axis) plan.SplitsRows(settings_.indices);
  }

  TakeSettings settings_;
  Picking picking_;
  Ref output_;
};

class ScatterAdd : public Operator {
 public:
  explicit ScatterAdd(ScatterAddSettings settings) : settings_(std::move(settings)) {}

  void Declare(Declaration& plan) override {
    picking_.Declare(plan, settings_);
    updates_ = plan.Floats(settings_.updates);
    const Shape given = plan.shape(updates_);
    const Shape& shape = picking_.shape;
    plan.Require(BroadcastShapes(shape, given) == shape, "updates",
                 absl::StrCat("cannot broadcast ", FormatShape(given), " to ", FormatShape(shape)));
    output_ = plan.Output(settings_.output, {picking_.values, updates_});
    if (!output_.exists()) return;
    update_of_ = IndexMap(shape, BroadcastStrides(given, shape.size()));
    plan.Scratch(Sum::kSizePerElement * ElementCount(plan.shape(output_)));
    if (ElementCount(given) == ElementCount(shape)) return;
    plan.Scratch(TensorType{.shape = shape}.size());
    plan.SumsGradientOf(updates_);
  }

  void Forward(Context& context) const override {
    Device& device = context.device();
    const Tensor& values = context.tensor(picking_.values);
    Sum sum(device);
    const SumSlot slot = sum.Reserve(values.count());
    sum.Run([&](const SumSink& sink) {
      picking_.Send(context, update_of_, context.Read(updates_), slot, sink);
    });
    context.Set(output_, AddTensors(device, {values, sum.Result(slot, values.shape())}));
  }

  void Backward(Context& context) const override {
    const Tensor& upstream = context.UpstreamTensor(output_);
    if (context.WantsGradient(picking_.values)) context.AddGradient(picking_.values, upstream);
    if (!context.WantsGradient(updates_)) return;
    const Tensor picked(context.device(), {.shape = picking_.shape});
    picking_.Pick(context, upstream.data<float>(), picked.data<float>());
    context.AddGradient(updates_, SumToShape(context.device(), picked, context.shape(updates_)));
  }

 private:
  ScatterAddSettings settings_;
  Picking picking_;
  IndexMap update_of_;
  Ref updates_, output_;
};

}  // namespace

OperatorPtr MakeOperator(const TakeSettings& settings) { return std::make_unique<Take>(settings); }

OperatorPtr MakeOperator(const ScatterAddSettings& settings) {
  return std::make_unique<ScatterAdd>(settings);
}

}  // namespace bitraster
