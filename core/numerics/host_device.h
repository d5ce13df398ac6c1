// Marks for code that the CPU and the GPU share.

#ifndef CORE_NUMERICS_HOST_DEVICE_H_
#define CORE_NUMERICS_HOST_DEVICE_H_

// BR_HD marks a function, BR_LAMBDA a lambda: `[=] BR_LAMBDA(int64_t i) { ... }`. BR_HD_RARE
// marks a function that is seldom called, and so is kept out of its callers.
#ifdef __CUDACC__
#define BR_HD __host__ __device__ __forceinline__
#define BR_HD_RARE __host__ __device__ __attribute__((noinline))
#define BR_LAMBDA __host__ __device__
#else
#define BR_HD inline
#define BR_HD_RARE
#define BR_LAMBDA
#endif

// For the host's own functions. One that is flattened has all that it calls inlined.
#define BR_INLINE inline __attribute__((always_inline))
#define BR_NO_INLINE __attribute__((noinline))
#define BR_FLATTEN __attribute__((flatten))

// Unrolling keeps a small indexed array in registers.
#if defined(__CUDA_ARCH__)
#define BR_UNROLL _Pragma("unroll")
#define BR_NO_UNROLL _Pragma("unroll 1")
#elif defined(__clang__)
#define BR_UNROLL
#define BR_NO_UNROLL
#else
#ifdef __NVCC__
#pragma nv_diag_suppress 1675  // nvcc does not know GCC's pragma, but passes it on.
#endif
#define BR_UNROLL _Pragma("GCC unroll 32")
#define BR_NO_UNROLL
#endif

namespace bitraster {

inline constexpr int kCpuPacketSize = 8;  // See packet.h.
inline constexpr int kWarpSize = 32;
inline constexpr unsigned kWholeWarp = 0xffffffffu;

}  // namespace bitraster

#endif  // CORE_NUMERICS_HOST_DEVICE_H_
