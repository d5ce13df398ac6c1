#include "core/device/tensor.h"

#include <algorithm>
#include <numeric>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"

namespace bitraster {

int64_t ElementSize(DType dtype) {
  constexpr int64_t kSizes[] = {4, 4, 2, 1, 2, 4};
  return kSizes[static_cast<int>(dtype)];
}

std::string_view DTypeName(DType dtype) {
  constexpr std::string_view kNames[] = {"float32", "int32",  "float16",
                                         "uint8",   "uint16", "uint32"};
  return kNames[static_cast<int>(dtype)];
}

absl::Status CheckShape(const Shape& shape) {
  if (std::ssize(shape) > kMaxRank) {
    return absl::ResourceExhaustedError(
        absl::StrCat(shape.size(), " axes exceed the limit of ", kMaxRank));
  }
  int64_t count = 1;  // Skips empty axes, so that every partial product is bounded too.
  for (const int64_t size : shape) {
    if (size < 0) {
      return absl::InvalidArgumentError(
          absl::StrCat("shape ", FormatShape(shape), " has a negative size"));
    }
    if (size > kMaxElementCount / count) {
      return absl::ResourceExhaustedError(absl::StrCat(
          "shape ", FormatShape(shape), " exceeds the limit of ", kMaxElementCount, " elements"));
    }
    count *= std::max<int64_t>(size, 1);
  }
  return absl::OkStatus();
}

int64_t ElementCount(const Shape& shape) {
  return std::accumulate(shape.begin(), shape.end(), int64_t{1}, std::multiplies<>());
}

std::string FormatShape(const Shape& shape) {
  return absl::StrCat("[", absl::StrJoin(shape, ", "), "]");
}

Shape PositionOf(const Shape& shape, int64_t index) {
  Shape position(shape.size());
  for (int64_t axis = std::ssize(shape) - 1; axis >= 0; --axis) {
    position[axis] = index % shape[axis];
    index /= shape[axis];
  }
  return position;
}

std::string FormatElement(const Shape& shape, int64_t index) {
  return FormatShape(PositionOf(shape, index));
}

Tensor::Tensor(TensorType type, Buffer<void> memory) : shared_(std::make_shared<Shared>()) {
  shared_->footprint.store(type.size(), std::memory_order_relaxed);
  shared_->type = std::move(type);
  shared_->memory = std::move(memory);
}

Tensor Tensor::OnHost(TensorType type, std::shared_ptr<const HostRows> rows) {
  Tensor tensor(std::move(type), nullptr);
  tensor.shared_->host_rows = std::move(rows);
  tensor.shared_->footprint = 0;
  return tensor;
}

const TensorType& Tensor::NoType() {
  static const auto* const none = new TensorType();
  return *none;
}

Tensor::Tensor(Device& device, const TensorType& type)
    : Tensor(type, device.Allocate<uint8_t>(type.size())) {}

Tensor Tensor::FindDerived(const std::string& key) const {
  const absl::MutexLock lock(shared_->mutex);
  const auto found = shared_->derived.find(key);
  return found == shared_->derived.end() ? Tensor() : found->second;
}

Tensor Tensor::Derived(Device& device, const std::string& key,
                       const std::function<Tensor()>& build) const {
  const absl::MutexLock lock(shared_->mutex);
  if (auto found = shared_->derived.find(key); found != shared_->derived.end())
    return found->second;
  Tensor built = build();
  device.Synchronize();
  if (device.ok()) {  // A failed job leaves it unfinished.
    shared_->derived.emplace(key, built);
    shared_->footprint += built.footprint();
  }
  return built;
}

}  // namespace bitraster
