// The elements that a reduction combines: a series of terms for each result. For .cu files only.

#ifndef CORE_ARRAYS_REDUCE_SERIES_H_
#define CORE_ARRAYS_REDUCE_SERIES_H_

#include "core/arrays/axes.h"
#include "core/parallel/loops.h"

namespace bitraster {

struct Series {
  int count;   // Of results.
  int length;  // Of each one's series.
  IndexMap starts, terms;

  static Series Of(const Shape& shape, const AxisSet& reduced) {
    const Shape strides = StridesOf(shape);
    const Shape kept = Select(shape, reduced, false), combined = Select(shape, reduced, true);
    return {static_cast<int>(ElementCount(kept)), static_cast<int>(ElementCount(combined)),
            IndexMap(kept, Select(strides, reduced, false)),
            IndexMap(combined, Select(strides, reduced, true))};
  }

  // Whether a series runs along memory, and the results therefore do not.
  bool is_contiguous() const { return terms.first_step() == 1; }
};

// Cuts long series into parts, one for each thread, such that neighbouring threads of a GPU read
// neighbouring elements. It is for reductions whose result does not depend on the cuts.
class SeriesParts {
 public:
  // Enough to make a part's one atomic cheap.
  static constexpr int kPartLength = 32;

  SeriesParts(const Device& device, const Series& series)
      : series_(series),
        lanes_(device.info().is_gpu && series.is_contiguous() ? kWarpSize : 1),
        groups_(static_cast<int>(DivideRoundingUp<int64_t>(series.length, kPartLength * lanes_))) {}

  int64_t thread_count() const { return int64_t{series_.count} * groups_ * lanes_; }

  BR_HD int ResultOf(int64_t thread) const { return Group(thread) % series_.count; }

  // Calls take(position in the series, place in memory) for each term of the thread's part.
  template <typename Take>
  BR_HD void ForEachTerm(int64_t thread, const Take& take) const {
    const int start = series_.starts(ResultOf(thread));
    const int first = Group(thread) / series_.count * kPartLength * lanes_;
    const int length = Min(series_.length - first, kPartLength * lanes_);
    // Without divisions between them, several loads are in flight at once.
    if (const int step = series_.terms.first_step(); series_.terms.is_linear()) {
      for (auto k = static_cast<int>(thread & (lanes_ - 1)); k < length; k += lanes_)
        take(first + k, start + (first + k) * step);
      return;
    }
    for (auto k = static_cast<int>(thread & (lanes_ - 1)); k < length; k += lanes_)
      take(first + k, start + series_.terms(first + k));
  }

 private:
  BR_HD int Group(int64_t thread) const {
    return static_cast<int>(lanes_ == 1 ? thread : thread / kWarpSize);
  }

  Series series_;
  int lanes_;   // How many threads take turns at the terms of one run.
  int groups_;  // How many such runs a series has.
};

}  // namespace bitraster

#endif  // CORE_ARRAYS_REDUCE_SERIES_H_
