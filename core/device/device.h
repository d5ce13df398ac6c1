// A processor with its memory: the only part of `core` that differs between CPU and GPU.

#ifndef CORE_DEVICE_DEVICE_H_
#define CORE_DEVICE_DEVICE_H_

#include <atomic>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "core/device/host_memory.h"
#include "core/device/interrupt.h"

namespace bitraster {

// Memory on a device, freed with its last owner. The device must outlive it.
template <typename T>
using Buffer = std::shared_ptr<T>;

struct DeviceInfo {
  std::string id;    // "cpu" or "cuda:0".
  std::string name;  // The model, for people.
  bool is_gpu = false;
  int processor_count = 1;  // Threads on a CPU, multiprocessors on a GPU.
  int64_t memory_limit = 0;
  std::string fallback_reason;  // Why "auto" took the CPU on a machine that has a GPU.
};

// How loops are cut up and ordered. It changes no result, which tests check by varying it.
struct LaunchShape {
  int block_size = 128;
  bool reversed = false;

  // Seed 0 is the tuned shape.
  static LaunchShape FromSeed(uint64_t seed);
};

struct KernelGrid {
  unsigned x = 1, y = 1, z = 1;  // Blocks.
  int block_size;
  size_t shared_size = 0;

  bool operator==(const KernelGrid&) const = default;
};

struct KernelCall {
  const void* function;
  KernelGrid grid;
  std::span<const std::span<const std::byte>> arguments;
};

struct KernelTime {
  const char* name;
  double seconds;
};

// Takes a number of bytes from the caller's own allocator, aligned for any vector load. Null if
// there is no room. The caller may reuse them for work that it queues after their release.
using Allocator = std::function<Buffer<void>(int64_t size)>;

struct JobOptions {
  LaunchShape launch_shape;
  bool time_kernels = false;
  // If set, it is asked every 10 to 50 ms, from any thread. An error from it stops the job.
  std::function<absl::Status()> check_wanted;
  // If set, the job's memory comes from it, and not from the device's own pool.
  Allocator allocator;
  // The job then prefers any way that lets the host run ahead of the device. It still waits for a
  // length that only the device knows.
  bool avoids_waiting = false;
};

struct JobReport {
  double seconds = 0;  // Between StartClock and StopClock, on the device's own clock.
  int64_t peak_memory = 0;
  int64_t uploaded_size = 0;
  int64_t downloaded_size = 0;
  std::vector<KernelTime> kernels;  // In launch order; empty unless asked for.
};

// Runs one job at a time, from one thread at a time; buffers may be released from any thread.
//
// Work is queued in order and may finish later. The first error of a job is latched: from then on
// allocations are null and nothing is launched, so code that only queues work need not check.
// UNAVAILABLE means a fault that the device will not recover from.
class Device {
 public:
  Device(const Device&) = delete;
  Device& operator=(const Device&) = delete;
  virtual ~Device() = default;

  const DeviceInfo& info() const { return info_; }
  const LaunchShape& launch_shape() const { return launch_shape_; }
  // In bytes, with those of its siblings (see DeviceOptions::sibling).
  int64_t memory_in_use() const { return *memory_in_use_; }
  // The most bytes that the last job has asked for at once, whether or not it got them.
  int64_t memory_needed() const { return memory_needed_; }
  // Whether the last job's error is a lack of the device's memory.
  bool is_out_of_memory() const { return is_out_of_memory_; }

  // Whether the caller is capturing the device's stream in a CUDA graph. Work is then recorded and
  // not run, so a job that waits for the device fails.
  virtual bool IsCapturing() const { return false; }
  // As the job's options say.
  bool avoids_waiting() const { return avoids_waiting_; }

  // Forgets the last job's error and timings, and binds the device to this thread.
  void BeginJob(const JobOptions& options = {});
  // Waits for all queued work.
  absl::StatusOr<JobReport> EndJob();
  // Ends it without waiting, and so without times. Later jobs still run after it. An interrupt
  // that has come by then fails it, and a later one leaves it alone.
  absl::StatusOr<JobReport> LeaveJob();
  // Waits as EndJob does, within a job. After it, siblings may read what the job wrote.
  virtual void Synchronize() = 0;

  // Starts the work that has been queued. A loop calls it after each round, so that the rounds are
  // seen to be alike.
  virtual void Flush() {}

