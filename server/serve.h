// The server process: its flags, its start, and its end.

#ifndef SERVER_SERVE_H_
#define SERVER_SERVE_H_

#include "core/device/device.h"

namespace bitraster {

using DeviceOpener = absl::FunctionRef<absl::StatusOr<std::unique_ptr<Device>>(
    std::string_view, const DeviceOptions&)>;

// Serves until SIGINT, SIGTERM or a device's fault, and returns the exit status. Tests pass an
// `open` that gives faulty devices, of which the product holds none, and a host of their choosing.
int ServerMain(int argc, char** argv, DeviceOpener open,
               int64_t host_memory_size = FindHostMemorySize());

}  // namespace bitraster

#endif  // SERVER_SERVE_H_
