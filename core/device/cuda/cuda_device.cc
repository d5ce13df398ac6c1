// The CUDA back end: one stream, and a stream-ordered memory pool that keeps its pages.

#include <cuda_runtime_api.h>

#include <algorithm>
#include <limits>
#include <thread>
#include <type_traits>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_cat.h"
#include "absl/synchronization/mutex.h"
#include "core/device/cuda/cub_calls.h"
#include "core/device/cuda/gpu_interrupt.h"
#include "core/device/cuda/gpu_support.h"
#include "core/device/cuda/kernel_batch.h"
#include "core/device/cuda/memory_kernels.h"
#include "core/device/cuda/short_lists.h"
#include "core/device/cuda/spare_blocks.h"
#include "core/device/cuda/staging.h"
#include "core/device/device.h"

namespace bitraster {
namespace {

template <typename Handle>
using Owned = std::unique_ptr<std::remove_pointer_t<Handle>, cudaError_t (*)(Handle)>;

class CudaDevice final : public Device {
 public:
  CudaDevice(int ordinal, DeviceInfo info, const DeviceOptions& options)
      : Device(std::move(info), options.sibling), ordinal_(ordinal), owns_stream_(!options.stream) {
    if (options.stream) {
      stream_ = {static_cast<cudaStream_t>(*options.stream),
                 [](cudaStream_t) { return cudaSuccess; }};
    } else {
      cudaStream_t stream = nullptr;
      Check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking), "creating a stream");
      stream_.reset(stream);
    }
    void* pinned = nullptr;
    Check(cudaMallocHost(&pinned, kReadbackBufferWords * sizeof(uint32_t)), "pinning memory");
    readback_buffer_.reset(static_cast<uint32_t*>(pinned));
    Check(cudaMallocHost(&pinned, sizeof(uint64_t)), "pinning memory");
    pinned_mailbox_.reset(static_cast<uint64_t*>(pinned));
    if (ok()) *pinned_mailbox_ = 0;
    Check(gpu_interrupt_.Open(), "allocating");
    if (owns_stream_) gpu_interrupt_.Watch();
    cudaEvent_t event = nullptr;
    Check(cudaEventCreateWithFlags(&event, cudaEventDisableTiming), "creating an event");
    earlier_work_.reset(event);
    if (const auto* sibling = dynamic_cast<const CudaDevice*>(options.sibling)) {
      pool_ = sibling->pool_;
      staging_ = sibling->staging_;
      return;
    }
    staging_ = std::make_shared<Staging>(options.host_memory_size);
    cudaMemPoolProps properties{};
    properties.allocType = cudaMemAllocationTypePinned;
    properties.location = {.type = cudaMemLocationTypeDevice, .id = ordinal};
    cudaMemPool_t pool = nullptr;
    Check(cudaMemPoolCreate(&pool, &properties), "creating a memory pool");
    pool_.reset(pool, cudaMemPoolDestroy);
    uint64_t keep_all = std::numeric_limits<uint64_t>::max();
    Check(cudaMemPoolSetAttribute(pool, cudaMemPoolAttrReleaseThreshold, &keep_all),
          "configuring the memory pool");
  }

  void Fill(void* to, uint8_t byte, int64_t size) override {
    if (FillWithKernel(*this, to, byte, size)) return;
    Issue("fill", [&] { return cudaMemsetAsync(to, byte, size, stream_.get()); });
  }

  void Copy(void* to, const void* from, int64_t size) override {
    if (!CopyWithKernel(*this, to, from, size))
      Transfer("copy", to, from, size, cudaMemcpyDeviceToDevice);
  }

  void CopyFrom(const Device& source, void* to, const void* from, int64_t size) override {
    const int other = static_cast<const CudaDevice&>(source).ordinal_;
    Issue("copy",
          [&] { return cudaMemcpyPeerAsync(to, ordinal_, from, other, size, stream_.get()); });
  }

  void ExclusiveScan(const int64_t* values, int64_t* sums, int64_t count) override {
    if (count <= kMaxShortScan) return ScanShortList(*this, values, sums, static_cast<int>(count));
    Fill(sums, 0, sizeof(int64_t));
    CallCub("scan", [&](void* scratch, size_t& size) {
      return CubInclusiveScan(scratch, size, values, sums + 1, count, stream_.get());
    });
  }

