// The losses, faults and fingerprints of several steps of a fit. They collect on the device and are
// read together, so that no step waits for the device.

#ifndef CORE_OPTIMIZE_STEP_LOG_H_
#define CORE_OPTIMIZE_STEP_LOG_H_

#include <vector>

#include "core/pipeline/transfer.h"

namespace bitraster {

class StepLog {
 public:
  struct Entry {
    std::vector<float> losses;
    uint32_t guard;       // The first that was raised,
    uint32_t guard_word;  // and with what; 0 if none was.
    std::vector<uint32_t> faults;
    std::vector<InspectionTotals> inspections;
  };

  StepLog(Device& device, int steps, int losses, int parameters);

  // `losses` are scalars.
  void RecordRun(int step, const std::vector<Tensor>& losses, const uint32_t* guards,
                 int guard_count);
  // Both are for one parameter.
  uint32_t* faults(int step, int parameter) const {
    return Words(step) + kGuardWords + losses_ + parameter;
  }
  void RecordValue(int step, int parameter, const Tensor& value);

  // Waits for the device.
  std::vector<Entry> Read() const;

 private:
  // A step's words are those of its guard, its losses' bits, and its faults.
  static constexpr int kGuardWords = 2;
  int64_t word_count() const { return int64_t{kGuardWords} + losses_ + parameters_; }
  uint32_t* Words(int step) const { return words_.get() + step * word_count(); }

  Device& device_;
  int steps_, losses_, parameters_;
  Buffer<uint32_t> words_;
  Buffer<InspectionTotals> inspections_;
};

}  // namespace bitraster

#endif  // CORE_OPTIMIZE_STEP_LOG_H_
