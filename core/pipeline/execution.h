// One run of a program. This is the only executor: remote calls, in-process calls and fits all use
// it.

#ifndef CORE_PIPELINE_EXECUTION_H_
#define CORE_PIPELINE_EXECUTION_H_

#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "core/pipeline/context.h"
#include "core/pipeline/readiness.h"

namespace bitraster {

// A tensor that a step wrote, or its share of a tensor's gradient.
struct Observation {
  int operator_index;
  const std::string& name;
  bool is_gradient;
  const Tensor& tensor;
};

// Told of each, in the order in which they are computed.
using Observer = std::function<void(const Observation&)>;

// One of the counts that a reply reports, such as the pixels that a mesh covers.
struct Count {
  int operator_index;
  std::string name;
  std::vector<int64_t> per_view;
};

struct ExecutionOptions {
  std::optional<int64_t> fit_step;
  // With one, operators write every tensor in full, and so do not take their fused paths.
  Observer observer;
  // For a caller who learns the upstream gradients later, and then calls Backward. The program must
  // have every seed and gradient that Backward may be given. The bits are the same either way.
  bool defers_backward = false;
  // Lets ReadCounts return as soon as the counts are known, while later steps still run.
  bool reads_counts_early = false;
  // Operators write straight into these where they can. The caller must copy any result that lies
  // elsewhere.
  Destinations destinations;
  Destinations gradient_destinations;
  // A program for a piece needs these. Its results then leave out any that are not yet final.
  Merges* merges = nullptr;
  int64_t first_view = 0;
};

// Use it within jobs of one device.
class Execution {
 public:
  // Queues the program's work, without waiting for it. `inputs` have been checked, and have the
  // types that its plan was made for.
  Execution(Device& device, std::shared_ptr<const Program> program, const TensorMap& inputs,
            ExecutionOptions options = {});

  const Program& program() const { return *program_; }
  // The caller may move these out. There are no gradients if the backward pass is deferred.
  TensorMap& outputs() { return outputs_; }
  TensorMap& gradients() { return gradients_; }

  // Whether no merge lacked a piece, so that every step ran on final values.
  bool is_complete() const { return !readiness_ || readiness_->is_complete(); }

  // Queues a deferred backward pass, and returns its gradients. There may be several. `program` is
  // of the same plan, and `upstream` has the gradient of each of its seeds.
  TensorMap Backward(const Program& program, std::span<const Tensor> upstream,
                     Destinations destinations) const;
  bool can_run_backward() const { return deferred_.has_value(); }
  // Frees what the forward pass kept for that.
  void ForgetForward() { deferred_.reset(); }

  // Lets ReadCounts wait only for the work that is queued so far.
  void StartReadingCounts();
  // The counts of the steps that ran, or the first error that a kernel raised. Waits for the
  // device.
  absl::StatusOr<std::vector<Count>> ReadCounts();
  // The words behind those, as the plan lays them out. Waits for the device.
  std::vector<uint32_t> ReadCounters();
  // On the device: a word for each of the plan's guards, which is 0 unless it was raised.
  const uint32_t* guard_words() const { return counters_.get() + program_->plan->tally_word_count; }

 private:
  void RunForward(Context& context);
  void RunStep(Context& context, int index) const;
  TensorMap RunBackward(Context& context, std::span<const Tensor> upstream = {}) const;
  void SeedGradient(Context& context, int index, const Tensor& given) const;
  // Calls `run` as one step of a piece. False if one of its merges was incomplete.
  bool RunMerging(int key, absl::FunctionRef<void()> run) const;
  // Adds up the terms that have been sent to a tensor's gradient.
  void AccumulateGradient(Context& context, int id) const;
  void Observe(const Context& context, int id, bool is_gradient) const;

  Device& device_;
  std::shared_ptr<const Program> program_;
  ExecutionOptions options_;
  TensorMap outputs_;
  TensorMap gradients_;
  Buffer<uint32_t> counters_;
  Device::Readback counters_readback_;
  std::unique_ptr<Readiness> readiness_;  // Only for a piece.
  std::optional<Context> deferred_;       // As the forward pass left it.
};

}  // namespace bitraster

#endif  // CORE_PIPELINE_EXECUTION_H_
