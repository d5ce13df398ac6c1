#include <algorithm>
#include <atomic>
#include <bit>

#include "core/base/status_macros.h"
#include "core/parallel/loops.h"
#include "core/pipeline/deferred_checks.h"
#include "core/pipeline/report.h"
#include "core/pipeline/transfer.h"

namespace bitraster {

namespace {

// The contents of a mailbox that is not 0. It is one word, so it arrives whole.
struct alignas(8) Fault {
  static constexpr uint32_t kUnknown = 0xffff;

  uint16_t legend;
  uint16_t check;  // Counts the subjects, and then the guards.
  uint32_t word;   // As in a guard: the element's index, inverted.
};

struct PostFirstFault {
  const InspectionTotals* inspections;
  int input_count;
  int subject_count;
  const uint32_t* guards;
  int guard_count;
  uint32_t legend;
  volatile uint64_t* mailbox;

  BR_HD uint32_t WordOf(int check) const {
    return check < subject_count
               ? static_cast<uint32_t>(inspections[check].inverted_first_non_finite)
               : guards[check - subject_count];
  }

  // Returns whether one of the checks from `first` up to `end` has failed.
  BR_HD bool Post(int first, int end) const {
    for (int check = first; check < end; ++check) {
      if (WordOf(check) == 0) continue;
      const Fault fault{static_cast<uint16_t>(legend),
                        static_cast<uint16_t>(Min<uint32_t>(check, +Fault::kUnknown)),
                        WordOf(check)};
      uint64_t bits;
      memcpy(&bits, &fault, sizeof(bits));
      if (*mailbox == 0) *mailbox = bits;
      return true;
    }
    return false;
  }

  BR_HD void operator()(int64_t /*thread*/) const {
    if (!Post(0, input_count) && !Post(subject_count, subject_count + guard_count))
      Post(input_count, subject_count);
  }
};

}  // namespace

void DeferredChecks::Queue(const std::vector<Subject>& subjects, const Execution* run) {
  Legend legend{.plan = run == nullptr ? nullptr : run->program().plan};
  const int guard_count = run == nullptr ? 0 : static_cast<int>(legend.plan->guards.size());
  if (subjects.empty() && guard_count == 0) return;
  const Buffer<InspectionTotals> totals =
      subjects.empty() ? nullptr : device_.AllocateFilled<InspectionTotals>(std::ssize(subjects));
  if (!device_.ok()) return;
  for (const auto& [kind, name, tensor] : subjects) {
    QueueInspection(device_, tensor, totals.get() + legend.subjects.size(),
                    InspectionKind::kValidity);
    legend.subjects.push_back({kind, name, tensor.type()});
  }
  const auto inputs = std::ranges::count(subjects, Subject::Kind::kInput, &Subject::kind);
  ParallelFor(
      device_, "post_fault", 1,
      PostFirstFault{totals.get(), static_cast<int>(inputs), static_cast<int>(subjects.size()),
                     guard_count == 0 ? nullptr : run->guard_words(), guard_count,
                     Keep(std::move(legend)), device_.mailbox()});
}

uint32_t DeferredChecks::Keep(Legend legend) {
  if (device_.IsCapturing()) {
    if (captured_.size() == kMaxCapturedCount) return Fault::kUnknown;
    captured_.push_back(std::move(legend));
    return kRecentCount + captured_.size() - 1;
  }
  const size_t number = next_recent_++ % kRecentCount;
  if (number == recent_.size()) recent_.emplace_back();
  recent_[number] = std::move(legend);
  return number;
}

absl::Status DeferredChecks::TakeError() {
  if (!has_error()) return absl::OkStatus();
  const auto fault = std::bit_cast<Fault>(std::atomic_ref(*device_.mailbox()).exchange(0));
  if (fault.legend == Fault::kUnknown || fault.check == Fault::kUnknown)
    return absl::InvalidArgumentError("a tensor holds a NaN, an infinity or a bad index");
  const Legend& legend =
      fault.legend < kRecentCount ? recent_[fault.legend] : captured_[fault.legend - kRecentCount];
  if (fault.check >= legend.subjects.size())
    return legend.plan->guards[fault.check - legend.subjects.size()].Error(fault.word);
  const auto& [kind, name, type] = legend.subjects[fault.check];
  if (kind == Subject::Kind::kInput)
    return WithContext("tensor " + Quote(name), NonFiniteError(type.shape, ~fault.word));
  return CheckOverflow("the gradient of", name, type, {.first_non_finite = ~fault.word});
}

}  // namespace bitraster
