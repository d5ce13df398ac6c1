#include "engine/downloads.h"

#include "core/base/status_macros.h"
#include "core/numerics/hash.h"
#include "core/pieces/host_tensors.h"
#include "core/pipeline/plan.h"
#include "core/pipeline/report.h"
#include "engine/errors.h"
#include "engine/message_stream.h"

namespace bitraster {
namespace {

// The word for a result in messages.
std::string_view WordFor(bool is_gradient) { return is_gradient ? "the gradient of" : "output"; }

absl::StatusOr<DType> SentDType(std::string_view what, const v1::OutputRequest& request,
                                DType own) {
  const DType dtype =
      request.dtype() == v1::DATA_TYPE_UNSPECIFIED ? own : FromProto(request.dtype());
  if (dtype == own || !(HoldsIndices(dtype) || HoldsIndices(own))) return dtype;
  return absl::InvalidArgumentError(absl::StrCat(what, " ", Quote(request.name()), " is ",
                                                 DTypeName(own), ", and cannot be sent as ",
                                                 DTypeName(dtype)));
}

void DescribeResult(const std::string& name, const TensorType& type, uint64_t fingerprint,
                    v1::Result& result) {
  result.set_name(name);
  result.set_dtype(ToProto(type.dtype));
  result.mutable_shape()->Assign(type.shape.begin(), type.shape.end());
  result.set_fingerprint(FormatFingerprint(fingerprint));
}

}  // namespace

absl::Status CheckUnarySize(int64_t size) {
  if (size <= kMaxMessageSize) return absl::OkStatus();
  return WithReason(absl::ResourceExhaustedError(
                        absl::StrCat("the results take ", size, " bytes, over the limit of ",
                                     kMaxMessageSize, " for a unary call: use the streaming call")),
                    v1::ERROR_REASON_RESPONSE_TOO_LARGE);
}

absl::Status Downloads::Collect(absl::FunctionRef<absl::Status()> run) {
  while (true) {
    absl::Status status = run();
    const int64_t wanted = std::exchange(wanted_claim_, 0);
    if (wanted == 0 || !IsBusy(status)) return status;
    Restart();
    claim_.Release();
    BR_RETURN_IF_ERROR(claim_.Resize(wanted, call_));
  }
}

void Downloads::Restart() {
  size_ = wanted_claim_ = 0;
  chunked_.clear();
  assemblies_.clear();
}

absl::Status Downloads::MakeRoom(int64_t size) {
  size_ += size;
  if (form_ == Form::kInMessage) BR_RETURN_IF_ERROR(CheckUnarySize(size_));
  const int64_t needed = form_ == Form::kInMessage ? 2 * size_ : size_;  // Serializing copies them.
  if (needed <= claim_.size()) return absl::OkStatus();
  absl::Status status = claim_.TryResize(needed);
  if (!status.ok()) wanted_claim_ = needed;
  return status;
}

absl::Status Downloads::Expect(bool is_gradient, const Repeated<v1::OutputRequest>& requests,
                               const std::string& name, const TensorType& whole) {
  std::map<v1::DataType, std::pair<TensorType, bool>> wanted;  // With whether its data is.
  for (const v1::OutputRequest& request : requests) {
    if (request.name() != name) continue;
    BR_ASSIGN_OR_RETURN(const DType dtype, SentDType(WordFor(is_gradient), request, whole.dtype));
    auto& [type, has_data] = wanted[request.dtype()];
    type = {dtype, whole.shape};
    if (!request.fingerprint_only() &&
        (!std::exchange(has_data, true) || form_ == Form::kInMessage))
      BR_RETURN_IF_ERROR(MakeRoom(type.size()));
  }
  for (const auto& [dtype, result] : wanted)
    assemblies_[{is_gradient, name}].try_emplace(dtype, result.first, result.second);
  return absl::OkStatus();
}

void Downloads::Take(Device& device, bool is_gradient, const std::string& name, int64_t first,
                     const Tensor& rows) {
  for (auto& [dtype, assembly] : assemblies_.at({is_gradient, name}))
    assembly.Take(device, first, rows);
}

absl::Status Downloads::AssembleFromHost(Device& device, bool are_gradients,
                                         const Repeated<v1::OutputRequest>& requests,
                                         const TensorMap& tensors) {
  for (const auto& [name, tensor] : tensors) {
    if (tensor.host_rows() == nullptr) continue;
    BR_RETURN_IF_ERROR(Expect(are_gradients, requests, name, {.shape = tensor.shape()}));
    if (!assemblies_.contains({are_gradients, name})) continue;
    ForEachSlab(device, tensor, 0, tensor.shape()[0], [&](int64_t first, const Tensor& rows) {
      Take(device, are_gradients, name, first, Widen(device, rows));
    });
  }
  return device.status();
}

absl::StatusOr<uint64_t> Downloads::DeliverAssembly(std::string_view what,
                                                    const v1::OutputRequest& request,
                                                    const Assembly& assembly, v1::Result& result) {
  BR_ASSIGN_OR_RETURN(const uint64_t fingerprint, assembly.Finish(what, request.name()));
  DescribeResult(request.name(), assembly.type(), fingerprint, result);
  if (request.fingerprint_only()) return fingerprint;
  if (form_ == Form::kInMessage) {
    result.set_data(assembly.bytes().view);
  } else {
    chunked_.push_back(assembly.bytes());
  }
  return fingerprint;
}

absl::StatusOr<std::string> Downloads::Deliver(Device& device, bool are_gradients,
                                               const Repeated<v1::OutputRequest>& requests,
                                               const TensorMap& tensors,
                                               Repeated<v1::Result>& results) {
  const std::string_view what = WordFor(are_gradients);
  BR_RETURN_IF_ERROR(AssembleFromHost(device, are_gradients, requests, tensors));
  // A tensor that is named many times is narrowed once, and in chunks it is downloaded once.
  struct Source {
    Tensor tensor;
    bool is_sent = false;
    HostBytes bytes;
  };
  std::map<std::pair<std::string_view, DType>, Source> sources;
  std::vector<Delivery> deliveries;
  std::vector<Delivery> clamped;  // Clamping to uint8 would hide an overflow.
  std::vector<Source*> sent;      // For each delivery; null if it has no data.
  int64_t size = 0;
  for (const v1::OutputRequest& request : requests) {
    const auto found = tensors.find(request.name());
    if (found == tensors.end() || found->second.host_rows() != nullptr) continue;
    BR_ASSIGN_OR_RETURN(const DType dtype, SentDType(what, request, found->second.type().dtype));
    Source& source = sources[{request.name(), dtype}];
    if (!source.tensor.exists()) {
      if (dtype == DType::kUint8) clamped.push_back({request.name(), found->second});
      source.tensor = Narrow(device, found->second, dtype);
    }
    deliveries.push_back({request.name(), source.tensor});
    sent.push_back(request.fingerprint_only() ? nullptr : &source);
    if (!request.fingerprint_only() &&
        (!std::exchange(source.is_sent, true) || form_ == Form::kInMessage))
      size += source.tensor.type().size();
  }
  // Small results arrive with their fingerprints, and need no wait of their own.
  constexpr int64_t kMaxEarlySize = 48 << 10;
  std::vector<Device::Readback> early(deliveries.size());
  for (size_t i = 0; i < sent.size() && form_ == Form::kInMessage && size <= kMaxEarlySize; ++i) {
    const Tensor& tensor = deliveries[i].tensor;
    if (sent[i] != nullptr)
      early[i] = device.StartDownload(tensor.data<void>(), tensor.type().size());
  }
  BR_RETURN_IF_ERROR(CheckFinite(device, what, clamped));
  BR_RETURN_IF_ERROR(Fingerprint(device, what, deliveries));
  BR_RETURN_IF_ERROR(MakeRoom(size));

  uint64_t fingerprint = 0;
  size_t next = 0;
  for (const v1::OutputRequest& request : requests) {
    if (const auto found = assemblies_.find({are_gradients, request.name()});
        found != assemblies_.end()) {
      BR_ASSIGN_OR_RETURN(
          const uint64_t own,
          DeliverAssembly(what, request, found->second.at(request.dtype()), *results.Add()));
      fingerprint = Chain(fingerprint, own);
      continue;
    }
    if (!tensors.contains(request.name())) continue;
    const size_t i = next++;
    const Tensor& tensor = deliveries[i].tensor;
    v1::Result& result = *results.Add();
    DescribeResult(request.name(), tensor.type(), deliveries[i].fingerprint, result);
    fingerprint = Chain(fingerprint, deliveries[i].fingerprint);
    if (sent[i] == nullptr) continue;
    if (early[i]) {
      result.mutable_data()->resize(tensor.type().size());
      early[i](result.mutable_data()->data());
      continue;
    }
    if (form_ == Form::kInMessage) {
      result.set_data(DownloadToString(device, tensor));
      continue;
    }
    if (sent[i]->bytes.owner == nullptr) sent[i]->bytes = DownloadTensor(device, tensor);
    chunked_.push_back(sent[i]->bytes);
  }
  return FormatFingerprint(fingerprint);
}

}  // namespace bitraster
