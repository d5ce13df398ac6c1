// Who is calling, and whether they still are.

#ifndef SERVER_CALL_H_
#define SERVER_CALL_H_

#include <functional>
#include <string>

#include "absl/status/status.h"

namespace bitraster {

struct Call {
  enum class Priority : uint8_t { kCall, kFit, kAudit };

  std::string identity;  // Empty on a server without authentication.
  Priority priority = Priority::kCall;
  // An error once the call has been cancelled or its deadline has passed.
  std::function<absl::Status()> check_wanted = [] { return absl::OkStatus(); };
};

}  // namespace bitraster

#endif  // SERVER_CALL_H_
