// Tensors that stay on the host (see Tensor::OnHost), and how their rows reach a device.

#ifndef CORE_PIECES_HOST_TENSORS_H_
#define CORE_PIECES_HOST_TENSORS_H_

#include "core/pieces/peers.h"
#include "core/pipeline/transfer.h"

namespace bitraster {

// Rows in the host's memory, which have been checked. `stored` is the type of `bytes`.
std::shared_ptr<const HostRows> RowsInMemory(const TensorType& stored, HostBytes bytes);

// Some rows of a tensor on the host, as another such tensor.
Tensor SelectHostRows(const Tensor& tensor, std::vector<int32_t> rows);

// Rows of a tensor on the host, in the tensor's own dtype.
Tensor UploadRows(Device& device, const Tensor& tensor, int64_t first, int64_t count);
// Any tensor, on the device.
Tensor OnDevice(Device& device, const Tensor& tensor);

// Calls take(first row, rows) for rows [begin, end) of a tensor on the host, in parts that take a
// small share of the device's memory.
void ForEachSlab(Device& device, const Tensor& tensor, int64_t begin, int64_t end,
                 absl::FunctionRef<void(int64_t, const Tensor&)> take);

// The fingerprint that a tensor has on a device. Any `ranks` share out the rows that must be
// loaded.
uint64_t FingerprintAnywhere(Device& device, const Tensor& tensor, Peers* ranks);

}  // namespace bitraster

#endif  // CORE_PIECES_HOST_TENSORS_H_
