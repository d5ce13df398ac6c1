// Device::ExclusiveScan and Device::SortPairs for lists so short that launching CUB's own kernels
// would take the host longer than running them takes the GPU. These kernels join a KernelBatch.

#ifndef CORE_DEVICE_CUDA_SHORT_LISTS_H_
#define CORE_DEVICE_CUDA_SHORT_LISTS_H_

#include <cstdint>

#include "core/device/device.h"

namespace bitraster {

// On longer lists CUB's are faster, since they read their input only once in each pass.
inline constexpr int kMaxShortScan = 1 << 18;
inline constexpr int kMaxShortSort = 1 << 20;

void ScanShortList(Device& device, const int64_t* values, int64_t* sums, int count);

void SortShortList(Device& device, const uint64_t* keys, const int32_t* values,
                   uint64_t* sorted_keys, int32_t* sorted_values, int count, int key_bits);

}  // namespace bitraster

#endif  // CORE_DEVICE_CUDA_SHORT_LISTS_H_
