#include <cuda_fp16.h>

#include "absl/strings/str_cat.h"
#include "core/device/parallel.h"
#include "core/device/transfer.h"
#include "core/numerics/hash.h"

namespace bitraster {
namespace {

template <typename T>
T LoadUnaligned(std::string_view bytes, int64_t index) {
  T value;
  memcpy(&value, &bytes[index * sizeof(T)], sizeof(T));
  return value;
}

// All of these bits are set in a NaN or an Inf. Other dtypes have no such value.
constexpr uint32_t NonFiniteMask(DType dtype) {
  return dtype == DType::kFloat32 ? 0x7f800000u : (dtype == DType::kFloat16 ? 0x7c00u : ~0u);
}

template <typename Bits>
int64_t FindNonFinite(std::string_view bytes, Bits mask) {
  const auto count = static_cast<int64_t>(bytes.size() / sizeof(Bits));
  Bits largest = 0;  // A loop without an early exit vectorises.
  for (int64_t i = 0; i < count; ++i)
    largest = Max<Bits>(largest, LoadUnaligned<Bits>(bytes, i) & mask);
  if (largest != mask) return -1;
  int64_t first = 0;
  while ((LoadUnaligned<Bits>(bytes, first) & mask) != mask) ++first;
  return first;
}

// A team of one warp's width takes kElementsPerTeam elements, its lanes side by side.
constexpr int kElementsPerTeam = 512;

template <typename Bits>
struct InspectKernel {
  const Bits* elements;
  int64_t count;
  uint32_t non_finite_mask;
  bool is_float;
  InspectionTotals* totals;

