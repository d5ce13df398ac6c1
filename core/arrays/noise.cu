// Seeded random numbers.

#include "core/arrays/settings.h"
#include "core/numerics/random.h"
#include "core/parallel/loops.h"
#include "core/pipeline/context.h"
#include "core/pipeline/declaration.h"

namespace bitraster {
namespace {

// Keeps these numbers apart from those that other operators and mini-batches draw from the same
// seed.
constexpr uint64_t kNoiseStream = 0x6e6f697365;

struct DrawNoise {
  NoiseDistribution distribution;
  uint64_t seed, step;
  int64_t first;  // The index of the first element in the whole job.
  float* output;

  BR_HD void operator()(int64_t i) const {
    output[i] = distribution == NoiseDistribution::kUniform ? RandomUniform(seed, step, first + i)
                                                            : RandomNormal(seed, step, first + i);
  }
};

class Noise : public Operator {
 public:
  explicit Noise(NoiseSettings settings) : settings_(std::move(settings)) {}

  void Declare(Declaration& plan) override {
    plan.Require(settings_.like.empty() || settings_.shape.empty(), "like",
                 "give it or a shape, not both");
    plan.SplitsRows(settings_.like);
    const Ref like = plan.OptionalFloats(settings_.like);
    output_ = plan.Output(settings_.output,
                          like.exists() ? plan.shape(like) : plan.MakesRows(settings_.shape),
                          /*sources=*/{});
  }

  void Forward(Context& context) const override {
    const uint64_t step = settings_.is_fixed ? 0 : context.fit_step();
    const Shape& shape = context.shape(output_);
    const int64_t first =
        context.first_view() == 0 ? 0 : context.first_view() * (ElementCount(shape) / shape[0]);
    ParallelFor(context.device(), "noise", ElementCount(shape),
                DrawNoise{settings_.distribution, Chain(kNoiseStream, settings_.seed), step, first,
                          context.Write(output_)});
  }

 private:
  NoiseSettings settings_;
  Ref output_;
};

}  // namespace

OperatorPtr MakeOperator(const NoiseSettings& settings) {
  return std::make_unique<Noise>(settings);
}

}  // namespace bitraster