  void SortPairs(const uint64_t* keys, const int32_t* values, uint64_t* sorted_keys,
                 int32_t* sorted_values, int64_t count, int key_bits) override {
    if (count <= kMaxShortSort) {
      return SortShortList(*this, keys, values, sorted_keys, sorted_values, static_cast<int>(count),
                           key_bits);
    }
    CallCub("sort", [&](void* scratch, size_t& size) {
      return CubSortPairs(scratch, size, keys, values, sorted_keys, sorted_values, count, key_bits,
                          stream_.get());
    });
  }

  bool IsCapturing() const override {
    cudaStreamCaptureStatus status = cudaStreamCaptureStatusNone;
    // The default stream cannot be captured, and asking about it fails while another is.
    if (!owns_stream_ && stream_ != nullptr) cudaStreamIsCapturing(stream_.get(), &status);
    return status != cudaStreamCaptureStatusNone;
  }

  uint64_t* mailbox() override { return pinned_mailbox_.get(); }

  void Synchronize() override {
    if (!MayWait()) return;
    Flush();
    PollWhile([&] { return cudaStreamQuery(stream_.get()); });
    Check(cudaStreamSynchronize(stream_.get()), "running kernels");
    interrupt().Shield(false);
    NoticeInterrupt();
  }

  void QueueKernel(const KernelCall& call) override {
    if (is_captured_) return Check(LaunchNow(call, stream_.get()), "launching kernels");
    if (batch_.size() == 0) {
      const absl::MutexLock lock(mutex_);
      is_batching_ = true;
    }
    batch_.Add(call);
    const KernelGrid& grid = call.grid;
    queued_work_ += 1 + int64_t{grid.x} * grid.y * grid.z * grid.block_size / kThreadsPerUnitOfWork;
    if (batch_.size() == kMaxBatchSize || queued_work_ >= 2 * kMaxQueuedWork) Flush();
  }

  void Flush() override {
    Check(batch_.Prepare(), "preparing kernels");
    for (; recorded_count_ < mark_count_; ++recorded_count_)
      Check(cudaEventRecord(events_[recorded_count_].get(), stream_.get()), "recording an event");
    Check(batch_.Launch(stream_.get()), "launching kernels");
    if (queued_work_ >= kMaxQueuedWork) Throttle();
    const absl::MutexLock lock(mutex_);
    for (void* memory : released_) cudaFreeAsync(memory, stream_.get());
    released_.clear();
    returned_.clear();
    released_size_ = 0;
    is_batching_ = false;
  }

  void SideBySide(absl::FunctionRef<void()> urgent, absl::FunctionRef<void()> other) override {
    // A graph with branches takes the host longer to launch, and a caller in this process waits for
    // that.
    if (!owns_stream_) return Device::SideBySide(urgent, other);
    spare_.Pause();  // One branch must not be given memory that the other has just freed.
    const absl::Cleanup join = [&] {
      batch_.JoinBranches();
      spare_.Resume();
    };
    batch_.StartUrgentBranch();
    urgent();
    batch_.StartOtherBranch();
    other();
  }

  Readback StartDownload(const void* from, int64_t size) override {
    return FitsInReadbackBuffer(from, size) ? StartReadback(from, size)
                                            : Device::StartDownload(from, size);
  }

  Buffer<char> AllocateStaging(int64_t size) override { return staging_->Take(size); }

  void ReleaseSpareMemory() override {
    spare_.ReleaseAll();
    cudaStreamSynchronize(stream_.get());  // A fault is for this device's own next job to report.
    cudaMemPoolTrimTo(pool_.get(), 0);
  }

  InterruptCheck interrupt_check() override { return gpu_interrupt_.check(); }

 protected:
  void MakeRoom() override {
    if (released_size_ > kMaxReleasedSize) Flush();
  }

