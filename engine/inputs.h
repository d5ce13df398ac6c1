// A request's tensors, from the wire or the cache to the device.

#ifndef ENGINE_INPUTS_H_
#define ENGINE_INPUTS_H_

#include <set>
#include <string>
#include <vector>

#include "bitraster/v1/tensor.pb.h"
#include "core/pipeline/transfer.h"
#include "engine/ranks.h"
#include "engine/tensor_cache.h"
#include "engine/upload.h"

namespace bitraster {

template <typename Message>
using Repeated = google::protobuf::RepeatedPtrField<Message>;

using NameSet = std::set<std::string, std::less<>>;

// DType lists the API's types in order.
inline DType FromProto(v1::DataType dtype) { return static_cast<DType>(dtype - 1); }
inline v1::DataType ToProto(DType dtype) {
  return static_cast<v1::DataType>(static_cast<int>(dtype) + 1);
}

// Where a request's tensors may lie.
struct Placement {
  // Those of uint8 among these are not widened, and not added to the cache.
  NameSet keep_bytes;
  // If the tensors would take much of the device, the largest that have rows of floats stay on the
  // host, except for `on_device`.
  bool may_stay_on_host = false;
  NameSet on_device;
  Ranks* ranks = nullptr;  // It loads some of them on demand.
};

// The tensors of one request. Only Upload needs the device.
class Inputs {
 public:
  struct Input {
    const v1::Tensor* message;
    TensorType type;
    Tensor cached;
    PartialUpload streamed;
    bool stays_packed = false;
    bool stays_on_host = false;

    bool is_missing() const {
      return !cached.exists() && message->data().empty() &&
             std::ssize(streamed.bytes()) < type.size();
    }
    TensorType device_type() const {
      return {stays_packed ? DType::kUint8 : DType::kFloat32, type.shape};
    }
    std::string_view bytes() const {
      return streamed.bytes().empty() ? message->data() : streamed.bytes();
    }
    // Whether `entry`, which has this tensor's digest, also has its dtype and its shape.
    absl::Status CheckMatches(const TensorCache::Entry& entry) const;
  };

  // Looks each tensor up in the cache, and holds those it finds, so that no eviction can come
  // before their use. `tensors` must outlive the result. Those that are to be uploaded may
  // take at most `memory_limit` bytes.
  static absl::StatusOr<Inputs> Resolve(const Repeated<v1::Tensor>& tensors, const Call& call,
                                        TensorCache& cache, int64_t memory_limit,
                                        const Placement& placement);

  // The tensors whose data has yet to come, in order.
  std::vector<Input*> Missing();

  // Checks sizes, values and digests. A tensor that is still missing is an error.
  absl::Status Check();

  // Bytes on the device: of all, of those that Upload adds, and of those that are there already.
  int64_t size() const { return size_; }
  int64_t upload_size() const { return upload_size_; }
  int64_t cached_size() const;
  int cache_hits() const { return cache_hits_; }
  int cache_misses() const { return cache_misses_; }

  // A large tensor that was streamed gives up its memory on the host, which the results may need,
  // and counts as cached from then on.
  TensorMap Upload(Device& device, TensorCache& cache);

 private:
  absl::Status LeaveLargestOnHost(const Call& call, int64_t memory_limit, int64_t cache_size,
                                  const NameSet& on_device);

  std::vector<Input> inputs_;
  std::string identity_;
  int cache_hits_ = 0;
  int cache_misses_ = 0;
  int64_t size_ = 0;
  int64_t upload_size_ = 0;
};

}  // namespace bitraster

#endif  // ENGINE_INPUTS_H_
