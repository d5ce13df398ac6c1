// Checks and fingerprints the tensors that a caller receives.

#ifndef CORE_PIPELINE_REPORT_H_
#define CORE_PIPELINE_REPORT_H_

#include <string>
#include <vector>

#include "core/pipeline/transfer.h"

namespace bitraster {

struct Delivery {
  std::string name;
  Tensor tensor;
  uint64_t fingerprint = 0;
};

// Fills in each fingerprint. A NaN or an Inf is OUT_OF_RANGE; `what` is the word for these tensors
// there. Waits for the device.
absl::Status Fingerprint(Device& device, std::string_view what, std::vector<Delivery>& deliveries);

// Only that check, which is quicker.
absl::Status CheckFinite(Device& device, std::string_view what,
                         const std::vector<Delivery>& deliveries);

absl::Status CheckOverflow(std::string_view what, std::string_view name, const TensorType& type,
                           const Inspection& found);

}  // namespace bitraster

#endif  // CORE_PIPELINE_REPORT_H_
