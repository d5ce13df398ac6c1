#include "core/device/cuda/launch.h"
#include "core/device/cuda/memory_kernels.h"

namespace bitraster {
namespace {

// Copies, or without a source fills.
struct WriteWords {
  static constexpr int kStoresPerThread = 4;

  uint32_t* to;
  const uint32_t* from;
  int64_t count;
  uint64_t filling;

  BR_HD void operator()(int64_t thread) const {
    const auto word = static_cast<uint32_t>(filling);
    const int64_t first = thread / kWarpSize * (kWarpSize * kStoresPerThread) + thread % kWarpSize;
    uint4 values[kStoresPerThread];
    BR_UNROLL
    for (int64_t k = 0, i = first; k < kStoresPerThread; ++k, i += kWarpSize)
      values[k] = from != nullptr && i < count / 4 ? reinterpret_cast<const uint4*>(from)[i]
                                                   : uint4{word, word, word, word};
    BR_UNROLL
    for (int64_t k = 0, i = first; k < kStoresPerThread; ++k, i += kWarpSize) {
      if (i < count / 4) reinterpret_cast<uint4*>(to)[i] = values[k];
    }
    if (const int64_t i = count - 1 - thread; thread < count % 4)
      to[i] = from != nullptr ? from[i] : word;
  }
};

template <int kSize>
struct Bytes {
  uint8_t bytes[kSize];
};

template <int kSize>
__global__ void UploadKernel(uint8_t* to, int size, const __grid_constant__ Bytes<kSize> from) {
  const auto i = static_cast<int>(blockIdx.x * blockDim.x + threadIdx.x);
  if (i < size) to[i] = from.bytes[i];
}

template <int kSize>
void UploadPiece(Device& device, uint8_t* to, const uint8_t* from, int64_t size) {
  Bytes<kSize> piece{};
  memcpy(piece.bytes, from, size);
  device.Launch("upload", [&] {
    // A warp reads its argument one word at a time, so the warps are spread over many blocks.
    StartKernel(device, UploadKernel<kSize>,
                {.x = BlockCount(size, kWarpSize), .block_size = kWarpSize}, to,
                static_cast<int>(size), piece);
  });
}

// It runs from the end, so that the next kernel finds the start in the cache.
template <typename Body>
__global__ void __launch_bounds__(kMaxBlockSize) MemoryKernel(int64_t count, Body body) {
  const int64_t i = int64_t{BlockIndex(/*reversed=*/true)} * blockDim.x + threadIdx.x;
  if (i < count) body(i);
}

template <typename Body>
void LaunchThreads(Device& device, const char* name, int64_t count, const Body& body) {
  if (count == 0) return;
  device.Launch(name, [&] {
    const int block_size = device.launch_shape().block_size;
    StartKernel(device, MemoryKernel<Body>,
                {.x = BlockCount(count, block_size), .block_size = block_size}, count, body);
  });
}

__global__ void ReadbackKernel(uint32_t* to, const uint32_t* from, int count,
                               volatile uint32_t* has_arrived) {
  for (auto i = static_cast<int>(threadIdx.x); i < count; i += kMaxBlockSize) to[i] = from[i];
  __threadfence_system();
  __syncthreads();
  if (threadIdx.x == 0) *has_arrived = 1;
}

bool HoldsWords(const void* memory, int64_t size) {
  return reinterpret_cast<uintptr_t>(memory) % sizeof(uint4) == 0 && size % 4 == 0;
}

bool Write(Device& device, const char* name, void* to, const void* from, uint8_t byte,
           int64_t size) {
  if (!HoldsWords(to, size) || !HoldsWords(from, size)) return false;
  constexpr int64_t kSizePerWarp =
      int64_t{sizeof(uint4)} * kWarpSize * WriteWords::kStoresPerThread;
  LaunchThreads(device, name, DivideRoundingUp(size, kSizePerWarp) * kWarpSize,
                WriteWords{static_cast<uint32_t*>(to), static_cast<const uint32_t*>(from), size / 4,
                           uint64_t{byte} * 0x01010101});
  return true;
}

}  // namespace

bool FillWithKernel(Device& device, void* to, uint8_t byte, int64_t size) {
  return Write(device, "fill", to, nullptr, byte, size);
}

bool CopyWithKernel(Device& device, void* to, const void* from, int64_t size) {
  return Write(device, "copy", to, from, 0, size);
}

void ReadBackWithKernel(Device& device, uint32_t* to, const uint32_t* from, int count,
                        uint32_t* has_arrived) {
  device.Launch("download", [&] {
    StartKernel(device, ReadbackKernel, {.block_size = kMaxBlockSize}, to, from, count,
                has_arrived);
  });
}

void UploadWithKernels(Device& device, void* to, const void* from, int64_t size) {
  constexpr int kUsualSize = 640;  // A launch takes longer with a larger argument.
  for (int64_t done = 0; done < size && device.ok(); done += kMaxSizeOfOneUpload) {
    const int64_t piece = Min(size - done, kMaxSizeOfOneUpload);
    (piece <= kUsualSize
         ? UploadPiece<kUsualSize>
         : UploadPiece<kMaxSizeOfOneUpload>)(device, static_cast<uint8_t*>(to) + done,
                                             static_cast<const uint8_t*>(from) + done, piece);
  }
}

}  // namespace bitraster
