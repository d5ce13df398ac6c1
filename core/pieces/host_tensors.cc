#include "core/pieces/host_tensors.h"

#include <algorithm>
#include <numeric>

namespace bitraster {
namespace {

class StoredRows final : public HostRows {
 public:
  StoredRows(const TensorType& stored, HostBytes bytes)
      : dtype_(stored.dtype), row_size_(stored.row_size()), bytes_(std::move(bytes)) {}

  DType dtype() const override { return dtype_; }

  void Upload(Device& device, std::span<const int32_t> rows, void* to) const override {
    // A transfer costs about as much as copying this many bytes on the host.
    constexpr int64_t kLeastTransferSize = 64 << 10;
    const auto row = [&](size_t i) { return bytes_.view.substr(rows[i] * row_size_, row_size_); };
    const auto is_gap = [](int32_t a, int32_t b) { return b != a + 1; };
    if (std::ranges::adjacent_find(rows, is_gap) == rows.end()) {
      device.Upload(to, row(0).begin(), std::ssize(rows) * row_size_);
    } else if (row_size_ >= kLeastTransferSize) {
      for (size_t i = 0; i < rows.size(); ++i)
        device.Upload(static_cast<char*>(to) + i * row_size_, row(i).begin(), row_size_);
    } else {
      std::string packed;
      for (size_t i = 0; i < rows.size(); ++i) packed += row(i);
      device.Upload(to, packed.data(), std::ssize(packed));
    }
  }

 private:
  DType dtype_;
  int64_t row_size_;
  HostBytes bytes_;
};

class SelectedRows final : public HostRows {
 public:
  SelectedRows(Tensor tensor, std::vector<int32_t> rows)
      : tensor_(std::move(tensor)), rows_(std::move(rows)) {}

  DType dtype() const override { return tensor_.host_rows()->dtype(); }

  void Upload(Device& device, std::span<const int32_t> rows, void* to) const override {
    std::vector<int32_t> original;
    for (const int32_t row : rows) original.push_back(rows_[row]);
    tensor_.host_rows()->Upload(device, original, to);
  }

 private:
  Tensor tensor_;
  std::vector<int32_t> rows_;
};

}  // namespace

std::shared_ptr<const HostRows> RowsInMemory(const TensorType& stored, HostBytes bytes) {
  return std::make_shared<StoredRows>(stored, std::move(bytes));
}

Tensor SelectHostRows(const Tensor& tensor, std::vector<int32_t> rows) {
  TensorType type{.shape = tensor.shape()};
  type.shape[0] = std::ssize(rows);
  return Tensor::OnHost(type, std::make_shared<SelectedRows>(tensor, std::move(rows)));
}

Tensor UploadRows(Device& device, const Tensor& tensor, int64_t first, int64_t count) {
  TensorType type{tensor.host_rows()->dtype(), tensor.shape()};
  type.shape[0] = count;
  Tensor packed(device, type);
  std::vector<int32_t> rows(count);
  std::iota(rows.begin(), rows.end(), first);
  if (device.ok()) tensor.host_rows()->Upload(device, rows, packed.data<void>());
  return type.dtype == tensor.type().dtype ? packed : Widen(device, packed);
}

Tensor OnDevice(Device& device, const Tensor& tensor) {
  return tensor.host_rows() == nullptr ? tensor : UploadRows(device, tensor, 0, tensor.shape()[0]);
}

void ForEachSlab(Device& device, const Tensor& tensor, int64_t begin, int64_t end,
                 absl::FunctionRef<void(int64_t, const Tensor&)> take) {
  const int64_t slab_size = std::min<int64_t>(device.info().memory_limit / 16, 64 << 20);
  const int64_t rows =
      std::max<int64_t>(slab_size / std::max<int64_t>(tensor.type().row_size(), 1), 1);
  for (int64_t first = begin; first < end && device.ok(); first += rows) {
    const Tensor slab = UploadRows(device, tensor, first, std::min(rows, end - first));
    if (device.ok()) take(first, slab);
  }
}

uint64_t FingerprintAnywhere(Device& device, const Tensor& tensor, Peers* ranks) {
  if (tensor.host_rows() == nullptr) return Inspect(device, {tensor})[0].fingerprint;
  const int64_t rows = tensor.shape()[0];
  const bool is_shared_out = ranks != nullptr && tensor.host_rows()->is_lazy();
  const int64_t index = is_shared_out ? ranks->index() : 0,
                count = is_shared_out ? ranks->count() : 1;
  InspectionTotals totals{};
  ForEachSlab(device, tensor, rows * index / count, rows * (index + 1) / count,
              [&](int64_t first, const Tensor& slab) {
                totals.Add(InspectPart(device, slab, first * (tensor.count() / rows)));
              });
  if (is_shared_out)
    totals.shares =
        ranks->AllReduce(device, Reduction::kSumOfInt64, {static_cast<int64_t>(totals.shares)})[0];
  return totals.Finish(tensor.type()).fingerprint;
}

}  // namespace bitraster
