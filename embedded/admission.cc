#include "embedded/admission.h"

#include "core/device/status_macros.h"
#include "core/numerics/vector.h"
#include "core/pipeline/plan.h"

namespace bitraster {
namespace {

constexpr size_t kMaxTables = 16;
constexpr size_t kMaxGuesses = 256;

}  // namespace

Tensor CopyOf(Device& device, const Tensor& tensor) {
  Tensor copy(device, tensor.type());
  if (tensor.count() > 0) device.Copy(copy.data<void>(), tensor.data<void>(), tensor.type().size());
  return copy;
}

Tensor Aligned(Device& device, const Tensor& tensor) {
  const auto address = reinterpret_cast<uintptr_t>(tensor.data<void>());
  return address != 0 && address % alignof(Vec4) == 0 ? tensor : CopyOf(device, tensor);
}

absl::StatusOr<Tensor> Admission::Admit(const std::string& name, const Tensor& lent) {
  if (!is_hopeful_) return AdmitNow(name, lent);
  if (lent.type().dtype == DType::kFloat32) {
    inspector_.Queue(lent, Scrutiny::kValidity);
    hopes_.emplace_back();
    return Aligned(device_, lent);
  }
  const auto guess = tables_.guesses.find(lent.data<void>());
  if (guess == tables_.guesses.end()) return AdmitNow(name, lent);
  const auto kept = tables_.by_fingerprint.find(guess->second);
  if (kept == tables_.by_fingerprint.end() || kept->second.shape() != lent.shape())
    return AdmitNow(name, lent);
  inspector_.Queue(lent, Scrutiny::kFingerprint);
  hopes_.emplace_back(kept->first);
  return kept->second;
}

bool Admission::Confirm() {
  return std::ranges::equal(inspector_.Finish(), hopes_,
                            [](const Inspection& found, std::optional<uint64_t> hope) {
                              return hope ? found.fingerprint == *hope : found.first_non_finite < 0;
                            });
}

absl::StatusOr<Tensor> Admission::AdmitNow(const std::string& name, const Tensor& lent) {
  const Inspection found = Inspect(device_, {lent})[0];
  BR_RETURN_IF_ERROR(device_.status());
  if (found.first_non_finite >= 0)
    return WithContext("tensor " + Quote(name),
                       NonFiniteError(lent.shape(), found.first_non_finite));
  if (lent.type().dtype == DType::kFloat32) return Aligned(device_, lent);

  const bool is_table = lent.shape().size() == 2;
  if (is_table) {
    if (tables_.guesses.size() == kMaxGuesses) tables_.guesses.clear();
    tables_.guesses[lent.data<void>()] = found.fingerprint;
    const auto kept = tables_.by_fingerprint.find(found.fingerprint);
    if (kept != tables_.by_fingerprint.end() && kept->second.shape() == lent.shape())
      return kept->second;
  }
  const auto held =
      std::make_shared<Tensor>(is_table ? CopyOf(device_, lent) : Aligned(device_, lent));
  BR_RETURN_IF_ERROR(device_.status());
  Tensor indices({DType::kInt32, lent.shape(), found.range},
                 Buffer<void>(held, held->data<void>()));
  if (!is_table) return indices;
  if (tables_.by_fingerprint.size() == kMaxTables) tables_.by_fingerprint.clear();
  return tables_.by_fingerprint[found.fingerprint] = indices;
}

}  // namespace bitraster
