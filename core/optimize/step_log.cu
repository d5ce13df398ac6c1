#include "core/optimize/step_log.h"
#include "core/parallel/loops.h"

namespace bitraster {
namespace {

// Addresses go as the kernel's arguments, which is cheaper than an upload.
struct RecordKernel {
  static constexpr int kMaxLosses = 8;

  const uint32_t* losses[kMaxLosses];
  int loss_count;
  uint32_t* loss_words;
  const uint32_t* guards;
  int guard_count;
  uint32_t* raised;

  BR_HD void operator()(int64_t i) const {
    if (i < loss_count) loss_words[i] = *losses[i];
    for (int k = guard_count - 1; i == 0 && k >= 0; --k) {
      if (guards[k] == 0) continue;
      raised[0] = k;
      raised[1] = guards[k];
    }
  }
};

}  // namespace

StepLog::StepLog(Device& device, int steps, int losses, int parameters)
    : device_(device),
      steps_(steps),
      losses_(losses),
      parameters_(parameters),
      words_(device.AllocateFilled<uint32_t>(steps * word_count())),
      inspections_(device.AllocateFilled<InspectionTotals>(int64_t{steps} * parameters)) {}

void StepLog::RecordRun(int step, const std::vector<Tensor>& losses, const uint32_t* guards,
                        int guard_count) {
  for (int first = 0; first == 0 || first < losses_; first += RecordKernel::kMaxLosses) {
    RecordKernel kernel{{},
                        Min(losses_ - first, RecordKernel::kMaxLosses),
                        Words(step) + kGuardWords + first,
                        guards,
                        guard_count,
                        Words(step)};
    for (int i = 0; i < kernel.loss_count; ++i)
      kernel.losses[i] = losses[first + i].data<uint32_t>();
    ParallelFor(device_, "record_step", Max(kernel.loss_count, 1), kernel);
  }
}

void StepLog::RecordValue(int step, int parameter, const Tensor& value) {
  QueueInspection(device_, value, inspections_.get() + int64_t{step} * parameters_ + parameter);
}

std::vector<StepLog::Entry> StepLog::Read() const {
  const std::vector<uint32_t> words = device_.DownloadVector(words_.get(), steps_ * word_count());
  const std::vector<InspectionTotals> inspections =
      device_.DownloadVector(inspections_.get(), int64_t{steps_} * parameters_);
  std::vector<Entry> entries(steps_);
  for (int64_t step = 0; step < steps_; ++step) {
    const uint32_t* own = &words[step * word_count()];
    Entry& entry = entries[step];
    entry.guard = own[0];
    entry.guard_word = own[1];
    for (int i = 0; i < losses_; ++i) entry.losses.push_back(FloatFromBits(own[kGuardWords + i]));
    entry.faults.assign(own + kGuardWords + losses_, own + word_count());
    entry.inspections.assign(inspections.begin() + step * parameters_,
                             inspections.begin() + (step + 1) * parameters_);
  }
  return entries;
}

}  // namespace bitraster
