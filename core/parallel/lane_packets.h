// The 32 lanes of warps.h, a packet at a time: four turns on a CPU, and on a GPU the same as a lane
// at a time. A packet is named by its first lane. For .cu files only.

#ifndef CORE_PARALLEL_LANE_PACKETS_H_
#define CORE_PARALLEL_LANE_PACKETS_H_

#include "core/numerics/packet_lanes.h"
#include "core/parallel/warps.h"

namespace bitraster {

// Any of a packet's lanes finds it.
#ifdef __CUDA_ARCH__
template <typename T>
using PerPacket = PerLane<T>;
#else
template <typename T>
struct PerPacket {
  T packets[kWarpSize / kPacketSize];
  BR_INLINE T& operator[](unsigned lane) { return packets[lane / kPacketSize]; }
  BR_INLINE const T& operator[](unsigned lane) const { return packets[lane / kPacketSize]; }
};
#endif

// Calls body(first_lane).
template <typename Body>
BR_HD void ForEachPacket(const Body& body) {
#ifdef __CUDA_ARCH__
  ForEachLane(body);
#else
  for (int first = 0; first < kWarpSize; first += kPacketSize) body(first);
#endif
}

// The value of body(first_lane) for each packet.
template <typename Body>
BR_HD auto MapPackets(const Body& body) {
  PerPacket<decltype(body(0))> results;
  ForEachPacket([&](int first) { results[first] = body(first); });
  return results;
}

// A bit for each lane, from the masks that test(first_lane) gives.
template <typename Test>
BR_HD uint32_t BallotOfPackets(const Test& test) {
#ifdef __CUDA_ARCH__
  return Ballot(test);
#else
  uint32_t bits = 0;
  ForEachPacket([&](int first) { bits |= test(first).bits() << first; });
  return bits;
#endif
}

#ifndef __CUDA_ARCH__
// As in warps.h, and in the same order.
template <size_t kCount, typename Take>
BR_INLINE void SumEachOverLanes(const PerPacket<std::array<FloatPacket, kCount>>& terms,
                                const Take& take) {
  for (size_t k = 0; k < kCount; ++k) {
    take(static_cast<int>(k),
         SumFarthestFirst((terms[0][k] + terms[16][k]) + (terms[8][k] + terms[24][k])));
  }
}
#endif

}  // namespace bitraster

#endif  // CORE_PARALLEL_LANE_PACKETS_H_
