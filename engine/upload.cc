#include "engine/upload.h"

#include "core/base/status_macros.h"

namespace bitraster {

absl::Status PartialUpload::Append(std::string_view chunk, const Call& call) {
  const std::string_view old = bytes();
  const int64_t size = std::ssize(old) + std::ssize(chunk);
  if (size > capacity_.size()) {
    // The capacities are the full size over powers of this, so growing copies at most a seventh of
    // the bytes again.
    constexpr int kGrowth = 8;
    int64_t capacity = size_;
    while (capacity / kGrowth >= size) capacity /= kGrowth;
    BR_RETURN_IF_ERROR(capacity_.Resize(capacity, call));
    Buffer<char> larger = AllocateHostBytes(capacity);
    std::ranges::copy(old, larger.get());
    memory_ = std::move(larger);
  }
  BR_RETURN_IF_ERROR(received_.Resize(size, call));
  std::ranges::copy(chunk, memory_.get() + old.size());
  return absl::OkStatus();
}

HostBytes PartialUpload::Keep() && {
  const std::string_view view = bytes();
  return {view, std::make_shared<std::pair<HostClaim, Buffer<char>>>(std::move(capacity_),
                                                                     std::move(memory_))};
}

}  // namespace bitraster
