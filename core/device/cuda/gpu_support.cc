#include "core/device/cuda/gpu_support.h"

#include "absl/strings/str_cat.h"
#include "core/device/device.h"

namespace bitraster {
namespace {

std::string VersionName(int version) {
  return absl::StrCat("CUDA ", version / 1000, ".", version % 1000 / 10);
}

}  // namespace

absl::Status CheckGpuSupport(const GpuProbe& probe) {
  const auto error = [&](absl::StatusCode code, std::string_view cause) {
    return absl::Status(
        code, absl::StrCat("cannot use cuda:", probe.ordinal, ": ", cause, " (driver: ",
                           probe.driver_version == 0 ? "none" : VersionName(probe.driver_version),
                           "; architectures built: ", BuiltArchitectures(),
                           "). --device=cpu gives the same bits without a GPU"));
  };
  constexpr auto kAbsent = absl::StatusCode::kNotFound;
  constexpr auto kBroken = absl::StatusCode::kFailedPrecondition;
  if (probe.driver_version == 0) return error(kAbsent, "no NVIDIA driver is installed");
  if (probe.driver_version / 1000 < probe.runtime_version / 1000) {
    return error(kBroken, absl::StrCat("the driver is too old for this build's ",
                                       VersionName(probe.runtime_version)));
  }
  if (!probe.start_error.empty()) return error(kBroken, probe.start_error);
  if (probe.ordinal < 0 || probe.ordinal >= probe.device_count) {
    return error(kAbsent, absl::StrCat("the driver sees ", probe.device_count, " GPUs"));
  }
  if (!probe.kernel_error.empty()) {
    return error(kBroken,
                 absl::StrCat("this build's kernels do not load on ", probe.device_name, ", sm_",
                              probe.compute_capability, ": ", probe.kernel_error));
  }
  return absl::OkStatus();
}

absl::Status ExplainCudaError(cudaError_t error, std::string_view description,
                              std::string_view action) {
  const std::string message = absl::StrCat("failed in ", action, ": ", description);
  if (error != cudaErrorMemoryAllocation) return absl::UnavailableError(message);
  return absl::ResourceExhaustedError(message + "; another process may hold its memory");
}

}  // namespace bitraster
