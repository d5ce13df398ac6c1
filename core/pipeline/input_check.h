// Checks tensors that already lie on the device, in memory that the caller owns. Tensors that
// arrive as bytes are checked on the host instead, by CheckBytes.

#ifndef CORE_PIPELINE_INPUT_CHECK_H_
#define CORE_PIPELINE_INPUT_CHECK_H_

#include <optional>
#include <string>
#include <vector>

#include "core/base/lru_cache.h"
#include "core/pipeline/transfer.h"

namespace bitraster {

Tensor CopyOf(Device& device, const Tensor& tensor);
// The tensor itself, or a copy that vector loads can read.
Tensor Aligned(Device& device, const Tensor& tensor);

// Checked copies of index tables such as faces, each with what was derived from it.
struct IndexTableCache {
  static constexpr size_t kMaxTables = 16;
  static constexpr size_t kMaxAddresses = 256;

  LruCache<uint64_t, Tensor> by_fingerprint{kMaxTables};
  // The fingerprint of what lay at an address the last time. It is only a prediction, because a
  // caller can change its memory unseen.
  LruCache<const void*, uint64_t> by_address{kMaxAddresses};
};

// For one job. Under either policy, every element of every tensor is checked.
class InputCheck {
 public:
  enum class Policy : uint8_t {
    // Waits for each check, and an error names the element.
    kBeforeRunning,
    // Waiting would leave the device idle while the job is queued. So floats are assumed to be
    // finite,
    // and a table to be the one that lay at its address before, and Confirm says later whether they
    // were. No kernel reads an unchecked index, and all must survive NaN in any case, since an
    // overflow makes it.
    kSpeculative,
  };

  // For up to `capacity` tensors.
  InputCheck(Device& device, IndexTableCache& tables, int64_t capacity, Policy policy)
      : device_(device),
        tables_(tables),
        policy_(policy),
        inspector_(device, policy == Policy::kSpeculative ? capacity : 0) {}

  // Returns the tensor as kernels may read it.
  absl::StatusOr<Tensor> Check(const std::string& name, const Tensor& lent);
  // Call it after the last Check.
  void Close() { inspector_.StartReading(); }
  // Whether every assumption held. Waits for the device, but only as far as Close.
  bool Confirm();

 private:
  absl::StatusOr<Tensor> CheckNow(const std::string& name, const Tensor& lent);
  // Null unless it is cached, and has that shape.
  const Tensor* FindTable(uint64_t fingerprint, const Shape& shape);

  Device& device_;
  IndexTableCache& tables_;
  Policy policy_;
  Inspector inspector_;
  std::vector<std::optional<uint64_t>> expected_fingerprints_;  // Nothing for floats.
};

}  // namespace bitraster

#endif  // CORE_PIPELINE_INPUT_CHECK_H_
