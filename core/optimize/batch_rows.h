// The rows of one mini-batch, along the first axis.

#ifndef CORE_OPTIMIZE_BATCH_ROWS_H_
#define CORE_OPTIMIZE_BATCH_ROWS_H_

#include "core/device/tensor.h"

namespace bitraster {

class BatchRows {
 public:
  // No row may come twice.
  BatchRows(Device& device, const std::vector<int32_t>& rows)
      : rows_(device.AllocateCopy(rows)), count_(std::ssize(rows)) {}

  // Bytes become floats, as they otherwise do when they are uploaded.
  Tensor Gather(Device& device, const Tensor& whole) const;
  // The gradient of a whole tensor, from that of its rows.
  Tensor Scatter(Device& device, const Tensor& gradient, const Shape& whole_shape) const;

 private:
  Buffer<int32_t> rows_;
  int64_t count_;
};

}  // namespace bitraster

#endif  // CORE_OPTIMIZE_BATCH_ROWS_H_
