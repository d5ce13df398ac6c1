#include <cuda_fp16.h>

#include <utility>

#include "absl/strings/str_cat.h"
#include "core/numerics/hash.h"
#include "core/parallel/loops.h"
#include "core/pipeline/transfer.h"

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

template <typename Index>
IndexRange FindRange(std::string_view bytes) {
  IndexRange range;
  for (int64_t i = 0, count = static_cast<int64_t>(bytes.size() / sizeof(Index)); i < count; ++i) {
    const int32_t value = LoadUnaligned<Index>(bytes, i);
    range = {Min(range.min, value), Max(range.max, value)};
  }
  return range;
}

// A team is a warp, or one thread of a CPU. Each of its lanes takes `batches` of kLoadsInFlight
// elements.
template <typename Bits, InspectionKind kInspectionKind, bool kIsFloat>
struct InspectKernel {
  static constexpr int kLoadsInFlight = 16;

  const Bits* elements;
  uint32_t count;
  uint32_t offset;  // Of the first element, within the whole tensor.
  int batches;
  uint32_t non_finite_mask;
  InspectionTotals* totals;

  BR_HD void operator()(int64_t thread) const {
    constexpr int kLanes = Lane::count();
    constexpr int kBatchSize = kLoadsInFlight * kLanes;
    uint64_t shares = 0;
    uint32_t inverted_least = 0, greatest = 0;
    const auto take = [&](uint32_t i, uint32_t bits) {
      if constexpr (kInspectionKind == InspectionKind::kFingerprint)
        shares += FingerprintShare(offset + i, bits);
      if constexpr (!kIsFloat) inverted_least = Max(inverted_least, ~bits ^ kSignBit);
      greatest = Max(greatest, kIsFloat ? bits & non_finite_mask : bits ^ kSignBit);
    };
    const auto start = static_cast<uint32_t>(thread / kLanes * batches * kBatchSize);
    const uint32_t first = start + static_cast<uint32_t>(thread % kLanes);
    const uint32_t end = Min<uint32_t>(start + batches * kBatchSize, count);
    uint32_t i = first;
    // A CPU takes all in the plain loop after this one, which its compiler vectorises.
    for (; kLanes > 1 && i + kBatchSize - kLanes < end; i += kBatchSize) {
      uint32_t batch[kLoadsInFlight];
      BR_UNROLL
      for (int k = 0; k < kLoadsInFlight; ++k) batch[k] = (elements + i)[k * kLanes];
      BR_UNROLL
      for (int k = 0; k < kLoadsInFlight; ++k) take(i + k * kLanes, batch[k]);
    }
    for (; i < end; i += kLanes) take(i, elements[i]);

    if constexpr (kInspectionKind == InspectionKind::kFingerprint) {
      if (CombineInWarp(0, shares, std::plus<>())) AtomicAdd(&totals->shares, shares);
    }
    if constexpr (kIsFloat) {
      if (greatest != non_finite_mask) return;
      for (i = first; (elements[i] & non_finite_mask) != non_finite_mask && i + kLanes < end;)
        i += kLanes;
      AtomicMax(&totals->inverted_first_non_finite, ~uint64_t{offset + i});
    } else {
      const auto greater = [](uint32_t a, uint32_t b) { return Max(a, b); };
      if (CombineInWarp(0, inverted_least, greater))
        AtomicMax(&totals->inverted_least, inverted_least);
      if (CombineInWarp(0, greatest, greater)) AtomicMax(&totals->greatest, greatest);
    }
  }
};

template <typename Bits, InspectionKind kInspectionKind, bool kIsFloat>
void QueueInspectionOf(Device& device, const Tensor& tensor, InspectionTotals* totals,
                       int64_t first) {
  using Kernel = InspectKernel<Bits, kInspectionKind, kIsFloat>;
  // More teams than this would queue up at their one atomic.
  constexpr int64_t kEnoughTeams = 8192;
  const int64_t count = tensor.count();
  constexpr int64_t kCpuBatches = 1024;
  const int64_t lanes = device.info().is_gpu ? kWarpSize : 1;
  const int64_t batch_size = lanes * Kernel::kLoadsInFlight;
  const int64_t batches = device.info().is_gpu
                              ? Clamp<int64_t>(count / (kEnoughTeams * batch_size), 1, 16)
                              : kCpuBatches;
  ParallelFor(
      device, "fingerprint", DivideRoundingUp(count, batches * batch_size) * lanes,
      Kernel{tensor.data<Bits>(), static_cast<uint32_t>(count), static_cast<uint32_t>(first),
             static_cast<int>(batches), NonFiniteMask(tensor.type().dtype), totals},
      batches * Kernel::kLoadsInFlight);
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
  if (HoldsIndices(dtype))
    type.range = dtype == DType::kUint16 ? FindRange<uint16_t>(bytes) : FindRange<int32_t>(bytes);
  if (dtype == DType::kUint32 && type.range.min < 0) {
    return absl::InvalidArgumentError(absl::StrCat(
        "holds the index ", static_cast<uint32_t>(type.range.min), ", which is not below 2^31"));
  }
  return type;
}

Tensor UploadTensor(Device& device, const TensorType& type, std::string_view bytes) {
  return Widen(device, UploadPacked(device, type, bytes));
}

