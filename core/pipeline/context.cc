#include "core/pipeline/context.h"

#include <algorithm>

#include "core/numerics/float_mode.h"

namespace bitraster {

RunResult Run(Device& device, const Plan& plan, const Schedule& schedule, const TensorMap& inputs,
              const RunOptions& options) {
  Context context(device, plan, schedule, inputs);
  context.fit_step_ = options.fit_step;
  context.is_observed_ = options.observer != nullptr;
  context.has_final_seeds_ = true;
  RunResult result = context.RunForward(options.observer);
  result.gradients = context.RunBackward(options.observer);
  return result;
}

Recording::Recording(Device& device, const Plan& plan, const Schedule& schedule,
                     const TensorMap& inputs)
    : context_(device, plan, schedule, inputs),
      forward_(context_.RunForward(nullptr, /*reads_counters_early=*/true)) {}

TensorMap Recording::Backward(const Schedule& schedule) const {
  Context context = context_;
  context.schedule_ = &schedule;
  return context.RunBackward(nullptr);
}

Context::Context(Device& device, const Plan& plan, const Schedule& schedule,
                 const TensorMap& inputs)
    : device_(device),
      plan_(plan),
      schedule_(&schedule),
      values_(plan.slots.size()),
      gradients_(plan.slots.size()),
      saved_(plan.steps.size()) {
  device.RequireRoom(schedule.memory_estimate);
  counters_ = device.AllocateFilled<uint32_t>(plan.counter_count());
  for (const auto& [name, tensor] : inputs) values_[plan.ids.at(name)] = tensor;
}

RunResult Context::RunForward(const Observer& observer, bool reads_counters_early) {
  const ScopedFloatMode mode;
  RunResult result{.counters = counters_};
  for (step_ = 0; step_ < std::ssize(plan_.steps) && device_.ok(); ++step_) {
    if (reads_counters_early && step_ == plan_.last_counting_step + 1 && plan_.counter_count() > 0)
      result.early_counters =
          device_.StartDownload(counters_.get(), plan_.counter_count() * int64_t{sizeof(uint32_t)});
    if (!schedule_->runs_forward[step_]) continue;
    plan_.steps[step_].op->Forward(*this);
    for (const int id : plan_.steps[step_].outputs) {
      if (observer && Wants({id})) Show(observer, id, false);
    }
    for (const int id : plan_.steps[step_].inputs) {
      if (schedule_->last_reader[id] == step_) values_[id] = {};
    }
  }
  for (const int id : schedule_->outputs) result.outputs[plan_.slots[id].name] = values_[id];
  return result;
}

TensorMap Context::RunBackward(const Observer& observer) {
  const ScopedFloatMode mode;
  for (const Schedule::Seed& seed : schedule_->seeds) {
    if (!schedule_->has_gradient[seed.tensor]) continue;
    const Ref ref{seed.tensor};
    const Tensor& gradient = seed.gradient < 0 ? seed.given : values_[seed.gradient];
    AddGradient(ref, gradient.exists() ? gradient : FullTensor(device_, shape(ref), seed.fill));
  }
  for (step_ = static_cast<int>(plan_.steps.size()) - 1; step_ >= 0 && device_.ok(); --step_) {
    const Plan::Step& step = plan_.steps[step_];
    for (const int id : step.outputs) {
      values_[id] = {};
      if (schedule_->has_gradient[id]) Settle(id);
    }
    if (schedule_->runs_backward[step_] && device_.ok()) step.op->Backward(*this);
    for (const int id : step.inputs) {
      if (observer && SendsGradientTo(id)) Show(observer, id, true);
    }
    saved_[step_].reset();
    for (const int id : step.outputs) {
      if (std::ranges::count(schedule_->gradients, id) == 0) gradients_[id].clear();
    }
  }
  TensorMap gradients;
  for (const int id : schedule_->gradients) {
    Settle(id);
    if (device_.ok()) gradients[plan_.slots[id].name] = gradients_[id][0];
  }
  return gradients;
}

void Context::Show(const Observer& observer, int id, bool is_gradient) const {
  if (!device_.ok()) return;
  observer({plan_.steps[step_].operator_index, plan_.slots[id].name, is_gradient,
            is_gradient ? gradients_[id].back() : values_[id]});
}

void Context::Settle(int id) {
  if (!device_.ok()) return;
  if (gradients_[id].empty()) {
    return device_.Fail(
        absl::InternalError("no operator gave " + plan_.slots[id].name + " its gradient"));
  }
  gradients_[id] = {AddTensors(device_, gradients_[id])};
}

Tensor Context::WriteAnyway(Ref output, const TensorType& type) {
  Tensor tensor(device_, Wants(output) ? plan_.slots[output.id].type : type);
  if (Wants(output)) Set(output, tensor);
  return tensor;
}

const Tensor& Context::UpstreamTensor(Ref output) const {
  return output.exists() && schedule_->has_gradient[output.id] ? gradients_[output.id][0] : absent_;
}

std::optional<float> Context::ForeseenUpstream(Ref output) const {
  if (!has_final_seeds_ || is_observed_) return std::nullopt;
  if (!output.exists() || !schedule_->has_gradient[output.id]) return 0.0f;
  const auto& seeds = schedule_->seeds;
  const bool is_read = std::ranges::any_of(plan_.steps, [&](const Plan::Step& step) {
    return std::ranges::count(step.inputs, output.id) > 0;
  });
  if (is_read || std::ranges::count(seeds, output.id, &Schedule::Seed::tensor) != 1)
    return std::nullopt;
  const Schedule::Seed& seed = *std::ranges::find(seeds, output.id, &Schedule::Seed::tensor);
  return seed.gradient < 0 && !seed.given.exists() ? std::optional(seed.fill) : std::nullopt;
}

bool Context::WantsGradient(Ref input) const {
  return input.exists() && schedule_->has_gradient[input.id] &&
         std::ranges::any_of(plan_.steps[step_].outputs, [&](int id) {
           return schedule_->has_gradient[id] &&
                  std::ranges::binary_search(plan_.slots[id].sources, input.role, {}, &Ref::role);
         });
}

bool Context::SendsGradientTo(int id) const {
  return schedule_->has_gradient[id] &&
         std::ranges::any_of(plan_.steps[step_].outputs, [&](int output) {
           return schedule_->has_gradient[output] &&
                  std::ranges::count(plan_.slots[output].sources, id, &Ref::id);
         });
}

void Context::AddZerosIfAliased(Ref input) {
  if (input.exists() && SendsGradientTo(input.id))
    AddGradient(input, FullTensor(device_, shape(input), 0));
}

void Context::AddGradient(Ref input, const Tensor& gradient) {
  gradients_[input.id].push_back(gradient);
}

SumSlot Context::ReserveGradient(Sum& sum, Ref input) const {
  return WantsGradient(input) ? sum.Reserve(ElementCount(shape(input))) : SumSlot{};
}

void Context::AddGradient(Ref input, const Sum& sum, SumSlot slot) {
  if (!slot.wanted()) return AddZerosIfAliased(input);
  AddGradient(input, sum.Result(slot, shape(input)));
}

Counters Context::counters(int tally) const {
  return {counters_.get() + plan_.tallies[tally].first, plan_.tallies[tally].views};
}

}  // namespace bitraster
