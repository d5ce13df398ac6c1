#include <cub/block/block_scan.cuh>
#include <cub/device/device_radix_sort.cuh>
#include <cub/device/device_scan.cuh>

#include "core/device/cuda/cub_calls.h"
#include "core/device/cuda/launch.h"

namespace bitraster {
namespace {

__global__ void ProbeKernel() {}

constexpr int kScanThreads = 1024;
constexpr int kValuesPerThread = 8;

__global__ void __launch_bounds__(kScanThreads)
    ScanKernel(const int64_t* values, int64_t* sums, int count) {
  using Scan = cub::BlockScan<int64_t, kScanThreads, cub::BLOCK_SCAN_WARP_SCANS>;
  __shared__ Scan::TempStorage storage;
  const int first = static_cast<int>(threadIdx.x) * kValuesPerThread;
  int64_t own[kValuesPerThread];
  for (int k = 0; k < kValuesPerThread; ++k) own[k] = first + k < count ? values[first + k] : 0;
  Scan(storage).InclusiveSum(own, own);
  if (first == 0) sums[0] = 0;
  for (int k = 0; k < kValuesPerThread; ++k) {
    if (first + k < count) sums[first + k + 1] = own[k];
  }
}

}  // namespace

bool ScanWithOneKernel(Device& device, const int64_t* values, int64_t* sums, int64_t count) {
  if (count > int64_t{kScanThreads} * kValuesPerThread) return false;
  device.Launch("scan", [&] {
    StartKernel(device, ScanKernel, {.block_size = kScanThreads}, values, sums,
                static_cast<int>(count));
  });
  return true;
}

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
