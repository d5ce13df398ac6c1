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

absl::Status CheckStrategy(const Densification& d, int64_t count, const TensorMap& inputs) {
  using enum Densification::Strategy;
  BR_RETURN_IF_ERROR(Require(d.strategy != kNone, "strategy: is required"));
  if (d.strategy == kMcmc) {
    BR_RETURN_IF_ERROR(Require(d.growth >= 0 && d.growth <= 1, "growth: must lie in [0, 1]"));
    return Require(d.noise >= 0 && IsFinite(d.noise), "noise: must be finite and not negative");
  }
  BR_ASSIGN_OR_RETURN(const TensorType probe, TypeOf(inputs, "probe", d.probe));
  BR_RETURN_IF_ERROR(Require(probe.dtype == DType::kFloat32 && probe.shape.size() == 3 &&
                                 probe.shape[1] == count && probe.shape[2] == 2,
                             "probe: has shape ", FormatShape(probe.shape), "; expected [B, ",
                             count, ", 2] floats"));
  BR_RETURN_IF_ERROR(Require(d.height > 0 && d.width > 0, "height and width: are required"));
  BR_RETURN_IF_ERROR(Require(d.threshold >= 0, "threshold: must not be negative"));
  BR_RETURN_IF_ERROR(Require(d.split_scale > 0, "split_scale: must be positive"));
  return Require(d.max_scale >= 0, "max_scale: must not be negative");
}

// `taken` has the inputs that the mini-batch or the updates change.
absl::Status CheckDensification(const Densification& d, const TensorMap& inputs,
                                const std::set<std::string_view>& parameters,
                                std::set<std::string> taken) {
  constexpr int64_t kMaxCount = 1 << 29;
  BR_ASSIGN_OR_RETURN(const TensorType means, TypeOf(inputs, "means", d.means));
  const int64_t count = means.shape.empty() ? 0 : means.shape[0];
  const auto check = [&](const char* field, const std::string& name, const Shape& shape) {
    return Require(parameters.contains(name) && inputs.at(name).shape() == shape, field, ": ",
                   Quote(name), " must be a parameter of shape ", FormatShape(shape));
  };
  BR_RETURN_IF_ERROR(check("means", d.means, {count, 3}));
  BR_RETURN_IF_ERROR(check("rotations", d.rotations, {count, 4}));
  BR_RETURN_IF_ERROR(check("log_scales", d.log_scales, {count, 3}));
  BR_RETURN_IF_ERROR(check("logit_opacities", d.logit_opacities, {count}));
  for (const std::string& name : d.others) {
    BR_ASSIGN_OR_RETURN(const TensorType type, TypeOf(inputs, "others", name));
    BR_RETURN_IF_ERROR(
        Require(type.dtype == DType::kFloat32 && !type.shape.empty() && type.shape[0] == count,
                "others: ", Quote(name), " must hold ", count, " rows of floats"));
  }
  std::vector<std::string> resized = d.Tensors();
  if (d.strategy == Densification::Strategy::kCloneAndSplit) resized.push_back(d.probe);
  for (const std::string& name : resized) {
    BR_RETURN_IF_ERROR(Require(taken.insert(name).second, Quote(name),
                               " must be listed once, and not be in the batch or the updates"));
  }
  BR_RETURN_IF_ERROR(Require(!parameters.contains(d.probe), "probe: must not be a parameter"));
  BR_RETURN_IF_ERROR(Require(d.every > 0, "every: must be positive"));
  BR_RETURN_IF_ERROR(Require(d.stop > 0, "stop: is required"));
  BR_RETURN_IF_ERROR(Require(d.max_count >= 1 && d.max_count <= kMaxCount,
                             "max_count: must lie in [1, ", kMaxCount, "]"));
  BR_RETURN_IF_ERROR(
      Require(d.min_opacity > 0 && d.min_opacity < 0.5f, "min_opacity: must lie in (0, 0.5)"));
  return CheckStrategy(d, count, inputs);
}

}  // namespace

std::vector<std::string> Densification::Tensors() const {
  std::vector<std::string> names{means, rotations, log_scales, logit_opacities};
  names.insert(names.end(), others.begin(), others.end());
  return names;
}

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
  if (densification) {
    std::set<std::string> taken(batch.tensors.begin(), batch.tensors.end());
    for (const Update& update : updates) taken.insert(update.tensor);
    BR_RETURN_IF_ERROR(
        WithContext("densification", CheckDensification(*densification, inputs, names, taken)));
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
