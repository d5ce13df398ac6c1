// Operators on memory that the caller owns, queued on the caller's stream.

#ifndef EMBEDDED_DIRECT_H_
#define EMBEDDED_DIRECT_H_

#include <deque>

#include "absl/container/inlined_vector.h"
#include "core/pipeline/deferred_checks.h"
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

// A request's plan for indices that nobody has read, and the latest programs for that plan or
// others.
struct DirectPrograms {
  // What a Program is compiled for: a flag for each input that wants a gradient, and then one for
  // each output that has an upstream gradient.
  using Flags = absl::InlinedVector<bool, 16>;
  struct Compiled {
    Flags flags;
    std::shared_ptr<const Program> program;
  };
  static constexpr size_t kMaxCount = 8;

  std::shared_ptr<const DirectRequest> source;
  std::shared_ptr<const Plan> unchecked_plan;
  std::vector<int> input_ids;  // In any plan of the request.
  std::vector<TensorType> outputs;
  std::vector<Compiled> latest;  // Jobs use them, one at a time.
};

// A request for inputs of certain shapes. It belongs to the Direct that made it.
struct DirectLayout {
  std::vector<TensorType> inputs;
  std::shared_ptr<DirectPrograms> programs;  // Shared by the layouts that its plan accepts.

  const DirectRequest& source() const { return *programs->source; }
  const std::vector<TensorType>& outputs() const { return programs->outputs; }
};

struct Argument {
  enum class Location : uint8_t {
    kHost,     // Bytes of any of the API's types, which are copied.
    kDevice,   // float32 or int32, which is read where it lies.
    kChecked,  // From Direct::Keep.
  };

  Tensor tensor;
  Location location;
};

// What a call does about NaN, Inf and bad indices in arguments that lie on the device.
enum class Checks : uint8_t {
  // It waits for the device, and gives the error. Under capture, this means kDeferred.
  kImmediate,
  // It does not wait. A later call gives the error, or TakeDeferredError does.
  kDeferred,
  // The same for bad indices. NaN and Inf pass through.
  kIndicesOnly,
};

// A forward pass, and what its backward pass needs.
struct Pass {
  std::shared_ptr<const DirectRequest> source;
  std::unique_ptr<Execution> execution;
  std::optional<std::vector<Count>> counts;  // Once they have been read.
  JobReport report;
  std::optional<Inspector> inspector;  // Of the outputs.
};

// Thread-safe. The caller owns the memory of all arguments and results. The results' addresses are
// aligned for any vector load.
class Direct {
 public:
  // Every job polls `check_wanted`, and stops if it gives an error. Passes take their other memory
  // from `allocator`, if that is set.
  Direct(std::unique_ptr<Device> device, std::function<absl::Status()> check_wanted,
         Allocator allocator)
      : device_(std::move(device)),
        check_wanted_(std::move(check_wanted)),
        allocator_(std::move(allocator)) {}

  const Device& device() const { return *device_; }

  // Checks and uploads host bytes once, for any number of passes.
  absl::StatusOr<Tensor> Keep(const std::string& name, const Tensor& on_host);

  // Checks the shapes, and finds those of the outputs.
  absl::StatusOr<DirectLayout> LayOut(const std::shared_ptr<const DirectRequest>& source,
                                      std::vector<TensorType> inputs);

  // Writes each output to its address.
  absl::StatusOr<std::unique_ptr<Pass>> Forward(const DirectLayout& layout,
                                                const std::vector<Argument>& arguments,
                                                const std::vector<bool>& wants_gradient,
                                                const std::vector<void*>& outputs, Checks checks);

  // Returns the report and the outputs' fingerprints, or an overflow. Waits for the outputs.
  absl::StatusOr<v1::RenderResponse> Summarize(Pass& pass);

  struct BackwardCall {
    // Its arguments, and unless it is a stage its outputs, must still be where they were. If it is
    // null, the forward pass runs again on `arguments`, which are otherwise not read.
    Execution* forward;
    std::vector<Argument> arguments;
    std::vector<void*> upstream;  // For each output. Null where it has none.
    // For each input, if it is wanted.
    std::vector<std::optional<void*>> gradients;
    Checks checks;
    bool forgets_forward;  // Frees what `forward` kept for this.
  };
  // Returns whether each input got a gradient.
  absl::StatusOr<std::vector<bool>> Backward(const DirectLayout& layout, const BackwardCall& call);

  // The first error of a deferred check that has run, and has not been given yet.
  absl::Status TakeDeferredError();

 private:
  // `job` is told the checks that apply.
  absl::StatusOr<JobReport> RunJob(const v1::CallOptions& options, Checks checks,
                                   absl::FunctionRef<absl::Status(Checks)> job);
  // The rest runs within a job.
  absl::StatusOr<Tensor> Upload(const std::string& name, const Tensor& on_host);
  // Without a `check`, what lies on the device stays unchecked.
  absl::StatusOr<TensorMap> Admit(const DirectRequest& source,
                                  const std::vector<Argument>& arguments, InputCheck* check);
  absl::StatusOr<std::shared_ptr<const Plan>> PlanFor(const DirectLayout& layout,
                                                      const TensorMap& tensors);
  absl::Status QueueForward(const DirectLayout& layout, const TensorMap& tensors,
                            const std::vector<bool>& wants_gradient,
                            const std::vector<void*>& outputs, bool reads_counts, Pass& pass);
  absl::StatusOr<TensorMap> QueueBackward(const DirectLayout& layout, const BackwardCall& call,
                                          std::span<const Tensor> upstream);
  absl::Status CheckGradients(const DirectLayout& layout, const BackwardCall& call,
                              const TensorMap& gradients, Checks checks);
  // Copies `result` there, unless that is where it lies.
  void Deliver(const Tensor& result, void* address);

  const std::unique_ptr<Device> device_;
  const std::function<absl::Status()> check_wanted_;
  const Allocator allocator_;
  absl::Mutex mutex_;  // Held for each job.
  absl::Status fault_ ABSL_GUARDED_BY(mutex_);
  IndexTableCache tables_ ABSL_GUARDED_BY(mutex_);
  PlanCache plans_ ABSL_GUARDED_BY(mutex_);
  DeferredChecks deferred_{*device_};  // Guarded by mutex_, except for has_error.
  absl::Mutex layouts_mutex_;          // Never held for long, unlike the other.
  std::deque<std::shared_ptr<DirectPrograms>> recent_programs_ ABSL_GUARDED_BY(layouts_mutex_);
};

// A tensor in memory that the caller owns.
Tensor Borrow(TensorType type, void* address);

}  // namespace bitraster

#endif  // EMBEDDED_DIRECT_H_
