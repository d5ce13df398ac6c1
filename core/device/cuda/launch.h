// Starting a kernel on a GPU. For .cu files only.

#ifndef CORE_DEVICE_CUDA_LAUNCH_H_
#define CORE_DEVICE_CUDA_LAUNCH_H_

#include <cuda_runtime.h>

#include "core/device/device.h"
#include "core/numerics/scalar.h"

namespace bitraster {

inline constexpr int kMaxBlockSize = 256;
inline constexpr size_t kMaxParametersSize = 4096;  // Drivers before 530 allow no more.
inline constexpr int kRegistersPerProcessor = 65536;

__device__ inline unsigned BlockIndex(bool reversed) {
  return reversed ? gridDim.x - 1 - blockIdx.x : blockIdx.x;
}

inline unsigned BlockCount(int64_t count, int64_t per_block) {
  return static_cast<unsigned>(DivideRoundingUp(count, per_block));
}

// A body that waits on memory may have `static constexpr int kMaxRegisters`, to keep more warps in
// flight. This is how many of the largest blocks that lets one multiprocessor hold.
template <typename Body>
inline constexpr int kMinBlocks = 0;
#if __CUDA_ARCH__ >= 800  // Earlier ones hold only four.
template <typename Body>
  requires(Body::kMaxRegisters > 0)
inline constexpr int kMinBlocks<Body> =
    kRegistersPerProcessor / kMaxBlockSize / Body::kMaxRegisters;
#endif

// Call it within Device::Launch.
template <typename... Parameters>
void StartKernel(Device& device, void (*kernel)(Parameters...), const KernelGrid& grid,
                 std::type_identity_t<Parameters>... arguments) {
  static_assert((0 + ... + (sizeof(Parameters) + alignof(Parameters))) <= kMaxParametersSize);
  const std::span<const std::byte> bytes[] = {
      {reinterpret_cast<const std::byte*>(&arguments), sizeof(arguments)}...};
  device.QueueKernel({reinterpret_cast<const void*>(kernel), grid, bytes});
}

}  // namespace bitraster

#endif  // CORE_DEVICE_CUDA_LAUNCH_H_
