// The server's process: the signals that stop it, and the check that its address is free.

#ifndef SERVER_PROCESS_H_
#define SERVER_PROCESS_H_

#include <sys/types.h>

#include <string_view>

#include "absl/status/status.h"

namespace bitraster {

// Call it before any thread starts, so that all of them inherit the mask.
void BlockStopSignals();
// Makes WaitForStop return.
void RequestStop();
void RequestStopWhenStdinCloses();

enum class StopCause : uint8_t { kSignal, kParentGone };

// Waits for SIGINT or SIGTERM, or if `parent` is not 0, until that process has ended.
StopCause WaitForStop(pid_t parent);

// Refuses what gRPC would wrongly accept: it replaces the Unix socket of a server that is running,
// and it wraps a port that is too large. `flag` gave the address.
absl::Status CheckCanListen(std::string_view address, std::string_view flag);

}  // namespace bitraster

#endif  // SERVER_PROCESS_H_