  void* AllocateRaw(int64_t size) override {
    void* memory = spare_.Take(size);
    if (memory != nullptr) return memory;
    MakeRoom();
    cudaError_t error = cudaMallocFromPoolAsync(&memory, size, pool_.get(), stream_.get());
    if (error == cudaErrorMemoryAllocation) {
      cudaGetLastError();
      spare_.ReleaseAll();
      Flush();
      error = cudaMallocFromPoolAsync(&memory, size, pool_.get(), stream_.get());
    }
    if (error == cudaErrorMemoryAllocation) {
      cudaGetLastError();  // Not a fault: the caller reports it, and the next job may fit.
    } else {
      Check(error, "allocating");
    }
    return error == cudaSuccess ? memory : nullptr;
  }

  void FreeRaw(void* memory, int64_t size) override { spare_.Put(memory, size); }

  void ReturnToCaller(Buffer<void> memory, int64_t size) override {
    const absl::MutexLock lock(mutex_);
    if (!is_batching_) return;
    returned_.push_back(std::move(memory));
    released_size_ += size;
  }

  // From pageable memory, CUDA returns only once it has staged the bytes, which may mean waiting
  // for the stream. In a captured graph, it would read them again at each replay.
  void UploadRaw(void* to, const void* from, int64_t size) override {
    constexpr int64_t kMaxSizeWithoutWaiting = 16 * kMaxSizeOfOneUpload;
    if (size <= (avoids_waiting() ? kMaxSizeWithoutWaiting : kMaxSizeOfOneUpload) || is_captured_)
      return UploadWithKernels(*this, to, from, size);
    Transfer("upload", to, from, size, cudaMemcpyHostToDevice);
  }

  void DownloadRaw(void* to, const void* from, int64_t size) override {
    if (!MayWait()) return;
    if (FitsInReadbackBuffer(from, size)) return StartReadback(from, size)(to);
    if (!owns_stream_) Synchronize();  // The copy would wait too, but without polling.
    Transfer("download", to, from, size, cudaMemcpyDeviceToHost);
    Synchronize();
  }

  void Reset() override {
    if (int current = -1;
        owns_stream_ || cudaGetDevice(&current) != cudaSuccess || current != ordinal_)
      Check(cudaSetDevice(ordinal_), "selecting the device");
    is_captured_ = avoids_waiting() && IsCapturing();
    mark_count_ = recorded_count_ = 0;
    // These are left only by a job that was cut short, whose inputs may be gone by now.
    batch_.Clear();
    if (std::exchange(pending_readback_count_, 0) > 0 || gpu_interrupt_.is_raised()) Synchronize();
    if (gpu_interrupt_.is_raised()) Check(gpu_interrupt_.Lower(stream_.get()), "clearing a flag");
    readback_words_used_ = 0;
    queued_work_ = 0;
    // A borrowed stream may still hold kernels of jobs that have succeeded. They must run to their
    // ends, so nothing is interrupted until a wait shows that they have.
    interrupt().Shield(!owns_stream_);
  }

  // A job's first event waits for the kernels that follow it, so as not to time their queueing.
  int Mark() override {
    if (batch_.size() > 0) Flush();
    if (mark_count_ == std::ssize(events_)) {
      cudaEvent_t event = nullptr;
      Check(cudaEventCreate(&event), "creating an event");
      if (event == nullptr) return -1;
      events_.emplace_back(event, cudaEventDestroy);
    }
    if (++mark_count_ > 1) Flush();
    return mark_count_ - 1;
  }

  double SecondsBetween(int first_mark, int last_mark) override {
    float milliseconds = 0;
    Check(cudaEventElapsedTime(&milliseconds, events_[first_mark].get(), events_[last_mark].get()),
          "reading an event");
    return milliseconds * 1e-3;
  }

 private:
  static constexpr size_t kMaxBatchSize = 128;
  // Most kernels cannot be interrupted, and an interrupted job must wait for all that it has
  // queued. So the host runs only this far ahead: a kernel is one unit, and more if it is large.
  static constexpr int64_t kMaxQueuedWork = 128;
  static constexpr int64_t kThreadsPerUnitOfWork = 1 << 22;
  // Memory that the batch still needs cannot go back to the pool. This bounds how much that is.
  static constexpr int64_t kMaxReleasedSize = 256 << 20;

  // Small downloads are written here by a kernel, and the host watches for them. That takes a
  // fraction of the time of the driver's copy, and need not wait for later kernels.
  static constexpr int64_t kReadbackBufferWords = 16 << 10;

