// Stopping a job that is no longer wanted, even in the middle of a kernel.
//
// A CPU's loops stop by themselves between their pieces. A GPU cannot be told to stop, so a kernel
// whose time is not proportional to its memory asks an InterruptCheck in its long loops, and leaves
// them early. The kernels queued after it still run: it may leave any floats behind, but the
// indices and counts that they read must stay valid.

#ifndef CORE_DEVICE_INTERRUPT_H_
#define CORE_DEVICE_INTERRUPT_H_

#include <atomic>
#include <cstdint>
#include <functional>

#include "absl/status/status.h"
#include "absl/synchronization/mutex.h"
#include "core/numerics/host_device.h"

namespace bitraster {

// Whether a device's current job should stop. Thread-safe.
class Interrupt {
 public:
  // Begins a job, which stops once `check_wanted` gives an error. Any thread may call that.
  void Arm(std::function<absl::Status()> check_wanted);
  // `check_wanted` is not called after this returns.
  void Disarm();
  // While the job is shielded, nothing stops it.
  void Shield(bool shielded) { is_shielded_ = shielded; }
  // `flag` is set to 1 along with each request.
  void MirrorTo(uint32_t* flag) { mirror_ = flag; }

  // Calls `check_wanted` if that is due, and returns whether the job should stop.
  bool Poll();
  bool is_requested() const { return is_requested_; }
  absl::Status reason() const;

 private:
  std::atomic<bool> is_requested_ = false;
  std::atomic<bool> is_shielded_ = false;
  std::atomic<int64_t> first_check_ = INT64_MAX;  // On the steady clock, in nanoseconds.
  uint32_t* mirror_ = nullptr;

  mutable absl::Mutex mutex_;
  std::function<absl::Status()> check_wanted_ ABSL_GUARDED_BY(mutex_);
  absl::Status reason_ ABSL_GUARDED_BY(mutex_);
};

// A kernel's view of its job's Interrupt.
//
// On a GPU the request is a flag in the host's memory, which is slow to read. So each
// multiprocessor has a word that says when it last looked, and it looks about every 20 ms.
struct InterruptCheck {
  static constexpr int kSlotCount = 256;
  static constexpr int kSlotStride = 8;  // In words: one sector of the cache.

  Interrupt* on_host = nullptr;
  uint32_t* slots = nullptr;
  const volatile uint32_t* flag = nullptr;

  BR_HD bool Requested() const {
#ifdef __CUDA_ARCH__
    constexpr uint32_t kStopped = 1;  // Times are stored as even numbers.
    constexpr uint32_t kCyclesBetweenLooks = 1 << 25;
    uint32_t processor;
    asm("mov.u32 %0, %%smid;" : "=r"(processor));
    uint32_t* slot = slots + processor % kSlotCount * kSlotStride;
    uint32_t last;
    asm volatile("ld.global.ca.u32 %0, [%1];" : "=r"(last) : "l"(slot));
    if (last == kStopped) return true;
    const uint32_t now = static_cast<uint32_t>(clock()) & ~1u;
    if (now - last < kCyclesBetweenLooks || atomicCAS(slot, last, now) != last) return false;
    const bool requested = *flag != 0;
    *slot = requested ? kStopped : now;  // Unlike the atomic, this reaches the nearest cache.
    return requested;
#else
    return on_host->Poll();
#endif
  }

  // The same answer for all lanes of a warp, which call it together.
  BR_HD bool RequestedInWarp() const {
#ifdef __CUDA_ARCH__
    return __any_sync(0xffffffffu, Requested()) != 0;
#else
    return Requested();
#endif
  }

  // Whether a loop should ask in its round `index`. A short loop never does.
  template <int kPeriod>
  BR_HD static bool IsDue(int index) {
    return static_cast<unsigned>(index) % kPeriod == kPeriod - 1;
  }
  template <int kPeriod>
  BR_HD bool RequestedAt(int index) const {
    return IsDue<kPeriod>(index) && Requested();
  }
  template <int kPeriod>
  BR_HD bool RequestedInWarpAt(int index) const {
    return IsDue<kPeriod>(index) && RequestedInWarp();
  }
};

}  // namespace bitraster

#endif  // CORE_DEVICE_INTERRUPT_H_
