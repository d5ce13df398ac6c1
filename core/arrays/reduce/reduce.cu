// Sums, means, extremes and products along axes.

#include "absl/strings/str_cat.h"
#include "core/arrays/reduce/axis_sums.h"
#include "core/arrays/reduce/series.h"
#include "core/arrays/settings.h"
#include "core/numerics/transcendental.h"
#include "core/pipeline/context.h"

namespace bitraster {
namespace {

struct FinishSums {
  float* sums;
  float divisor;
  uint32_t* guard;

  BR_HD void operator()(int64_t i) const {
    if (IsNan(sums[i])) RaiseAt(guard, i);
    sums[i] /= divisor;
  }
};

// Gives each element its result's gradient over a divisor, and times its own mark if it has one.
struct SpreadGradient {
  IndexMap result_of;
  const float* upstream;
  float divisor;
  const float*
      mark_counts;  // If not null, `gradient` holds marks of 0 or 1, and these are divisors.
  float* gradient;

  BR_HD void operator()(int64_t i) const {
    const int result = result_of(static_cast<int>(i));
    if (mark_counts == nullptr) {
      gradient[i] = upstream[result] / divisor;
    } else if (gradient[i] != 0) {
      gradient[i] = upstream[result] / mark_counts[result];
    }
  }
};

// The greatest key of a series has its extreme value, or a NaN, at the first position.
struct FindExtremes {
  SeriesParts parts;
  const float* values;
  float sign;  // -1 for the least.
  uint64_t* keys;

  BR_HD void operator()(int64_t thread) const {
    uint64_t best = 0;
    parts.ForEachTerm(thread, [&](int position, int place) {
      const uint64_t rank = IsNan(values[place]) ? ~0u : OrderedKey(sign * values[place]);
      best = Max(best, rank << 32 | ~static_cast<uint32_t>(position));
    });
    const int result = parts.ResultOf(thread);
    if (CombineInWarp(result, best, [](uint64_t a, uint64_t b) { return Max(a, b); }))
      AtomicMax(&keys[result], best);
  }
};

struct ReadExtremes {
  Series series;
  const float* values;
  const uint64_t* keys;
  float* extremes;
  int32_t* positions;

  BR_HD void operator()(int64_t i) const {
    const auto position = static_cast<int>(~static_cast<uint32_t>(keys[i]));
    if (positions != nullptr) positions[i] = position;
    extremes[i] = values[series.starts(static_cast<int>(i)) + series.terms(position)];
  }
};

struct MarkExtremes {
  IndexMap result_of;
  const float* values;
  const float* extremes;
  float* marks;

  BR_HD void operator()(int64_t i) const {
    marks[i] = values[i] == extremes[result_of(static_cast<int>(i))] ? 1 : 0;
  }
};

struct MultiplySeries {
  static constexpr int kTermsBetweenChecks = 1 << 16;

  Series series;
  const float* values;
  InterruptCheck interrupt;
  float* products;  // For the forward pass,
  uint32_t* guard;
  const float* upstream;  // and for the backward pass.
  float* gradient;

  // A term's gradient is the product of those before it and those after it, so a 0 needs no care.
  BR_HD void operator()(int64_t i) const {
    const int start = series.starts(static_cast<int>(i));
    float product = 1;
    for (int k = 0; k < series.length; ++k) {
      if (interrupt.RequestedAt<kTermsBetweenChecks>(k)) return;
      const int place = start + series.terms(k);
      if (gradient != nullptr) gradient[place] = product;
      product *= values[place];
    }
    if (gradient == nullptr) {
      if (IsNan(product)) RaiseAt(guard, i);
      products[i] = product;
      return;
    }
    product = upstream[i];
    for (int k = series.length - 1; k >= 0; --k) {
      if (interrupt.RequestedAt<kTermsBetweenChecks>(k)) return;
      const int place = start + series.terms(k);
      gradient[place] *= product;
      product *= values[place];
    }
  }
};

class Reduce : public Operator {
 public:
  explicit Reduce(ReduceSettings settings) : settings_(std::move(settings)) {}

