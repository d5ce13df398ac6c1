// A result that arrives some rows at a time, and so need never be on a device whole.

#ifndef ENGINE_ASSEMBLY_H_
#define ENGINE_ASSEMBLY_H_

#include "absl/synchronization/mutex.h"
#include "core/pipeline/transfer.h"

namespace bitraster {

class Assembly {
 public:
  // `type` is the one that it is sent in. Without `keeps_data` it only finds the fingerprint.
  Assembly(TensorType type, bool keeps_data);

  const TensorType& type() const { return type_; }
  HostBytes bytes() const { return {{bytes_.get(), static_cast<size_t>(type_.size())}, bytes_}; }

  // Narrows, inspects and downloads rows from `first` on. Several devices may call it at once.
  void Take(Device& device, int64_t first, const Tensor& rows);
  // The fingerprint, or the error for a NaN or an Inf, as in report.h.
  absl::StatusOr<uint64_t> Finish(std::string_view what, std::string_view name) const;

 private:
  const TensorType type_;
  const Buffer<char> bytes_;
  mutable absl::Mutex mutex_;
  InspectionTotals totals_ ABSL_GUARDED_BY(mutex_){};
  InspectionTotals unclamped_
      ABSL_GUARDED_BY(mutex_){};  // Clamping to uint8 would hide an overflow.
};

}  // namespace bitraster

#endif  // ENGINE_ASSEMBLY_H_
