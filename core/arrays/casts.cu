// Between indices and floats.

#include "core/arrays/settings.h"
#include "core/parallel/loops.h"
#include "core/pipeline/context.h"
#include "core/pipeline/declaration.h"

namespace bitraster {
namespace {

constexpr int kLargestExactFloat = 1 << 24;
constexpr std::string_view kInexact = "is beyond 2^24, where floats skip whole numbers";

template <typename From, typename To>
struct CastElements {
  const From* from;
  To* to;
  uint32_t* guard;

  BR_HD void operator()(int64_t i) const {
    const bool is_exact = from[i] >= -kLargestExactFloat && from[i] <= kLargestExactFloat;
    if (!is_exact) RaiseAt(guard, i);
    to[i] = is_exact ? static_cast<To>(from[i]) : 0;
  }
};

template <typename Settings>
class Cast : public Operator {
 public:
  explicit Cast(Settings settings) : settings_(std::move(settings)) {}

  void Declare(Declaration& plan) override {
    if constexpr (kMakesFloats) {
      plan.SplitsRows(settings_.indices);
      input_ = plan.AnyIndices(settings_.indices);
      output_ = plan.Output(settings_.output, /*sources=*/{});
    } else {
      plan.SplitsRows(settings_.values);
      input_ = plan.Floats(settings_.values);
      output_ = plan.UncheckedIndexOutput(settings_.output, plan.shape(input_));
    }
    guard_ = plan.ResultGuard("output", plan.shape(input_), kInexact);
  }

  void Forward(Context& context) const override {
    using From = std::conditional_t<kMakesFloats, int32_t, float>;
    using To = std::conditional_t<kMakesFloats, float, int32_t>;
    ParallelFor(context.device(), "cast", context.tensor(input_).count(),
                CastElements<From, To>{context.Read<From>(input_), context.Write<To>(output_),
                                       context.guard(guard_)});
  }

 private:
  static constexpr bool kMakesFloats = std::is_same_v<Settings, ToFloatsSettings>;

  Settings settings_;
  Ref input_, output_;
  int guard_ = 0;
};

}  // namespace

OperatorPtr MakeOperator(const ToFloatsSettings& settings) {
  return std::make_unique<Cast<ToFloatsSettings>>(settings);
}

OperatorPtr MakeOperator(const ToIndicesSettings& settings) {
  return std::make_unique<Cast<ToIndicesSettings>>(settings);
}

}  // namespace bitraster
