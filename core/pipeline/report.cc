#include "core/pipeline/report.h"

#include "core/base/status_macros.h"
#include "core/pipeline/plan.h"

namespace bitraster {
namespace {

absl::StatusOr<std::vector<Inspection>> InspectResults(Device& device, std::string_view what,
                                                       const std::vector<Delivery>& deliveries,
                                                       InspectionKind kind) {
  Inspector inspector(device, std::ssize(deliveries));
  for (const Delivery& delivery : deliveries) inspector.Queue(delivery.tensor, kind);
  std::vector<Inspection> inspections = inspector.Finish();
  BR_RETURN_IF_ERROR(device.status());
  for (size_t i = 0; i < deliveries.size(); ++i)
    BR_RETURN_IF_ERROR(
        CheckOverflow(what, deliveries[i].name, deliveries[i].tensor.type(), inspections[i]));
  return inspections;
}

}  // namespace

absl::Status CheckOverflow(std::string_view what, std::string_view name, const TensorType& type,
                           const Inspection& found) {
  if (found.first_non_finite < 0) return absl::OkStatus();
  return absl::OutOfRangeError(
      absl::StrCat(what, " ", Quote(name), " overflows ", DTypeName(type.dtype), " at element ",
                   FormatElement(type.shape, found.first_non_finite),
                   ": scale the inputs down, or look for a division by 0 or a logarithm of 0"));
}

absl::Status Fingerprint(Device& device, std::string_view what, std::vector<Delivery>& deliveries) {
  BR_ASSIGN_OR_RETURN(const std::vector<Inspection> inspections,
                      InspectResults(device, what, deliveries, InspectionKind::kFingerprint));
  for (size_t i = 0; i < deliveries.size(); ++i)
    deliveries[i].fingerprint = inspections[i].fingerprint;
  return absl::OkStatus();
}

absl::Status CheckFinite(Device& device, std::string_view what,
                         const std::vector<Delivery>& deliveries) {
  return InspectResults(device, what, deliveries, InspectionKind::kValidity).status();
}

}  // namespace bitraster
