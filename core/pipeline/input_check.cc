#include "core/pipeline/input_check.h"

#include "core/base/status_macros.h"
#include "core/numerics/vector.h"
#include "core/pipeline/plan.h"

namespace bitraster {
Tensor CopyOf(Device& device, const Tensor& tensor) {
  Tensor copy(device, tensor.type());
  if (tensor.count() > 0) device.Copy(copy.data<void>(), tensor.data<void>(), tensor.type().size());
  return copy;
}

Tensor Aligned(Device& device, const Tensor& tensor) {
  const auto address = reinterpret_cast<uintptr_t>(tensor.data<void>());
  return address != 0 && address % alignof(Vec4) == 0 ? tensor : CopyOf(device, tensor);
}

absl::StatusOr<Tensor> InputCheck::Check(const std::string& name, const Tensor& lent) {
  if (policy_ != Policy::kSpeculative) return CheckNow(name, lent);
  if (lent.type().dtype == DType::kFloat32) {
    inspector_.Queue(lent, InspectionKind::kValidity);
    expected_fingerprints_.emplace_back();
    return Aligned(device_, lent);
  }
  const uint64_t* expected = tables_.by_address.Find(lent.data<void>());
  const Tensor* table = expected == nullptr ? nullptr : FindTable(*expected, lent.shape());
  if (table == nullptr) return CheckNow(name, lent);
  inspector_.Queue(lent, InspectionKind::kFingerprint);
  expected_fingerprints_.emplace_back(*expected);
  return *table;
}

const Tensor* InputCheck::FindTable(uint64_t fingerprint, const Shape& shape) {
  const Tensor* table = tables_.by_fingerprint.Find(fingerprint);
  return table != nullptr && table->shape() == shape ? table : nullptr;
}

bool InputCheck::Confirm() {
  return std::ranges::equal(inspector_.Finish(), expected_fingerprints_,
                            [](const Inspection& found, std::optional<uint64_t> expected) {
                              return expected ? found.fingerprint == *expected
                                              : found.first_non_finite < 0;
                            });
}

absl::StatusOr<Tensor> InputCheck::CheckNow(const std::string& name, const Tensor& lent) {
  const Inspection found = Inspect(device_, {lent})[0];
  BR_RETURN_IF_ERROR(device_.status());
  if (found.first_non_finite >= 0)
    return WithContext("tensor " + Quote(name),
                       NonFiniteError(lent.shape(), found.first_non_finite));
  if (lent.type().dtype == DType::kFloat32) return Aligned(device_, lent);

  const bool is_table = lent.shape().size() == 2;
  if (is_table) {
    tables_.by_address[lent.data<void>()] = found.fingerprint;
    if (const Tensor* table = FindTable(found.fingerprint, lent.shape())) return *table;
  }
  const auto held =
      std::make_shared<Tensor>(is_table ? CopyOf(device_, lent) : Aligned(device_, lent));
  BR_RETURN_IF_ERROR(device_.status());
  Tensor indices({DType::kInt32, lent.shape(), found.range},
                 Buffer<void>(held, held->data<void>()));
  if (!is_table) return indices;
  return tables_.by_fingerprint[found.fingerprint] = indices;
}

}  // namespace bitraster
