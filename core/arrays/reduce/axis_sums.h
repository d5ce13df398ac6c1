// Sums along axes. They are order-free (fixed_point.h), so a result depends neither on how its
// terms lie in memory nor on the other results.

#ifndef CORE_ARRAYS_REDUCE_AXIS_SUMS_H_
#define CORE_ARRAYS_REDUCE_AXIS_SUMS_H_

#include "core/arrays/axes.h"
#include "core/parallel/sum.h"

namespace bitraster {

// The result has the other axes. It may take a Sum of that size. Here and below, `merges` is as in
// Sum::Reserve.
Tensor SumAxes(Device& device, const Tensor& values, const AxisSet& summed,
               Merges* merges = nullptr);

// The gradient of an array of `shape`, from that of its broadcast.
Tensor SumToShape(Device& device, const Tensor& gradient, const Shape& shape,
                  Merges* merges = nullptr);

// For partial sums that a kernel makes: [count, parts, size] floats, to be summed over `parts`.
struct PartialSums {
  int64_t count, parts, size;

  // Too many to hold at once are made in several rounds, and each round twice.
  int64_t parts_per_round() const;
  // In bytes, with the Sum.
  int64_t scratch_size() const;

  // Calls make(first part, part count, memory), which fills [count, part count, size] floats. The
  // result has `shape`, of count * size elements.
  Tensor Total(Device& device, const Shape& shape, absl::FunctionRef<void(int, int, float*)> make,
               Merges* merges) const;
};

}  // namespace bitraster

#endif  // CORE_ARRAYS_REDUCE_AXIS_SUMS_H_
