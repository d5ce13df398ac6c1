#include "engine/assembly.h"

#include "core/base/status_macros.h"
#include "core/pipeline/report.h"

namespace bitraster {

Assembly::Assembly(TensorType type, bool keeps_data)
    : type_(std::move(type)),
      bytes_(keeps_data ? AllocateHostBytes(std::max<int64_t>(type_.size(), 1)) : nullptr) {}

void Assembly::Take(Device& device, int64_t first, const Tensor& rows) {
  const int64_t first_element = first * (type_.row_size() / ElementSize(type_.dtype));
  const InspectionTotals unclamped =
      type_.dtype == DType::kUint8 ? InspectPart(device, rows, first_element) : InspectionTotals{};
  const Tensor narrow = Narrow(device, rows, type_.dtype);
  const InspectionTotals totals = InspectPart(device, narrow, first_element);
  if (bytes_ != nullptr && device.ok())
    device.Download(bytes_.get() + first * type_.row_size(), narrow.data<void>(),
                    narrow.type().size());
  const absl::MutexLock lock(mutex_);
  totals_.Add(totals);
  unclamped_.Add(unclamped);
}

absl::StatusOr<uint64_t> Assembly::Finish(std::string_view what, std::string_view name) const {
  const absl::MutexLock lock(mutex_);
  const TensorType floats{.shape = type_.shape};
  BR_RETURN_IF_ERROR(CheckOverflow(what, name, floats, unclamped_.Finish(floats)));
  const Inspection found = totals_.Finish(type_);
  BR_RETURN_IF_ERROR(CheckOverflow(what, name, type_, found));
  return found.fingerprint;
}

}  // namespace bitraster
