#ifndef CORE_BASE_STATUS_MACROS_H_
#define CORE_BASE_STATUS_MACROS_H_

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"

#define BR_RETURN_IF_ERROR(expression) \
  if (absl::Status br_status = (expression); !br_status.ok()) return br_status

#define BR_JOIN_INNER(a, b) a##b
#define BR_JOIN(a, b) BR_JOIN_INNER(a, b)

// BR_ASSIGN_OR_RETURN(const int count, Count()), where Count returns a StatusOr<int>.
// NOLINTBEGIN(bugprone-macro-parentheses): `target` may be a declaration.
#define BR_ASSIGN_OR_RETURN(target, expression)                                         \
  auto BR_JOIN(br_result, __LINE__) = (expression);                                     \
  if (!BR_JOIN(br_result, __LINE__).ok()) return BR_JOIN(br_result, __LINE__).status(); \
  target = *std::move(BR_JOIN(br_result, __LINE__))
// NOLINTEND(bugprone-macro-parentheses)

namespace bitraster {

// Puts "context: " before an error's message.
inline absl::Status WithContext(std::string_view context, const absl::Status& status) {
  if (status.ok()) return status;
  absl::Status explained(status.code(), absl::StrCat(context, ": ", status.message()));
  status.ForEachPayload(
      [&](std::string_view key, const absl::Cord& value) { explained.SetPayload(key, value); });
  return explained;
}

}  // namespace bitraster

#endif  // CORE_BASE_STATUS_MACROS_H_
