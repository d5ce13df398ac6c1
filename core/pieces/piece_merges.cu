#include "core/parallel/atomics.h"
#include "core/parallel/loops.h"
#include "core/pieces/piece_merges.h"

namespace bitraster {
namespace {

// A Sum's destinations, beside a merge's.
struct Side {
  uint32_t* exponents;
  int64_t* totals;
  int copy_count;
  int64_t copy_stride;
  uint8_t* merged_exponents;
  int64_t* merged_totals;
};

struct GiveExponents : Side {
  BR_HD void operator()(int64_t i) const {
    merged_exponents[i] = static_cast<uint8_t>(Max<uint32_t>(merged_exponents[i], exponents[i]));
  }
};

struct TakeExponents : Side {
  BR_HD void operator()(int64_t i) const { exponents[i] = merged_exponents[i]; }
};

// The limits on one piece keep its own total within 64 bits, but a job may have any number of
// pieces. `bound` leaves room for the peers' totals.
struct GiveTotals : Side {
  int64_t bound;
  uint32_t* overflow;

  BR_HD void operator()(int64_t i) const {
    if (exponents[i] == 0 || exponents[i] == kNonFiniteExponent) return;
    int64_t own = 0;
    for (int copy = 0; copy < copy_count; ++copy) own += totals[copy * copy_stride + i];
    if (own > bound - Max<int64_t>(merged_totals[i], 0) ||
        own < -bound - Min<int64_t>(merged_totals[i], 0))
      return AtomicStore(overflow, 1u);
    merged_totals[i] += own;
  }
};

// Without merged totals, it leaves zeros.
struct TakeTotals : Side {
  bool is_complete;

  BR_HD void operator()(int64_t i) const {
    if (!is_complete) exponents[i] = 0;
    totals[i] = is_complete ? merged_totals[i] : 0;
    for (int copy = 1; copy < copy_count; ++copy) totals[copy * copy_stride + i] = 0;
  }
};

int64_t CountOf(const SharedDestinations& sum) {
  int64_t count = 0;
  for (const SharedDestinations::Range& range : sum.ranges) count += range.count;
  return count;
}

template <typename Kernel, typename... Rest>
void ForEachDestination(Device& device, const SharedDestinations& sum, uint8_t* exponents,
                        int64_t* totals, Rest... rest) {
  int64_t merged = 0;
  for (const auto& [first, count] : sum.ranges) {
    if (!device.ok()) return;
    const Side side{sum.exponents + first, sum.totals + first, sum.copy_count,
                    sum.copy_stride,       exponents + merged, totals + merged};
    ParallelFor(device, "merge", count, Kernel{side, rest...});
    merged += count;
  }
}

}  // namespace

void PieceMerges::BeginStep(int key) {
  key_ = key;
  ordinal_ = 0;
  is_step_complete_ = true;
}

bool PieceMerges::EndStep() { return is_step_complete_; }

void PieceMerges::Contribute(Round& round, absl::FunctionRef<void()> give, Reduction reduction,
                             const Buffer<void>& memory, int64_t count) {
  round.has_given.resize(pieces_.size());
  if (round.has_given[piece_]) return;
  round.has_given[piece_] = true;
  ++round.given_count;
  if (!pieces_[piece_].is_spare && device_.ok()) give();
  if (IsComplete(round) && peers_ != nullptr) peers_->AllReduce(device_, reduction, memory, count);
}

void PieceMerges::Finish(const Round& last_round) {
  is_step_complete_ = is_step_complete_ && IsComplete(last_round);
  if (pieces_.size() == 1) current() = {};  // There will be no other run.
  ++ordinal_;
}

void PieceMerges::MergeExponents(const SharedDestinations& sum) {
  Merge& merge = current();
  const int64_t count = CountOf(sum);
  if (merge.exponents == nullptr) {
    merge.exponents = device_.AllocateFilled<uint8_t>(count);
    merge.totals = device_.AllocateFilled<int64_t>(count);
  }
  uint8_t* exponents = merge.exponents.get();
  int64_t* totals = merge.totals.get();
  Contribute(
      merge.first, [&] { ForEachDestination<GiveExponents>(device_, sum, exponents, totals); },
      Reduction::kMaxOfUint8, merge.exponents, count);
  if (IsComplete(merge.first)) ForEachDestination<TakeExponents>(device_, sum, exponents, totals);
}

void PieceMerges::MergeTotals(const SharedDestinations& sum) {
  Merge& merge = current();
  uint8_t* exponents = merge.exponents.get();
  int64_t* totals = merge.totals.get();
  if (overflow_ == nullptr) overflow_ = device_.AllocateFilled<uint32_t>(1);
  const int64_t bound = INT64_MAX / (peers_ == nullptr ? 1 : peers_->count());
  const auto give = [&] {
    ForEachDestination<GiveTotals>(device_, sum, exponents, totals, bound, overflow_.get());
  };
  if (IsComplete(merge.first))
    Contribute(merge.second, give, Reduction::kSumOfInt64, merge.totals, CountOf(sum));
  ForEachDestination<TakeTotals>(device_, sum, exponents, totals, IsComplete(merge.second));
  Finish(merge.second);
}

// Each peer leaves the others' rows zero, so adding the bits as integers gathers them.
Tensor PieceMerges::Join(const Tensor& rows) {
  Merge& merge = current();
  if (!merge.whole.exists()) {
    TensorType type = rows.type();
    if (!type.shape.empty()) type.shape[0] = views_;
    merge.whole = {type, device_.AllocateFilled<char>(type.size())};
  }
  const Tensor whole = merge.whole;
  const auto give = [&] {
    device_.Copy(whole.data<char>() + pieces_[piece_].first_view * whole.type().row_size(),
                 rows.data<void>(), rows.type().size());
  };
  const Buffer<void> memory(std::make_shared<Tensor>(whole), whole.data<void>());
  Contribute(merge.first, give, Reduction::kSumOfInt32, memory, whole.count());
  Finish(merge.first);
  return whole;
}

void PieceMerges::JoinLater(const Tensor& rows, std::function<void(const Tensor&)> use) {
  later_.push_back({key_, ordinal_++, rows, std::move(use)});
}

bool PieceMerges::EndRun() {
  is_step_complete_ = true;
  for (const LaterJoin& join : std::exchange(later_, {})) {
    key_ = join.key;
    ordinal_ = join.ordinal;
    join.use(Join(join.rows));
  }
  return is_step_complete_;
}

bool PieceMerges::HasOverflowed() const {
  return overflow_ != nullptr && device_.DownloadVector(overflow_.get(), 1)[0] != 0;
}

}  // namespace bitraster
