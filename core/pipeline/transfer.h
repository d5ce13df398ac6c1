// Tensors entering and leaving a device: validation, conversion and fingerprints.

#ifndef CORE_PIPELINE_TRANSFER_H_
#define CORE_PIPELINE_TRANSFER_H_

#include <string>
#include <string_view>
#include <vector>

#include "core/device/tensor.h"

namespace bitraster {

// Checks little-endian `bytes` against a dtype and a shape, on the host, and finds the range of
// any indices. NaN and Inf are INVALID_ARGUMENT, naming the element.
absl::StatusOr<TensorType> CheckBytes(DType dtype, const Shape& shape, std::string_view bytes);

absl::Status NonFiniteError(const Shape& shape, int64_t element);

// Uploads checked bytes. float16 becomes float32, uint8 becomes float32 in [0, 1], and indices
// become int32.
Tensor UploadTensor(Device& device, const TensorType& type, std::string_view bytes);

// The two parts of that. Widen leaves float32 and int32 as they are.
Tensor UploadPacked(Device& device, const TensorType& type, std::string_view bytes);
Tensor Widen(Device& device, const Tensor& packed);

// For small tensors, and for bytes that must end up in a string.
std::string DownloadToString(Device& device, const Tensor& tensor);

struct HostBytes {
  std::string_view view;
  std::shared_ptr<const void> owner;
};

// Uninitialised, from AllocateOnHost. Like `new`, it throws if there is no room.
Buffer<char> AllocateHostBytes(int64_t size);

// For large tensors: a GPU writes pinned memory several times as fast as a string.
HostBytes DownloadTensor(Device& device, const Tensor& tensor);

// float32 to float16 (to nearest even), or to uint8 (clamped to [0, 1], times 255, rounded).
Tensor Narrow(Device& device, const Tensor& tensor, DType dtype);

struct Inspection {
  uint64_t fingerprint = 0;       // Of the dtype, the shape and every bit.
  int64_t first_non_finite = -1;  // The flat index of the first NaN or Inf, or -1.
  IndexRange range;               // Of an int32 tensor.
};

// What the device adds up for one inspection. It starts as zeros.
struct InspectionTotals {
  uint64_t shares;
  uint64_t inverted_first_non_finite;
  // Of the indices, with their sign bits turned so that they order as unsigned numbers.
  uint32_t inverted_least;
  uint32_t greatest;

  // For a tensor that is inspected in parts.
  void Add(const InspectionTotals& part);
  Inspection Finish(const TensorType& type) const;
};

// kValidity is quicker, and leaves the fingerprint of a float tensor meaningless.
enum class InspectionKind : uint8_t { kFingerprint, kValidity };

void QueueInspection(Device& device, const Tensor& tensor, InspectionTotals* totals,
                     InspectionKind kind = InspectionKind::kFingerprint, int64_t first = 0);

// Of the part of a tensor that starts at its element `first`. Waits for the device.
InspectionTotals InspectPart(Device& device, const Tensor& part, int64_t first);

// Up to `capacity` inspections, among other work, with one wait for them all.
class Inspector {
 public:
  Inspector(Device& device, int64_t capacity);

  void Queue(const Tensor& tensor, InspectionKind kind);
  // Lets Finish wait for the inspections alone, and not for what is queued after this.
  void StartReading();
  // In the order of queueing. Waits for the device.
  std::vector<Inspection> Finish();

 private:
  Device& device_;
  Buffer<InspectionTotals> totals_;
  std::vector<TensorType> types_;
  Device::Readback readback_;
};

// Waits for the device.
std::vector<Inspection> Inspect(Device& device, const std::vector<Tensor>& tensors);

// Sixteen hexadecimal digits.
std::string FormatFingerprint(uint64_t fingerprint);

}  // namespace bitraster

#endif  // CORE_PIPELINE_TRANSFER_H_