  // Queues both. A GPU may run them at once, so neither may depend on the other.
  // `urgent` has priority: give it the longer chain of kernels. They do not nest.
  virtual void SideBySide(absl::FunctionRef<void()> urgent, absl::FunctionRef<void()> other) {
    urgent();
    other();
  }

  const absl::Status& status() const { return status_; }
  bool ok() const { return status_.ok(); }
  void Fail(const absl::Status& status) { status_.Update(status); }

  // Whether `size` more bytes fit under the limit.
  bool HasRoom(int64_t size) const { return size <= room(); }
  // Fails the job with RESOURCE_EXHAUSTED unless they do.
  void RequireRoom(int64_t size);
  // Gives back the memory that is kept for reuse. Its siblings may call it while it has no job.
  virtual void ReleaseSpareMemory() {}

  // For kernels with long loops.
  virtual InterruptCheck interrupt_check() { return {&interrupt_}; }

  // Uninitialised, and aligned for any vector load.
  template <typename T>
  Buffer<T> Allocate(int64_t count) {
    return std::static_pointer_cast<T>(AllocateBytes(count * static_cast<int64_t>(sizeof(T))));
  }

  // Every byte set to `byte`.
  template <typename T>
  Buffer<T> AllocateFilled(int64_t count, uint8_t byte = 0) {
    Buffer<T> buffer = Allocate<T>(count);
    Fill(buffer.get(), byte, count * static_cast<int64_t>(sizeof(T)));
    return buffer;
  }

  template <typename T>
  Buffer<T> AllocateCopy(const std::vector<T>& values) {
    Buffer<T> buffer = Allocate<T>(std::ssize(values));
    Upload(static_cast<void*>(buffer.get()), static_cast<const void*>(values.data()),
           std::ssize(values) * static_cast<int64_t>(sizeof(T)));
    return buffer;
  }

  // Zeros if the job has failed.
  template <typename T>
  std::vector<T> DownloadVector(const T* values, int64_t count) {
    std::vector<T> host(count);
    Download(host.data(), values, count * static_cast<int64_t>(sizeof(T)));
    return host;
  }

  // Sizes are in bytes. The host's memory may be reused as soon as Upload or Download returns.
  virtual void Fill(void* to, uint8_t byte, int64_t size) = 0;
  virtual void Copy(void* to, const void* from, int64_t size) = 0;
  // From the memory of a device of the same kind, which has finished writing it.
  virtual void CopyFrom(const Device& /*source*/, void* to, const void* from, int64_t size) {
    Copy(to, from, size);
  }
  void Upload(void* to, const void* from, int64_t size);
  void Download(void* to, const void* from, int64_t size);

  // Reads words as they are at this point of the queue. The result waits for that point alone, and
  // may be called once, within the job.
  using Readback = std::function<void(void* to)>;
  virtual Readback StartDownload(const void* from, int64_t size);

  // A word that kernels may write and that the host may read at any time. It starts as 0.
  virtual uint64_t* mailbox() { return &mailbox_; }

  // Memory on the host that Download fills quickly. Null if this device has none to spare.
  virtual Buffer<char> AllocateStaging(int64_t /*size*/) { return nullptr; }

  // sums[i] = values[0] + ... + values[i - 1], for each i up to and including `count`.
  virtual void ExclusiveScan(const int64_t* values, int64_t* sums, int64_t count) = 0;
  // Stable, by the lowest `key_bits` of each key. Its other bits only travel with it. There are
  // fewer than 2^32.
  virtual void SortPairs(const uint64_t* keys, const int32_t* values, uint64_t* sorted_keys,
                         int32_t* sorted_values, int64_t count, int key_bits) = 0;

  // The clock starts with the next launch.
  void StartClock() { clock_is_armed_ = true; }
  void StopClock() { clock_stop_ = Mark(); }

  // The rest serves the loops of core/parallel.

  // Calls `launch` unless the job has failed, and times it under `name`, a string literal.
  virtual void Launch(const char* name, absl::FunctionRef<void()> launch);
  // On a GPU.
  virtual void QueueKernel(const KernelCall& /*call*/) {}
  // On a CPU: calls body(begin, end) on its threads, over pieces of [0, count) of about `grain`.
  // An interrupt leaves out the pieces that have not begun.
  virtual void RunOnThreads(int64_t /*count*/, int64_t /*grain*/,
                            absl::FunctionRef<void(int64_t, int64_t)> /*body*/) {}

