// Who is calling, and whether they still are.

#ifndef ENGINE_CALL_H_
#define ENGINE_CALL_H_

#include <functional>
#include <memory>
#include <string>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/time/time.h"

namespace bitraster {

// How often a call that is waiting asks whether it is still wanted.
inline constexpr absl::Duration kWantedInterval = absl::Milliseconds(20);

struct HostAccount;
class Ranks;

struct Call {
  enum class Priority : uint8_t { kCall, kFit, kAudit };

  std::string identity;  // Empty on a server without authentication.
  Priority priority = Priority::kCall;
  // An error once the call has been cancelled or its deadline has passed. Thread-safe.
  std::function<absl::Status()> check_wanted = [] { return absl::OkStatus(); };
  // How long the server waits for the client to move data, and the call for memory.
  absl::Duration stall_limit = absl::InfiniteDuration();
  // What its memory on the host counts against. Null: nothing.
  std::shared_ptr<HostAccount> host_account;
  Ranks* ranks = nullptr;  // For a distributed fit.
};

// Calls wait(kWantedInterval) until it returns true, or until the call is no longer wanted.
inline absl::Status WaitWhileWanted(const Call& call,
                                    absl::FunctionRef<bool(absl::Duration)> wait) {
  absl::Status wanted;
  while (wanted.ok() && !wait(kWantedInterval)) wanted = call.check_wanted();
  return wanted;
}

}  // namespace bitraster

#endif  // ENGINE_CALL_H_
