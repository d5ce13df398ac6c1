// Integer atomics for kernels. There is no float atomic: its result depends on the order.

#ifndef CORE_PARALLEL_ATOMICS_H_
#define CORE_PARALLEL_ATOMICS_H_

#include <cstdint>
#include <type_traits>

#include "core/numerics/scalar.h"

namespace bitraster {

namespace atomics_internal {

// The type that CUDA's atomics take for T.
template <typename T>
using Word = std::conditional_t<sizeof(T) == 8, unsigned long long, unsigned int>;

}  // namespace atomics_internal

// Reads memory that nothing writes during the kernel, so the read may be cached and issued early.
template <typename T>
BR_HD T LoadConstant(const T* address) {
#ifdef __CUDA_ARCH__
  return __ldg(address);
#else
  return *address;
#endif
}

// Only a hint.
BR_HD void Prefetch(const void* address) {
#ifdef __CUDA_ARCH__
  asm volatile("prefetch.global.L1 [%0];" ::"l"(address));
#else
  __builtin_prefetch(address);
#endif
}

// Reads a value that other threads may be changing.
template <typename T>
BR_HD T AtomicLoad(const T* address) {
#ifdef __CUDA_ARCH__
  return __ldcg(address);
#else
  return __atomic_load_n(address, __ATOMIC_RELAXED);
#endif
}

// Writes a value that other threads may be writing too.
template <typename T>
BR_HD void AtomicStore(T* address, T value) {
#ifdef __CUDA_ARCH__
  *address = value;
#else
  __atomic_store_n(address, value, __ATOMIC_RELAXED);
#endif
}

// Returns the old value.
template <typename T>
BR_HD T AtomicAdd(T* address, T value) {
#ifdef __CUDA_ARCH__
  using Word = atomics_internal::Word<T>;
  return static_cast<T>(atomicAdd(reinterpret_cast<Word*>(address), static_cast<Word>(value)));
#else
  return __atomic_fetch_add(address, value, __ATOMIC_RELAXED);
#endif
}

template <typename T>
  requires std::is_unsigned_v<T>
BR_HD void AtomicMin(T* address, T value) {
#ifdef __CUDA_ARCH__
  using Word = atomics_internal::Word<T>;
  atomicMin(reinterpret_cast<Word*>(address), static_cast<Word>(value));
#else
  T old = AtomicLoad(address);
  while (value < old && !__atomic_compare_exchange_n(address, &old, value, true, __ATOMIC_RELAXED,
                                                     __ATOMIC_RELAXED)) {
  }
#endif
}

template <typename T>
  requires std::is_unsigned_v<T>
BR_HD void AtomicMax(T* address, T value) {
#ifdef __CUDA_ARCH__
  using Word = atomics_internal::Word<T>;
  atomicMax(reinterpret_cast<Word*>(address), static_cast<Word>(value));
#else
  T old = AtomicLoad(address);
  while (old < value && !__atomic_compare_exchange_n(address, &old, value, true, __ATOMIC_RELAXED,
                                                     __ATOMIC_RELAXED)) {
  }
#endif
}

BR_HD void AtomicOr(uint32_t* address, uint32_t bits) {
#ifdef __CUDA_ARCH__
  atomicOr(address, bits);
#else
  __atomic_fetch_or(address, bits, __ATOMIC_RELAXED);
#endif
}

// Stores `value` if the old value, which it returns, is zero.
BR_HD uint64_t AtomicSetIfZero(uint64_t* address, uint64_t value) {
#ifdef __CUDA_ARCH__
  return atomicCAS(reinterpret_cast<atomics_internal::Word<uint64_t>*>(address), 0, value);
#else
  uint64_t old = 0;
  __atomic_compare_exchange_n(address, &old, value, false, __ATOMIC_RELAXED, __ATOMIC_RELAXED);
  return old;
#endif
}

// Claims `count` consecutive slots of a queue, fewer than 2^kBits, and returns the first. The
// threads of a warp that arrive together share one atomic, so `size` must be the same for them all.
template <int kBits = 1>
BR_HD uint32_t ClaimSlots(uint32_t* size, uint32_t count = 1) {
#ifdef __CUDA_ARCH__
  const uint32_t active = __activemask();
  const uint32_t lanes_before = (1u << (threadIdx.x % kWarpSize)) - 1;
  uint32_t before = 0;
  uint32_t total = 0;
  BR_UNROLL
  for (int bit = 0; bit < kBits; ++bit) {
    const uint32_t voters = __ballot_sync(active, (count >> bit) & 1);
    before += __popc(voters & lanes_before) << bit;
    total += __popc(voters) << bit;
  }
  const uint32_t first = (active & lanes_before) == 0 ? atomicAdd(size, total) : 0;
  return __shfl_sync(active, first, __ffs(active) - 1) + before;
#else
  return AtomicAdd(size, count);
#endif
}

#ifdef __CUDA_ARCH__
// A tree over each group of a warp's lanes: in each round, a lane takes in the one that is `step`
// ranks above it in its group. All `active` lanes call it, each with the mask of its group's
// `peers`, or 0. Calls merge(source_lane, takes_it) on all of them in each round. Returns the
// lane's rank; the result is on rank 0.
template <typename Merge>
__device__ __forceinline__ int FoldPeers(uint32_t active, uint32_t peers, const Merge& merge) {
  const uint32_t below = (1u << threadIdx.x % kWarpSize) - 1;
  const int rank = PopCount(peers & below);
  uint32_t above = peers & ~below << 1;
#pragma unroll 1
  for (int step = 1; __any_sync(active, above != 0); step *= 2) {
    merge(LowestBit(above), above != 0);
    above &= __ballot_sync(active, (rank & (2 * step - 1)) == 0);
  }
  return rank;
}
#endif

// Combines the values of a warp's threads that arrive together with one `key`. Returns true on the
// one that then holds the result, so that one atomic can serve them all.
template <typename T, typename Combine>
BR_HD bool CombineInWarp([[maybe_unused]] int64_t key, [[maybe_unused]] T& value,
                         [[maybe_unused]] const Combine& combine) {
#ifdef __CUDA_ARCH__
  const uint32_t active = __activemask();
  const int rank = FoldPeers(active, __match_any_sync(active, key), [&](int source, bool takes) {
    const T other = __shfl_sync(active, value, source);
    if (takes) value = combine(value, other);
  });
  return rank == 0;
#else
  return true;
#endif
}

}  // namespace bitraster

#endif  // CORE_PARALLEL_ATOMICS_H_
