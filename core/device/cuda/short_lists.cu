// Both algorithms cut the list into tiles, one for each block. A first kernel counts within each
// tile. In the second, each block adds up the counts before its own, so no block waits for another.

#include <cub/block/block_radix_sort.cuh>
#include <cub/block/block_reduce.cuh>
#include <cub/block/block_scan.cuh>

#include "core/device/cuda/launch.h"
#include "core/device/cuda/short_lists.h"

namespace bitraster {
namespace {

constexpr int kDigitBits = 8;
constexpr int kDigits = 1 << kDigitBits;
constexpr int kThreads = kDigits;  // So each thread of a sort looks after one digit.
constexpr int kItemsPerThread = 8;
constexpr int kTileSize = kThreads * kItemsPerThread;

// The index of a thread's kth item, if neighbouring threads have neighbouring items.
__device__ int StripedIndex(int k) {
  return static_cast<int>(blockIdx.x * kTileSize + threadIdx.x) + k * kThreads;
}

// The same if each thread's items are neighbours.
__device__ int BlockedIndex(int k) {
  return static_cast<int>(blockIdx.x * blockDim.x + threadIdx.x) * kItemsPerThread + k;
}

__global__ void __launch_bounds__(kThreads)
    SumTilesKernel(const int64_t* values, int64_t* tile_sums, int count) {
  using Reduce = cub::BlockReduce<int64_t, kThreads>;
  __shared__ Reduce::TempStorage storage;
  int64_t sum = 0;
  for (int k = 0; k < kItemsPerThread; ++k) {
    if (StripedIndex(k) < count) sum += values[StripedIndex(k)];
  }
  sum = Reduce(storage).Sum(sum);
  if (threadIdx.x == 0) tile_sums[blockIdx.x] = sum;
}

// A single block needs no `tile_sums`, and may be larger.
template <int kBlockSize>
__global__ void __launch_bounds__(kBlockSize)
    ScanKernel(const int64_t* values, const int64_t* tile_sums, int64_t* sums, int count) {
  using Reduce = cub::BlockReduce<int64_t, kBlockSize>;
  using Scan = cub::BlockScan<int64_t, kBlockSize, cub::BLOCK_SCAN_WARP_SCANS>;
  __shared__ typename Reduce::TempStorage reduce_storage;
  __shared__ typename Scan::TempStorage scan_storage;
  int64_t own[kItemsPerThread];
  for (int k = 0; k < kItemsPerThread; ++k)
    own[k] = BlockedIndex(k) < count ? values[BlockedIndex(k)] : 0;
  if (blockIdx.x > 0) {
    int64_t before = 0;
    for (unsigned tile = threadIdx.x; tile < blockIdx.x; tile += kBlockSize)
      before += tile_sums[tile];
    before = Reduce(reduce_storage).Sum(before);
    if (threadIdx.x == 0) own[0] += before;
  }
  Scan(scan_storage).InclusiveSum(own, own);
  if (BlockedIndex(0) == 0) sums[0] = 0;
  for (int k = 0; k < kItemsPerThread; ++k) {
    if (BlockedIndex(k) < count) sums[BlockedIndex(k) + 1] = own[k];
  }
}

// One pass of a radix sort that starts with the lowest digit.
struct SortPass {
  // With counts for groups of tiles too, a block adds up a few dozen rows and not hundreds.
  static constexpr unsigned kTilesInGroup = 16;

  const uint64_t* keys;
  const int32_t* values;
  uint64_t* sorted_keys;
  int32_t* sorted_values;
  int count;
  int first_bit;
  int end_bit;
  // How many keys have each digit: a row for each tile, and one for each group. A pass over a
  // single tile has neither, and may take any number of bits.
  uint32_t* tile_counts;
  uint32_t* group_counts;

