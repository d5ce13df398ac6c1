// Errors that tell a client what to do next. The reason travels as a payload of the status.

#ifndef ENGINE_ERRORS_H_
#define ENGINE_ERRORS_H_

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "bitraster/v1/error.pb.h"

namespace bitraster {

absl::Status WithReason(absl::Status status, v1::ErrorReason reason);
v1::ErrorReason ReasonOf(const absl::Status& status);

// RESOURCE_EXHAUSTED, for as long as other calls hold what this one needs.
absl::Status Busy(std::string_view cause);
inline bool IsBusy(const absl::Status& status) { return ReasonOf(status) == v1::ERROR_REASON_BUSY; }

absl::Status ShuttingDown();
inline absl::Status ClientGone() { return absl::CancelledError("the client closed the stream"); }

// Calls `work`, and returns as an error any lack of memory or of threads that it throws.
absl::Status Attempt(absl::FunctionRef<absl::Status()> work);

}  // namespace bitraster

#endif  // ENGINE_ERRORS_H_
