// What an operator sees of a running program: its inputs, its outputs and their gradients.

#ifndef CORE_PIPELINE_CONTEXT_H_
#define CORE_PIPELINE_CONTEXT_H_

#include <any>
#include <map>
#include <utility>
#include <vector>

#include "core/parallel/sum.h"
#include "core/pipeline/counters.h"
#include "core/pipeline/program.h"

namespace bitraster {

// Memory of the caller's, in which results are to end up. Each entry has the id of a plan's tensor.
using Destinations = std::vector<std::pair<int, Tensor>>;

// Pointers are null for a tensor that does not exist, is not wanted, or did not fit in memory; in
// the last case the device launches nothing.
class Context {
 public:
  Device& device() const { return device_; }
  bool in_fit() const { return fit_step_.has_value(); }
  // How many steps the fit has taken; 0 outside one.
  int64_t fit_step() const { return fit_step_.value_or(0); }

  // In a step that runs on a piece's rows: the index of its first view in the whole job. Otherwise
  // 0.
  int64_t first_view() const { return plan_.steps[step_].is_piece ? first_view_ : 0; }
  // In such a step, for an input or an output that all pieces share: what Sum::Reserve needs for
  // its gradient or its value. Otherwise null.
  Merges* merges(Ref ref) const {
    return ref.exists() && plan_.steps[step_].is_piece && !plan_.slots[ref.id].is_piece ? merges_
                                                                                        : nullptr;
  }
  // Cuts a whole tensor, or joins the pieces of one, to give it the form that `ref` has.
  Tensor InFormOf(Ref ref, const Tensor& other_form) const;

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
  const Shape& shape(Ref ref) const { return type(ref).shape; }

  bool Wants(Ref output) const { return output.exists() && program_->needed[output.id]; }
  // Allocates an output, if it is wanted.
  template <typename T = float>
  T* Write(Ref output) {
    if (!Wants(output)) return nullptr;
    Set(output, NewTensor(output, destinations_));
    return values_[output.id].data<T>();
  }
  // The same, but for an output that the operator itself needs: it is allocated in any case.
  Tensor WriteAnyway(Ref output, const TensorType& type);
  void Set(Ref output, Tensor value) { values_[output.id] = std::move(value); }

  // The planner knows who reads each tensor, and these pass that on. While a run is observed they
  // are false, so that every tensor is written in full.
  //
  // Whether an output, or this step's gradient of an input, may be left unwritten at the pixels
  // where `face_id` is negative.
  bool IsReadOnlyWhereCovered(Ref output, Ref face_id) const;
  bool IsGradientReadOnlyWhereCovered(Ref input, Ref face_id) const;

  // Whether nothing else reads an input, so that Forward may turn it into an output in place.
  bool MayOverwrite(Ref input) const;

  // Whether a step, or a seed of the backward pass, may read an output.
  bool MayBeRead(Ref output) const;

  // In Forward: what this step's Prepare returned.
  template <typename T>
  T Prepared() {
    return std::any_cast<T>(std::exchange(saved_[step_], {}));
  }

  // Whether Backward may follow this step's Forward.
  bool RunsBackward() const { return program_->runs_backward[step_]; }
  // Keeps something from Forward for Backward.
  template <typename T>
  void Save(T state) {
    if (RunsBackward()) saved_[step_] = std::move(state);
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

  // For a boundary: the terms of that gradient, which have not been added up.
  const std::vector<Tensor>& UpstreamTerms(Ref output) const { return gradients_[output.id]; }

  // In Forward: the value that every element of that gradient will have, if that is known already.
  // Forward may then write gradients in place of Backward, while it has the inputs at hand.
  std::optional<float> KnownUpstream(Ref output) const;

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
    if (merges(input) != nullptr)
      device_.Fail(absl::InternalError("a shared gradient needs a Sum"));
    const Tensor gradient = NewTensor(input, gradient_destinations_);
    AddGradient(input, gradient);
    return gradient.data<T>();
  }
  // For a gradient that is scattered: reserves it in `sum` if it is wanted...
  SumSlot ReserveGradient(Sum& sum, Ref input);
  // ...and adds it once the sum has run.
  void AddGradient(Ref input, const Sum& sum, SumSlot slot);
  // For an operator that reserves a gradient by itself: what to pass to Sum::Reserve.
  Tensor TakeGradientDestination(Ref input);

  // The rest of the gradients' methods are for elementwise steps: see fusion.h.
  //
  // The operators whose work this step does before its own, in order.
  std::vector<const Operator*> AbsorbedOperators() const;
  // Whether any tensor lies on a path from a seed to a wanted gradient.
  bool HasGradient(Ref ref) const { return ref.exists() && program_->has_gradient[ref.id]; }
  // The sum of the terms that later elementwise steps have sent to an input, for this step to add
  // to in place. It is one term of the input's gradient.
  struct RunningGradient {
    float* elements;
    bool is_new;  // Then the elements are uninitialised.
  };
  RunningGradient ContinueGradient(Ref input);

  Counters counters(int tally) const;
  // Kernels store a nonzero value here to raise the guard's error.
  uint32_t* guard(int index) const { return counters_.get() + plan_.tally_word_count + index; }

 private:
  friend class Execution;

  Context(Device& device, const Program& program, const TensorMap& inputs);
  // An input's own, which may have more or fewer rows than the plan's.
  const TensorType& type(Ref ref) const {
    const Plan::Slot& slot = plan_.slots[ref.id];
    return slot.producer < 0 && values_[ref.id].exists() ? values_[ref.id].type() : slot.type;
  }
  // Takes the tensor's destination, or allocates one if it has none.
  Tensor NewTensor(Ref ref, Destinations& destinations);
  // Nothing is fused while a run is observed.
  bool IsAbsorbed(int step) const { return !is_observed_ && fusion_->IsAbsorbed(step); }
  // Whether the step sends a gradient to the tensor, in any of its roles.
  bool SendsGradientTo(int id) const;
  // An input that wants no gradient adds zeros to that of another role of its tensor. The count of
  // terms decides how a sum is rounded, so these zeros decide bits.
  void AddZerosIfAliased(Ref input);

  Device& device_;
  const Plan& plan_;
  const Program* program_;
  const Fusion* fusion_;  // That of the forward pass.
  int step_ = 0;
  std::optional<int64_t> fit_step_;
  Merges* merges_ = nullptr;
  int64_t first_view_ = 0;
  bool is_observed_ = false;
  bool has_final_seeds_ = false;
  std::vector<Tensor> values_;
  std::vector<std::vector<Tensor>> gradients_;
  std::map<int, float*> running_gradients_;  // By tensor id. Each is among `gradients_`.
  std::vector<std::any> saved_;
  Destinations destinations_;  // Those that have not been taken.
  Destinations gradient_destinations_;
  Buffer<uint32_t> counters_;
  const Tensor absent_;
};

}  // namespace bitraster

#endif  // CORE_PIPELINE_CONTEXT_H_