  BR_HD void operator()(int64_t thread) const {
    const int64_t first = thread / kWarpSize * kElementsPerTeam;
    const int64_t end = Min(first + kElementsPerTeam, count);
    uint64_t shares = 0;
    uint32_t inverted_least = 0, greatest = 0;
    for (int64_t i = first + thread % kWarpSize; i < end; i += kWarpSize) {
      const uint32_t bits = elements[i];
      shares += FingerprintShare(i, bits);
      inverted_least = Max(inverted_least, ~bits ^ kSignBit);
      greatest = Max(greatest, bits ^ kSignBit);
      if (is_float && (bits & non_finite_mask) == non_finite_mask) {
        AtomicMax(&totals->inverted_first_non_finite, ~static_cast<uint64_t>(i));
      }
    }
    if (CombineInWarp(0, shares, std::plus<>())) AtomicAdd(&totals->shares, shares);
    if (is_float) return;
    if (inverted_least > AtomicLoad(&totals->inverted_least))
      AtomicMax(&totals->inverted_least, inverted_least);
    if (greatest > AtomicLoad(&totals->greatest)) AtomicMax(&totals->greatest, greatest);
  }
};

template <typename Bits>
void QueueInspectionOf(Device& device, const Tensor& tensor, InspectionTotals* totals) {
  const DType dtype = tensor.type().dtype;
  const int64_t threads = DivideRoundingUp<int64_t>(tensor.count(), kElementsPerTeam) * kWarpSize;
  ParallelFor(device, "fingerprint", threads,
              InspectKernel<Bits>{tensor.data<Bits>(), tensor.count(), NonFiniteMask(dtype),
                                  dtype != DType::kInt32, totals},
              kElementsPerTeam / kWarpSize);
}

}  // namespace

absl::Status NonFiniteError(const Shape& shape, int64_t element) {
  return absl::InvalidArgumentError(
      absl::StrCat("element ", FormatElement(shape, element), " is NaN or infinite"));
}

absl::StatusOr<TensorType> CheckBytes(DType dtype, const Shape& shape, std::string_view bytes) {
  if (absl::Status status = CheckShape(shape); !status.ok()) return status;
  TensorType type{.dtype = dtype, .shape = shape};
  if (std::ssize(bytes) != type.size()) {
    return absl::InvalidArgumentError(absl::StrCat("has ", bytes.size(), " bytes, but ",
                                                   DTypeName(dtype), " of shape ",
                                                   FormatShape(shape), " takes ", type.size()));
  }
  int64_t non_finite = -1;
  if (dtype == DType::kFloat32) non_finite = FindNonFinite<uint32_t>(bytes, NonFiniteMask(dtype));
  if (dtype == DType::kFloat16) non_finite = FindNonFinite<uint16_t>(bytes, NonFiniteMask(dtype));
  if (non_finite >= 0) return NonFiniteError(shape, non_finite);
  if (dtype == DType::kInt32) {
    for (int64_t i = 0, count = ElementCount(shape); i < count; ++i) {
      const auto value = LoadUnaligned<int32_t>(bytes, i);
      type.range = {Min(type.range.min, value), Max(type.range.max, value)};
    }
  }
  return type;
}

Tensor UploadTensor(Device& device, const TensorType& type, std::string_view bytes) {
  Tensor packed(device, type);
  device.Upload(packed.data<void>(), bytes.data(), std::ssize(bytes));
  if (type.dtype == DType::kFloat32 || type.dtype == DType::kInt32) return packed;

  Tensor wide(device, {.shape = type.shape});
  float* to = wide.data<float>();
  const bool is_half = type.dtype == DType::kFloat16;
  const __half* halves = packed.data<__half>();
  const uint8_t* levels = packed.data<uint8_t>();
  ParallelFor(device, "widen", wide.count(), [=] BR_LAMBDA(int64_t i) {
    to[i] = is_half ? __half2float(halves[i]) : ToFloat(levels[i]) / 255.0f;
  });
  return wide;
}

std::string DownloadTensor(Device& device, const Tensor& tensor) {
  std::string bytes(tensor.type().size(), '\0');
  device.Download(bytes.data(), tensor.data<void>(), std::ssize(bytes));
  return bytes;
}

Tensor Narrow(Device& device, const Tensor& tensor, DType dtype) {
  if (dtype == tensor.type().dtype) return tensor;
  Tensor narrow(device, {.dtype = dtype, .shape = tensor.shape()});
  const float* from = tensor.data<float>();
  __half* halves = narrow.data<__half>();
  uint8_t* levels = narrow.data<uint8_t>();
  ParallelFor(device, "narrow", tensor.count(), [=] BR_LAMBDA(int64_t i) {
    if (dtype == DType::kFloat16) {
      halves[i] = __float2half_rn(from[i]);
    } else {
      levels[i] = static_cast<uint8_t>(RoundHalfEven(Clamp(from[i], 0.0f, 1.0f) * 255.0f));
    }
  });
  return narrow;
}

Inspection InspectionTotals::Finish(const TensorType& type) const {
  uint64_t hash = Chain(shares, static_cast<uint64_t>(type.dtype));
  for (const int64_t size : type.shape) hash = Chain(hash, size);
  return {hash,
          static_cast<int64_t>(~inverted_first_non_finite),
          {static_cast<int32_t>(~inverted_least ^ kSignBit),
           static_cast<int32_t>(greatest ^ kSignBit)}};
}

void QueueInspection(Device& device, const Tensor& tensor, InspectionTotals* totals) {
  const int64_t size = ElementSize(tensor.type().dtype);
  if (size == 4) QueueInspectionOf<uint32_t>(device, tensor, totals);
  if (size == 2) QueueInspectionOf<uint16_t>(device, tensor, totals);
  if (size == 1) QueueInspectionOf<uint8_t>(device, tensor, totals);
}

std::vector<Inspection> Inspect(Device& device, const std::vector<Tensor>& tensors) {
  const int64_t count = std::ssize(tensors);
  if (count == 0) return {};
  const auto on_device = device.AllocateFilled<InspectionTotals>(count);
  for (int64_t i = 0; i < count && device.ok(); ++i)
    QueueInspection(device, tensors[i], on_device.get() + i);
  const std::vector<InspectionTotals> totals = device.DownloadVector(on_device.get(), count);
  std::vector<Inspection> inspections(count);
  for (int64_t i = 0; i < count; ++i) inspections[i] = totals[i].Finish(tensors[i].type());
  return inspections;
}

std::string FormatFingerprint(uint64_t fingerprint) {
  return absl::StrCat(absl::Hex(fingerprint, absl::kZeroPad16));
}

}  // namespace bitraster
