// The calls into CUB, kept apart because its headers are slow to compile. As in CUB, a null
// `scratch` only sets `scratch_size`.

#ifndef CORE_DEVICE_CUDA_CUB_CALLS_H_
#define CORE_DEVICE_CUDA_CUB_CALLS_H_

#include <cuda_runtime_api.h>

#include <cstdint>

namespace bitraster {

cudaError_t CubInclusiveScan(void* scratch, size_t& scratch_size, const int64_t* values,
                             int64_t* sums, int64_t count, cudaStream_t stream);

cudaError_t CubSortPairs(void* scratch, size_t& scratch_size, const uint64_t* keys,
                         const int32_t* values, uint64_t* sorted_keys, int32_t* sorted_values,
                         int64_t count, int key_bits, cudaStream_t stream);

// Whether the current GPU can load this build's code.
cudaError_t LoadProbeKernel();

}  // namespace bitraster

#endif  // CORE_DEVICE_CUDA_CUB_CALLS_H_
