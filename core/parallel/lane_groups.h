// Sums over the lanes of a warp that share a key, as the pixels of a tile share faces. It is called
// as the code of warps.h is. For .cu files only.
//
// A group's terms are added in lane order, each with its neighbour, then each such pair with the
// next, and so on. Both back ends keep that order, which decides bits.

#ifndef CORE_PARALLEL_LANE_GROUPS_H_
#define CORE_PARALLEL_LANE_GROUPS_H_

#include "core/parallel/warps.h"

namespace bitraster {

class LaneGroups {
 public:
  // A lane whose key is negative belongs to no group.
  BR_HD explicit LaneGroups(const PerLane<int>& keys) {
#ifdef __CUDA_ARCH__
    key_ = keys.own;
    const uint32_t same = __match_any_sync(kWholeWarp, key_);
    peers_ = key_ < 0 ? 0 : same;
    leaders_ = Ballot([&](int lane) { return key_ >= 0 && CountLanesBefore(same, lane) == 0; });
#else
    for (int lane = 0; lane < kWarpSize; ++lane) {
      if (keys[lane] < 0) continue;
      int i = count_ - 1;
      while (i >= 0 && groups_[i].key != keys[lane]) --i;
      if (i < 0) groups_[i = count_++] = {keys[lane], 0};
      groups_[i].lanes |= 1u << lane;
    }
#endif
  }

  BR_HD int count() const {
#ifdef __CUDA_ARCH__
    return PopCount(leaders_);
#else
    return count_;
#endif
  }

  // Calls take(nth, key, total) on one lane of each group, where `total` is the sum of
  // terms(load(key), lane) over its lanes. Terms are arrays, which are added element by element.
  // `load` fetches whatever a group's lanes share.
  template <typename Load, typename Terms, typename Take>
  BR_HD void Sum(const Load& load, const Terms& terms, const Take& take) const {
    using Array = decltype(terms(load(0), 0));
#ifdef __CUDA_ARCH__
    const auto lane = static_cast<int>(threadIdx.x % kWarpSize);
    Array total{};
    if (key_ >= 0) total = terms(load(key_), lane);
    FoldPeers(kWholeWarp, peers_, [&](int source, bool takes) {
      BR_UNROLL
      for (auto& element : total) {
        const auto other = FromLane(element, source);
        if (takes) element = element + other;
      }
    });
    if (HasLane(leaders_, lane)) take(CountLanesBefore(leaders_, lane), key_, total);
#else
    for (int i = 0; i < count_; ++i) {
      const auto shared = load(groups_[i].key);
      Array sums[kWarpSize];
      int size = 0;
      for (uint32_t lanes = groups_[i].lanes; lanes != 0; lanes &= lanes - 1)
        sums[size++] = terms(shared, LowestBit(lanes));
      for (int step = 1; step < size; step *= 2) {
        for (int k = 0; k + step < size; k += 2 * step) {
          for (size_t c = 0; c < sums[k].size(); ++c) sums[k][c] = sums[k][c] + sums[k + step][c];
        }
      }
      take(i, groups_[i].key, sums[0]);
    }
#endif
  }

 private:
#ifdef __CUDA_ARCH__
  int key_;
  uint32_t peers_;
  uint32_t leaders_;  // The first lane of each group.
#else
  struct Group {
    int key;
    uint32_t lanes;
  };

  Group groups_[kWarpSize];
  int count_ = 0;
#endif
};

}  // namespace bitraster

#endif  // CORE_PARALLEL_LANE_GROUPS_H_
