// Pinned memory on the host, which a GPU writes several times as fast as other memory. Pinning
// takes longer than that saves, so blocks are kept.

#ifndef CORE_DEVICE_CUDA_STAGING_H_
#define CORE_DEVICE_CUDA_STAGING_H_

#include <cuda_runtime_api.h>

#include <algorithm>
#include <bit>
#include <map>

#include "absl/synchronization/mutex.h"
#include "core/device/device.h"

namespace bitraster {

// Thread-safe. It must be owned by a shared_ptr, which its blocks keep alive.
class Staging : public std::enable_shared_from_this<Staging> {
 public:
  static constexpr int64_t kMinSize = 1 << 20;

  explicit Staging(int64_t host_memory_size)
      : max_total_size_(std::min<int64_t>(512 << 20, host_memory_size / 16)) {}
  Staging(const Staging&) = delete;
  Staging& operator=(const Staging&) = delete;
  ~Staging() {
    for (const auto& [size, block] : spare_) cudaFreeHost(block);
  }

  // Null if the size is too small to gain, or if it does not fit.
  Buffer<char> Take(int64_t size) {
    if (size < kMinSize || size > max_total_size_) return nullptr;
    const absl::MutexLock lock(mutex_);
    void* block = nullptr;
    if (const auto found = spare_.lower_bound(size); found != spare_.end()) {
      std::tie(size, block) = *found;
      spare_.erase(found);
    } else {
      size = static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(size)));
      if (total_size_ + size > max_total_size_) return nullptr;
      if (cudaMallocHost(&block, size) != cudaSuccess) {
        cudaGetLastError();
        return nullptr;
      }
      total_size_ += size;
    }
    return {static_cast<char*>(block), [self = shared_from_this(), size](char* released) {
              const absl::MutexLock lock(self->mutex_);
              self->spare_.emplace(size, released);
            }};
  }

 private:
  const int64_t max_total_size_;
  absl::Mutex mutex_;
  std::multimap<int64_t, void*> spare_ ABSL_GUARDED_BY(mutex_);
  int64_t total_size_ ABSL_GUARDED_BY(mutex_) = 0;
};

}  // namespace bitraster

#endif  // CORE_DEVICE_CUDA_STAGING_H_
