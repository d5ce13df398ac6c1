// Sums over the lanes of a warp that share a key, as the pixels of a tile share faces. It is called
// as the code of warps.h is. For .cu files only.
//
// A group's terms are added in lane order, each with its neighbour, then each such pair with the
// next, and so on. Both back ends keep that order, which decides bits.

#ifndef CORE_PARALLEL_LANE_GROUPS_H_
#define CORE_PARALLEL_LANE_GROUPS_H_

#include <utility>

#include "core/parallel/lane_packets.h"

namespace bitraster {

class LaneGroups {
 public:
  LaneGroups() = default;
  // A lane whose key is negative belongs to no group.
  BR_HD explicit LaneGroups(const PerLane<int>& keys) {
#ifdef __CUDA_ARCH__
    key_ = keys.own;
    const uint32_t same = __match_any_sync(kWholeWarp, key_);
    peers_ = key_ < 0 ? 0 : same;
    leaders_ = Ballot([&](int lane) { return key_ >= 0 && CountLanesBefore(same, lane) == 0; });
#else
    const auto packets = MapPackets([&](int first) { return IntPacket::Load(&keys[first]); });
    for (uint32_t left = BallotOfPackets([&](int first) { return packets[first] >= 0; });
         left != 0;) {
      const int key = keys[LowestBit(left)];
      const uint32_t lanes = BallotOfPackets([&](int first) { return packets[first] == key; });
      groups_[count_++] = {key, lanes};
      left &= ~lanes;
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

#ifndef __CUDA_ARCH__
  int key(int nth) const { return groups_[nth].key; }
  int last_lane(int nth) const { return kWarpSize - 1 - __builtin_clz(groups_[nth].lanes); }
#endif

  // Calls take(nth, key, total) on one lane of each group, where `total` is the sum of
  // terms(load(key), lane) over its lanes. Terms are arrays of Vec3, which are added element by
  // element. `load` fetches whatever a group's lanes share. With kTakesPackets, `terms` also takes
  // an IntPacket of lanes, and then gives packets in place of floats.
  template <bool kTakesPackets = false, typename Load, typename Terms, typename Take>
  BR_HD void Sum(const Load& load, const Terms& terms, const Take& take) const {
    using Array = decltype(terms(load(0), 0));
#ifdef __CUDA_ARCH__
    const auto lane = static_cast<int>(threadIdx.x % kWarpSize);
    Array total{};
    if (key_ >= 0) total = terms(load(key_), lane);
    if (HoldsForAllLanes(peers_ == kWholeWarp)) {
      SumOneGroup(total, std::make_index_sequence<std::tuple_size_v<Array>>());
    } else {
      FoldPeers(kWholeWarp, peers_, [&](int source, bool takes) {
        BR_UNROLL
        for (auto& element : total) {
          const auto other = FromLane(element, source);
          if (takes) element = element + other;
        }
      });
    }
    if (HasLane(leaders_, lane)) take(CountLanesBefore(leaders_, lane), key_, total);
#else
    for (int i = 0; i < count_; ++i) {
      const auto& shared = load(groups_[i].key);
      if constexpr (kTakesPackets) {
        if (PopCount(groups_[i].lanes) > 1) {
          take(i, groups_[i].key,
               SumInPackets(groups_[i].lanes, [&](auto lanes) { return terms(shared, lanes); }));
          continue;
        }
      }
      Array sums[kWarpSize];
      int size = 0;
      for (uint32_t lanes = groups_[i].lanes; lanes != 0; lanes &= lanes - 1)
        sums[size++] = terms(shared, LowestBit(lanes));
      AddInTree(size, [&](int to, int from) {
        for (size_t c = 0; c < sums[to].size(); ++c) sums[to][c] = sums[to][c] + sums[from][c];
      });
      take(i, groups_[i].key, sums[0]);
    }
#endif
  }

 private:
#ifdef __CUDA_ARCH__
  template <int kElement, typename Sums>
  __device__ __forceinline__ static float TotalOf(const Sums& sums) {
    constexpr int kLane = Sums::LaneOf(kElement);
    return FromLane(sums.total, kLane);
  }

  // The same tree for a group of all lanes, in half the instructions. Every lane gets the totals.
  template <size_t... kIndex>
  __device__ __forceinline__ static void SumOneGroup(std::array<Vec3, sizeof...(kIndex)>& terms,
                                                     std::index_sequence<kIndex...> /*indices*/) {
    constexpr int kCount = sizeof...(kIndex);
    const ScatteredSums<3 * kCount, /*kNearestFirst=*/true> sums(
        {terms[kIndex].x..., terms[kIndex].y..., terms[kIndex].z...});
    terms = {Vec3{TotalOf<kIndex>(sums), TotalOf<kCount + kIndex>(sums),
                  TotalOf<2 * kCount + kIndex>(sums)}...};
  }

  int key_;
  uint32_t peers_;
  uint32_t leaders_;  // The first lane of each group.
#else
  struct Group {
    int key;
    uint32_t lanes;
  };

  template <typename Terms>
  BR_INLINE static auto SumInPackets(uint32_t lanes, const Terms& terms) {
    using Array = decltype(terms(0));
    constexpr int kCount = sizeof(Array) / sizeof(float);
    constexpr int kPackets = (kCount + kPacketSize - 1) / kPacketSize;
    constexpr float kNothing = -0.0f;  // Adding it changes no float, not even a zero's sign.
    // Each packet of lanes is a whole subtree.
    FloatPacket sums[kWarpSize / kPacketSize][kPackets];
    int size = 0;
    do {
      const MaskPacket is_real = LaneNumbers() < PopCount(lanes);
      const int spare = LowestBit(lanes);
      const auto own = terms(PacketOf([&](int /*i*/) {
        const int lane = lanes == 0 ? spare : LowestBit(lanes);
        lanes &= lanes - 1;
        return lane;
      }));
      const auto* flat = reinterpret_cast<const FloatPacket*>(&own);
      BR_UNROLL
      for (int p = 0; p < kPackets; ++p) {
        FloatPacket eight[kPacketSize];
        BR_UNROLL
        for (int k = 0; k < kPacketSize; ++k) {
          const int element = p * kPacketSize + k;
          eight[k] = element < kCount ? Where(is_real, flat[element], kNothing) : kNothing;
        }
        sums[size][p] = SumEachNearestFirst(eight);
      }
      ++size;
    } while (lanes != 0);
    AddInTree(size, [&](int to, int from) {
      for (int p = 0; p < kPackets; ++p) sums[to][p] += sums[from][p];
    });
    Array total;
    memcpy(&total, sums[0], sizeof(total));
    return total;
  }

  // Calls add(to, from) until item 0 holds them all.
  template <typename Add>
  BR_INLINE static void AddInTree(int size, const Add& add) {
    for (int step = 1; step < size; step *= 2) {
      for (int k = 0; k + step < size; k += 2 * step) add(k, k + step);
    }
  }

  Group groups_[kWarpSize];
  int count_ = 0;
#endif
};

}  // namespace bitraster

#endif  // CORE_PARALLEL_LANE_GROUPS_H_
