#include "server/determinism.h"

#include "core/device/status_macros.h"
#include "core/device/transfer.h"
#include "core/numerics/scalar.h"

namespace bitraster {
namespace {

// A tensor of the first run, on the host.
struct Reference {
  uint64_t fingerprint;
  std::vector<uint32_t> bits;
};

std::vector<uint32_t> BitsOfTensor(Device& device, const Tensor& tensor) {
  return device.DownloadVector(tensor.data<uint32_t>(), tensor.count());
}

// Devices differ in the bits of a NaN, and no NaN leaves the server.
bool BothNan(uint32_t a, uint32_t b) {
  return std::isnan(FloatFromBits(a)) && std::isnan(FloatFromBits(b));
}

std::optional<v1::Difference> Compare(const Observation& seen,
                                      const std::vector<uint32_t>& expected,
                                      const std::vector<uint32_t>& actual) {
  const bool is_float = seen.tensor.type().dtype == DType::kFloat32;
  const auto value = [&](uint32_t bits) {
    return is_float ? double{FloatFromBits(bits)} : static_cast<int32_t>(bits);
  };
  const auto rank = [&](uint32_t bits) {
    return int64_t{is_float ? OrderedKey(FloatFromBits(bits)) : bits ^ kSignBit};
  };
  std::optional<v1::Difference> difference;
  for (int64_t i = 0; i < std::ssize(expected); ++i) {
    if (expected[i] == actual[i] || (is_float && BothNan(expected[i], actual[i]))) continue;
    if (!difference) {
      difference.emplace();
      difference->set_operator_index(seen.operator_index);
      difference->set_tensor(seen.name);
      difference->set_is_gradient(seen.is_gradient);
      const Shape position = PositionOf(seen.tensor.shape(), i);
      difference->mutable_element()->Assign(position.begin(), position.end());
      difference->set_expected(value(expected[i]));
      difference->set_actual(value(actual[i]));
      difference->set_ulps(std::abs(rank(expected[i]) - rank(actual[i])));
    }
    difference->set_element_count(difference->element_count() + 1);
  }
  return difference;
}

class Checker {
 public:
  Checker(const Call& call, const Task& task, v1::CheckDeterminismResponse& response)
      : call_(call), task_(task.WithFingerprintsOnly()), response_(response) {}

  absl::Status RunOnce(Worker& worker, absl::FunctionRef<TensorMap(Device&)> get_tensors) {
    const uint32_t run = response_.runs();
    v1::CallOptions options;
    options.set_schedule_seed(run);
    v1::BackwardResponse result;
    const absl::Status status =
        worker.RunJob(call_, options, *result.mutable_report(), [&](Device& device) {
          size_t next = 0;
          return task_.Compute(
              worker, device, get_tensors(device), result, [&](const Observation& seen) {
                if (response_.has_difference()) return;
                const uint64_t fingerprint = Inspect(device, {seen.tensor})[0].fingerprint;
                if (run == 0)
                  return references_.push_back({fingerprint, BitsOfTensor(device, seen.tensor)});
                const Reference& reference = references_[next++];
                if (fingerprint == reference.fingerprint) return;
                std::optional<v1::Difference> difference =
                    Compare(seen, reference.bits, BitsOfTensor(device, seen.tensor));
                if (!difference || !device.ok()) return;
                difference->set_device(worker.info().id);
                *response_.mutable_difference() = *std::move(difference);
              });
        });
    response_.set_runs(run + 1);
    if (run == 0) {
      response_.set_output_fingerprint(result.output_fingerprint());
      response_.set_gradient_fingerprint(result.fingerprint());
      *response_.mutable_report() = result.report();
    }
    return response_.has_difference() ? absl::OkStatus() : status;  // It may have overflowed later.
  }

 private:
  const Call& call_;
  const Task task_;
  v1::CheckDeterminismResponse& response_;
  std::vector<Reference> references_;
};

}  // namespace

absl::Status CheckDeterminism(const Call& call, const Task& task, const Inputs& inputs,
                              uint32_t runs, Worker& worker, Worker* cpu,
                              v1::CheckDeterminismResponse& response) {
  Checker checker(call, task, response);
  TensorMap tensors;
  std::map<std::string, std::vector<uint32_t>> on_host;
  BR_RETURN_IF_ERROR(checker.RunOnce(worker, [&](Device& device) {
    tensors = worker.Upload(inputs);
    for (const auto& [name, tensor] : tensors) {
      if (cpu != nullptr) on_host[name] = BitsOfTensor(device, tensor);
    }
    return tensors;
  }));
  while (response.runs() < runs && !response.has_difference()) {
    BR_RETURN_IF_ERROR(checker.RunOnce(worker, [&](Device& /*device*/) { return tensors; }));
  }
  if (cpu == nullptr || response.has_difference()) return absl::OkStatus();
  return checker.RunOnce(*cpu, [&](Device& device) {
    TensorMap copies;
    for (const auto& [name, tensor] : tensors)
      copies[name] = {tensor.type(), device.AllocateCopy(on_host[name])};
    return copies;
  });
}

}  // namespace bitraster
