#include "engine/inputs.h"

#include <set>

#include "core/base/status_macros.h"
#include "core/pieces/host_tensors.h"
#include "core/pipeline/plan.h"
#include "engine/errors.h"

namespace bitraster {
namespace {

std::string Label(const v1::Tensor& message) { return "tensor " + Quote(message.name()); }

absl::StatusOr<Inputs::Input> ResolveOne(const v1::Tensor& message, const std::string& identity,
                                         TensorCache& cache) {
  if (message.dtype() == v1::DATA_TYPE_UNSPECIFIED)
    return absl::InvalidArgumentError("has no dtype");
  Inputs::Input input{
      &message, {FromProto(message.dtype()), {message.shape().begin(), message.shape().end()}}};
  BR_RETURN_IF_ERROR(CheckShape(input.type.shape));
  if (message.digest().empty()) return input;
  if (!message.digest().starts_with("sha256:"))
    return absl::InvalidArgumentError("its digest must start with sha256:");
  if (const std::optional<TensorCache::Entry> entry = cache.Find({identity, message.digest()})) {
    BR_RETURN_IF_ERROR(input.CheckMatches(*entry));
    input.cached = entry->tensor;
  }
  return input;
}

bool HasRowsOfFloats(const TensorType& type) {
  return !HoldsIndices(type.dtype) && !type.shape.empty() && ElementCount(type.shape) > 0;
}

absl::Status CheckOne(Inputs::Input& input) {
  const std::string& digest = input.message->digest();
  if (input.cached.exists() && input.bytes().empty()) return absl::OkStatus();
  if (input.is_missing() && !digest.empty()) {
    return WithReason(
        absl::NotFoundError(
            "the server does not hold its digest: send its data, or use the streaming call"),
        v1::ERROR_REASON_DIGEST_NOT_CACHED);
  }
  BR_ASSIGN_OR_RETURN(input.type, CheckBytes(input.type.dtype, input.type.shape, input.bytes()));
  if (digest.empty() || digest == Digest(input.type.dtype, input.type.shape, input.bytes()))
    return absl::OkStatus();
  return absl::InvalidArgumentError("its digest does not match its data");
}

}  // namespace

absl::Status Inputs::Input::CheckMatches(const TensorCache::Entry& entry) const {
  if (entry.sent_as == type.dtype && entry.tensor.shape() == type.shape) return absl::OkStatus();
  return absl::InvalidArgumentError("its digest belongs to another dtype or shape");
}

absl::StatusOr<Inputs> Inputs::Resolve(const Repeated<v1::Tensor>& tensors, const Call& call,
                                       TensorCache& cache, int64_t memory_limit,
                                       const Placement& placement) {
  Inputs inputs;
  inputs.identity_ = call.identity;
  std::set<std::string_view> names;
  for (const v1::Tensor& message : tensors) {
    if (!names.insert(message.name()).second)
      return absl::InvalidArgumentError(Label(message) + " is given twice");
    absl::StatusOr<Input> input = ResolveOne(message, call.identity, cache);
    if (!input.ok()) return WithContext(Label(message), input.status());
    input->stays_packed =
        input->type.dtype == DType::kUint8 && placement.keep_bytes.contains(message.name());
    if (auto rows = placement.ranks == nullptr
                        ? nullptr
                        : placement.ranks->LazyRows(message.name(), input->type)) {
      if (!HasRowsOfFloats(input->type) || placement.on_device.contains(message.name()))
        return absl::InvalidArgumentError(
            Label(message) +
            ": only targets can be loaded on demand, and not what the fit changes");
      input->cached = Tensor::OnHost(input->device_type(), std::move(rows));
    }
    const int64_t size = input->cached.host_rows() != nullptr ? 0 : input->device_type().size();
    if (!message.digest().empty())
      ++(input->cached.exists() ? inputs.cache_hits_ : inputs.cache_misses_);
    inputs.size_ += size;
    if (!input->cached.exists()) inputs.upload_size_ += size;
    inputs.inputs_.push_back(*std::move(input));
  }
  if (placement.may_stay_on_host)
    BR_RETURN_IF_ERROR(
        inputs.LeaveLargestOnHost(call, memory_limit, cache.capacity(), placement.on_device));
  if (inputs.upload_size_ <= memory_limit) return inputs;
  return absl::ResourceExhaustedError(absl::StrCat("the tensors take ", inputs.upload_size_,
                                                   " bytes, and the device's limit is ",
                                                   memory_limit));
}

// Only a plan tells which tensors have a row for each view, and a job uploads any other whole.
absl::Status Inputs::LeaveLargestOnHost(const Call& call, int64_t memory_limit, int64_t cache_size,
                                        const NameSet& on_device) {
  const auto widened_size = [](const Input& input) {
    return TensorType{.shape = input.type.shape}.size();
  };
  int64_t excess = -memory_limit / 8;
  for (const Input& input : inputs_)
    excess += input.cached.host_rows() == nullptr ? widened_size(input) : 0;
  if (excess <= 0) return absl::OkStatus();
  std::vector<Input*> candidates;
  for (Input& input : inputs_) {
    const bool is_for_cache = !input.message->digest().empty() && size_ <= memory_limit &&
                              widened_size(input) <= cache_size;
    if (!input.cached.exists() && !is_for_cache && HasRowsOfFloats(input.type) &&
        widened_size(input) > memory_limit / 256 &&
        widened_size(input) / input.type.shape[0] <= memory_limit &&
        !on_device.contains(input.message->name()))
      candidates.push_back(&input);
  }
  std::ranges::stable_sort(candidates, std::greater<>(),
                           [&](const Input* input) { return widened_size(*input); });
  for (Input* input : candidates) {
    if (excess <= 0) break;
    excess -= widened_size(*input);
    size_ -= input->device_type().size();
    upload_size_ -= input->device_type().size();
    input->stays_on_host = true;
    const std::string_view data = input->message->data();
    if (std::ssize(data) != input->type.size()) continue;
    input->streamed =
        PartialUpload(input->type.size(), call, nullptr);  // It may outlive the message.
    BR_RETURN_IF_ERROR(input->streamed.Append(data, call));
  }
  return absl::OkStatus();
}

std::vector<Inputs::Input*> Inputs::Missing() {
  std::vector<Input*> missing;
  for (Input& input : inputs_) {
    if (input.is_missing()) missing.push_back(&input);
  }
  return missing;
}

int64_t Inputs::cached_size() const {
  int64_t size = 0;
  for (const Input& input : inputs_) size += input.cached.footprint();
  return size;
}

absl::Status Inputs::Check() {
  for (Input& input : inputs_) {
    if (const absl::Status status = CheckOne(input); !status.ok())
      return WithContext(Label(*input.message), status);
  }
  return absl::OkStatus();
}

TensorMap Inputs::Upload(Device& device, TensorCache& cache) {
  TensorMap tensors;
  for (Input& input : inputs_) {
    if (std::exchange(input.stays_on_host, false)) {
      input.cached = Tensor::OnHost(
          input.device_type(), RowsInMemory(input.type, std::exchange(input.streamed, {}).Keep()));
    }
    Tensor& tensor = tensors[input.message->name()] = input.cached;
    if (tensor.host_rows() != nullptr) continue;
    if (tensor.exists() && input.stays_packed) tensor = Narrow(device, tensor, DType::kUint8);
    if (tensor.exists()) continue;
    tensor = UploadPacked(device, input.type, input.bytes());
    if (!input.stays_packed) tensor = Widen(device, tensor);
    const std::string digest = input.stays_packed ? "" : input.message->digest();
    const bool frees_much = input.streamed.size() > HostBudget::kAllowance;
    if (digest.empty() && !frees_much) continue;
    device
        .Synchronize();  // Other workers or a later job may read it, whatever becomes of this job.
    if (!device.ok()) continue;
    if (!digest.empty()) cache.Insert({identity_, digest}, {input.type.dtype, tensor});
    if (!frees_much) continue;
    input.cached = tensor;
    input.streamed = {};
    upload_size_ -= tensor.type().size();
  }
  return tensors;
}

}  // namespace bitraster
