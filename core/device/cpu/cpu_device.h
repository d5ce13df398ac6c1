#ifndef CORE_DEVICE_CPU_CPU_DEVICE_H_
#define CORE_DEVICE_CPU_CPU_DEVICE_H_

#include <tbb/task_arena.h>

#include <chrono>
#include <vector>

#include "core/device/device.h"

namespace bitraster {

// The CPU back end. Work finishes before the call that queues it returns. Tests derive from it to
// inject faults.
class CpuDevice : public Device {
 public:
  explicit CpuDevice(const DeviceOptions& options = {});

  void Fill(void* to, uint8_t byte, int64_t size) override;
  void Copy(void* to, const void* from, int64_t size) override;
  void ExclusiveScan(const int64_t* values, int64_t* sums, int64_t count) override;
  void SortPairs(const uint64_t* keys, const int32_t* values, uint64_t* sorted_keys,
                 int32_t* sorted_values, int64_t count, int key_bits) override;
  void Synchronize() override {}
  void RunOnThreads(int64_t count, int64_t grain,
                    absl::FunctionRef<void(int64_t, int64_t)> body) override;

 protected:
  void* AllocateRaw(int64_t size) override { return AllocateOnHost(size); }
  void FreeRaw(void* memory, int64_t size) override { FreeOnHost(memory, size); }
  void UploadRaw(void* to, const void* from, int64_t size) override {
    CpuDevice::Copy(to, from, size);
  }
  void DownloadRaw(void* to, const void* from, int64_t size) override {
    CpuDevice::Copy(to, from, size);
  }
  void Reset() override { marks_.clear(); }
  int Mark() override;
  double SecondsBetween(int first_mark, int last_mark) override;

 private:
  tbb::task_arena arena_;
  std::vector<std::chrono::steady_clock::time_point> marks_;
};

}  // namespace bitraster

#endif  // CORE_DEVICE_CPU_CPU_DEVICE_H_
