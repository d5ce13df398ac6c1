#include "engine/downloads.h"

#include "core/base/status_macros.h"
#include "core/pipeline/plan.h"
#include "core/pipeline/report.h"
#include "engine/errors.h"
#include "engine/message_stream.h"

namespace bitraster {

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

absl::StatusOr<std::string> Downloads::Deliver(Device& device, std::string_view what,
                                               const Repeated<v1::OutputRequest>& requests,
                                               const TensorMap& tensors,
                                               Repeated<v1::Result>& results) {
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
    if (found == tensors.end()) continue;
    const DType own = found->second.type().dtype;
    const DType dtype =
        request.dtype() == v1::DATA_TYPE_UNSPECIFIED ? own : FromProto(request.dtype());
    if (dtype != own && (HoldsIndices(dtype) || HoldsIndices(own))) {
      return absl::InvalidArgumentError(absl::StrCat(what, " ", Quote(request.name()), " is ",
                                                     DTypeName(own), ", and cannot be sent as ",
                                                     DTypeName(dtype)));
    }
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
  BR_ASSIGN_OR_RETURN(const uint64_t fingerprint, Fingerprint(device, what, deliveries));
  BR_RETURN_IF_ERROR(MakeRoom(size));

  for (size_t i = 0; i < deliveries.size(); ++i) {
    const Tensor& tensor = deliveries[i].tensor;
    v1::Result& result = *results.Add();
    result.set_name(deliveries[i].name);
    result.set_dtype(ToProto(tensor.type().dtype));
    result.mutable_shape()->Assign(tensor.shape().begin(), tensor.shape().end());
    result.set_fingerprint(FormatFingerprint(deliveries[i].fingerprint));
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
