#include "server/devices.h"

#include <iostream>

#include "absl/flags/flag.h"
#include "absl/log/log.h"
#include "core/base/status_macros.h"
#include "engine/engine.h"
#include "server/limits.h"

ABSL_FLAG(std::vector<std::string>, device, {"auto"},
          "cpu, cuda:N, several of those with commas, or auto: the first GPU, or the CPU if "
          "there is none or it is too old.");
ABSL_FLAG(uint16_t, lanes, 0,
          "Jobs that each device runs side by side. 0: four on a GPU, one on a CPU.");
ABSL_FLAG(uint16_t, threads, 0, "Threads for the CPU device. 0: every core.");
ABSL_FLAG(uint32_t, memory_limit_mb, 0,
          "Device memory to use, in MiB. 0: nine tenths of a GPU's, or half the host's.");

namespace bitraster {
namespace {

absl::StatusOr<Siblings> OpenSiblings(DeviceOpener open, const std::string& id,
                                      DeviceOptions options) {
  // Short calls keep the host busier than the GPU, and more workers than this gain nothing.
  constexpr int kGpuWorkers = 4;
  Siblings siblings;
  BR_ASSIGN_OR_RETURN(siblings.emplace_back(), open(id, options));
  Device& first = *siblings[0];
  const absl::Status checked = CheckBeforeUse(first);
  if (first.is_out_of_memory())
    return WithContext("the self-check at start-up does not fit: raise --memory_limit_mb", checked);
  BR_RETURN_IF_ERROR(checked);
  int count = absl::GetFlag(FLAGS_lanes);
  if (count == 0) count = first.info().is_gpu ? kGpuWorkers : 1;
  options.sibling = &first;
  while (std::ssize(siblings) < count) {
    BR_ASSIGN_OR_RETURN(siblings.emplace_back(), open(first.info().id, options));
  }
  return siblings;
}

}  // namespace

absl::StatusOr<std::vector<Siblings>> OpenDevices(DeviceOpener open, int64_t host_size) {
  if (absl::GetFlag(FLAGS_lanes) > kMaxWorkersPerDevice)
    return absl::InvalidArgumentError(absl::StrCat("--lanes: the limit is ", kMaxWorkersPerDevice));
  const std::vector<std::string> ids = absl::GetFlag(FLAGS_device);
  const DeviceOptions options{
      .thread_count = absl::GetFlag(FLAGS_threads),
      .memory_limit = Bytes(FLAGS_memory_limit_mb),
      .host_memory_size = host_size / std::max<int64_t>(std::ssize(ids), 1)};
  std::vector<Siblings> devices;
  for (const std::string& id : ids) {
    BR_ASSIGN_OR_RETURN(devices.emplace_back(), OpenSiblings(open, id, options));
    const DeviceInfo& info = devices.back()[0]->info();
    std::cout << "bitraster " << BITRASTER_VERSION << " on " << info.id << " (" << info.name
              << ")\n";
    if (!info.fallback_reason.empty())
      LOG(WARNING) << "using the CPU, since " << info.fallback_reason;
  }
  if (devices.empty()) return absl::InvalidArgumentError("--device: name at least one");
  return devices;
}

}  // namespace bitraster