  // Otherwise it fails the job.
  bool MayWait() {
    if (!IsCapturing()) return true;
    Fail(absl::FailedPreconditionError(
        "this call must wait for the GPU, so it cannot be captured in a CUDA graph"));
    return false;
  }

  bool FitsInReadbackBuffer(const void* from, int64_t size) const {
    return reinterpret_cast<uintptr_t>(from) % 4 == 0 && size % 4 == 0 &&
           readback_words_used_ + size / 4 < kReadbackBufferWords && ok();
  }

  Readback StartReadback(const void* from, int64_t size) {
    uint32_t* has_arrived = readback_buffer_.get() + readback_words_used_;
    *has_arrived = 0;
    readback_words_used_ += 1 + size / 4;
    ++pending_readback_count_;
    ReadBackWithKernel(*this, has_arrived + 1, static_cast<const uint32_t*>(from),
                       static_cast<int>(size / 4), has_arrived);
    return [=, this](void* to) {
      Flush();
      Await(*has_arrived);
      if (!ok()) return;
      std::copy_n(reinterpret_cast<const char*>(has_arrived + 1), size, static_cast<char*>(to));
      if (--pending_readback_count_ == 0) readback_words_used_ = 0;
    };
  }

  void Await(uint32_t& has_arrived) {
    // Past this, the driver's own wait costs little more, and it notices a fault.
    const auto deadline = std::chrono::steady_clock::now() + std::chrono::milliseconds(2);
    const auto is_pending = [&] {
      return std::atomic_ref(has_arrived).load(std::memory_order_acquire) == 0;
    };
    while (ok() && is_pending()) {
      if (std::chrono::steady_clock::now() <= deadline) continue;
      // On a borrowed stream, waiting for the later kernels too would leave them shielded.
      PollWhile([&] { return is_pending() ? cudaStreamQuery(stream_.get()) : cudaSuccess; });
      if (owns_stream_ || is_pending()) return Synchronize();
    }
    if (ok()) interrupt().Shield(false);
    NoticeInterrupt();
  }

  // Waits for the work that was queued at the last call, so the GPU never runs out of it.
  void Throttle() {
    queued_work_ = 0;
    if (avoids_waiting()) return;
    PollWhile([&] { return cudaEventQuery(earlier_work_.get()); });
    Check(cudaEventSynchronize(earlier_work_.get()), "running kernels");
    Check(cudaEventRecord(earlier_work_.get(), stream_.get()), "recording an event");
  }

  // A borrowed stream has no watcher: only the caller's own thread can see its signals.
  void PollWhile(absl::FunctionRef<cudaError_t()> query) {
    if (owns_stream_) return;
    while (query() == cudaErrorNotReady && !interrupt().Poll()) std::this_thread::yield();
    cudaGetLastError();  // Or CUB would take "not ready" for its own error.
  }

  // Work that cannot join the batch.
  void Issue(const char* name, absl::FunctionRef<cudaError_t()> work) {
    Launch(name, [&] {
      Flush();
      Check(work(), name);
    });
  }

  // From any thread. Freeing fails only after a fault, which the job that caused it reports.
  void Release(void* memory, int64_t size) {
    const absl::MutexLock lock(mutex_);
    if (!is_batching_) {
      cudaFreeAsync(memory, stream_.get());
      return;
    }
    released_.push_back(memory);
    released_size_ += size;
  }

  void Check(cudaError_t error, const char* action) {
    if (error == cudaSuccess) return;
    const absl::Status status = ExplainCudaError(error, cudaGetErrorString(error), action);
    const std::string message = absl::StrCat(info().id, " (", info().name, ") ", status.message());
    if (absl::IsUnavailable(status)) return Fail(absl::UnavailableError(message));
    cudaGetLastError();
    FailForMemory(message);
  }

  void Transfer(const char* name, void* to, const void* from, int64_t size, cudaMemcpyKind kind) {
    Issue(name, [&] { return cudaMemcpyAsync(to, from, size, kind, stream_.get()); });
  }

