// Finishing a run: its counts, its errors, and its tensors as a caller receives them.

#ifndef CORE_PIPELINE_REPORT_H_
#define CORE_PIPELINE_REPORT_H_

#include <string>
#include <vector>

#include "core/device/transfer.h"
#include "core/pipeline/context.h"

namespace bitraster {

struct Count {
  int operator_index;
  std::string name;
  std::vector<int64_t> per_view;
};

// The counts of the steps that ran, or the first error that a kernel raised. Waits for the device.
absl::StatusOr<std::vector<Count>> ReadCounters(Device& device, const Plan& plan,
                                                const Schedule& schedule, const RunResult& result);

struct Delivery {
  std::string name;
  Tensor tensor;
  uint64_t fingerprint = 0;
};

// Fills in each fingerprint, and returns one for the whole list, in order and without the names. A
// NaN or an Inf is OUT_OF_RANGE; `what` is the word for these tensors there. Waits for the device.
absl::StatusOr<uint64_t> Fingerprint(Device& device, std::string_view what,
                                     std::vector<Delivery>& deliveries);

// Only that check, which is quicker.
absl::Status CheckFinite(Device& device, std::string_view what,
                         const std::vector<Delivery>& deliveries);

absl::Status CheckOverflow(std::string_view what, std::string_view name, const TensorType& type,
                           const Inspection& found);

}  // namespace bitraster

#endif  // CORE_PIPELINE_REPORT_H_
