#include "core/device/host_memory.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <bit>
#include <cstdio>
#include <cstdlib>
#include <list>
#include <memory>
#include <vector>

#include "absl/base/config.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "absl/synchronization/mutex.h"

namespace bitraster {
namespace {

#ifdef ABSL_HAVE_ADDRESS_SANITIZER  // It finds errors only in blocks from malloc.
constexpr int64_t kMinMappedSize = INT64_MAX;
#else
constexpr int64_t kMinMappedSize = 128 << 10;
#endif

// Empty if there is no such file. Streams would crash in the Python extension, whose own copy of
// the C++ library shares locales with the one that the process has loaded.
std::string ReadSmallFile(const std::string& path) {
  const std::unique_ptr<FILE, int (*)(FILE*)> file(std::fopen(path.c_str(), "re"), std::fclose);
  std::string text(64 << 10, '\0');
  text.resize(file == nullptr ? 0 : std::fread(text.data(), 1, text.size(), file.get()));
  return text;
}

// The lowest limit from `group` up to the top of its hierarchy. Inside a container only the top is
// mounted, and it holds the container's own limit.
int64_t LowestGroupLimit(const std::string& mount, std::string_view group, std::string_view file) {
  int64_t lowest = INT64_MAX;
  while (true) {
    if (int64_t limit = 0;
        absl::SimpleAtoi(ReadSmallFile(absl::StrCat(mount, group, "/", file)), &limit))
      lowest = std::min(lowest, limit);
    const size_t slash = group.rfind('/');
    if (slash == std::string_view::npos) return lowest;
    group = group.substr(0, slash);
  }
}

// Eight sizes to each power of two, so that requests of about one size share their blocks.
int64_t MappedSize(int64_t size) {
  const auto step = static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(size)) / 8);
  return (size + step - 1) / step * step;
}

class KeptBlocks {
 public:
  static KeptBlocks& Get() {
    static auto* const blocks = new KeptBlocks;  // Tensors may outlive static objects.
    return *blocks;
  }

  void Limit(int64_t size) {
    const absl::MutexLock lock(mutex_);
    limit_ = std::min(size, kMaxLimit);
  }

  void* Take(int64_t size) {
    const absl::MutexLock lock(mutex_);
    const auto found = std::ranges::find(blocks_, size, &Block::size);
    if (found == blocks_.end()) return nullptr;
    void* memory = found->memory;
    total_size_ -= size;
    blocks_.erase(found);
    return memory;
  }

  void Put(void* memory, int64_t size) {
    std::list<Block> dropped;
    {
      const absl::MutexLock lock(mutex_);
      // One that can never be kept goes to the back, and so pushes out no other.
      blocks_.insert(size > limit_ ? blocks_.end() : blocks_.begin(), {memory, size});
      for (total_size_ += size; total_size_ > limit_; total_size_ -= dropped.back().size)
        dropped.splice(dropped.end(), blocks_, std::prev(blocks_.end()));
    }
    for (const Block& block : dropped) munmap(block.memory, block.size);
  }

 private:
  static constexpr int64_t kMaxLimit = 1 << 30;

  struct Block {
    void* memory;
    int64_t size;
  };

  absl::Mutex mutex_;
  std::list<Block> blocks_ ABSL_GUARDED_BY(mutex_);  // The most recently freed first.
  int64_t total_size_ ABSL_GUARDED_BY(mutex_) = 0;
  int64_t limit_ ABSL_GUARDED_BY(mutex_) = std::min(FindHostMemorySize() / 16, kMaxLimit);
};

}  // namespace

int64_t FindHostMemorySize(const std::string& root) {
  int64_t size = sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGE_SIZE);
  const std::string mounts = root + "/sys/fs/cgroup";
  const std::string groups = ReadSmallFile(root + "/proc/self/cgroup");
  for (const std::string_view line : absl::StrSplit(groups, '\n')) {
    // A line is "id:controllers:path". Version 2 has one hierarchy, which lists no controllers.
    const std::vector<std::string_view> fields = absl::StrSplit(line, absl::MaxSplits(':', 2));
    if (fields.size() != 3) continue;
    const std::vector<std::string_view> controllers = absl::StrSplit(fields[1], ',');
    if (fields[1].empty()) size = std::min(size, LowestGroupLimit(mounts, fields[2], "memory.max"));
    if (std::ranges::count(controllers, "memory") > 0) {
      size = std::min(size, LowestGroupLimit(absl::StrCat(mounts, "/", fields[1]), fields[2],
                                             "memory.limit_in_bytes"));
    }
  }
  return size;
}

void* AllocateOnHost(int64_t size) {
  if (size < kMinMappedSize) {
    constexpr size_t kCacheLineSize = 64;
    void* memory = nullptr;
    return posix_memalign(&memory, kCacheLineSize, size) == 0 ? memory : nullptr;
  }
  size = MappedSize(size);
  if (void* kept = KeptBlocks::Get().Take(size)) return kept;
  void* memory = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (memory == MAP_FAILED) return nullptr;
  madvise(memory, size, MADV_HUGEPAGE);
  return memory;
}

void FreeOnHost(void* block, int64_t size) {
  if (size < kMinMappedSize) return std::free(block);
  KeptBlocks::Get().Put(block, MappedSize(size));
}

void LimitKeptHostBlocks(int64_t size) { KeptBlocks::Get().Limit(size); }

}  // namespace bitraster
