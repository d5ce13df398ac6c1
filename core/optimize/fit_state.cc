#include "core/optimize/fit_state.h"

#include <cstring>

#include "absl/strings/escaping.h"
#include "core/base/status_macros.h"
#include "core/pipeline/plan.h"
#include "core/pipeline/transfer.h"

namespace bitraster {
namespace {

constexpr std::string_view kProblemPrefix = "problem/";
constexpr std::string_view kShapePrefix = "shape/";
constexpr const char* kStatistics = "statistics";

// Calls visit(entry name, tensor) and visit(entry name, numbers) for all that a checkpoint holds.
template <typename State, typename Visit>
void ForEachEntry(State& state, const Visit& visit) {
  visit("learning_rates", state.learning_rates);
  visit("weights", state.weights);
  for (auto& [name, moments] : state.moments) {
    visit("value/" + name, state.tensors.at(name));
    visit("first_moment/" + name, moments.first);
    if (moments.second.exists()) visit("second_moment/" + name, moments.second);
  }
  for (const std::string& name : state.replaced) visit("value/" + name, state.tensors.at(name));
  if (state.statistics.exists()) visit(kStatistics, state.statistics);
}

std::string ToBytes(Device& device, const Tensor& tensor) {
  return DownloadToString(device, tensor);
}

std::string ToBytes(Device& /*device*/, const std::vector<float>& numbers) {
  return {reinterpret_cast<const char*>(numbers.data()), numbers.size() * sizeof(float)};
}

absl::Status FromBytes(Device& device, const std::string& bytes, Tensor& tensor) {
  BR_ASSIGN_OR_RETURN(const TensorType type,
                      CheckBytes(tensor.type().dtype, tensor.shape(), bytes));
  tensor = UploadTensor(device, type, bytes);
  return absl::OkStatus();
}

absl::Status FromBytes(Device& /*device*/, const std::string& bytes, std::vector<float>& numbers) {
  BR_RETURN_IF_ERROR(CheckBytes(DType::kFloat32, {std::ssize(numbers)}, bytes).status());
  bytes.copy(reinterpret_cast<char*>(numbers.data()), bytes.size());
  return absl::OkStatus();
}

// Gives a tensor and its moments the shape in `bytes`, and no memory yet.
absl::Status RestoreShape(const std::string& name, const std::string& bytes, FitState& state) {
  const TensorType old = state.tensors.at(name).type();
  Shape shape(old.shape.size());
  if (bytes.size() != shape.size() * sizeof(int64_t))
    return absl::InvalidArgumentError(absl::StrCat("expected ", shape.size(), " sizes"));
  bytes.copy(reinterpret_cast<char*>(shape.data()), bytes.size());
  if (const absl::Status fits = CheckShape(shape); !fits.ok())
    return absl::InvalidArgumentError(fits.message());
  const Tensor blank({old.dtype, shape}, nullptr);
  state.Resize(name, blank);
  if (const auto moments = state.moments.find(name); moments != state.moments.end())
    moments->second = {blank, moments->second.second.exists() ? blank : Tensor()};
  return absl::OkStatus();
}

absl::Status CheckIdentity(const ProblemIdentity& identity, const Checkpoint& checkpoint) {
  for (const auto& [part, digest] : identity) {
    const auto found = checkpoint.entries.find(absl::StrCat(kProblemPrefix, part));
    if (found != checkpoint.entries.end() && found->second == digest) continue;
    return absl::InvalidArgumentError(
        absl::StrCat("the checkpoint is mismatched: it is from a problem that differs in its ",
                     absl::CHexEscape(part)));
  }
  return absl::OkStatus();
}

}  // namespace

void FitState::Resize(const std::string& name, Tensor value) {
  tensors.at(name) = std::move(value);
  resized.insert(name);
  if (!moments.contains(name)) replaced.insert(name);
}

int64_t FitState::changing_size() const {
  int64_t size = 0;
  ForEachEntry(*this, [&](const std::string& /*name*/, const auto& held) {
    if constexpr (requires { held.type(); }) size += held.type().size();
  });
  return size;
}

int64_t FitState::held_size() const {
  int64_t size = changing_size() + statistics.footprint();
  for (const auto& [name, tensor] : tensors) size += tensor.footprint();
  for (const auto& [name, own] : moments) size += own.first.footprint() + own.second.footprint();
  return size;
}

Checkpoint FitState::Save(Device& device, const ProblemIdentity& identity) const {
  Checkpoint checkpoint{.step = step, .format = resized.empty() && !statistics.exists() ? 1u : 2u};
  for (const std::string& name : resized) {
    const Shape& shape = tensors.at(name).shape();
    checkpoint.entries[absl::StrCat(kShapePrefix, name)] = {
        reinterpret_cast<const char*>(shape.data()), shape.size() * sizeof(int64_t)};
  }
  for (const auto& [part, digest] : identity)
    checkpoint.entries[absl::StrCat(kProblemPrefix, part)] = digest;
  ForEachEntry(*this, [&](const std::string& name, const auto& held) {
    checkpoint.entries[name] = ToBytes(device, held);
  });
  return checkpoint;
}

absl::StatusOr<FitState> FitState::Restored(Device& device, const ProblemIdentity& identity,
                                            const Checkpoint& checkpoint) const {
  BR_RETURN_IF_ERROR(CheckIdentity(identity, checkpoint));
  FitState state = *this;
  state.step = checkpoint.step;
  for (const auto& [name, tensor] : tensors) {
    const bool replaceable = tensor.type().dtype == DType::kFloat32 && !moments.contains(name);
    if (replaceable && checkpoint.entries.contains("value/" + name)) state.replaced.insert(name);
    const auto shape = checkpoint.entries.find(absl::StrCat(kShapePrefix, name));
    if (shape == checkpoint.entries.end()) continue;
    BR_RETURN_IF_ERROR(WithContext("the checkpoint is damaged: entry " + Quote(shape->first),
                                   RestoreShape(name, shape->second, state)));
  }
  if (const auto sums = checkpoint.entries.find(kStatistics); sums != checkpoint.entries.end()) {
    const int64_t rows = std::ssize(sums->second) / int64_t{2 * sizeof(float)};
    state.statistics = Tensor({.shape = {rows, 2}}, nullptr);
  }
  absl::Status status;
  ForEachEntry(state, [&](const std::string& name, auto& held) {
    const auto found = checkpoint.entries.find(name);
    status.Update(WithContext("the checkpoint is damaged: entry " + Quote(name),
                              found == checkpoint.entries.end()
                                  ? absl::InvalidArgumentError("is missing")
                                  : FromBytes(device, found->second, held)));
  });
  BR_RETURN_IF_ERROR(status);
  BR_RETURN_IF_ERROR(device.status());
  return state;
}

}  // namespace bitraster
