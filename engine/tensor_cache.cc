#include "engine/tensor_cache.h"

#include <openssl/evp.h>

#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"

namespace bitraster {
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
  const Entry* found = entries_.Find(key);
  return found == nullptr ? std::nullopt : std::optional(*found);
}

void TensorCache::Insert(const Key& key, Entry entry) {
  const absl::MutexLock lock(mutex_);
  if (entry.tensor.footprint() <= capacity_ && entries_.Find(key) == nullptr)
    entries_[key] = std::move(entry);
}

void TensorCache::TrimTo(int64_t size) {
  const absl::MutexLock lock(mutex_);
  size_t kept = 0;
  for (const auto& [key, entry] : entries_.entries()) {
    size -= entry.tensor.footprint();
    if (size < 0) break;
    ++kept;
  }
  while (entries_.entries().size() > kept) entries_.EvictOldest();
}

}  // namespace bitraster
