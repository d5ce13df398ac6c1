// Tensors that stay on the device between calls, under their digests.

#ifndef SERVER_TENSOR_CACHE_H_
#define SERVER_TENSOR_CACHE_H_

#include <list>
#include <optional>
#include <string>

#include "absl/container/flat_hash_map.h"
#include "absl/synchronization/mutex.h"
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

  std::optional<Entry> Find(const Key& key);
  void Insert(const Key& key, Entry entry);

  // Evicts the least recently used until the rest, with what was derived from them, fit.
  void Trim() { TrimTo(capacity_); }
  void Clear() { TrimTo(0); }

 private:
  using List = std::list<std::pair<Key, Entry>>;

  void TrimTo(int64_t size);

  const int64_t capacity_;
  absl::Mutex mutex_;
  List by_recency_ ABSL_GUARDED_BY(mutex_);
  absl::flat_hash_map<Key, List::iterator> by_key_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace bitraster

#endif  // SERVER_TENSOR_CACHE_H_
