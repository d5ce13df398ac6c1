#include "server/tensor_cache.h"

#include <openssl/evp.h>

#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"

namespace bitraster {
namespace {

// Trimming walks every entry, and each costs host memory however small it is.
constexpr size_t kMaxEntries = 4096;

}  // namespace

std::string Sha256(std::initializer_list<std::string_view> parts) {
  const std::unique_ptr<EVP_MD_CTX, void (*)(EVP_MD_CTX*)> hash(EVP_MD_CTX_new(), EVP_MD_CTX_free);
  unsigned char digest[EVP_MAX_MD_SIZE];
  unsigned size = 0;
  EVP_DigestInit_ex(hash.get(), EVP_sha256(), nullptr);
  for (const std::string_view part : parts) EVP_DigestUpdate(hash.get(), part.data(), part.size());
  EVP_DigestFinal_ex(hash.get(), digest, &size);
  return "sha256:" + absl::BytesToHexString({reinterpret_cast<const char*>(digest), size});
}

std::string Digest(DType dtype, const Shape& shape, std::string_view bytes) {
  return Sha256({DTypeName(dtype), "[", absl::StrJoin(shape, ","), "]", bytes});
}

std::optional<TensorCache::Entry> TensorCache::Find(const Key& key) {
  const absl::MutexLock lock(mutex_);
  const auto found = by_key_.find(key);
  if (found == by_key_.end()) return std::nullopt;
  by_recency_.splice(by_recency_.begin(), by_recency_, found->second);
  return found->second->second;
}

void TensorCache::Insert(const Key& key, Entry entry) {
  const absl::MutexLock lock(mutex_);
  if (entry.tensor.footprint() > capacity_ || by_key_.contains(key)) return;
  by_recency_.emplace_front(key, std::move(entry));
  by_key_.emplace(key, by_recency_.begin());
}

void TensorCache::TrimTo(int64_t size) {
  const absl::MutexLock lock(mutex_);
  auto entry = by_recency_.begin();
  for (size_t count = 0; entry != by_recency_.end() && count < kMaxEntries; ++count, ++entry) {
    size -= entry->second.tensor.footprint();
    if (size < 0) break;
  }
  while (entry != by_recency_.end()) {
    by_key_.erase(entry->first);
    entry = by_recency_.erase(entry);
  }
}

}  // namespace bitraster