Tensor UploadPacked(Device& device, const TensorType& type, std::string_view bytes) {
  const TensorType indices{DType::kInt32, type.shape, type.range};
  Tensor packed(device, type.dtype == DType::kUint32 ? indices : type);
  device.Upload(packed.data<void>(), bytes.data(), std::ssize(bytes));
  return packed;
}

Tensor Widen(Device& device, const Tensor& packed) {
  const TensorType& type = packed.type();
  if (ElementSize(type.dtype) == sizeof(float)) return packed;

  if (type.dtype == DType::kUint16) {
    Tensor wide(device, {DType::kInt32, type.shape, type.range});
    const uint16_t* from = packed.data<uint16_t>();
    int32_t* to = wide.data<int32_t>();
    ParallelFor(device, "widen", wide.count(), [=] BR_LAMBDA(int64_t i) { to[i] = from[i]; });
    return wide;
  }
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

std::string DownloadToString(Device& device, const Tensor& tensor) {
  std::string bytes(tensor.type().size(), '\0');
  device.Download(bytes.data(), tensor.data<void>(), std::ssize(bytes));
  return bytes;
}

Buffer<char> AllocateHostBytes(int64_t size) {
  void* memory = AllocateOnHost(size);
  if (memory == nullptr) throw std::bad_alloc();
  return {static_cast<char*>(memory), [size](char* released) { FreeOnHost(released, size); }};
}

HostBytes DownloadTensor(Device& device, const Tensor& tensor) {
  const int64_t size = tensor.type().size();
  Buffer<char> bytes = device.AllocateStaging(size);
  if (bytes == nullptr) bytes = AllocateHostBytes(size);
  device.Download(bytes.get(), tensor.data<void>(), size);
  return {{bytes.get(), static_cast<size_t>(size)}, bytes};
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

void InspectionTotals::Add(const InspectionTotals& part) {
  *this = {shares + part.shares, Max(inverted_first_non_finite, part.inverted_first_non_finite),
           Max(inverted_least, part.inverted_least), Max(greatest, part.greatest)};
}

Inspection InspectionTotals::Finish(const TensorType& type) const {
  uint64_t hash = Chain(shares, static_cast<uint64_t>(type.dtype));
  for (const int64_t size : type.shape) hash = Chain(hash, size);
  return {hash,
          static_cast<int64_t>(~inverted_first_non_finite),
          {static_cast<int32_t>(~inverted_least ^ kSignBit),
           static_cast<int32_t>(greatest ^ kSignBit)}};
}

void QueueInspection(Device& device, const Tensor& tensor, InspectionTotals* totals,
                     InspectionKind kind, int64_t first) {
  using enum InspectionKind;
  switch (tensor.type().dtype) {
    case DType::kFloat32:
      if (kind == kValidity)
        return QueueInspectionOf<uint32_t, kValidity, true>(device, tensor, totals, first);
      return QueueInspectionOf<uint32_t, kFingerprint, true>(device, tensor, totals, first);
    case DType::kInt32:
    case DType::kUint32:
      return QueueInspectionOf<uint32_t, kFingerprint, false>(device, tensor, totals, first);
    case DType::kFloat16:
    case DType::kUint16:
      return QueueInspectionOf<uint16_t, kFingerprint, true>(device, tensor, totals, first);
    case DType::kUint8:
      return QueueInspectionOf<uint8_t, kFingerprint, true>(device, tensor, totals, first);
  }
}

InspectionTotals InspectPart(Device& device, const Tensor& part, int64_t first) {
  const Buffer<InspectionTotals> totals = device.AllocateFilled<InspectionTotals>(1);
  QueueInspection(device, part, totals.get(), InspectionKind::kFingerprint, first);
  return device.DownloadVector(totals.get(), 1)[0];
}

Inspector::Inspector(Device& device, int64_t capacity)
    : device_(device),
      totals_(capacity == 0 ? nullptr : device.AllocateFilled<InspectionTotals>(capacity)) {}

void Inspector::Queue(const Tensor& tensor, InspectionKind kind) {
  if (device_.ok()) QueueInspection(device_, tensor, totals_.get() + types_.size(), kind);
  types_.push_back(tensor.type());
}

void Inspector::StartReading() {
  if (!types_.empty())
    readback_ = device_.StartDownload(totals_.get(),
                                      std::ssize(types_) * int64_t{sizeof(InspectionTotals)});
}

std::vector<Inspection> Inspector::Finish() {
  if (types_.empty()) return {};
  if (!readback_) StartReading();
  std::vector<InspectionTotals> totals(types_.size());
  std::exchange(readback_, nullptr)(totals.data());
  std::vector<Inspection> inspections(types_.size());
  for (size_t i = 0; i < types_.size(); ++i) inspections[i] = totals[i].Finish(types_[i]);
  return inspections;
}

std::vector<Inspection> Inspect(Device& device, const std::vector<Tensor>& tensors) {
  Inspector inspector(device, std::ssize(tensors));
  for (const Tensor& tensor : tensors) inspector.Queue(tensor, InspectionKind::kFingerprint);
  return inspector.Finish();
}

std::string FormatFingerprint(uint64_t fingerprint) {
  return absl::StrCat(absl::Hex(fingerprint, absl::kZeroPad16));
}

}  // namespace bitraster
