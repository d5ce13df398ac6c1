// Operators on memory that the caller owns, queued on the caller's stream.

#ifndef EMBEDDED_DIRECT_H_
#define EMBEDDED_DIRECT_H_

#include "core/pipeline/context.h"
#include "server/task.h"

namespace bitraster {

// A request without its tensors, which come in the order of `inputs`.
struct Program {
  v1::RenderRequest request;
  std::vector<std::string> inputs;
};

struct Argument {
  enum class Place : uint8_t {
    kHost,     // Bytes of any of the API's types, which are copied.
    kDevice,   // float32 or int32, which is read where it lies.
    kChecked,  // From Direct::Keep.
  };

  Tensor tensor;
  Place place;
  bool wants_gradient = false;
};

// A forward pass, and what its backward pass needs.
struct Pass {
  std::vector<std::string> inputs;
  v1::CallOptions options;
  Plan plan;
  Goal goal;
  Schedule schedule;
  std::optional<Recording> recording;
  std::vector<Tensor> outputs;
  v1::RenderResponse summary;  // Without data.
};

// Thread-safe. Each call waits for the device, so that it can report errors. Nothing is cached by
// address, since a caller can change its memory unseen.
class Direct {
 public:
  explicit Direct(std::unique_ptr<Device> device) : device_(std::move(device)) {}

  const Device& device() const { return *device_; }

  // Checks and uploads host bytes once, for any number of passes.
  absl::StatusOr<Tensor> Keep(const std::string& name, const Tensor& on_host);

  absl::StatusOr<std::unique_ptr<Pass>> Forward(const Program& program,
                                                const std::vector<Argument>& arguments);

  // From a gradient for each output to one for each input. Any of them may be absent.
  absl::StatusOr<std::vector<Tensor>> Backward(const Pass& pass,
                                               const std::vector<Tensor>& upstream);

 private:
  absl::StatusOr<JobReport> RunJob(const v1::CallOptions& options,
                                   absl::FunctionRef<absl::Status()> job);
  absl::StatusOr<Tensor> Upload(const std::string& name, const Tensor& on_host);
  // Looks at every element, and gives the tensors as kernels may read them.
  absl::StatusOr<std::vector<Tensor>> Check(const std::vector<std::string>& names,
                                            std::vector<Tensor> tensors);
  Tensor Aligned(const Tensor& tensor);
  Tensor Copy(const Tensor& tensor);
  // Copies any of `results` that shares its memory with another, or with one of `given`.
  void Separate(std::vector<Tensor>& results, const std::vector<Tensor>& given);

  const std::unique_ptr<Device> device_;
  absl::Mutex mutex_;  // Held for each job. It guards the rest.
  absl::Status fault_;
  // Copies of tables of indices, by fingerprint, with what was derived from them.
  std::map<uint64_t, Tensor> tables_;
};

}  // namespace bitraster

#endif  // EMBEDDED_DIRECT_H_
