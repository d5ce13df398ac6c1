// Tensors that stay on the device between calls, under their digests.

#ifndef ENGINE_TENSOR_CACHE_H_
#define ENGINE_TENSOR_CACHE_H_

#include <optional>
#include <string>

#include "absl/synchronization/mutex.h"
#include "core/base/lru_cache.h"
#include "core/device/tensor.h"

namespace bitraster {

// "sha256:" and the hex digest of `parts`, one after another.
std::string Sha256(std::initializer_list<std::string_view> parts);

// That of a header such as "float32[8,3]", followed by the bytes.
std::string Digest(DType dtype, const Shape& shape, std::string_view bytes);

// Thread-safe. An evicted tensor lives on for as long as a call still uses it.
class TensorCache {
 public:
  // An identity and a digest: no caller can tell what another has cached.
  using Key = std::pair<std::string, std::string>;

  struct Entry {
    DType sent_as;
    Tensor tensor;
  };

  explicit TensorCache(int64_t capacity) : capacity_(capacity) {}

  int64_t capacity() const { return capacity_; }

  std::optional<Entry> Find(const Key& key);
  void Insert(const Key& key, Entry entry);

  // Evicts the least recently used until the rest, with what was derived from them, fit.
  void Trim() { TrimTo(capacity_); }
  void Clear() { TrimTo(0); }

 private:
  // Trimming walks every entry, and each costs host memory however small it is.
  static constexpr size_t kMaxEntries = 4096;

  void TrimTo(int64_t size);

  const int64_t capacity_;
  absl::Mutex mutex_;
  LruCache<Key, Entry> entries_ ABSL_GUARDED_BY(mutex_){kMaxEntries};
};

}  // namespace bitraster

#endif  // ENGINE_TENSOR_CACHE_H_
