// What a fit minimises, and how. Strings name tensors; the proto file documents each setting.

#ifndef CORE_OPTIMIZE_PROBLEM_H_
#define CORE_OPTIMIZE_PROBLEM_H_

#include <optional>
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

struct Densification {
  enum class Strategy : uint8_t { kNone, kCloneAndSplit, kMcmc };

  std::string means, rotations, log_scales, logit_opacities;
  std::vector<std::string> others;
  uint64_t start = 500;
  uint64_t stop = 0;
  uint64_t every = 100;
  int64_t max_count = 0;
  float min_opacity = 0.005f;
  uint64_t seed = 0;

  Strategy strategy = Strategy::kNone;
  std::string probe, radii;
  int64_t height = 0, width = 0;
  float threshold = 2e-4f;
  float split_scale = 0;
  float max_scale = 0;
  uint64_t reset_every = 3000;
  float growth = 0.05f;
  float noise = 5e5f;

  // All that have a row for each Gaussian.
  std::vector<std::string> Tensors() const;
  // Each takes the number of steps that have been taken.
  bool IsDue(int64_t step) const {
    const auto taken = static_cast<uint64_t>(step);
    return taken > start && taken < stop && taken % every == 0;
  }
  bool TracksGradients(int64_t step) const {
    return strategy == Strategy::kCloneAndSplit && static_cast<uint64_t>(step) < stop;
  }
};

struct Problem {
  std::vector<LossTerm> losses;
  std::vector<ParameterGroup> groups;
  MiniBatch batch;
  std::vector<Update> updates;
  std::optional<Densification> densification;

  // Checks all that does not depend on the operators.
  absl::Status Check(const TensorMap& inputs) const;
};

absl::Status CheckLearningRate(float rate);
absl::Status CheckWeight(float weight);

}  // namespace bitraster

#endif  // CORE_OPTIMIZE_PROBLEM_H_