  __device__ int DigitOf(uint64_t key) const {
    return static_cast<int>(key >> first_bit) & ((1 << (end_bit - first_bit)) - 1);
  }
};

__global__ void __launch_bounds__(kThreads) CountDigitsKernel(SortPass pass) {
  __shared__ uint32_t counts[kDigits];
  const unsigned digit = threadIdx.x;
  uint64_t keys[kItemsPerThread];
  for (int k = 0; k < kItemsPerThread; ++k)
    keys[k] = pass.keys[Min(StripedIndex(k), pass.count - 1)];
  counts[digit] = 0;
  __syncthreads();
  for (int k = 0; k < kItemsPerThread; ++k) {
    if (StripedIndex(k) < pass.count) atomicAdd(&counts[pass.DigitOf(keys[k])], 1);
  }
  __syncthreads();
  pass.tile_counts[blockIdx.x * kDigits + digit] = counts[digit];
  atomicAdd(&pass.group_counts[blockIdx.x / SortPass::kTilesInGroup * kDigits + digit],
            counts[digit]);
}

// How far this block's keys with the thread's digit move, from their places in the sorted tile.
__device__ int ShiftOfDigit(const SortPass& pass) {
  using Scan = cub::BlockScan<int, kThreads, cub::BLOCK_SCAN_WARP_SCANS>;
  __shared__ Scan::TempStorage storage;
  const unsigned digit = threadIdx.x, own_group = blockIdx.x / SortPass::kTilesInGroup;
  uint32_t in_all = 0, in_earlier_tiles = 0;
#pragma unroll 8
  for (unsigned group = 0; group * SortPass::kTilesInGroup < gridDim.x; ++group) {
    const uint32_t count = pass.group_counts[group * kDigits + digit];
    in_all += count;
    in_earlier_tiles += group < own_group ? count : 0;
  }
#pragma unroll
  for (unsigned i = 0; i < SortPass::kTilesInGroup; ++i) {
    const unsigned tile = own_group * SortPass::kTilesInGroup + i;
    in_earlier_tiles += tile < blockIdx.x ? pass.tile_counts[tile * kDigits + digit] : 0;
  }
  int lower_in_other_tiles = 0;
  Scan(storage).ExclusiveSum(
      static_cast<int>(in_all - pass.tile_counts[blockIdx.x * kDigits + digit]),
      lower_in_other_tiles);
  return lower_in_other_tiles + static_cast<int>(in_earlier_tiles - blockIdx.x * kTileSize);
}

__global__ void __launch_bounds__(kThreads) SortTilesKernel(SortPass pass) {
  using Sort = cub::BlockRadixSort<uint64_t, kThreads, kItemsPerThread, int32_t>;
  __shared__ Sort::TempStorage storage;
  __shared__ int shifts[kDigits];
  uint64_t keys[kItemsPerThread];
  int32_t values[kItemsPerThread];
  for (int k = 0; k < kItemsPerThread; ++k) {
    const bool exists = BlockedIndex(k) < pass.count;
    keys[k] = exists ? pass.keys[BlockedIndex(k)] : UINT64_MAX;  // Which stays at the end.
    values[k] = exists ? pass.values[BlockedIndex(k)] : 0;
  }
  const bool is_alone = gridDim.x == 1;
  if (!is_alone) shifts[threadIdx.x] = ShiftOfDigit(pass);
  __syncthreads();
  Sort(storage).SortBlockedToStriped(keys, values, pass.first_bit, pass.end_bit);
  for (int k = 0; k < kItemsPerThread; ++k) {
    if (StripedIndex(k) >= pass.count) continue;
    const int place = StripedIndex(k) + (is_alone ? 0 : shifts[pass.DigitOf(keys[k])]);
    pass.sorted_keys[place] = keys[k];
    pass.sorted_values[place] = values[k];
  }
}

}  // namespace

void ScanShortList(Device& device, const int64_t* values, int64_t* sums, int count) {
  constexpr int kLargestBlock = 1024;
  if (count <= kLargestBlock * kItemsPerThread) {
    return device.Launch("scan", [&] {
      StartKernel(device, ScanKernel<kLargestBlock>, {.block_size = kLargestBlock}, values, nullptr,
                  sums, count);
    });
  }
  const KernelGrid grid{BlockCount(count, kTileSize), 1, 1, kThreads};
  const Buffer<int64_t> tile_sums = device.Allocate<int64_t>(grid.x);
  device.Launch("scan", [&] {
    StartKernel(device, SumTilesKernel, grid, values, tile_sums.get(), count);
    StartKernel(device, ScanKernel<kThreads>, grid, values, tile_sums.get(), sums, count);
  });
}

void SortShortList(Device& device, const uint64_t* keys, const int32_t* values,
                   uint64_t* sorted_keys, int32_t* sorted_values, int count, int key_bits) {
  if (count == 0) return;
  const KernelGrid grid{BlockCount(count, kTileSize), 1, 1, kThreads};
  SortPass pass{keys, values, sorted_keys, sorted_values, count, 0, key_bits};
  if (grid.x == 1)
    return device.Launch("sort", [&] { StartKernel(device, SortTilesKernel, grid, pass); });

  const int pass_count = DivideRoundingUp(key_bits, kDigitBits);
  const int64_t group_words = int64_t{kDigits} * BlockCount(grid.x, SortPass::kTilesInGroup);
  const Buffer<uint32_t> group_counts = device.AllocateFilled<uint32_t>(pass_count * group_words);
  const Buffer<uint32_t> tile_counts = device.Allocate<uint32_t>(int64_t{kDigits} * grid.x);
  const Buffer<uint64_t> spare_keys = device.Allocate<uint64_t>(pass_count > 1 ? count : 0);
  const Buffer<int32_t> spare_values = device.Allocate<int32_t>(pass_count > 1 ? count : 0);
  device.Launch("sort", [&] {
    pass.tile_counts = tile_counts.get();
    for (int i = 0; i < pass_count; ++i) {
      const bool fills_result = (pass_count - i) % 2 == 1;
      pass.sorted_keys = fills_result ? sorted_keys : spare_keys.get();
      pass.sorted_values = fills_result ? sorted_values : spare_values.get();
      pass.first_bit = i * kDigitBits;
      pass.end_bit = Min(pass.first_bit + kDigitBits, key_bits);
      pass.group_counts = group_counts.get() + i * group_words;
      StartKernel(device, CountDigitsKernel, grid, pass);
      StartKernel(device, SortTilesKernel, grid, pass);
      pass.keys = pass.sorted_keys;
      pass.values = pass.sorted_values;
    }
  });
}

}  // namespace bitraster
