// Reports a failed call to its client and to the log.

#ifndef SERVER_CALL_LOG_H_
#define SERVER_CALL_LOG_H_

#include <grpcpp/server_context.h>

#include <atomic>

#include "absl/status/status.h"

namespace bitraster {

// Thread-safe.
class CallLog {
 public:
  // Logs the failure under the call's x-request-id, or a new one, and adds that id to the trailers.
  // Returns the status for the client, with any reason among its details.
  grpc::Status Report(const char* method, grpc::ServerContextBase& context,
                      const absl::Status& status);

 private:
  // Lets a fixed number of log lines through in each second.
  class RateLimit {
   public:
    explicit RateLimit(int lines_per_second) : lines_per_second_(lines_per_second) {}
    bool Take();

   private:
    const int lines_per_second_;
    std::atomic<int64_t> second_ = 0;
    std::atomic<int> taken_ = 0;
  };

  std::atomic<int64_t> unnamed_count_ = 0;
  RateLimit refusals_{1};  // These come in floods, when the server is busiest.
  RateLimit others_{100};
};

}  // namespace bitraster

#endif  // SERVER_CALL_LOG_H_
