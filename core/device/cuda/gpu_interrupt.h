// Passes an Interrupt on to a GPU's kernels, through a flag in pinned memory.

#ifndef CORE_DEVICE_CUDA_GPU_INTERRUPT_H_
#define CORE_DEVICE_CUDA_GPU_INTERRUPT_H_

#include <cuda_runtime_api.h>

#include <condition_variable>
#include <memory>
#include <mutex>
#include <thread>

#include "core/device/interrupt.h"

namespace bitraster {

class GpuInterrupt {
 public:
  explicit GpuInterrupt(Interrupt& interrupt) : interrupt_(interrupt) {}

  // Call it once, before the rest.
  cudaError_t Open() {
    void* memory = nullptr;
    if (const cudaError_t error = cudaMallocHost(&memory, sizeof(uint32_t))) return error;
    flag_.reset(static_cast<uint32_t*>(memory));
    if (const cudaError_t error = cudaMalloc(&memory, kSlotsSize)) return error;
    slots_.reset(static_cast<uint32_t*>(memory));
    interrupt_.MirrorTo(flag_.get());
    // On a stream of its own, since the device's may be busy or in a capture.
    cudaStream_t stream = nullptr;
    if (const cudaError_t error = cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking))
      return error;
    const std::unique_ptr<CUstream_st, cudaError_t (*)(cudaStream_t)> owner(stream,
                                                                            cudaStreamDestroy);
    if (const cudaError_t error = Lower(stream)) return error;
    return cudaStreamSynchronize(stream);
  }

  // Polls from a thread of its own, since the job's thread may be held up inside the driver for as
  // long as a kernel runs.
  void Watch() {
    watcher_ = std::jthread([this](const std::stop_token& stop) {
      std::mutex mutex;
      std::unique_lock lock(mutex);
      std::condition_variable_any woken;
      while (!woken.wait_for(lock, stop, std::chrono::milliseconds(50),
                             [&] { return stop.stop_requested(); }))
        interrupt_.Poll();
    });
  }

  InterruptCheck check() const { return {&interrupt_, slots_.get(), flag_.get()}; }
  bool is_raised() const { return *flag_ != 0; }

  // Lets kernels run to their ends again. None may be running.
  cudaError_t Lower(cudaStream_t stream) {
    *flag_ = 0;
    return cudaMemsetAsync(slots_.get(), 0, kSlotsSize, stream);
  }

 private:
  static constexpr size_t kSlotsSize =
      sizeof(uint32_t) * InterruptCheck::kSlotCount * InterruptCheck::kSlotStride;

  Interrupt& interrupt_;
  std::unique_ptr<uint32_t, cudaError_t (*)(void*)> flag_{nullptr, cudaFreeHost};
  std::unique_ptr<uint32_t, cudaError_t (*)(void*)> slots_{nullptr, cudaFree};
  std::jthread watcher_;
};

}  // namespace bitraster

#endif  // CORE_DEVICE_CUDA_GPU_INTERRUPT_H_
