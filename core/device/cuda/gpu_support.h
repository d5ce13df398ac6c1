// Whether this build can run on a GPU, and what to tell the user if it cannot.

#ifndef CORE_DEVICE_CUDA_GPU_SUPPORT_H_
#define CORE_DEVICE_CUDA_GPU_SUPPORT_H_

#include <driver_types.h>

#include <optional>
#include <string>

#include "absl/status/status.h"

namespace bitraster {

// What the CUDA runtime reports. Versions are 1000 * major + 10 * minor.
struct GpuProbe {
  int ordinal = 0;
  int driver_version = 0;  // 0 without a driver.
  int runtime_version = 0;
  std::string start_error;  // Empty if the runtime started, or merely found no device.
  int device_count = 0;
  std::string device_name;
  int compute_capability = 0;  // 90 for sm_90.
  std::string kernel_error;    // Empty if a kernel of this build loaded.
};

// Statuses as for OpenCudaDevice. Each names the device, the driver and the architectures built.
absl::Status CheckGpuSupport(const GpuProbe& probe);

// If CheckGpuSupport gave `status` because the GPU or its driver is too old: which, in words.
std::optional<std::string> WhyTooOld(const absl::Status& status);

// The status of a job in which `action` gave `error`, whose text is `description`. It is a fault,
// UNAVAILABLE, unless memory ran out: the runtime takes some outside our pool, for kernels' code
// and stacks, graphs and events. That is RESOURCE_EXHAUSTED, and leaves the GPU usable.
absl::Status ExplainCudaError(cudaError_t error, std::string_view description,
                              std::string_view action);

}  // namespace bitraster

#endif  // CORE_DEVICE_CUDA_GPU_SUPPORT_H_
