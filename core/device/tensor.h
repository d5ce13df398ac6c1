// Packed, row-major arrays on a device.

#ifndef CORE_DEVICE_TENSOR_H_
#define CORE_DEVICE_TENSOR_H_

#include <atomic>
#include <functional>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "absl/synchronization/mutex.h"
#include "core/device/device.h"
#include "core/numerics/host_device.h"

namespace bitraster {

// Operators see float32 and int32. The others exist to move fewer bytes, or to take a caller's
// buffers as they are.
enum class DType : uint8_t { kFloat32, kInt32, kFloat16, kUint8, kUint16, kUint32 };

constexpr bool HoldsIndices(DType dtype) {
  return dtype == DType::kInt32 || dtype == DType::kUint16 || dtype == DType::kUint32;
}

int64_t ElementSize(DType dtype);
std::string_view DTypeName(DType dtype);

using Shape = std::vector<int64_t>;

// Element indices fit in an int32, which also bounds the terms of any sum over a tensor.
inline constexpr int64_t kMaxElementCount = (int64_t{1} << 31) - 1;
inline constexpr int kMaxRank = 8;

// INVALID_ARGUMENT for a negative size, RESOURCE_EXHAUSTED past the limits above.
absl::Status CheckShape(const Shape& shape);
int64_t ElementCount(const Shape& shape);
std::string FormatShape(const Shape& shape);
// The position of the element at a flat `index`, and as text such as "[3, 1]".
Shape PositionOf(const Shape& shape, int64_t index);
std::string FormatElement(const Shape& shape, int64_t index);

// Bounds on the values of an int32 tensor. Empty by default.
struct IndexRange {
  int32_t min = INT32_MAX;
  int32_t max = INT32_MIN;
  // Nobody has read the values, so a plan checks them on the device: see index_check.h.
  bool is_unchecked = false;

  static IndexRange Unchecked() { return {INT32_MIN, INT32_MAX, true}; }
};

struct TensorType {
  DType dtype = DType::kFloat32;
  Shape shape;
  IndexRange range;

  int64_t size() const { return ElementCount(shape) * ElementSize(dtype); }
  // In bytes, for one index of the first axis, which must have some.
  int64_t row_size() const { return size() / shape[0]; }
};

// The rows of a tensor that is kept off the device. Thread-safe.
class HostRows {
 public:
  virtual ~HostRows() = default;

  // Of the stored elements, which may be narrower than the tensor's.
  virtual DType dtype() const = 0;
  // Whether rows are loaded on demand, so that each rank should ask only for its own.
  virtual bool is_lazy() const { return false; }
  // Packs `rows` into the device's memory. Errors are latched by the device.
  virtual void Upload(Device& device, std::span<const int32_t> rows, void* to) const = 0;
};

// Copies share their memory. The contents do not change once another step can see them.
class Tensor {
 public:
  Tensor() = default;
  Tensor(TensorType type, Buffer<void> memory);
  // Uninitialised.
  Tensor(Device& device, const TensorType& type);
  // It has no data. Operators never see it: core/pieces uploads the rows that they need.
  static Tensor OnHost(TensorType type, std::shared_ptr<const HostRows> rows);

  const TensorType& type() const { return exists() ? shared_->type : NoType(); }
  const Shape& shape() const { return type().shape; }
  int64_t count() const { return ElementCount(shape()); }
  bool exists() const { return shared_ != nullptr; }
  // Null unless it was made by OnHost.
  const HostRows* host_rows() const { return exists() ? shared_->host_rows.get() : nullptr; }
  // Whether both are copies of one tensor.
  bool IsSameAs(const Tensor& other) const { return shared_ == other.shared_; }

  // Whether no other tensor shares its memory.
  bool owns_memory_alone() const {
    return shared_.use_count() == 1 && shared_->memory.use_count() == 1;
  }

  // The same memory, in a shape of as many elements.
  Tensor Reshaped(const Shape& shape) const {
    return {{type().dtype, shape, type().range}, exists() ? shared_->memory : nullptr};
  }

  template <typename T>
  T* data() const {
    return exists() ? static_cast<T*>(shared_->memory.get()) : nullptr;
  }

  // A tensor that depends on this one alone, built once and kept for as long as this one lives.
  // Call it within a job. Building waits for the device, since its siblings may use the result.
  Tensor Derived(Device& device, const std::string& key,
                 const std::function<Tensor()>& build) const;
  // The same if it has been built. Otherwise the result does not exist.
  Tensor FindDerived(const std::string& key) const;

  // Bytes held, derived tensors included. Safe from any thread.
  int64_t footprint() const { return exists() ? shared_->footprint.load() : 0; }

 private:
  static const TensorType& NoType();

  struct Shared {
    TensorType type;
    Buffer<void> memory;
    std::shared_ptr<const HostRows> host_rows;
    absl::Mutex mutex;
    std::map<std::string, Tensor> derived ABSL_GUARDED_BY(mutex);
    std::atomic<int64_t> footprint;
  };

  std::shared_ptr<Shared> shared_;
};

// A kernel's view of a tensor that has a slice for each view, or one that all views share.
template <typename T>
struct PerView {
  const T* data = nullptr;
  int64_t view_stride = 0;

  BR_HD const T* operator[](int view) const { return data + view * view_stride; }
  BR_HD bool exists() const { return data != nullptr; }
};

using TensorMap = std::map<std::string, Tensor, std::less<>>;

}  // namespace bitraster

#endif  // CORE_DEVICE_TENSOR_H_
