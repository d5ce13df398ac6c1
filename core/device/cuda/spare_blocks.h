// Blocks of device memory that were freed, kept for the next allocation of the same size.
// A step takes dozens of them, and a call into the driver costs as much as launching a kernel.

#ifndef CORE_DEVICE_CUDA_SPARE_BLOCKS_H_
#define CORE_DEVICE_CUDA_SPARE_BLOCKS_H_

#include <cstdint>
#include <functional>
#include <set>
#include <vector>

#include "absl/synchronization/mutex.h"

namespace bitraster {

// Thread-safe. Reuse is safe because a device's work runs in order.
class SpareBlocks {
 public:
  static constexpr size_t kMaxCount = 1024;

  SpareBlocks(int64_t max_total_size, std::function<void(void*, int64_t)> release)
      : max_total_size_(max_total_size), release_(std::move(release)) {}
  SpareBlocks(const SpareBlocks&) = delete;
  SpareBlocks& operator=(const SpareBlocks&) = delete;
  ~SpareBlocks() { ReleaseAll(); }

  // Null if there is none. It takes the lowest address, so a job that recurs gets the same ones.
  void* Take(int64_t size) {
    const absl::MutexLock lock(mutex_);
    const auto found = blocks_.lower_bound({size, nullptr});
    if (found == blocks_.end() || found->first != size) return nullptr;
    total_size_ -= size;
    return blocks_.extract(found).value().second;
  }

  void Put(void* block, int64_t size) {
    if (size > max_total_size_ / 2) return release_(block, size);
    const absl::MutexLock lock(mutex_);
    if (is_paused_) return waiting_.push_back({block, size});
    if (total_size_ + size > max_total_size_ || blocks_.size() == kMaxCount) ReleaseHeld();
    blocks_.emplace(size, block);
    total_size_ += size;
  }

  // Blocks that are put between Pause and Resume cannot be taken until Resume.
  void Pause() {
    const absl::MutexLock lock(mutex_);
    is_paused_ = true;
  }
  void Resume() {
    std::vector<std::pair<void*, int64_t>> waiting;
    {
      const absl::MutexLock lock(mutex_);
      is_paused_ = false;
      waiting.swap(waiting_);
    }
    for (const auto& [block, size] : waiting) Put(block, size);
  }

  void ReleaseAll() {
    const absl::MutexLock lock(mutex_);
    ReleaseHeld();
  }

 private:
  void ReleaseHeld() {
    for (const auto& [size, block] : blocks_) release_(block, size);
    blocks_.clear();
    total_size_ = 0;
  }

  const int64_t max_total_size_;
  const std::function<void(void*, int64_t)> release_;
  absl::Mutex mutex_;
  std::set<std::pair<int64_t, void*>> blocks_ ABSL_GUARDED_BY(mutex_);
  int64_t total_size_ ABSL_GUARDED_BY(mutex_) = 0;
  bool is_paused_ ABSL_GUARDED_BY(mutex_) = false;
  std::vector<std::pair<void*, int64_t>> waiting_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace bitraster

#endif  // CORE_DEVICE_CUDA_SPARE_BLOCKS_H_
