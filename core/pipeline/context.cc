#include "core/pipeline/context.h"

#include <algorithm>
#include <utility>

#include "core/pipeline/boundaries.h"

namespace bitraster {
namespace {

Tensor TakeDestination(Destinations& destinations, Ref ref) {
  const auto found = std::ranges::find(destinations, ref.id, &Destinations::value_type::first);
  return found == destinations.end() ? Tensor() : std::exchange(found->second, {});
}

}  // namespace

Context::Context(Device& device, const Program& program, const TensorMap& inputs)
    : device_(device),
      plan_(*program.plan),
      program_(&program),
      fusion_(&program.fusion),
      values_(plan_.slots.size()),
      gradients_(plan_.slots.size()),
      saved_(plan_.steps.size()) {
  device.RequireRoom(program.memory_estimate);
  if (plan_.counter_count() > 0) counters_ = device.AllocateFilled<uint32_t>(plan_.counter_count());
  for (const auto& [name, tensor] : inputs) values_[plan_.ids.at(name)] = tensor;
}

Tensor Context::NewTensor(Ref ref, Destinations& destinations) {
  const Tensor destination = TakeDestination(destinations, ref);
  return destination.exists() ? destination : Tensor(device_, type(ref));
}

Tensor Context::InFormOf(Ref ref, const Tensor& other_form) const {
  if (!plan_.slots[ref.id].is_piece) return merges_->Join(other_form);
  return CopyRows(device_, other_form, first_view_, plan_.cut.piece_views);
}

Tensor Context::WriteAnyway(Ref output, const TensorType& type) {
  Tensor tensor(device_, Wants(output) ? plan_.slots[output.id].type : type);
  if (Wants(output)) Set(output, tensor);
  return tensor;
}

bool Context::IsReadOnlyWhereCovered(Ref output, Ref face_id) const {
  return !is_observed_ &&
         (!Wants(output) || (face_id.exists() && program_->value_masks[output.id] == face_id.id));
}

bool Context::IsGradientReadOnlyWhereCovered(Ref input, Ref face_id) const {
  if (is_observed_) return false;
  if (!input.exists() || !SendsGradientTo(input.id)) return true;
  // Several steps' shares of a gradient are added up at every pixel.
  return face_id.exists() && plan_.slots[input.id].gradient_mask == face_id.id &&
         program_->reader_counts[input.id] == 1 &&
         std::ranges::count(program_->gradients, input.id) == 0;
}

bool Context::MayOverwrite(Ref input) const {
  return !is_observed_ && plan_.slots[input.id].producer >= 0 &&
         program_->reader_counts[input.id] == 1 && tensor(input).owns_memory_alone();
}

bool Context::MayBeRead(Ref output) const {
  return std::ranges::count(program_->seeds, output.id, &Program::Seed::gradient) > 0 ||
         std::ranges::any_of(plan_.steps, [&](const Plan::Step& step) {
           return std::ranges::count(step.inputs, output.id) > 0;
         });
}

const Tensor& Context::UpstreamTensor(Ref output) const {
  return output.exists() && program_->has_gradient[output.id] ? gradients_[output.id][0] : absent_;
}

std::optional<float> Context::KnownUpstream(Ref output) const {
  if (!has_final_seeds_ || is_observed_) return std::nullopt;
  if (!output.exists() || !program_->has_gradient[output.id]) return 0.0f;
  const auto& seeds = program_->seeds;
  if (MayBeRead(output) || std::ranges::count(seeds, output.id, &Program::Seed::tensor) != 1)
    return std::nullopt;
  const Program::Seed& seed = *std::ranges::find(seeds, output.id, &Program::Seed::tensor);
  return seed.gradient < 0 && !seed.given.exists() ? std::optional(seed.fill) : std::nullopt;
}

bool Context::WantsGradient(Ref input) const {
  return input.exists() && program_->has_gradient[input.id] &&
         std::ranges::any_of(plan_.steps[step_].outputs, [&](int id) {
           return program_->has_gradient[id] &&
                  std::ranges::binary_search(plan_.slots[id].sources, input.role, {}, &Ref::role);
         });
}

bool Context::SendsGradientTo(int id) const {
  return program_->has_gradient[id] &&
         std::ranges::any_of(plan_.steps[step_].outputs, [&](int output) {
           return program_->has_gradient[output] &&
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

Tensor Context::TakeGradientDestination(Ref input) {
  return TakeDestination(gradient_destinations_, input);
}

SumSlot Context::ReserveGradient(Sum& sum, Ref input) {
  if (!WantsGradient(input)) return {};
  return sum.Reserve(ElementCount(shape(input)), TakeGradientDestination(input), merges(input));
}

void Context::AddGradient(Ref input, const Sum& sum, SumSlot slot) {
  if (!slot.wanted()) return AddZerosIfAliased(input);
  AddGradient(input, sum.Result(slot, shape(input)));
}

std::vector<const Operator*> Context::AbsorbedOperators() const {
  std::vector<const Operator*> operators;
  if (is_observed_) return operators;
  for (const int step : fusion_->AbsorbedBy(step_)) operators.push_back(plan_.steps[step].op.get());
  return operators;
}

Context::RunningGradient Context::ContinueGradient(Ref input) {
  const auto [found, is_new] = running_gradients_.try_emplace(input.id);
  std::vector<Tensor>& terms = gradients_[input.id];
  if (is_new) {
    terms.push_back(NewTensor(input, gradient_destinations_));
    found->second = terms.back().data<float>();
  } else {  // An observer is shown the last term.
    std::swap(*std::ranges::find(terms, found->second, &Tensor::data<float>), terms.back());
  }
  return {found->second, is_new};
}

Counters Context::counters(int tally) const {
  return {counters_.get() + plan_.tallies[tally].first, plan_.tallies[tally].views};
}

}  // namespace bitraster
