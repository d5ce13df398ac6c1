// Operators on memory that the caller owns, queued on the caller's stream.

#ifndef EMBEDDED_DIRECT_H_
#define EMBEDDED_DIRECT_H_

#include "core/pipeline/execution.h"
#include "core/pipeline/input_check.h"
#include "engine/task.h"

namespace bitraster {

// An in-process request without its tensors, which come in the order of `inputs`.
struct DirectRequest {
  v1::RenderRequest request;
  std::vector<std::string> inputs;
  // Like one of PyTorch's own operators, a stage lets NaN and Inf pass into its results. So it does
  // not read them again, and they have no fingerprints.
  bool is_stage = false;
};

struct Argument {
  enum class Location : uint8_t {
    kHost,     // Bytes of any of the API's types, which are copied.
    kDevice,   // float32 or int32, which is read where it lies.
    kChecked,  // From Direct::Keep, or an output that nothing has changed.
  };

  Tensor tensor;
  Location location;
  bool wants_gradient = false;
};

// A forward pass, and what its backward pass needs.
struct Pass {
  std::shared_ptr<const DirectRequest> source;
  Goal goal;
  std::shared_ptr<const Program> program;
  std::optional<Execution> execution;  // Kept only if a gradient may be asked for.
  std::vector<Tensor> outputs;
  std::vector<Count> counts;
  JobReport report;
  std::optional<Inspector> inspector;  // Of the outputs.
};

// Thread-safe. Each call waits for the device as far as it must to report errors: Forward until the
// inputs are checked and the counts are known, and Backward, except for a stage, until the end.
class Direct {
 public:
  // Every job polls `check_wanted`, and stops if it gives an error.
  Direct(std::unique_ptr<Device> device, std::function<absl::Status()> check_wanted)
      : device_(std::move(device)), check_wanted_(std::move(check_wanted)) {}

  const Device& device() const { return *device_; }

  // Checks and uploads host bytes once, for any number of passes.
  absl::StatusOr<Tensor> Keep(const std::string& name, const Tensor& on_host);

  absl::StatusOr<std::unique_ptr<Pass>> Forward(const std::shared_ptr<const DirectRequest>& source,
                                                const std::vector<Argument>& arguments);

  // Returns the report and the outputs' fingerprints, or an overflow. Waits for the outputs.
  absl::StatusOr<v1::RenderResponse> Summarize(Pass& pass);

  // Takes a gradient for each output, and returns one for each input. Any of them may be absent.
  absl::StatusOr<std::vector<Tensor>> Backward(const Pass& pass,
                                               const std::vector<Tensor>& upstream);

 private:
  absl::StatusOr<JobReport> RunJob(const v1::CallOptions& options,
                                   absl::FunctionRef<absl::Status()> job);
  absl::StatusOr<Tensor> Upload(const std::string& name, const Tensor& on_host);
  absl::StatusOr<std::unique_ptr<Pass>> TryForward(
      const std::shared_ptr<const DirectRequest>& source, const std::vector<Argument>& arguments,
      InputCheck::Policy policy);
  absl::Status Prepare(const std::vector<Argument>& arguments, const TensorMap& tensors,
                       Pass& pass);
  // Copies any of `results` that shares its memory with another, or with one of `given`.
  void Separate(std::vector<Tensor>& results, const std::vector<Tensor>& given);

  const std::unique_ptr<Device> device_;
  const std::function<absl::Status()> check_wanted_;
  absl::Mutex mutex_;  // Held for each job.
  absl::Status fault_ ABSL_GUARDED_BY(mutex_);
  IndexTableCache tables_ ABSL_GUARDED_BY(mutex_);
  PlanCache plans_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace bitraster

#endif  // EMBEDDED_DIRECT_H_
