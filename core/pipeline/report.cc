#include "core/pipeline/report.h"

#include "core/device/status_macros.h"
#include "core/numerics/hash.h"

namespace bitraster {
namespace {

absl::StatusOr<std::vector<Inspection>> InspectResults(Device& device, std::string_view what,
                                                       const std::vector<Delivery>& deliveries,
                                                       Scrutiny scrutiny) {
  Inspector inspector(device, std::ssize(deliveries));
  for (const Delivery& delivery : deliveries) inspector.Queue(delivery.tensor, scrutiny);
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
                   FormatElement(type.shape, found.first_non_finite), ": scale the inputs down"));
}

absl::StatusOr<std::vector<Count>> ReadCounters(Device& device, const Plan& plan,
                                                const Schedule& schedule, const RunResult& result) {
  std::vector<uint32_t> words(plan.counter_count());
  if (result.early_counters) {
    result.early_counters(words.data());
  } else if (!words.empty()) {
    device.Download(words.data(), result.counters.get(),
                    std::ssize(words) * int64_t{sizeof(uint32_t)});
  }
  BR_RETURN_IF_ERROR(device.status());
  for (size_t i = 0; i < plan.guards.size(); ++i) {
    if (const uint32_t word = words[plan.tally_word_count + i]) return plan.guards[i].Error(word);
  }
  std::vector<Count> counts;
  for (const Plan::Tally& tally : plan.tallies) {
    if (!schedule.runs_forward[tally.step]) continue;
    for (int counter = 0; counter < std::ssize(tally.names); ++counter) {
      Count count{tally.operator_index, tally.names[counter], std::vector<int64_t>(tally.views)};
      for (int64_t i = 0; i < int64_t{tally.copies} * tally.views; ++i) {
        count.per_view[i % tally.views] += words[tally.first + i * Counters::kPerView + counter];
      }
      counts.push_back(std::move(count));
    }
  }
  return counts;
}

absl::StatusOr<uint64_t> Fingerprint(Device& device, std::string_view what,
                                     std::vector<Delivery>& deliveries) {
  BR_ASSIGN_OR_RETURN(const std::vector<Inspection> inspections,
                      InspectResults(device, what, deliveries, Scrutiny::kFingerprint));
  uint64_t whole = 0;
  for (size_t i = 0; i < deliveries.size(); ++i) {
    deliveries[i].fingerprint = inspections[i].fingerprint;
    whole = Chain(whole, inspections[i].fingerprint);
  }
  return whole;
}

absl::Status CheckFinite(Device& device, std::string_view what,
                         const std::vector<Delivery>& deliveries) {
  return InspectResults(device, what, deliveries, Scrutiny::kValidity).status();
}

}  // namespace bitraster
