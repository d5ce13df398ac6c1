// Lists of unknown length, in a fixed order: count, scan, write. For .cu files only.

#ifndef CORE_PARALLEL_PACKING_H_
#define CORE_PARALLEL_PACKING_H_

#include <bit>

#include "absl/strings/str_cat.h"
#include "core/parallel/warps.h"

namespace bitraster {

// The first i in [0, count) where is_past(i), which stays true from there on; `count` if none.
template <typename Index, typename Test>
BR_HD Index FirstWhere(Index count, const Test& is_past) {
  Index low = 0;
  while (low < count) {
    const Index middle = low + (count - low) / 2;
    if (is_past(middle)) {
      count = middle;
    } else {
      low = middle + 1;
    }
  }
  return low;
}

// The same where there is such an i, called as the code of warps.h is. Each round leaves a 32nd of
// the range.
template <typename Test>
BR_HD int FirstWhereInWarp(int count, const Test& is_past) {
  if (Lane::count() == 1) return FirstWhere(count, is_past);
  int low = 0;
  for (int step = count; step > 1;) {
    step = DivideRoundingUp(step, kWarpSize);
    low += step * PopCount(Ballot([&](int lane) {
             const int last = low + (lane + 1) * step - 1;
             return last < count && !is_past(last);
           }));
  }
  return low;
}

// The bits of the largest index below `count`, and at least one.
inline int IndexBits(int64_t count) {
  return static_cast<int>(std::bit_width(static_cast<uint64_t>(Max<int64_t>(count - 1, 1))));
}

// Where the entries of each of `count` owners start in one list.
class Packing {
 public:
  static constexpr int64_t kSizePerOwner = 16;

  Packing() = default;
  // `write_counts` queues the kernel that fills in each owner's count of entries.
  Packing(Device& device, int64_t count, absl::FunctionRef<void(int64_t*)> write_counts)
      : count_(count), offsets_(device.Allocate<int64_t>(count + 1)) {
    const Buffer<int64_t> counts = device.Allocate<int64_t>(count);
    if (!device.ok()) return;
    write_counts(counts.get());
    device.ExclusiveScan(counts.get(), offsets_.get(), count);
  }

  // Owner i has count_of(i) entries.
  template <typename Count>
  static Packing Of(Device& device, const char* name, int64_t count, const Count& count_of) {
    return {device, count, [&](int64_t* counts) {
              ParallelFor(device, name, count, WriteCounts<Count>{count_of, counts});
            }};
  }

  // One for each owner, and then the total.
  const int64_t* offsets() const { return offsets_.get(); }

  // Waits for the device. If an int cannot index the entries, which are `what`, the job fails.
  int Total(Device& device, std::string_view what) const {
    return Checked(device, what, device.ok() ? device.DownloadVector(offsets() + count_, 1)[0] : 0);
  }

  // The same. `meanwhile` queues kernels that keep a GPU busy while the host waits and goes on.
  int Total(Device& device, std::string_view what, absl::FunctionRef<void()> meanwhile) const {
    if (!device.ok() || device.IsCapturing()) return Total(device, what);  // Which fails.
    int64_t total = 0;
    const Device::Readback readback = device.StartDownload(offsets() + count_, sizeof(total));
    meanwhile();
    readback(&total);
    return Checked(device, what, total);
  }

  template <typename Count>
  struct WriteCounts {
    Count count_of;
    int64_t* counts;

    BR_HD void operator()(int64_t i) const { counts[i] = count_of(i); }
  };

 private:
  static int Checked(Device& device, std::string_view what, int64_t total) {
    if (total > kMaxElementCount) {
      device.Fail(absl::ResourceExhaustedError(
          absl::StrCat(total, " ", what, " exceed the limit of ", kMaxElementCount)));
    }
    return device.ok() ? static_cast<int>(total) : 0;
  }

  int64_t count_ = 0;
  Buffer<int64_t> offsets_;
};

// Keys, each with a value.
struct Pairs {
  // Bytes for each pair, while they are sorted.
  static constexpr int64_t kSizeInSort = 36;

  Pairs() = default;
  Pairs(Device& device, int64_t count)
      : count(count),
        keys(device.Allocate<uint64_t>(count)),
        values(device.Allocate<int32_t>(count)) {}

  // As Device::SortPairs.
  void Sort(Device& device, int key_bits) {
    Pairs sorted(device, count);
    device.SortPairs(keys.get(), values.get(), sorted.keys.get(), sorted.values.get(), count,
                     key_bits);
    *this = std::move(sorted);
  }

  int64_t count = 0;
  Buffer<uint64_t> keys;
  Buffer<int32_t> values;
};

}  // namespace bitraster

#endif  // CORE_PARALLEL_PACKING_H_