 protected:
  Device(DeviceInfo info, const Device* sibling)
      : info_(std::move(info)),
        memory_in_use_(sibling == nullptr ? std::make_shared<std::atomic<int64_t>>()
                                          : sibling->memory_in_use_) {}

  Interrupt& interrupt() { return interrupt_; }
  // Fails the job if it was interrupted. Call it before trusting anything that kernels wrote.
  void NoticeInterrupt();
  void FailForMemory(std::string_view message);

  virtual void MakeRoom() {}                    // Frees what was released, if that is much.
  virtual void* AllocateRaw(int64_t size) = 0;  // Null if there is no room.
  virtual void FreeRaw(void* memory, int64_t size) = 0;
  // Gives memory back to an Allocator, once the work that may use it has been launched.
  virtual void ReturnToCaller(Buffer<void> memory, int64_t /*size*/) { memory.reset(); }
  virtual void UploadRaw(void* to, const void* from, int64_t size) = 0;
  virtual void DownloadRaw(void* to, const void* from, int64_t size) = 0;
  virtual void Reset() = 0;  // Binds to this thread, and drops all marks.
  // Notes the time at this point of the queue, and returns the note's number.
  virtual int Mark() = 0;
  virtual double SecondsBetween(int first_mark, int last_mark) = 0;

 private:
  struct TimedKernel {
    const char* name;
    int first_mark;
    int last_mark;
  };

  int64_t room() const { return info_.memory_limit - memory_in_use(); }
  Buffer<void> AllocateBytes(int64_t size);

  const DeviceInfo info_;
  const std::shared_ptr<std::atomic<int64_t>> memory_in_use_;
  std::atomic<int64_t> own_memory_in_use_ = 0;  // Without that of its siblings.
  int64_t own_memory_before_job_ = 0;
  int64_t memory_needed_ = 0;
  bool is_out_of_memory_ = false;
  LaunchShape launch_shape_;
  bool times_kernels_ = false;
  Allocator allocator_;
  bool avoids_waiting_ = false;
  uint64_t mailbox_ = 0;
  Interrupt interrupt_;
  absl::Status status_;
  JobReport report_;
  std::vector<TimedKernel> timed_kernels_;
  bool clock_is_armed_ = false;
  int clock_start_ = -1;
  int clock_stop_ = -1;
};

struct DeviceOptions {
  int thread_count = 0;      // For a CPU. 0: every core that the process may use.
  int64_t memory_limit = 0;  // In bytes. 0: most of the device's memory.
  int64_t host_memory_size = FindHostMemorySize();  // What defaults are shares of.
  // One with the same id. The two run their jobs side by side, within one limit on memory.
  const Device* sibling = nullptr;
  // For a GPU: a cudaStream_t to queue work on, in place of one of its own.
  std::optional<void*> stream;
  std::string fallback_reason;  // For a CPU's DeviceInfo.
};

std::unique_ptr<Device> OpenCpuDevice(const DeviceOptions& options = {});

// NOT_FOUND if the machine has no NVIDIA driver or no GPU; any other error means that there is a
// GPU which cannot be used.
absl::StatusOr<std::unique_ptr<Device>> OpenCudaDevice(int ordinal,
                                                       const DeviceOptions& options = {});

// Runs `work`, which may allocate and wait even if this thread is capturing another stream.
void RunBesideCapture(absl::FunctionRef<void()> work);

// `id` is "cpu", "cuda", "cuda:N" or "auto". "auto" takes the CPU if there is no GPU, or if the GPU
// or its driver is too old for any build. A GPU that should work, and does not, is an error.
absl::StatusOr<std::unique_ptr<Device>> OpenDevice(std::string_view id,
                                                   const DeviceOptions& options = {});

// The GPU architectures that this build holds code for, such as "90-real,90-virtual".
std::string_view BuiltArchitectures();

// The index of this thread within a CPU device's loop, below its processor_count.
inline constinit thread_local int cpu_thread_index = 0;

}  // namespace bitraster

#endif  // CORE_DEVICE_DEVICE_H_
