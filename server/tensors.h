// Tensors between the API and the device.

#ifndef SERVER_TENSORS_H_
#define SERVER_TENSORS_H_

#include <string>
#include <vector>

#include "bitraster/v1/tensor.pb.h"
#include "core/device/transfer.h"
#include "server/tensor_cache.h"

namespace bitraster {

template <typename Message>
using Repeated = google::protobuf::RepeatedPtrField<Message>;

// The tensors of one request, from the wire or from the cache. Only Upload needs the device.
class Inputs {
 public:
  struct Input {
    const v1::Tensor* message;
    TensorType type;
    Tensor cached;
    std::string streamed;

    bool is_missing() const {
      return !cached.exists() && message->data().empty() && std::ssize(streamed) < type.size();
    }
    std::string_view bytes() const { return streamed.empty() ? message->data() : streamed; }
  };

  // Holds on to the cached ones, so that no eviction can come before their use. `tensors` must
  // outlive the result. Those that are not cached may take at most `max_size` bytes.
  static absl::StatusOr<Inputs> Resolve(const Repeated<v1::Tensor>& tensors,
                                        const std::string& identity, TensorCache& cache,
                                        int64_t max_size);

  // Those whose data has yet to come, in order.
  std::vector<Input*> Missing();

  // Keeps `claim` for as long as the data is held.
  void Keep(std::shared_ptr<void> claim) { claim_ = std::move(claim); }

  // Checks sizes, values and digests. A tensor that is still missing is an error.
  absl::Status Check();

  // Bytes on the device: of all, and of those that Upload adds.
  int64_t size() const { return size_; }
  int64_t upload_size() const { return upload_size_; }
  int cache_hits() const { return cache_hits_; }
  int cache_misses() const { return cache_misses_; }

  TensorMap Upload(Device& device, TensorCache& cache) const;

 private:
  std::shared_ptr<void> claim_;
  std::vector<Input> inputs_;
  std::string identity_;
  int cache_hits_ = 0;
  int cache_misses_ = 0;
  int64_t size_ = 0;
  int64_t upload_size_ = 0;
};

// The data of results, in their order, which follows them in chunks.
using DetachedData = std::vector<HostBytes>;

// Narrows, fingerprints and downloads the requested tensors, leaving out any that `tensors` lacks.
// Returns the fingerprint of them all. `what` is the word for one in messages.
absl::StatusOr<std::string> Deliver(Device& device, std::string_view what,
                                    const Repeated<v1::OutputRequest>& requests,
                                    const TensorMap& tensors, Repeated<v1::Result>& results,
                                    DetachedData* detached = nullptr);

}  // namespace bitraster

#endif  // SERVER_TENSORS_H_
