// A GPU's fills and copies as kernels, which unlike the driver's can join a KernelBatch. Those that
// return a bool do nothing, and return false, unless the memory is aligned and holds whole words.

#ifndef CORE_DEVICE_CUDA_MEMORY_KERNELS_H_
#define CORE_DEVICE_CUDA_MEMORY_KERNELS_H_

#include "core/device/device.h"

namespace bitraster {

bool FillWithKernel(Device& device, void* to, uint8_t byte, int64_t size);
bool CopyWithKernel(Device& device, void* to, const void* from, int64_t size);

// The bytes go as the kernels' arguments, this many in each.
inline constexpr int64_t kMaxSizeOfOneUpload = 4000;
void UploadWithKernels(Device& device, void* to, const void* from, int64_t size);

// Copies words to pinned memory on the host, and then sets `*has_arrived` there.
void ReadBackWithKernel(Device& device, uint32_t* to, const uint32_t* from, int count,
                        uint32_t* has_arrived);

}  // namespace bitraster

#endif  // CORE_DEVICE_CUDA_MEMORY_KERNELS_H_
