// The real server on a CPU device that misbehaves, to show that its checks can fail.

#include <unistd.h>

#include "absl/flags/flag.h"
#include "core/device/cpu_device.h"
#include "server/serve.h"

ABSL_FLAG(bool, flip_bit, false,
          "In reversed launch shapes, a copy flips the lowest bit of its sixth word.");
ABSL_FLAG(std::string, fail_if_exists, "",
          "Once this file exists, every job ends in a device fault.");

namespace bitraster {
namespace {

class FaultyDevice : public CpuDevice {
 public:
  using CpuDevice::CpuDevice;

  void Copy(void* to, const void* from, int64_t size) override {
    CpuDevice::Copy(to, from, size);
    constexpr int kByte = 5 * 4;
    if (absl::GetFlag(FLAGS_flip_bit) && launch_shape().reversed && ok() && size > kByte)
      static_cast<uint8_t*>(to)[kByte] ^= 1;
  }

 protected:
  void Synchronize() override {
    if (access(absl::GetFlag(FLAGS_fail_if_exists).c_str(), F_OK) == 0)
      Fail(absl::UnavailableError("an injected fault"));
  }
};

}  // namespace
}  // namespace bitraster

int main(int argc, char** argv) {
  using bitraster::Device;
  return bitraster::ServerMain(
      argc, argv,
      [](std::string_view /*id*/,
         const bitraster::DeviceOptions& options) -> absl::StatusOr<std::unique_ptr<Device>> {
        return std::make_unique<bitraster::FaultyDevice>(options);
      });
}
