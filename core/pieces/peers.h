// The devices that run one job side by side: several of one server, or the ranks of a distributed
// program.

#ifndef CORE_PIECES_PEERS_H_
#define CORE_PIECES_PEERS_H_

#include <vector>

#include "core/device/device.h"

namespace bitraster {

// All are on integers, so their results do not depend on the order of the peers.
enum class Reduction : uint8_t { kMaxOfUint8, kSumOfInt32, kSumOfInt64, kMaxOfInt64 };

constexpr int64_t ElementSize(Reduction reduction) {
  if (reduction == Reduction::kMaxOfUint8) return 1;
  return reduction == Reduction::kSumOfInt32 ? 4 : 8;
}

// One peer's end. All peers must make the same calls, in the same order.
class Peers {
 public:
  virtual ~Peers() = default;

  virtual int index() const = 0;
  virtual int count() const = 0;

  // Replaces each element of `memory`, which is the device's, with the reduction of all peers'.
  // Errors are latched by the device, and a device that has failed takes no part.
  void AllReduce(Device& device, Reduction reduction, const Buffer<void>& memory, int64_t count) {
    if (count == 0) return;
    device.Synchronize();
    if (!device.ok()) return;
    Exchange(device, reduction, memory, count);
    exchanged_size_ += count * ElementSize(reduction);
  }

  // The same for numbers on the host.
  std::vector<int64_t> AllReduce(Device& device, Reduction reduction,
                                 const std::vector<int64_t>& own) {
    const Buffer<int64_t> memory = device.AllocateCopy(own);
    AllReduce(device, reduction, memory, std::ssize(own));
    return device.DownloadVector(memory.get(), std::ssize(own));
  }

  // The bytes of all that this peer has given to AllReduce.
  int64_t exchanged_size() const { return exchanged_size_; }

 protected:
  // The device is idle.
  virtual void Exchange(Device& device, Reduction reduction, const Buffer<void>& memory,
                        int64_t count) = 0;

 private:
  int64_t exchanged_size_ = 0;
};

}  // namespace bitraster

#endif  // CORE_PIECES_PEERS_H_
