// A map of limited size that forgets its least recently used entry first.

#ifndef CORE_BASE_LRU_CACHE_H_
#define CORE_BASE_LRU_CACHE_H_

#include <cstddef>
#include <list>
#include <utility>

#include "absl/container/flat_hash_map.h"

namespace bitraster {

// Not thread-safe. A pointer or a reference to a value holds until that value is evicted.
template <typename Key, typename Value>
class LruCache {
 public:
  using Entry = std::pair<const Key, Value>;

  // `capacity` counts entries, and is at least 1.
  explicit LruCache(size_t capacity) : capacity_(capacity) {}
  LruCache(const LruCache&) = delete;
  LruCache& operator=(const LruCache&) = delete;

  // Null if the key is absent. Finding an entry counts as using it.
  Value* Find(const Key& key) {
    const auto found = by_key_.find(key);
    if (found == by_key_.end()) return nullptr;
    by_recency_.splice(by_recency_.begin(), by_recency_, found->second);
    return &found->second->second;
  }

  // Adds a default value if the key is absent, which may evict another.
  Value& operator[](const Key& key) {
    if (Value* found = Find(key)) return *found;
    if (by_recency_.size() == capacity_) EvictOldest();
    by_recency_.emplace_front(key, Value());
    by_key_.emplace(key, by_recency_.begin());
    return by_recency_.front().second;
  }

  // The most recently used comes first.
  const std::list<Entry>& entries() const { return by_recency_; }

  // The cache must not be empty.
  void EvictOldest() {
    by_key_.erase(by_recency_.back().first);
    by_recency_.pop_back();
  }

 private:
  const size_t capacity_;
  std::list<Entry> by_recency_;
  absl::flat_hash_map<Key, typename std::list<Entry>::iterator> by_key_;
};

}  // namespace bitraster

#endif  // CORE_BASE_LRU_CACHE_H_
