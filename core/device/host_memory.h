// The host's memory: how much of it this process may use, and large blocks of it.

#ifndef CORE_DEVICE_HOST_MEMORY_H_
#define CORE_DEVICE_HOST_MEMORY_H_

#include <cstdint>
#include <string>

namespace bitraster {

// In bytes: the machine's memory, or the lowest limit of the control groups that hold this process.
// `root` comes before /proc and /sys.
int64_t FindHostMemorySize(const std::string& root = "");

// Thread-safe. The block is uninitialised and aligned to a cache line, or null if there is no room.
//
// Mapping and faulting in fresh pages for a large tensor costs more than copying it, so large
// blocks that are freed are kept for reuse, up to a limit.
void* AllocateOnHost(int64_t size);
void FreeOnHost(void* block, int64_t size);

// The limit starts as a sixteenth of the host's memory, and is never above 1 GiB.
void LimitKeptHostBlocks(int64_t size);

}  // namespace bitraster

#endif  // CORE_DEVICE_HOST_MEMORY_H_
