#include "engine/inputs.h"

#include <set>

#include "core/base/status_macros.h"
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

absl::StatusOr<Inputs> Inputs::Resolve(const Repeated<v1::Tensor>& tensors,
                                       const std::string& identity, TensorCache& cache,
                                       int64_t max_size, const NameSet& keep_bytes) {
  Inputs inputs;
  inputs.identity_ = identity;
  std::set<std::string_view> names;
  for (const v1::Tensor& message : tensors) {
    if (!names.insert(message.name()).second)
      return absl::InvalidArgumentError(Label(message) + " is given twice");
    absl::StatusOr<Input> input = ResolveOne(message, identity, cache);
    if (!input.ok()) return WithContext(Label(message), input.status());
    input->stays_packed = input->type.dtype == DType::kUint8 && keep_bytes.contains(message.name());
    const int64_t size =
        ElementCount(input->type.shape) * (input->stays_packed ? 1 : int64_t{sizeof(float)});
    if (!message.digest().empty())
      ++(input->cached.exists() ? inputs.cache_hits_ : inputs.cache_misses_);
    inputs.size_ += size;
    if (!input->cached.exists()) inputs.upload_size_ += size;
    inputs.inputs_.push_back(*std::move(input));
  }
  if (inputs.upload_size_ <= max_size) return inputs;
  return absl::ResourceExhaustedError(absl::StrCat("the tensors take ", inputs.upload_size_,
                                                   " bytes, and the device's limit is ", max_size));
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
    Tensor& tensor = tensors[input.message->name()] = input.cached;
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
