#include "core/device/device.h"

#include <algorithm>
#include <utility>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "core/base/trace_range.h"
#include "core/device/cuda/gpu_support.h"

namespace bitraster {

LaunchShape LaunchShape::FromSeed(uint64_t seed) {
  constexpr int kBlockSizes[] = {128, 32, 256, 64, 96};
  return {.block_size = kBlockSizes[seed % std::size(kBlockSizes)], .reversed = seed % 2 == 1};
}

void Device::BeginJob(const JobOptions& options) {
  launch_shape_ = options.launch_shape;
  times_kernels_ = options.time_kernels;
  allocator_ = options.allocator;
  avoids_waiting_ = options.avoids_waiting;
  status_ = absl::OkStatus();
  report_ = {.peak_memory = memory_in_use()};
  own_memory_before_job_ = own_memory_in_use_;
  memory_needed_ = 0;
  is_out_of_memory_ = false;
  interrupt_.Arm(nullptr);
  timed_kernels_.clear();
  clock_is_armed_ = false;
  clock_start_ = clock_stop_ = -1;
  Reset();
  interrupt_.Arm(options.check_wanted);
}

absl::StatusOr<JobReport> Device::EndJob() {
  Synchronize();
  interrupt_.Disarm();
  NoticeInterrupt();
  if (!ok()) return status_;
  JobReport report = report_;
  if (clock_start_ >= 0 && clock_stop_ >= 0) {
    report.seconds = SecondsBetween(clock_start_, clock_stop_);
  }
  for (const TimedKernel& kernel : timed_kernels_) {
    report.kernels.push_back({kernel.name, SecondsBetween(kernel.first_mark, kernel.last_mark)});
  }
  return report;
}

absl::StatusOr<JobReport> Device::LeaveJob() {
  Flush();
  interrupt_.Disarm();
  NoticeInterrupt();
  if (!ok()) return status_;
  return report_;
}

Device::Readback Device::StartDownload(const void* from, int64_t size) {
  return [bytes = DownloadVector(static_cast<const char*>(from), size)](void* to) {
    std::ranges::copy(bytes, static_cast<char*>(to));
  };
}

void Device::RequireRoom(int64_t size) {
  if (!ok()) return;
  memory_needed_ = std::max(memory_needed_, own_memory_in_use_ - own_memory_before_job_ + size);
  if (HasRoom(size)) return;
  FailForMemory(absl::StrCat("the job needs ", size, " more bytes on ", info_.id, ", and ", room(),
                             " of its limit of ", info_.memory_limit, " are free"));
}

void Device::Upload(void* to, const void* from, int64_t size) {
  report_.uploaded_size += size;
  UploadRaw(to, from, size);
}

void Device::Download(void* to, const void* from, int64_t size) {
  report_.downloaded_size += size;
  DownloadRaw(to, from, size);
}

void Device::Launch(const char* name, absl::FunctionRef<void()> launch) {
  interrupt_.Poll();
  NoticeInterrupt();
  if (!ok()) return;
  const TraceRange range(name);
  if (std::exchange(clock_is_armed_, false)) clock_start_ = Mark();
  const int first_mark = times_kernels_ ? Mark() : -1;
  launch();
  if (times_kernels_) timed_kernels_.push_back({name, first_mark, Mark()});
  NoticeInterrupt();
}

void Device::NoticeInterrupt() {
  if (ok() && interrupt_.is_requested()) Fail(interrupt_.reason());
}

void Device::FailForMemory(std::string_view message) {
  if (!ok()) return;
  is_out_of_memory_ = true;
  Fail(absl::ResourceExhaustedError(message));
}

Buffer<void> Device::AllocateBytes(int64_t size) {
  size = std::max<int64_t>(size, 1);  // An empty tensor still has an address.
  RequireRoom(size);
  if (!ok()) return nullptr;
  if (allocator_) MakeRoom();
  Buffer<void> borrowed = allocator_ ? allocator_(size) : nullptr;
  void* memory = allocator_ ? borrowed.get() : AllocateRaw(size);
  if (memory == nullptr) {
    FailForMemory(absl::StrCat(info_.id, " could not allocate ", size, " bytes, with ",
                               memory_in_use(),
                               " in use here: another process may hold its memory"));
    return nullptr;
  }
  report_.peak_memory = std::max(report_.peak_memory, *memory_in_use_ += size);
  own_memory_in_use_ += size;
  return {memory, [this, size, borrowed = std::move(borrowed)](void* released) mutable {
            borrowed == nullptr ? FreeRaw(released, size)
                                : ReturnToCaller(std::move(borrowed), size);
            *memory_in_use_ -= size;
            own_memory_in_use_ -= size;
          }};
}

absl::StatusOr<std::unique_ptr<Device>> OpenDevice(std::string_view id,
                                                   const DeviceOptions& options) {
  if (id == "cpu") return OpenCpuDevice(options);
  if (id == "auto") {
    absl::StatusOr<std::unique_ptr<Device>> gpu = OpenCudaDevice(0, options);
    if (absl::IsNotFound(gpu.status())) return OpenCpuDevice(options);
    std::optional<std::string> reason = WhyTooOld(gpu.status());
    if (!reason) return gpu;
    DeviceOptions fallback = options;
    fallback.fallback_reason = *std::move(reason);
    return OpenCpuDevice(fallback);
  }
  int ordinal = 0;
  std::string_view number = id;
  if (id == "cuda" ||
      (absl::ConsumePrefix(&number, "cuda:") && absl::SimpleAtoi(number, &ordinal))) {
    return OpenCudaDevice(ordinal, options);
  }
  return absl::InvalidArgumentError(
      absl::StrCat("unknown device \"", id, "\": use auto, cpu or cuda:N"));
}

std::string_view BuiltArchitectures() { return BITRASTER_ARCHITECTURES; }

}  // namespace bitraster
