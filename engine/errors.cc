#include "engine/errors.h"

#include <system_error>

#include "absl/strings/cord.h"
#include "absl/strings/str_cat.h"

namespace bitraster {
namespace {

constexpr char kReasonKey[] = "bitraster.v1.ErrorReason";

}  // namespace

absl::Status WithReason(absl::Status status, v1::ErrorReason reason) {
  status.SetPayload(kReasonKey, absl::Cord(std::string(1, static_cast<char>(reason))));
  return status;
}

v1::ErrorReason ReasonOf(const absl::Status& status) {
  const std::optional<absl::Cord> payload = status.GetPayload(kReasonKey);
  return payload ? static_cast<v1::ErrorReason>((*payload)[0]) : v1::ERROR_REASON_UNSPECIFIED;
}

absl::Status Busy(std::string_view cause) {
  return WithReason(absl::ResourceExhaustedError(absl::StrCat("the server is busy: ", cause)),
                    v1::ERROR_REASON_BUSY);
}

absl::Status ShuttingDown() {
  return WithReason(absl::UnavailableError("the server is shutting down"),
                    v1::ERROR_REASON_SHUTTING_DOWN);
}

absl::Status Attempt(absl::FunctionRef<absl::Status()> work) {
  try {
    return work();
  } catch (const std::bad_alloc&) {
    return absl::ResourceExhaustedError("the server's host is out of memory");
  } catch (const std::system_error& error) {
    return Busy(absl::StrCat("its host gives it no more threads: ", error.what()));
  }
}

}  // namespace bitraster
