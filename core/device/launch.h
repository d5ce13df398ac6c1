// Starting a kernel on a GPU. For .cu files only.

#ifndef CORE_DEVICE_LAUNCH_H_
#define CORE_DEVICE_LAUNCH_H_

#include <cuda_runtime.h>

#include "core/device/atomics.h"
#include "core/device/device.h"

namespace bitraster {

inline constexpr int kMaxBlockSize = 256;

// Every kernel calls this before it touches global memory. From Hopper on, a kernel's blocks are
// placed while the kernel before it is still running, and wait here. That hides the gap between the
// two, which is as long as a small kernel.
__device__ __forceinline__ void AwaitEarlierKernels() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}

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
inline constexpr int kMinBlocks<Body> = 65536 / kMaxBlockSize / Body::kMaxRegisters;
#endif

struct Grid {
  dim3 blocks;
  int block_size;
  size_t shared_size = 0;
};

// Call it within Device::Launch, which checks for errors.
template <typename... Parameters>
void StartKernel(const Device& device, void (*kernel)(Parameters...), const Grid& grid,
                 std::type_identity_t<Parameters>... arguments) {
  cudaLaunchAttribute overlap{};
  overlap.id = cudaLaunchAttributeProgrammaticStreamSerialization;
  overlap.val.programmaticStreamSerializationAllowed = 1;
  const cudaLaunchConfig_t config{grid.blocks,      dim3(grid.block_size),
                                  grid.shared_size, static_cast<cudaStream_t>(device.stream()),
                                  &overlap,         device.info().overlaps_kernels ? 1u : 0u};
  void* addresses[] = {static_cast<void*>(&arguments)...};
  cudaLaunchKernelExC(&config, reinterpret_cast<const void*>(kernel), addresses);
}

}  // namespace bitraster

#endif  // CORE_DEVICE_LAUNCH_H_
