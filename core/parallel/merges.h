// Where the pieces of a job that was cut between views combine their results. core/pieces has the
// implementation.

#ifndef CORE_PARALLEL_MERGES_H_
#define CORE_PARALLEL_MERGES_H_

#include <functional>
#include <vector>

#include "core/device/tensor.h"

namespace bitraster {

// The destinations of a running Sum to which every piece sends terms.
struct SharedDestinations {
  struct Range {
    int64_t first, count;
  };

  std::vector<Range> ranges;
  uint32_t* exponents = nullptr;
  int64_t* totals = nullptr;  // [copy_count, copy_stride].
  int copy_count = 1;
  int64_t copy_stride = 0;
};

// Every piece must make the same calls in a step, whatever its number of views. Until all pieces
// have contributed, a result is finite but wrong, and the executor knows not to use it.
class Merges {
 public:
  virtual ~Merges() = default;

  // After a Sum's first pass: replaces this piece's exponents with the largest of any piece.
  virtual void MergeExponents(const SharedDestinations& sum) = 0;
  // After its second pass: replaces this piece's totals with those of all pieces together.
  virtual void MergeTotals(const SharedDestinations& sum) = 0;
  // The whole tensor, given this piece's rows of it.
  virtual Tensor Join(const Tensor& rows) = 0;
  // The same once the run's steps are over, for a result that none of them reads. Devices then need
  // not wait for each other between the forward and the backward pass.
  virtual void JoinLater(const Tensor& rows, std::function<void(const Tensor&)> use) = 0;

  // The executor brackets each step with these. `key` tells a step from the others in a run.
  virtual void BeginStep(int key) = 0;
  // Whether all of the step's merges had every piece's contribution.
  virtual bool EndStep() = 0;
};

}  // namespace bitraster

#endif  // CORE_PARALLEL_MERGES_H_