  void CallCub(const char* name, absl::FunctionRef<cudaError_t(void*, size_t&)> call) {
    size_t size = 0;
    Check(call(nullptr, size), name);
    const Buffer<uint8_t> scratch = Allocate<uint8_t>(static_cast<int64_t>(size));
    Issue(name, [&] { return call(scratch.get(), size); });
  }

  const int ordinal_;
  const bool owns_stream_;
  bool is_captured_ = false;  // Whether this job is.
  Owned<cudaStream_t> stream_{nullptr, cudaStreamDestroy};
  std::shared_ptr<std::remove_pointer_t<cudaMemPool_t>> pool_;
  std::shared_ptr<Staging> staging_;
  GpuInterrupt gpu_interrupt_{interrupt()};
  int64_t queued_work_ = 0;
  Owned<cudaEvent_t> earlier_work_{nullptr, cudaEventDestroy};
  KernelBatch batch_;
  std::unique_ptr<uint32_t, cudaError_t (*)(void*)> readback_buffer_{nullptr, cudaFreeHost};
  std::unique_ptr<uint64_t, cudaError_t (*)(void*)> pinned_mailbox_{nullptr, cudaFreeHost};
  int64_t readback_words_used_ = 0;
  int pending_readback_count_ = 0;  // Started, and not yet copied out of the buffer.
  absl::Mutex mutex_;
  bool is_batching_ ABSL_GUARDED_BY(mutex_) = false;
  std::vector<void*> released_ ABSL_GUARDED_BY(mutex_);         // Freed once the batch is launched.
  std::vector<Buffer<void>> returned_ ABSL_GUARDED_BY(mutex_);  // The same, from an Allocator.
  std::atomic<int64_t> released_size_ = 0;
  // Siblings cannot use these, so they are kept to a small share of the memory.
  SpareBlocks spare_{info().memory_limit / 64,
                     [this](void* memory, int64_t size) { Release(memory, size); }};
  std::vector<Owned<cudaEvent_t>> events_;
  int mark_count_ = 0;
  int recorded_count_ = 0;
};

// Fills in as much of `properties` as the driver gives.
GpuProbe Probe(int ordinal, cudaDeviceProp& properties) {
  GpuProbe probe{.ordinal = ordinal, .runtime_version = CUDART_VERSION};
  cudaDriverGetVersion(&probe.driver_version);
  const cudaError_t started = cudaGetDeviceCount(&probe.device_count);
  if (started != cudaSuccess) {
    probe.device_count = 0;
    if (started != cudaErrorNoDevice) probe.start_error = cudaGetErrorString(started);
  }
  if (ordinal < 0 || ordinal >= probe.device_count) return probe;
  cudaError_t error = cudaGetDeviceProperties(&properties, ordinal);
  probe.device_name = properties.name;
  probe.compute_capability = 10 * properties.major + properties.minor;
  if (error == cudaSuccess) error = cudaSetDevice(ordinal);
  if (error == cudaSuccess) error = LoadProbeKernel();
  if (error != cudaSuccess) probe.kernel_error = cudaGetErrorString(error);
  return probe;
}

}  // namespace

void RunBesideCapture(absl::FunctionRef<void()> work) {
  cudaStreamCaptureMode mode = cudaStreamCaptureModeRelaxed;
  cudaThreadExchangeStreamCaptureMode(&mode);
  const absl::Cleanup restore = [&] { cudaThreadExchangeStreamCaptureMode(&mode); };
  work();
}

absl::StatusOr<std::unique_ptr<Device>> OpenCudaDevice(int ordinal, const DeviceOptions& options) {
  cudaDeviceProp properties{};
  if (absl::Status status = CheckGpuSupport(Probe(ordinal, properties)); !status.ok()) {
    return status;
  }
  // The rest is left for the CUDA context and for gaps in the pool.
  const auto memory = static_cast<int64_t>(properties.totalGlobalMem / 10 * 9);
  auto device = std::make_unique<CudaDevice>(
      ordinal,
      DeviceInfo{.id = absl::StrCat("cuda:", ordinal),
                 .name = properties.name,
                 .is_gpu = true,
                 .processor_count = properties.multiProcessorCount,
                 .memory_limit = options.memory_limit > 0 ? options.memory_limit : memory},
      options);
  if (!device->ok()) return device->status();
  return device;
}

}  // namespace bitraster
