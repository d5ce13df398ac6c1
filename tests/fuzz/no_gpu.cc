// Stands in for the CUDA back end in a build that has none.

#include "core/device/device.h"

namespace bitraster {

absl::StatusOr<std::unique_ptr<Device>> OpenCudaDevice(int /*ordinal*/,
                                                       const DeviceOptions& /*options*/) {
  return absl::NotFoundError("this build has no CUDA back end");
}

void RunBesideCapture(absl::FunctionRef<void()> work) { work(); }

}  // namespace bitraster

// The libraries are not instrumented, so their containers are only partly annotated.
extern "C" const char* __asan_default_options() { return "detect_container_overflow=0"; }
