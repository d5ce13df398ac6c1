// Opens the devices that the flags name, and checks each before it is used.

#ifndef SERVER_DEVICES_H_
#define SERVER_DEVICES_H_

#include <vector>

#include "engine/worker.h"
#include "server/serve.h"

namespace bitraster {

// `host_size` is the host's memory in bytes, of which a CPU device takes a share.
absl::StatusOr<std::vector<Siblings>> OpenDevices(DeviceOpener open, int64_t host_size);

}  // namespace bitraster

#endif  // SERVER_DEVICES_H_
