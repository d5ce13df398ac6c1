// A number that changes with the step of a fit.

#include "core/arrays/rate_schedule.h"
#include "core/pipeline/context.h"
#include "core/pipeline/declaration.h"

namespace bitraster {
namespace {

class Ramp : public Operator {
 public:
  explicit Ramp(RampSettings settings) : settings_(std::move(settings)) {}

  void Declare(Declaration& plan) override {
    plan.Require(settings_.steps > 0, "steps", "must be positive");
    plan.Require(IsFinite(settings_.end - settings_.start), "start", "and end must be finite");
    plan.Require(!is_exponential() || (ratio() > 0 && IsFinite(ratio())), "end",
                 "must have the sign of start on an exponential curve, and neither may be 0");
    output_ = plan.Output(settings_.output, /*sources=*/{});
  }

  void Forward(Context& context) const override {
    const RateSchedule schedule{0, settings_.steps, settings_.curve,
                                is_exponential() ? ratio() : 0};
    const float factor = schedule.Factor(context.fit_step());
    const float value =
        Fma(factor, settings_.start, is_exponential() ? 0 : (1 - factor) * settings_.end);
    context.Set(output_, FullTensor(context.device(), {}, value));
  }

 private:
  bool is_exponential() const { return settings_.curve == Decay::kExponential; }
  float ratio() const { return settings_.end / settings_.start; }

  RampSettings settings_;
  Ref output_;
};

}  // namespace

OperatorPtr MakeOperator(const RampSettings& settings) { return std::make_unique<Ramp>(settings); }

}  // namespace bitraster
