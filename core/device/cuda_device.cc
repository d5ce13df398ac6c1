// The CUDA back end: one stream, and a stream-ordered memory pool that keeps its pages.

#include <cuda_runtime_api.h>

#include <limits>
#include <type_traits>

#include "absl/strings/str_cat.h"
#include "core/device/cub_calls.h"
#include "core/device/device.h"
#include "core/device/fill.h"
#include "core/device/gpu_support.h"
#include "core/device/spare_blocks.h"

namespace bitraster {
namespace {

template <typename Handle>
using Owned = std::unique_ptr<std::remove_pointer_t<Handle>, cudaError_t (*)(Handle)>;

class CudaDevice final : public Device {
 public:
  CudaDevice(int ordinal, DeviceInfo info, const DeviceOptions& options)
      : Device(std::move(info), options.sibling), ordinal_(ordinal) {
    if (options.stream) {
      stream_ = {static_cast<cudaStream_t>(*options.stream),
                 [](cudaStream_t) { return cudaSuccess; }};
    } else {
      cudaStream_t stream = nullptr;
      Check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking), "creating a stream");
      stream_.reset(stream);
    }
    if (const auto* sibling = dynamic_cast<const CudaDevice*>(options.sibling)) {
      pool_ = sibling->pool_;
      return;
    }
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
    Launch("fill", [&] { Check(cudaMemsetAsync(to, byte, size, stream_.get()), "fill"); });
  }

  void Copy(void* to, const void* from, int64_t size) override {
    Transfer("copy", to, from, size, cudaMemcpyDeviceToDevice);
  }

  void ExclusiveScan(const int64_t* values, int64_t* sums, int64_t count) override {
    CallCub("scan", [&](void* scratch, size_t& size) {
      return CubExclusiveScan(scratch, size, values, sums, count, stream_.get());
    });
  }

  void SortPairs(const uint64_t* keys, const int32_t* values, uint64_t* sorted_keys,
                 int32_t* sorted_values, int64_t count, int key_bits) override {
    CallCub("sort", [&](void* scratch, size_t& size) {
      return CubSortPairs(scratch, size, keys, values, sorted_keys, sorted_values, count, key_bits,
                          stream_.get());
    });
  }

  void Synchronize() override { Check(cudaStreamSynchronize(stream_.get()), "running kernels"); }

  void* stream() const override { return stream_.get(); }

 protected:
  void* AllocateRaw(int64_t size) override {
    void* memory = spare_.Take(size);
    if (memory != nullptr) return memory;
    const cudaError_t error = cudaMallocFromPoolAsync(&memory, size, pool_.get(), stream_.get());
    if (error == cudaErrorMemoryAllocation) {
      cudaGetLastError();  // Not a fault: the caller reports it, and the next job may fit.
    } else {
      Check(error, "allocating");
    }
    return error == cudaSuccess ? memory : nullptr;
  }

  void FreeRaw(void* memory, int64_t size) override { spare_.Put(memory, size); }

  // From pageable memory, CUDA returns only once it has staged the bytes.
  void UploadRaw(void* to, const void* from, int64_t size) override {
    Transfer("upload", to, from, size, cudaMemcpyHostToDevice);
  }

  void DownloadRaw(void* to, const void* from, int64_t size) override {
    Transfer("download", to, from, size, cudaMemcpyDeviceToHost);
    Synchronize();
  }

  void Reset() override {
    Check(cudaSetDevice(ordinal_), "selecting the device");
    mark_count_ = 0;
  }

  void CheckLaunch(const char* name) override { Check(cudaGetLastError(), name); }

  int Mark() override {
    if (mark_count_ == std::ssize(events_)) {
      cudaEvent_t event = nullptr;
      Check(cudaEventCreate(&event), "creating an event");
      events_.emplace_back(event, cudaEventDestroy);
    }
    Check(cudaEventRecord(events_[mark_count_].get(), stream_.get()), "recording an event");
    return mark_count_++;
  }

  double SecondsBetween(int first_mark, int last_mark) override {
    float milliseconds = 0;
    Check(cudaEventElapsedTime(&milliseconds, events_[first_mark].get(), events_[last_mark].get()),
          "reading an event");
    return milliseconds * 1e-3;
  }

 private:
  void Check(cudaError_t error, const char* action) {
    if (error == cudaSuccess) return;
    Fail(absl::UnavailableError(absl::StrCat(info().id, " (", info().name, ") failed in ", action,
                                             ": ", cudaGetErrorString(error))));
  }

  void Transfer(const char* name, void* to, const void* from, int64_t size, cudaMemcpyKind kind) {
    Launch(name, [&] { Check(cudaMemcpyAsync(to, from, size, kind, stream_.get()), name); });
  }

  void CallCub(const char* name, absl::FunctionRef<cudaError_t(void*, size_t&)> call) {
    size_t size = 0;
    Check(call(nullptr, size), name);
    const Buffer<uint8_t> scratch = Allocate<uint8_t>(static_cast<int64_t>(size));
    Launch(name, [&] { Check(call(scratch.get(), size), name); });
  }

  const int ordinal_;
  Owned<cudaStream_t> stream_{nullptr, cudaStreamDestroy};
  std::shared_ptr<std::remove_pointer_t<cudaMemPool_t>> pool_;
  // Freeing fails only after a fault, which the job that caused it reports.
  SpareBlocks spare_{[this](void* memory) { cudaFreeAsync(memory, stream_.get()); }};
  std::vector<Owned<cudaEvent_t>> events_;
  int mark_count_ = 0;
};

// Fills in as much of `properties` and `code` as the driver gives.
GpuProbe Probe(int ordinal, cudaDeviceProp& properties, cudaFuncAttributes& code) {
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
  if (error == cudaSuccess) error = LoadProbeKernel(code);
  if (error != cudaSuccess) probe.kernel_error = cudaGetErrorString(error);
  return probe;
}

}  // namespace

absl::StatusOr<std::unique_ptr<Device>> OpenCudaDevice(int ordinal, const DeviceOptions& options) {
  cudaDeviceProp properties{};
  cudaFuncAttributes code{};
  if (absl::Status status = CheckGpuSupport(Probe(ordinal, properties, code)); !status.ok()) {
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
                 .memory_limit = options.memory_limit > 0 ? options.memory_limit : memory,
                 .overlaps_kernels = code.ptxVersion >= 90 && Tune("PDL", 1)},
      options);
  if (!device->ok()) return device->status();
  return device;
}

}  // namespace bitraster
