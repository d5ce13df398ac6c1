// What a fit minimises, and how. Strings name tensors; the proto file documents each setting.

#ifndef CORE_OPTIMIZE_PROBLEM_H_
#define CORE_OPTIMIZE_PROBLEM_H_

#include <string>
#include <vector>

#include "core/arrays/rate_schedule.h"
#include "core/device/tensor.h"
#include "core/numerics/scalar.h"

namespace bitraster {

struct ParameterGroup {
  enum class Optimizer : uint8_t { kAdam, kSgd, kLargeSteps };

  std::vector<std::string> tensors;
  float learning_rate = 0;
  RateSchedule schedule;
  float min = -kMaxFloat;
  float max = kMaxFloat;
  bool unit_quaternions = false;

  Optimizer optimizer = Optimizer::kAdam;
  float beta1 = 0.9f;  // For SGD, the momentum.
  float beta2 = 0.999f;
  float epsilon = 1e-8f;
  std::string faces;
  float smoothing = 19;
};

struct LossTerm {
  std::string tensor;
  float weight = 1;
};

struct MiniBatch {
  std::vector<std::string> tensors;
  int64_t size = 0;
  uint64_t seed = 0;

  // Which of `count` rows a step takes. Each pass over them is in a new order, without repeats.
  std::vector<int32_t> Rows(int64_t count, int64_t step) const;
};

struct Update {
  std::string tensor;
  std::string source;
  uint64_t every = 1;

  bool IsDue(int64_t step) const { return static_cast<uint64_t>(step) % every == 0; }
};

struct Problem {
  std::vector<LossTerm> losses;
  std::vector<ParameterGroup> groups;
  MiniBatch batch;
  std::vector<Update> updates;

  // Checks all that does not depend on the operators.
  absl::Status Check(const TensorMap& inputs) const;
};

absl::Status CheckLearningRate(float rate);
absl::Status CheckWeight(float weight);

}  // namespace bitraster

#endif  // CORE_OPTIMIZE_PROBLEM_H_
