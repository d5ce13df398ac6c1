#include "server/call_log.h"

#include <unistd.h>

#include "absl/log/log.h"
#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/time/clock.h"
#include "core/pipeline/plan.h"
#include "engine/errors.h"

namespace bitraster {
namespace {

constexpr char kRequestIdKey[] = "x-request-id";
// Clients refuse trailers of more than 8 KiB in all.
constexpr size_t kMaxRequestIdSize = 1024;

// gRPC accepts any bytes in a header, but aborts if asked to send one that is not printable ASCII.
// The others are written as in a URL.
std::string AsHeaderValue(std::string_view text) {
  std::string value;
  for (const unsigned char byte : text) {
    if (value.size() >= kMaxRequestIdSize) break;
    value += absl::ascii_isprint(byte) ? std::string(1, static_cast<char>(byte))
                                       : absl::StrFormat("%%%02X", byte);
  }
  return value;
}

std::string DetailsOf(const absl::Status& status) {
  v1::ErrorDetail detail;
  detail.set_reason(ReasonOf(status));
  if (detail.reason() == v1::ERROR_REASON_UNSPECIFIED) return "";
  v1::ErrorStatus details;
  details.set_code(status.raw_code());
  details.set_message(status.message());
  details.add_details()->PackFrom(detail);
  return details.SerializeAsString();
}

}  // namespace

bool CallLog::RateLimit::Take() {
  const int64_t now = absl::ToUnixSeconds(absl::Now());
  if (second_ != now && second_.exchange(now) != now) taken_ = 0;
  return taken_++ < lines_per_second_;
}

grpc::Status CallLog::Report(const char* method, grpc::ServerContextBase& context,
                             const absl::Status& status) {
  const auto given = context.client_metadata().find(kRequestIdKey);
  const std::string id = given == context.client_metadata().end() || given->second.empty()
                             ? absl::StrCat(getpid(), "-", ++unnamed_count_)
                             : AsHeaderValue({given->second.data(), given->second.size()});
  context.AddTrailingMetadata(kRequestIdKey, id);
  const bool is_refusal = absl::IsResourceExhausted(status) || absl::IsUnauthenticated(status) ||
                          absl::IsNotFound(status);
  LOG_IF(WARNING, (is_refusal ? refusals_ : others_).Take())
      << "request " << Quote(id) << " " << method << " " << absl::StatusCodeToString(status.code())
      << ": " << absl::CHexEscape(status.message());
  return {static_cast<grpc::StatusCode>(status.code()), std::string(status.message()),
          DetailsOf(status)};
}

}  // namespace bitraster
