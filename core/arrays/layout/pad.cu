// Adds borders to an array.

#include "absl/strings/str_cat.h"
#include "core/arrays/axes.h"
#include "core/arrays/settings.h"
#include "core/numerics/transcendental.h"
#include "core/parallel/loops.h"
#include "core/pipeline/context.h"

namespace bitraster {
namespace {

struct Borders {
  struct Axis {
    int size, before, padded_size, stride;
  };

  PadMode mode;
  int rank;
  Axis axes[kMaxRank];  // From the last on.

  // Where a place outside [0, size) takes its value from.
  BR_HD int Inside(int64_t place, int size) const {
    if (mode == PadMode::kEdge || size == 1) return place < 0 ? 0 : size - 1;
    const int64_t period = mode == PadMode::kWrap ? size : 2 * (int64_t{size} - 1);
    const int64_t turned = (place % period + period) % period;
    return static_cast<int>(turned < size ? turned : period - turned);
  }

  // -1 for an element that takes the constant.
  BR_HD int SourceOf(int element) const {
    int source = 0;
    BR_NO_UNROLL
    for (int k = 0; k < rank; ++k) {
      const Axis& axis = axes[k];
      const int place = element % axis.padded_size - axis.before;
      const bool is_inside = place >= 0 && place < axis.size;
      if (!is_inside && mode == PadMode::kConstant) return -1;
      source += (is_inside ? place : Inside(place, axis.size)) * axis.stride;
      element /= axis.padded_size;
    }
    return source;
  }
};

struct FillPadded {
  Borders borders;
  float constant;
  const float* values;
  float* output;

  BR_HD void operator()(int64_t i) const {
    const int source = borders.SourceOf(static_cast<int>(i));
    output[i] = source < 0 ? constant : values[source];
  }
};

struct ReturnPaddedGradient {
  Borders borders;
  const float* upstream;
  float* gradient;  // Null where elements are repeated, and go through the sum.
  SumSlot slot;
  SumSink sink;

  BR_HD void operator()(int64_t i) const {
    const int source = borders.SourceOf(static_cast<int>(i));
    if (source < 0) return;
    if (gradient == nullptr) return sink.Add(slot, source, upstream[i]);
    gradient[source] = upstream[i];
  }
};

class Pad : public Operator {
 public:
  explicit Pad(PadSettings settings) : settings_(std::move(settings)) {}

  void Declare(Declaration& plan) override {
    if (!settings_.widths.empty() && settings_.widths[0].before + settings_.widths[0].after == 0)
      plan.SplitsRows(settings_.values);
    values_ = plan.Floats(settings_.values);
    const Shape from = plan.shape(values_), strides = StridesOf(from);
    plan.Require(settings_.widths.size() == from.size(), "widths",
                 absl::StrCat("must have one for each axis of shape ", FormatShape(from)));
    plan.Require(!IsNan(settings_.constant), "constant", "is NaN");
    if (!plan.ok()) return;
    Shape shape = from;
    for (size_t axis = 0; axis < from.size(); ++axis) {
      shape[axis] += settings_.widths[axis].before + settings_.widths[axis].after;
      plan.Require(is_constant() || from[axis] > 0 || shape[axis] == 0, "mode",
                   "only a constant can pad an empty axis");
    }
    output_ = plan.Output(settings_.output, shape, {values_});
    if (!output_.exists()) return;
    borders_ = {settings_.mode};
    for (int64_t axis = std::ssize(from) - 1; axis >= 0; --axis) {
      borders_.axes[borders_.rank++] = {
          static_cast<int>(from[axis]), static_cast<int>(settings_.widths[axis].before),
          static_cast<int>(shape[axis]), static_cast<int>(strides[axis])};
    }
    if (!is_constant()) plan.SumsGradientOf(values_);
  }

  void Forward(Context& context) const override {
    ParallelFor(
        context.device(), "pad", ElementCount(context.shape(output_)),
        FillPadded{borders_, settings_.constant, context.Read(values_), context.Write(output_)});
  }

  void Backward(Context& context) const override {
    const auto send = [&](float* gradient, SumSlot slot, const SumSink& sink) {
      ParallelFor(context.device(), "pad_backward", ElementCount(context.shape(output_)),
                  ReturnPaddedGradient{borders_, context.Upstream(output_), gradient, slot, sink});
    };
    if (is_constant()) return send(context.WriteGradient(values_), {}, {});
    Sum sum(context.device());
    const SumSlot slot = context.ReserveGradient(sum, values_);
    sum.Run([&](const SumSink& sink) { send(nullptr, slot, sink); });
    context.AddGradient(values_, sum, slot);
  }

 private:
  bool is_constant() const { return settings_.mode == PadMode::kConstant; }

  PadSettings settings_;
  Borders borders_{};
  Ref values_, output_;
};

}  // namespace

OperatorPtr MakeOperator(const PadSettings& settings) { return std::make_unique<Pad>(settings); }

}  // namespace bitraster
