// The bytes of a tensor or a checkpoint, as they arrive in chunks.

#ifndef ENGINE_UPLOAD_H_
#define ENGINE_UPLOAD_H_

#include "core/pipeline/transfer.h"
#include "engine/host_budget.h"

namespace bitraster {

// It takes memory as the bytes arrive, so a client holds none by merely announcing a size.
class PartialUpload {
 public:
  PartialUpload() = default;
  // The bytes count against both `upload_account` and the call's own.
  PartialUpload(int64_t size, const Call& call, std::shared_ptr<HostAccount> upload_account)
      : size_(size), received_(std::move(upload_account)), capacity_(call.host_account) {}

  int64_t size() const { return size_; }
  int64_t missing_size() const { return size_ - received_.size(); }
  std::string_view bytes() const { return {memory_.get(), static_cast<size_t>(received_.size())}; }

  // At most missing_size() bytes. It may wait for memory.
  absl::Status Append(std::string_view chunk, const Call& call);
  // The bytes, which count against the call's own account until their last owner is gone.
  HostBytes Keep() &&;

 private:
  int64_t size_ = 0;
  HostClaim received_;
  HostClaim capacity_;
  Buffer<char> memory_;
};

}  // namespace bitraster

#endif  // ENGINE_UPLOAD_H_
