#include "core/pipeline/readiness.h"

#include <algorithm>

namespace bitraster {

Readiness::Readiness(const Program& program)
    : program_(program),
      values_(program.plan->slots.size(), State::kFinal),
      lacks_gradient_(values_.size()),
      was_skipped_(program.plan->steps.size()) {}

std::vector<const Plan::Step*> Readiness::ChainOf(int step) const {
  std::vector<const Plan::Step*> chain{&program_.plan->steps[step]};
  for (const int absorbed : program_.fusion.AbsorbedBy(step))
    chain.push_back(&program_.plan->steps[absorbed]);
  return chain;
}

// A linear step's gradients do not depend on its inputs' values. Running it on provisional ones
// lets a weighted sum of losses send gradients back before the losses are known.
bool Readiness::BeginForward(int step) {
  State worst = State::kFinal;
  bool is_linear = true;
  for (const Plan::Step* link : ChainOf(step)) {
    is_linear = is_linear && link->is_linear;
    for (const int id : link->inputs) worst = std::max(worst, values_[id]);
  }
  if (worst == State::kProvisional && !is_linear) worst = State::kAbsent;
  for (const int id : program_.plan->steps[step].outputs) values_[id] = worst;
  was_skipped_[step] = worst == State::kAbsent;
  return !was_skipped_[step];
}

bool Readiness::BeginBackward(int step) {
  const auto has_gradient = [&](int id) { return HasGradient(id); };
  if (!was_skipped_[step] && std::ranges::all_of(program_.plan->steps[step].outputs, has_gradient))
    return true;
  for (const Plan::Step* link : ChainOf(step)) {
    for (const int id : link->inputs) DoubtGradient(id);
  }
  return false;
}

void Readiness::DoubtOutputs(int step) {
  is_complete_ = false;
  for (const int id : program_.plan->steps[step].outputs) {
    if (!program_.plan->slots[id].is_piece) values_[id] = State::kProvisional;
  }
}

void Readiness::DoubtGradients(int step) {
  for (const Plan::Step* link : ChainOf(step)) {
    for (const int id : link->inputs) {
      if (!program_.plan->slots[id].is_piece) DoubtGradient(id);
    }
  }
}

void Readiness::DoubtGradient(int id) {
  is_complete_ = false;
  if (program_.has_gradient[id]) lacks_gradient_[id] = true;
}

}  // namespace bitraster
