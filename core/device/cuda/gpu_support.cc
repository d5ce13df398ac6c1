#include "core/device/cuda/gpu_support.h"

#include "absl/strings/cord.h"
#include "absl/strings/str_cat.h"
#include "core/device/device.h"

namespace bitraster {
namespace {

// Warps need __match_any_sync, which came with Volta.
constexpr int kMinComputeCapability = 70;
constexpr std::string_view kTooOldPayload = "bitraster/too_old";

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
  const auto too_old = [&](std::string_view cause) {
    absl::Status status = error(kBroken, cause);
    status.SetPayload(kTooOldPayload, absl::Cord(cause));
    return status;
  };
  if (probe.driver_version == 0) return error(kAbsent, "no NVIDIA driver is installed");
  if (probe.driver_version / 1000 < probe.runtime_version / 1000) {
    return too_old(absl::StrCat("the NVIDIA driver is too old: it has ",
                                VersionName(probe.driver_version), ", and this build needs ",
                                VersionName(probe.runtime_version / 1000 * 1000), " or later"));
  }
  if (!probe.start_error.empty()) return error(kBroken, probe.start_error);
  if (probe.ordinal < 0 || probe.ordinal >= probe.device_count) {
    return error(kAbsent, absl::StrCat("the driver sees ", probe.device_count, " GPUs"));
  }
  if (probe.compute_capability > 0 && probe.compute_capability < kMinComputeCapability) {
    return too_old(absl::StrCat("the GPU is too old: ", probe.device_name, " is sm_",
                                probe.compute_capability, ", and Bitraster needs sm_",
                                kMinComputeCapability, " or later"));
  }
  if (!probe.kernel_error.empty()) {
    return error(kBroken,
                 absl::StrCat("this build's kernels do not load on ", probe.device_name, ", sm_",
                              probe.compute_capability, ": ", probe.kernel_error));
  }
  return absl::OkStatus();
}

std::optional<std::string> WhyTooOld(const absl::Status& status) {
  const std::optional<absl::Cord> cause = status.GetPayload(kTooOldPayload);
  return cause ? std::optional(std::string(*cause)) : std::nullopt;
}

absl::Status ExplainCudaError(cudaError_t error, std::string_view description,
                              std::string_view action) {
  const std::string message = absl::StrCat("failed in ", action, ": ", description);
  if (error != cudaErrorMemoryAllocation) return absl::UnavailableError(message);
  return absl::ResourceExhaustedError(message + "; another process may hold its memory");
}

}  // namespace bitraster
