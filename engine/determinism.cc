#include "engine/determinism.h"

#include "core/base/status_macros.h"
#include "core/numerics/scalar.h"
#include "core/pipeline/transfer.h"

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

// Compares each tensor that it is shown with the one in the same place of the first run.
class Comparison {
 public:
  Comparison(const Call& call, v1::CheckDeterminismResponse& response)
      : response_(response), claim_(call.host_account) {}

  // For the start of a job. `device` must outlive the result.
  Observer Begin(Device& device) {
    const bool is_first_run = response_.runs() == 0;
    if (is_first_run) {
      references_.clear();
      claim_.Release();
    }
    next_ = 0;
    return [=, this, &device](const Observation& seen) {
      if (response_.has_difference()) return;
      const uint64_t fingerprint = Inspect(device, {seen.tensor})[0].fingerprint;
      if (is_first_run) device.Fail(claim_.TryResize(claim_.size() + seen.tensor.type().size()));
      if (!device.ok()) return;
      if (is_first_run)
        return references_.push_back({fingerprint, BitsOfTensor(device, seen.tensor)});
      if (next_ == references_.size()) return;  // The first run was cut, and showed no steps.
      const Reference& reference = references_[next_++];
      if (fingerprint == reference.fingerprint) return;
      std::optional<v1::Difference> difference =
          Compare(seen, reference.bits, BitsOfTensor(device, seen.tensor));
      if (!difference || !device.ok()) return;
      difference->set_device(device.info().id);
      *response_.mutable_difference() = *std::move(difference);
    };
  }

 private:
  v1::CheckDeterminismResponse& response_;
  HostClaim claim_;
  std::vector<Reference> references_;
  size_t next_ = 0;
};

class Checker {
 public:
  Checker(const Call& call, const Task& task, v1::CheckDeterminismResponse& response)
      : call_(call),
        task_(task.WithFingerprintsOnly()),
        response_(response),
        steps_(call, response),
        results_(call, response) {}

  // A run is two jobs. The first shows every step's tensors, and so can name the operator at fault.
  // But that turns the fused paths off, so the second runs just as Render and Backward do.
  absl::Status RunOnce(Worker& worker, int64_t held_size,
                       absl::FunctionRef<TensorMap(Device&)> get_tensors) {
    v1::CallOptions options;
    options.set_schedule_seed(response_.runs());
    v1::BackwardResponse result;
    Downloads downloads(call_, Downloads::Form::kInMessage);
    Cutter cutter(call_, worker, options, /*lender=*/nullptr);
    absl::Status status;
    for (const bool shows_steps : {true, false}) {
      if (!status.ok() || response_.has_difference()) break;
      const auto job = [&](Device& device) {
        const Task::Observers observers = shows_steps
                                              ? Task::Observers{.steps = steps_.Begin(device)}
                                              : Task::Observers{.results = results_.Begin(device)};
        return task_.Compute(cutter, device, get_tensors(device), result, downloads, observers);
      };
      status = cutter.RunJob([&] { return held_size; }, job, *result.mutable_report());
    }
    if (response_.runs() == 0) {
      response_.set_output_fingerprint(result.output_fingerprint());
      response_.set_gradient_fingerprint(result.fingerprint());
      *response_.mutable_report() = result.report();
    }
    response_.set_runs(response_.runs() + 1);
    return response_.has_difference() ? absl::OkStatus() : status;  // It may have overflowed later.
  }

 private:
  const Call& call_;
  const Task task_;
  v1::CheckDeterminismResponse& response_;
  Comparison steps_;
  Comparison results_;
};

}  // namespace

absl::Status CheckDeterminism(const Call& call, const Task& task, Inputs& inputs, uint32_t runs,
                              Worker& worker, Worker* cpu, v1::CheckDeterminismResponse& response) {
  HostClaim claim(call.host_account);
  if (cpu != nullptr) BR_RETURN_IF_ERROR(claim.Resize(inputs.size(), call));
  TensorMap tensors;
  std::map<std::string, std::vector<uint32_t>> on_host;
  const auto upload = [&](Device& device) {
    tensors.clear();
    tensors = worker.Upload(inputs);
    for (const auto& [name, tensor] : tensors) {
      if (cpu != nullptr && tensor.host_rows() == nullptr)
        on_host[name] = BitsOfTensor(device, tensor);
    }
    return absl::OkStatus();
  };
  v1::Report ignored;
  BR_RETURN_IF_ERROR(
      worker.RunJob(call, {}, [&] { return inputs.cached_size(); }, upload, ignored));

  Checker checker(call, task, response);
  while (response.runs() < runs && !response.has_difference()) {
    BR_RETURN_IF_ERROR(
        checker.RunOnce(worker, inputs.size(), [&](Device& /*device*/) { return tensors; }));
  }
  if (cpu == nullptr || response.has_difference()) return absl::OkStatus();
  std::map<std::string, TensorType> types;
  for (const auto& [name, bits] : on_host) types[name] = tensors.extract(name).mapped().type();
  return checker.RunOnce(*cpu, 0, [&](Device& device) {
    TensorMap copies = tensors;
    for (const auto& [name, type] : types)
      copies[name] = {type, device.AllocateCopy(on_host[name])};
    return copies;
  });
}

}  // namespace bitraster