  void Declare(Declaration& plan) override {
    SplitRows(plan);
    values_ = plan.Floats(settings_.values);
    const Shape shape = plan.shape(values_);
    reduced_.assign(shape.size(), settings_.axes.empty());
    for (const int64_t given : settings_.axes) {
      const int axis = DeclareAxis(plan, "axes", given, shape);
      if (!plan.ok()) return;
      plan.Require(!reduced_[axis], "axes", absl::StrCat("axis ", axis, " is listed twice"));
      reduced_[axis] = true;
    }
    series_ = Series::Of(shape, reduced_);
    plan.Require(series_.length > 0 || Is(ReduceReduction::kSum) || Is(ReduceReduction::kProduct),
                 "axes", absl::StrCat("they hold no elements in shape ", FormatShape(shape)));
    plan.Require(settings_.positions.empty() || is_extreme(), "positions",
                 "only the least and the greatest have them");

    Shape kept = shape;
    for (size_t axis = 0; axis < shape.size(); ++axis) kept[axis] = reduced_[axis] ? 1 : kept[axis];
    result_of_ = IndexMap(shape, BroadcastStrides(kept, shape.size()));
    shape_ = settings_.keep_axes ? kept : Select(shape, reduced_, false);
    output_ = plan.Output(settings_.output, shape_, {values_});
    whole_length_ = series_.length;
    if (plan.is_piece() && reduced_[0]) {
      plan.SharesOutput(output_);
      whole_length_ = plan.WholeCount(series_.length);
    }
    positions_ = plan.IndexOutput(settings_.positions, shape_, 0, series_.length);
    if (!is_extreme())
      guard_ = plan.ResultGuard(
          "output", shape_,
          "is NaN: its terms hold an infinity, as 1 / 0 and log(0) give, or overflow");
    if (!Is(ReduceReduction::kProduct))
      plan.Scratch(series_.count * (Sum::kSizePerElement + int64_t{sizeof(float)}));
  }

  void Forward(Context& context) const override {
    Device& device = context.device();
    if (is_extreme()) return FindExtreme(context);
    if (Is(ReduceReduction::kProduct)) {
      return ParallelFor(device, "product", series_.count,
                         MultiplySeries{series_, context.Read(values_), device.interrupt_check(),
                                        context.Write(output_), context.guard(guard_)});
    }
    const Tensor sums = SumAxes(device, context.tensor(values_), reduced_, context.merges(output_))
                            .Reshaped(shape_);
    ParallelFor(device, "reduce", series_.count,
                FinishSums{sums.data<float>(), divisor(), context.guard(guard_)});
    context.Set(output_, sums);
  }

  void Backward(Context& context) const override {
    Device& device = context.device();
    const float* values = context.Read(values_);
    const float* upstream = context.Upstream(output_);
    const Tensor gradient(device, {.shape = context.shape(values_)});
    context.AddGradient(values_, gradient);
    if (Is(ReduceReduction::kProduct)) {
      return ParallelFor(device, "product_backward", series_.count,
                         MultiplySeries{series_, values, device.interrupt_check(), nullptr, nullptr,
                                        upstream, gradient.data<float>()});
    }
    Tensor tie_counts;
    if (is_extreme()) {
      ParallelFor(device, "reduce_backward", gradient.count(),
                  MarkExtremes{result_of_, values, context.Saved<Tensor>().data<float>(),
                               gradient.data<float>()});
      tie_counts = SumAxes(device, gradient, reduced_);
    }
    ParallelFor(device, "reduce_backward", gradient.count(),
                SpreadGradient{result_of_, upstream, divisor(), tie_counts.data<float>(),
                               gradient.data<float>()});
  }

 private:
  bool Is(ReduceReduction reduction) const { return settings_.reduction == reduction; }
  bool is_extreme() const { return Is(ReduceReduction::kMin) || Is(ReduceReduction::kMax); }
  float divisor() const { return Is(ReduceReduction::kMean) ? ToFloat(whole_length_) : 1; }

  // Of the reductions across views, only sums can be merged.
  void SplitRows(Declaration& plan) const {
    const int64_t rank = std::ssize(plan.WholeShape(settings_.values));
    const auto is_first = [&](int64_t axis) { return axis == 0 || axis == -rank; };
    if (Is(ReduceReduction::kSum) || Is(ReduceReduction::kMean) ||
        (!settings_.axes.empty() && std::ranges::none_of(settings_.axes, is_first)))
      plan.SplitsRows(settings_.values);
  }

  void FindExtreme(Context& context) const {
    Device& device = context.device();
    const float* values = context.Read(values_);
    const Buffer<uint64_t> keys = device.AllocateFilled<uint64_t>(series_.count);
    const SeriesParts parts(device, series_);
    ParallelFor(device, "extremes", parts.thread_count(),
                FindExtremes{parts, values, Is(ReduceReduction::kMin) ? -1.0f : 1.0f, keys.get()},
                SeriesParts::kPartLength);
    const Tensor extremes = context.WriteAnyway(output_, {.shape = shape_});
    ParallelFor(device, "reduce", series_.count,
                ReadExtremes{series_, values, keys.get(), extremes.data<float>(),
                             context.Write<int32_t>(positions_)});
    context.Save(extremes);
  }

  ReduceSettings settings_;
  AxisSet reduced_;
  Series series_{};
  int64_t whole_length_ = 0;  // Of a series, with the terms of the job's other pieces.
  IndexMap result_of_;
  Shape shape_;
  Ref values_, output_, positions_;
  int guard_ = 0;
};

}  // namespace

OperatorPtr MakeOperator(const ReduceSettings& settings) {
  return std::make_unique<Reduce>(settings);
}

}  // namespace bitraster
