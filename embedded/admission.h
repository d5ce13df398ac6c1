// Checks the tensors that a caller lends, and gives them as kernels may read them.

#ifndef EMBEDDED_ADMISSION_H_
#define EMBEDDED_ADMISSION_H_

#include <map>
#include <string>
#include <vector>

#include "core/device/transfer.h"

namespace bitraster {

Tensor CopyOf(Device& device, const Tensor& tensor);
// The tensor itself, or a copy that vector loads can read.
Tensor Aligned(Device& device, const Tensor& tensor);

// Checked copies of tables of indices, with what was derived from them.
struct KeptTables {
  std::map<uint64_t, Tensor> by_fingerprint;
  // What lay at an address the last time. It is only a guess: a caller can change its memory
  // unseen.
  std::map<const void*, uint64_t> guesses;
};

// For one job. Every element of every tensor is looked at.
//
// Waiting for the verdict would leave the device idle while the job is queued. So a hopeful
// admission takes floats to be finite, and a table to be the one guessed, and Confirm says later
// whether they were. No kernel reads an unchecked index, and all must survive NaN in any case,
// since an overflow makes it.
class Admission {
 public:
  Admission(Device& device, KeptTables& tables, int64_t capacity, bool is_hopeful)
      : device_(device),
        tables_(tables),
        is_hopeful_(is_hopeful),
        inspector_(device, is_hopeful ? capacity : 0) {}

  absl::StatusOr<Tensor> Admit(const std::string& name, const Tensor& lent);
  // After the last Admit.
  void Close() { inspector_.StartReading(); }
  // Waits for the device, but only as far as Close.
  bool Confirm();

 private:
  absl::StatusOr<Tensor> AdmitNow(const std::string& name, const Tensor& lent);

  Device& device_;
  KeptTables& tables_;
  bool is_hopeful_;
  Inspector inspector_;
  std::vector<std::optional<uint64_t>> hopes_;  // A table's fingerprint; nothing for floats.
};

}  // namespace bitraster

#endif  // EMBEDDED_ADMISSION_H_
