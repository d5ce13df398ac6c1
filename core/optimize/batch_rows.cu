#include "core/optimize/batch_rows.h"
#include "core/parallel/loops.h"
#include "core/parallel/sum.h"
#include "core/pipeline/transfer.h"

namespace bitraster {
namespace {

// As bits, so that it serves indices too.
template <typename Bits>
struct CopyRows {
  const int32_t* rows;
  int row_size;
  Bits* whole;
  Bits* part;
  bool to_part;

  BR_HD void operator()(int64_t element) const {
    const auto i = static_cast<int>(element);
    Bits& in_whole = whole[rows[i / row_size] * row_size + i % row_size];
    (to_part ? part[i] : in_whole) = to_part ? in_whole : part[i];
  }
};

template <typename Bits = uint32_t>
void Copy(Device& device, const int32_t* rows, const Tensor& whole, const Tensor& part,
          bool to_part) {
  ParallelFor(device, "mini_batch", part.count(),
              CopyRows<Bits>{rows, static_cast<int>(part.count() / part.shape()[0]),
                             whole.data<Bits>(), part.data<Bits>(), to_part});
}

}  // namespace

Tensor BatchRows::Gather(Device& device, const Tensor& whole) const {
  TensorType type = whole.type();
  type.shape[0] = count_;
  Tensor part(device, type);
  if (type.dtype == DType::kUint8) {
    Copy<uint8_t>(device, rows_.get(), whole, part, true);
  } else {
    Copy(device, rows_.get(), whole, part, true);
  }
  return Widen(device, part);
}

Tensor BatchRows::Scatter(Device& device, const Tensor& gradient, const Shape& whole_shape) const {
  Tensor whole = FullTensor(device, whole_shape, 0);
  Copy(device, rows_.get(), whole, gradient, false);
  return whole;
}

}  // namespace bitraster
