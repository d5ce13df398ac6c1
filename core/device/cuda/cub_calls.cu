#include <cub/device/device_radix_sort.cuh>
#include <cub/device/device_scan.cuh>

#include "core/device/cuda/cub_calls.h"

namespace bitraster {
namespace {

__global__ void ProbeKernel() {}

}  // namespace

cudaError_t CubInclusiveScan(void* scratch, size_t& scratch_size, const int64_t* values,
                             int64_t* sums, int64_t count, cudaStream_t stream) {
  return cub::DeviceScan::InclusiveSum(scratch, scratch_size, values, sums, count, stream);
}

cudaError_t CubSortPairs(void* scratch, size_t& scratch_size, const uint64_t* keys,
                         const int32_t* values, uint64_t* sorted_keys, int32_t* sorted_values,
                         int64_t count, int key_bits, cudaStream_t stream) {
  return cub::DeviceRadixSort::SortPairs(scratch, scratch_size, keys, sorted_keys, values,
                                         sorted_values, static_cast<uint32_t>(count), 0, key_bits,
                                         stream);
}

cudaError_t LoadProbeKernel() {
  cudaFuncAttributes attributes;
  return cudaFuncGetAttributes(&attributes, ProbeKernel);
}

}  // namespace bitraster
