// The real server on a CPU device that misbehaves, to show that its checks can fail.

#include <unistd.h>

#include "absl/flags/flag.h"
#include "core/device/cpu/cpu_device.h"
#include "server/serve.h"

ABSL_FLAG(bool, flip_bit, false,
          "In reversed launch shapes, a copy flips the lowest bit of its sixth word.");
ABSL_FLAG(bool, sort_gives_zeros, false, "Every sort returns zeros.");
ABSL_FLAG(std::string, fail_if_exists, "",
          "Once this file exists, every job ends in a device fault.");
ABSL_FLAG(bool, hide_when_observed, false,
          "No bit is flipped after a job's first fingerprint, like a race in a fused path.");

namespace bitraster {
namespace {

class FaultyDevice : public CpuDevice {
 public:
  using CpuDevice::CpuDevice;

  void Copy(void* to, const void* from, int64_t size) override {
    CpuDevice::Copy(to, from, size);
    if (is_observed_ && absl::GetFlag(FLAGS_hide_when_observed)) return;
    constexpr int kByte = 5 * 4;
    if (absl::GetFlag(FLAGS_flip_bit) && launch_shape().reversed && ok() && size > kByte)
      static_cast<uint8_t*>(to)[kByte] ^= 1;
  }

  void SortPairs(const uint64_t* keys, const int32_t* values, uint64_t* sorted_keys,
                 int32_t* sorted_values, int64_t count, int key_bits) override {
    CpuDevice::SortPairs(keys, values, sorted_keys, sorted_values, count, key_bits);
    if (!absl::GetFlag(FLAGS_sort_gives_zeros)) return;
    Fill(sorted_keys, 0, count * int64_t{sizeof(uint64_t)});
    Fill(sorted_values, 0, count * int64_t{sizeof(int32_t)});
  }

  void Launch(const char* name, absl::FunctionRef<void()> launch) override {
    is_observed_ = is_observed_ || name == std::string_view("fingerprint");
    CpuDevice::Launch(name, launch);
  }

  void Synchronize() override {
    if (access(absl::GetFlag(FLAGS_fail_if_exists).c_str(), F_OK) == 0)
      Fail(absl::UnavailableError("an injected fault"));
  }

 private:
  void Reset() override {
    CpuDevice::Reset();
    is_observed_ = false;
  }

  bool is_observed_ = false;
};

}  // namespace
}  // namespace bitraster

int main(int argc, char** argv) {
  using bitraster::Device;
  // A folder whose proc/ and sys/ describe the control groups in place of the real ones.
  const char* root = std::getenv("BITRASTER_TEST_ROOT");
  return bitraster::ServerMain(
      argc, argv,
      [](std::string_view /*id*/,
         const bitraster::DeviceOptions& options) -> absl::StatusOr<std::unique_ptr<Device>> {
        return std::make_unique<bitraster::FaultyDevice>(options);
      },
      bitraster::FindHostMemorySize(root == nullptr ? "" : root));
}
