#include "core/pipeline/report.h"

#include "core/device/status_macros.h"
#include "core/device/transfer.h"
#include "core/numerics/hash.h"

namespace bitraster {

absl::StatusOr<std::vector<Count>> ReadCounters(Device& device, const Plan& plan,
                                                const Schedule& schedule, const RunResult& result) {
  const std::vector<uint32_t> words =
      device.DownloadVector(result.counters.get(), plan.counter_count());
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
  std::vector<Tensor> tensors;
  tensors.reserve(deliveries.size());
  for (const Delivery& delivery : deliveries) tensors.push_back(delivery.tensor);
  const std::vector<Inspection> inspections = Inspect(device, tensors);
  BR_RETURN_IF_ERROR(device.status());
  uint64_t whole = 0;
  for (size_t i = 0; i < deliveries.size(); ++i) {
    if (const int64_t element = inspections[i].first_non_finite; element >= 0) {
      return absl::OutOfRangeError(absl::StrCat(
          what, " ", Quote(deliveries[i].name), " overflows ", DTypeName(tensors[i].type().dtype),
          " at element ", FormatElement(tensors[i].shape(), element), ": scale the inputs down"));
    }
    deliveries[i].fingerprint = inspections[i].fingerprint;
    whole = Chain(whole, inspections[i].fingerprint);
  }
  return whole;
}

}  // namespace bitraster
