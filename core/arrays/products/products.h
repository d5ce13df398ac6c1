// Batches of matrix products, for Matmul and for both of its gradients.
//
// The shared axis is cut into chunks of kProductChunk. Each chunk is a chain of fused multiply-adds
// in the order of that axis, and the chunks' results are summed in any order. So an element's bits
// depend on its own row and column alone.

#ifndef CORE_ARRAYS_PRODUCTS_PRODUCTS_H_
#define CORE_ARRAYS_PRODUCTS_PRODUCTS_H_

#include "core/arrays/reduce/axis_sums.h"

namespace bitraster {

inline constexpr int kProductChunk = 512;  // It decides bits.

// Packed matrices, which are broadcast over a batch.
struct Matrices {
  Shape batch;
  int64_t rows, columns;
  bool is_transposed = false;  // Memory then holds [columns, rows].

  Matrices Transposed() const { return {batch, columns, rows, !is_transposed}; }
};

class Products {
 public:
  Products() = default;
  // Where `result_batch` lacks an axis of `batch`, or has size 1 there, the products are summed.
  Products(const Shape& batch, const Matrices& left, const Matrices& right,
           const Shape& result_batch);

  int64_t scratch_size() const { return partials_.scratch_size(); }

  // `shape` is any that has the result's number of elements.
  Tensor Run(Device& device, const float* left, const float* right, const Shape& shape,
             Merges* merges = nullptr) const;

  // For kernels. A factor's `outer` axis is the one that the result has too.
  struct Factor {
    const float* elements;
    IndexMap kept_start, summed_start;  // Of a matrix, by its place on the two kinds of batch axis.
    int outer_size, outer_stride, inner_stride;
  };

 private:
  Factor left_{}, right_{};
  int inner_size_ = 0;
  PartialSums partials_{};
};

}  // namespace bitraster

#endif  // CORE_ARRAYS_PRODUCTS_PRODUCTS_H_
