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
  float* output;

  BR_HD void operator()(int64_t i) const {
    output[i] = distribution == NoiseDistribution::kUniform ? RandomUniform(seed, step, i)
                                                            : RandomNormal(seed, step, i);
  }
};

class Noise : public Operator {
 public:
  explicit Noise(NoiseSettings settings) : settings_(std::move(settings)) {}

  void Declare(Declaration& plan) override {
    plan.Require(settings_.like.empty() || settings_.shape.empty(), "like",
                 "give it or a shape, not both");
    const Ref like = plan.OptionalFloats(settings_.like);
    output_ = plan.Output(settings_.output, like.exists() ? plan.shape(like) : settings_.shape,
                          /*sources=*/{});
  }

  void Forward(Context& context) const override {
    const uint64_t step = settings_.is_fixed ? 0 : context.fit_step();
    ParallelFor(context.device(), "noise", ElementCount(context.shape(output_)),
                DrawNoise{settings_.distribution, Chain(kNoiseStream, settings_.seed), step,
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
