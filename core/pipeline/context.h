// One run of a plan, and what an operator sees of it.

#ifndef CORE_PIPELINE_CONTEXT_H_
#define CORE_PIPELINE_CONTEXT_H_

#include <any>
#include <vector>

#include "core/device/sum.h"
#include "core/pipeline/counters.h"
#include "core/pipeline/schedule.h"

namespace bitraster {

struct RunResult {
  TensorMap outputs;
  TensorMap gradients;
  Buffer<uint32_t> counters;        // Plan::counter_count words, for ReadCounters.
  Device::Readback early_counters;  // Their download, if it was started ahead of ReadCounters.
};

// A tensor that a step wrote, or its share of a tensor's gradient.
struct Observation {
  int operator_index;
  const std::string& name;
  bool is_gradient;
  const Tensor& tensor;
};

// Told of each, in the order in which they are computed.
using Observer = std::function<void(const Observation&)>;

struct RunOptions {
  std::optional<int64_t> fit_step;
  // With one, operators write every tensor in full, and so do not take their fused paths.
  Observer observer;
};

// Queues the work of `schedule` on the device's current job, without waiting for it. `inputs` have
// the types that `plan` was made for.
RunResult Run(Device& device, const Plan& plan, const Schedule& schedule, const TensorMap& inputs,
              const RunOptions& options = {});

// Pointers are null for a tensor that does not exist, is not wanted, or did not fit in memory; in
// the last case the device launches nothing.
class Context {
 public:
  Device& device() const { return device_; }
  bool in_fit() const { return fit_step_.has_value(); }
  // Unless a run is observed, a temporary need only be written where the operators will read it.
  bool is_observed() const { return is_observed_; }
  // How many steps the fit has taken; 0 outside one.
  int64_t fit_step() const { return fit_step_.value_or(0); }

  // An input. Backward can read inputs too, but not outputs.
  const Tensor& tensor(Ref ref) const { return ref.exists() ? values_[ref.id] : absent_; }
  template <typename T = float>
  const T* Read(Ref ref) const {
    return tensor(ref).data<T>();
  }
  template <typename T = float>
  PerView<T> ReadPerView(Ref ref) const {
    return {Read<T>(ref), ref.view_stride * int64_t{sizeof(float)} / int64_t{sizeof(T)}};
  }
  const Shape& shape(Ref ref) const { return plan_.slots[ref.id].type.shape; }

  bool Wants(Ref output) const { return output.exists() && schedule_->needed[output.id]; }
  // Allocates an output, if it is wanted.
  template <typename T = float>
  T* Write(Ref output) {
    if (!Wants(output)) return nullptr;
    Set(output, Tensor(device_, plan_.slots[output.id].type));
    return values_[output.id].data<T>();
  }
  // The same, but for an output that the operator itself needs: it is allocated in any case.
  Tensor WriteAnyway(Ref output, const TensorType& type);
  void Set(Ref output, Tensor value) { values_[output.id] = std::move(value); }

  // Keeps something from Forward for Backward.
  template <typename T>
  void Save(T state) {
    if (schedule_->runs_backward[step_]) saved_[step_] = std::move(state);
  }
  template <typename T>
  const T& Saved() const {
    return std::any_cast<const T&>(saved_[step_]);
  }

  // The gradient of an output.
  const Tensor& UpstreamTensor(Ref output) const;
  template <typename T = float>
  const T* Upstream(Ref output) const {
    return UpstreamTensor(output).data<T>();
  }

  // In Forward: the value that every element of that gradient will have, if it is settled already.
  // Forward may then write gradients in place of Backward, while it has the inputs at hand.
  std::optional<float> ForeseenUpstream(Ref output) const;

  // Backward must give a gradient to every input that wants one. An input wants one only if it is
  // a source of an output that has an upstream gradient, whatever other roles its tensor fills.
  bool WantsGradient(Ref input) const;
  void AddGradient(Ref input, const Tensor& gradient);
  // Allocates a gradient, if it is wanted, for the caller to fill completely.
  template <typename T = float>
  T* WriteGradient(Ref input) {
    if (!WantsGradient(input)) {
      AddZerosIfAliased(input);
      return nullptr;
    }
    const Tensor gradient(device_, {.shape = shape(input)});
    AddGradient(input, gradient);
    return gradient.data<T>();
  }
  // For a gradient that is scattered: reserves it in `sum` if it is wanted...
  SumSlot ReserveGradient(Sum& sum, Ref input) const;
  // ...and adds it once the sum has run.
  void AddGradient(Ref input, const Sum& sum, SumSlot slot);

  Counters counters(int tally) const;
  // Kernels store a nonzero value here to raise the guard's error.
  uint32_t* guard(int index) const { return counters_.get() + plan_.tally_word_count + index; }

 private:
  friend RunResult Run(Device&, const Plan&, const Schedule&, const TensorMap&, const RunOptions&);
  friend class Recording;

  Context(Device& device, const Plan& plan, const Schedule& schedule, const TensorMap& inputs);
  RunResult RunForward(const Observer& observer, bool reads_counters_early = false);
  TensorMap RunBackward(const Observer& observer);
  void Show(const Observer& observer, int id, bool is_gradient) const;
  // Whether the step sends a gradient to the tensor, in any of its roles.
  bool SendsGradientTo(int id) const;
  // An input that wants no gradient adds zeros to that of another role of its tensor. The count of
  // terms decides how a sum is rounded, so these zeros decide bits.
  void AddZerosIfAliased(Ref input);
  // Adds up what has been sent to a tensor's gradient.
  void Settle(int id);

  Device& device_;
  const Plan& plan_;
  const Schedule* schedule_;
  int step_ = 0;
  std::optional<int64_t> fit_step_;
  bool is_observed_ = false;
  bool has_final_seeds_ = false;
  std::vector<Tensor> values_;
  std::vector<std::vector<Tensor>> gradients_;
  std::vector<std::any> saved_;
  Buffer<uint32_t> counters_;
  const Tensor absent_;
};

// A run in two parts, for a caller who learns the upstream gradients later. It gives Run's bits.
class Recording {
 public:
  // Queues the forward pass. `schedule` has every seed and gradient that Backward may be given.
  Recording(Device& device, const Plan& plan, const Schedule& schedule, const TensorMap& inputs);

  const RunResult& forward() const { return forward_; }
  // Queues a backward pass, within a job of the same device. There may be several.
  TensorMap Backward(const Schedule& schedule) const;

 private:
  Context context_;
  RunResult forward_;
};

}  // namespace bitraster

#endif  // CORE_PIPELINE_CONTEXT_H_
