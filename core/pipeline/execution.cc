#include "core/pipeline/execution.h"

#include <algorithm>

#include "core/base/status_macros.h"
#include "core/base/trace_range.h"
#include "core/numerics/float_mode.h"

namespace bitraster {

Execution::Execution(Device& device, std::shared_ptr<const Program> program,
                     const TensorMap& inputs, ExecutionOptions options)
    : device_(device), program_(std::move(program)), options_(std::move(options)) {
  Context context(device, *program_, inputs);
  context.fit_step_ = options_.fit_step;
  context.is_observed_ = options_.observer != nullptr;
  context.has_final_seeds_ = !options_.defers_backward;
  context.destinations_ = std::move(options_.destinations);
  context.gradient_destinations_ = std::move(options_.gradient_destinations);
  context.merges_ = options_.merges;
  context.first_view_ = options_.first_view;
  if (options_.merges != nullptr) readiness_ = std::make_unique<Readiness>(*program_);
  counters_ = context.counters_;
  RunForward(context);
  if (options_.defers_backward) {
    deferred_.emplace(std::move(context));
  } else {
    gradients_ = RunBackward(context);
  }
}

TensorMap Execution::Backward(const Program& program, std::span<const Tensor> upstream,
                              Destinations destinations) const {
  if (!deferred_) {
    device_.Fail(absl::InternalError("the backward pass was not deferred"));
    return {};
  }
  Context context = *deferred_;
  context.program_ = &program;
  context.gradient_destinations_ = std::move(destinations);
  return RunBackward(context, upstream);
}

void Execution::RunForward(Context& context) {
  const ScopedFloatMode mode;
  const Plan& plan = *program_->plan;
  for (int i = 0; i < std::ssize(plan.steps) && device_.ok(); ++i) {
    if (options_.reads_counts_early && i == plan.last_counting_step + 1) StartReadingCounts();
    if (!program_->runs_forward[i] || context.IsAbsorbed(i)) continue;
    const Plan::Step& step = plan.steps[i];
    const TraceRange range(plan.kinds[step.operator_index].c_str());
    context.step_ = i;
    if (!readiness_) {
      RunStep(context, i);
    } else if (readiness_->BeginForward(i) && !RunMerging(2 * i, [&] { RunStep(context, i); })) {
      readiness_->DoubtOutputs(i);
    }
    for (const int id : step.outputs) {
      if (options_.observer && program_->needed[id]) Observe(context, id, /*is_gradient=*/false);
    }
    const auto release_inputs = [&](int reader) {
      for (const int id : plan.steps[reader].inputs) {
        if (program_->last_reader[id] == i) context.values_[id] = {};
      }
    };
    release_inputs(i);
    std::ranges::for_each(program_->fusion.AbsorbedBy(i), release_inputs);
  }
  for (const int id : program_->outputs) {
    if (!readiness_ || readiness_->HasValue(id))
      outputs_[plan.slots[id].name] = context.values_[id];
  }
}

void Execution::RunStep(Context& context, int index) const {
  const std::vector<Plan::Step>& steps = program_->plan->steps;
  const auto prepare = [&](int step) {
    context.step_ = step;
    if (!context.saved_[step].has_value()) context.saved_[step] = steps[step].op->Prepare(context);
  };
  const auto forward = [&] {
    prepare(index);
    steps[index].op->Forward(context);
  };
  const std::vector<int>& later = program_->prepared_beside[index];
  if (later.empty()) return forward();
  device_.SideBySide([&] { std::ranges::for_each(later, prepare); }, forward);
}

bool Execution::RunMerging(int key, absl::FunctionRef<void()> run) const {
  options_.merges->BeginStep(key);
  run();
  return options_.merges->EndStep();
}

void Execution::SeedGradient(Context& context, int index, const Tensor& given) const {
  const Plan& plan = *program_->plan;
  const Program::Seed& seed = context.program_->seeds[index];
  const Ref ref{seed.tensor};
  Tensor gradient = seed.gradient < 0 ? given : context.values_[seed.gradient];
  if (readiness_ && seed.gradient >= 0 && !readiness_->HasValue(seed.gradient))
    return readiness_->DoubtGradient(ref.id);
  if (!gradient.exists())
    return context.AddGradient(ref, FullTensor(device_, context.shape(ref), seed.fill));
  const bool is_piece = seed.gradient >= 0 && plan.slots[seed.gradient].is_piece;
  if (is_piece != plan.slots[ref.id].is_piece &&
      !RunMerging(2 * static_cast<int>(plan.steps.size()) + index,
                  [&] { gradient = context.InFormOf(ref, gradient); }))
    readiness_->DoubtGradient(ref.id);
  context.AddGradient(ref, gradient);
}

TensorMap Execution::RunBackward(Context& context, std::span<const Tensor> upstream) const {
  const ScopedFloatMode mode;
  const Program& program = *context.program_;
  const Plan& plan = *program.plan;
  if (program.gradients.empty()) return {};
  const TraceRange whole("backward");
  for (int i = 0; i < std::ssize(program.seeds) && device_.ok(); ++i) {
    const Program::Seed& seed = program.seeds[i];
    if (program.has_gradient[seed.tensor])
      SeedGradient(context, i, upstream.empty() ? seed.given : upstream[i]);
  }
  for (int i = static_cast<int>(plan.steps.size()) - 1; i >= 0 && device_.ok(); --i) {
    if (context.IsAbsorbed(i)) continue;
    const Plan::Step& step = plan.steps[i];
    context.step_ = i;
    for (const int id : step.outputs) {
      context.values_[id] = {};
      if (program.has_gradient[id] && !step.is_boundary) AccumulateGradient(context, id);
    }
    if (program.runs_backward[i] && device_.ok()) {
      const TraceRange range(plan.kinds[step.operator_index].c_str());
      if (!readiness_) {
        step.op->Backward(context);
      } else if (readiness_->BeginBackward(i) &&
                 !RunMerging(2 * i + 1, [&] { step.op->Backward(context); })) {
        readiness_->DoubtGradients(i);
      }
    }
    for (const int id : step.inputs) {
      if (options_.observer && context.SendsGradientTo(id))
        Observe(context, id, /*is_gradient=*/true);
    }
    context.saved_[i].reset();
    for (const int id : step.outputs) {
      if (std::ranges::count(program.gradients, id) == 0) context.gradients_[id].clear();
    }
  }
  TensorMap gradients;
  for (const int id : program.gradients) {
    AccumulateGradient(context, id);
    if (device_.ok() && (!readiness_ || readiness_->HasGradient(id)))
      gradients[plan.slots[id].name] = context.gradients_[id][0];
  }
  return gradients;
}

void Execution::AccumulateGradient(Context& context, int id) const {
  if (!device_.ok() || (readiness_ && !readiness_->HasGradient(id))) return;
  std::vector<Tensor>& terms = context.gradients_[id];
  if (terms.empty()) {
    return device_.Fail(absl::InternalError("no operator gave " + program_->plan->slots[id].name +
                                            " its gradient"));
  }
  if (terms.size() > 1) terms = {AddTensors(device_, terms)};
}

void Execution::Observe(const Context& context, int id, bool is_gradient) const {
  if (!device_.ok()) return;
  const Plan& plan = *program_->plan;
  options_.observer({plan.steps[context.step_].operator_index, plan.slots[id].name, is_gradient,
                     is_gradient ? context.gradients_[id].back() : context.values_[id]});
}

void Execution::StartReadingCounts() {
  const int64_t count = program_->plan->counter_count();
  if (count > 0 && !counters_readback_)
    counters_readback_ = device_.StartDownload(counters_.get(), count * int64_t{sizeof(uint32_t)});
}

std::vector<uint32_t> Execution::ReadCounters() {
  std::vector<uint32_t> words(program_->plan->counter_count());
  if (counters_readback_) {
    std::exchange(counters_readback_, nullptr)(words.data());
  } else if (!words.empty()) {
    device_.Download(words.data(), counters_.get(), std::ssize(words) * int64_t{sizeof(uint32_t)});
  }
  return words;
}

absl::StatusOr<std::vector<Count>> Execution::ReadCounts() {
  const Plan& plan = *program_->plan;
  const std::vector<uint32_t> words = ReadCounters();
  BR_RETURN_IF_ERROR(device_.status());
  for (size_t i = 0; i < plan.guards.size(); ++i) {
    if (const uint32_t word = words[plan.tally_word_count + i]) return plan.guards[i].Error(word);
  }
  std::vector<Count> counts;
  for (const Plan::Tally& tally : plan.tallies) {
    if (!program_->runs_forward[tally.step]) continue;
    for (int counter = 0; counter < std::ssize(tally.names); ++counter)
      counts.push_back({tally.operator_index, tally.names[counter], tally.Read(words, counter)});
  }
  return counts;
}

}  // namespace bitraster
