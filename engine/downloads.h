// A call's results, from the device to the host.

#ifndef ENGINE_DOWNLOADS_H_
#define ENGINE_DOWNLOADS_H_

#include "engine/inputs.h"

namespace bitraster {

// Holds the results' data, or for a unary call only the claim on the memory that they take.
class Downloads {
 public:
  enum class Form : uint8_t { kInMessage, kInChunks };

  Downloads(const Call& call, Form form) : call_(call), form_(form), claim_(call.host_account) {}

  // Calls `run`, whose job delivers results. A job must not wait for the host's memory while it
  // holds the device, so if there is no room this waits outside it, and calls `run` again.
  absl::Status Collect(absl::FunctionRef<absl::Status()> run);
  // Forgets the results so far. A job calls it first, since it may be run more than once.
  void Restart();

  // Narrows, fingerprints and downloads the requested tensors, leaving out any that `tensors`
  // lacks. Returns the fingerprint of them all. `what` is the word for one in messages.
  absl::StatusOr<std::string> Deliver(Device& device, std::string_view what,
                                      const Repeated<v1::OutputRequest>& requests,
                                      const TensorMap& tensors, Repeated<v1::Result>& results);

  // The data that follows the response in chunks, in order.
  const std::vector<HostBytes>& chunked() const { return chunked_; }
  HostClaim TakeClaim() { return std::move(claim_); }

 private:
  absl::Status MakeRoom(int64_t size);

  const Call& call_;
  const Form form_;
  HostClaim claim_;
  int64_t size_ = 0;          // Of the results so far.
  int64_t wanted_claim_ = 0;  // What they need, if that is more than `claim_`.
  std::vector<HostBytes> chunked_;
};

// RESOURCE_EXHAUSTED if a response of `size` bytes is too large for a unary call.
absl::Status CheckUnarySize(int64_t size);

}  // namespace bitraster

#endif  // ENGINE_DOWNLOADS_H_
