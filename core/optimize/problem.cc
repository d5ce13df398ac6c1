#include "core/optimize/problem.h"

#include <algorithm>
#include <numeric>
#include <set>

#include "core/base/status_macros.h"
#include "core/numerics/elementary.h"
#include "core/numerics/hash.h"
#include "core/pipeline/plan.h"

namespace bitraster {
namespace {

// The solver's iterations grow with its square root.
constexpr float kMaxSmoothing = 1e4f;

template <typename... Parts>
absl::Status Require(bool condition, const Parts&... message) {
  return condition ? absl::OkStatus() : absl::InvalidArgumentError(absl::StrCat(message...));
}

absl::StatusOr<TensorType> TypeOf(const TensorMap& inputs, std::string_view field,
                                  const std::string& name) {
  const auto found = inputs.find(name);
  BR_RETURN_IF_ERROR(
      Require(found != inputs.end(), field, ": ", Quote(name), " is not an input tensor"));
  return found->second.type();
}

absl::Status CheckSettings(const ParameterGroup& group) {
  BR_RETURN_IF_ERROR(Require(!group.tensors.empty(), "tensors: is empty"));
  BR_RETURN_IF_ERROR(CheckLearningRate(group.learning_rate));
  BR_RETURN_IF_ERROR(
      Require(group.beta1 >= 0 && group.beta1 < 1 && group.beta2 >= 0 && group.beta2 < 1,
              "momentum, beta1 and beta2 must lie in [0, 1)"));
  BR_RETURN_IF_ERROR(Require(group.epsilon > 0 && IsFinite(group.epsilon),
                             "epsilon: must be positive and finite"));
  BR_RETURN_IF_ERROR(Require(group.min <= group.max, "min: must not exceed max"));
  BR_RETURN_IF_ERROR(Require(group.smoothing >= 0 && group.smoothing <= kMaxSmoothing,
                             "smoothing: must lie in [0, ", kMaxSmoothing, "]"));
  const RateSchedule& schedule = group.schedule;
  const bool needs_positive = schedule.decay_steps > 0 && schedule.decay == Decay::kExponential;
  return Require(IsFinite(schedule.final_factor) &&
                     (needs_positive ? schedule.final_factor > 0 : schedule.final_factor >= 0),
                 "schedule.final_factor: must be finite and not negative, and for an exponential "
                 "decay positive");
}

absl::Status CheckParameter(const ParameterGroup& group, const std::string& name,
                            const TensorMap& inputs) {
  BR_ASSIGN_OR_RETURN(const TensorType type, TypeOf(inputs, "tensors", name));
  const Shape& shape = type.shape;
  BR_RETURN_IF_ERROR(
      Require(type.dtype == DType::kFloat32, "tensors: ", Quote(name), " holds integers"));
  BR_RETURN_IF_ERROR(Require(!group.unit_quaternions || (!shape.empty() && shape.back() == 4),
                             "unit_quaternions: ", Quote(name), " has shape ", FormatShape(shape),
                             "; expected [..., 4]"));
  if (group.optimizer != ParameterGroup::Optimizer::kLargeSteps) return absl::OkStatus();
  BR_ASSIGN_OR_RETURN(const TensorType faces, TypeOf(inputs, "large_steps.faces", group.faces));
  return Require(faces.dtype == DType::kInt32 && faces.shape.size() == 2 && faces.shape[1] == 3 &&
                     shape.size() >= 2 && faces.range.min >= 0 &&
                     faces.range.max < shape[shape.size() - 2],
                 "large_steps.faces: must be [F, 3] indices of the rows of ", Quote(name),
                 ", which has shape ", FormatShape(shape));
}

absl::Status CheckBatch(const MiniBatch& batch, const TensorMap& inputs) {
  BR_RETURN_IF_ERROR(
      Require(batch.tensors.empty() == (batch.size == 0), "give both tensors and a size"));
  std::set<std::string_view> names;
  for (const std::string& name : batch.tensors) {
    BR_ASSIGN_OR_RETURN(const TensorType type, TypeOf(inputs, "tensors", name));
    BR_RETURN_IF_ERROR(
        Require(names.insert(name).second, "tensors: ", Quote(name), " is listed twice"));
    BR_RETURN_IF_ERROR(Require(!type.shape.empty() && type.shape[0] >= batch.size &&
                                   type.shape[0] == inputs.at(batch.tensors[0]).shape()[0],
                               "tensors: ", Quote(name), " has shape ", FormatShape(type.shape),
                               "; all must have one first axis, of at least ", batch.size));
  }
  return absl::OkStatus();
}

}  // namespace

std::vector<int32_t> MiniBatch::Rows(int64_t count, int64_t step) const {
  const int64_t steps_per_pass = count / size;
  const int64_t end = (step % steps_per_pass + 1) * size;
  std::vector<int32_t> rows(count);
  std::iota(rows.begin(), rows.end(), 0);
  for (int64_t i = 0; i < end; ++i) {  // The start of a Fisher-Yates shuffle.
    std::swap(rows[i], rows[i + RandomBits(seed, step / steps_per_pass, i) % (count - i)]);
  }
  return {rows.begin() + (end - size), rows.begin() + end};
}

absl::Status Problem::Check(const TensorMap& inputs) const {
  for (size_t i = 0; i < losses.size(); ++i) {
    BR_RETURN_IF_ERROR(WithContext(absl::StrCat("losses[", i, "]"), CheckWeight(losses[i].weight)));
  }
  BR_RETURN_IF_ERROR(Require(!groups.empty(), "parameters: is empty"));
  std::set<std::string_view> names;
  for (size_t i = 0; i < groups.size(); ++i) {
    absl::Status status = CheckSettings(groups[i]);
    for (const std::string& name : groups[i].tensors) {
      status.Update(CheckParameter(groups[i], name, inputs));
      status.Update(
          Require(names.insert(name).second, "tensors: ", Quote(name), " is listed twice"));
    }
    BR_RETURN_IF_ERROR(WithContext(absl::StrCat("parameters[", i, "]"), status));
  }
  names.insert(batch.tensors.begin(), batch.tensors.end());
  for (const Update& update : updates) {
    BR_ASSIGN_OR_RETURN(const TensorType type, TypeOf(inputs, "updates", update.tensor));
    BR_RETURN_IF_ERROR(
        Require(type.dtype == DType::kFloat32 && names.insert(update.tensor).second,
                "updates: ", Quote(update.tensor),
                " must hold floats, be listed once, and be neither a parameter nor in the batch"));
    BR_RETURN_IF_ERROR(Require(update.every > 0, "updates: every must be positive"));
  }
  return WithContext("batch", CheckBatch(batch, inputs));
}

absl::Status CheckLearningRate(float rate) {
  return Require(rate >= 0 && IsFinite(rate), "learning_rate: must be finite and not negative");
}

absl::Status CheckWeight(float weight) {
  return Require(IsFinite(weight), "weight: must be finite");
}

}  // namespace bitraster
