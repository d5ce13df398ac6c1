#include "engine/convert/problem.h"

#include "engine/convert/enums.h"
#include "engine/inputs.h"

namespace bitraster {
namespace {

ParameterGroup Convert(const v1::ParameterGroup& m) {
  const v1::RateSchedule& schedule = m.schedule();
  ParameterGroup group{.tensors = {m.tensors().begin(), m.tensors().end()},
                       .learning_rate = m.learning_rate(),
                       .schedule = {.warmup_steps = schedule.warmup_steps(),
                                    .decay_steps = schedule.decay_steps(),
                                    .decay = FromEnum<Decay>(schedule.decay()),
                                    .final_factor = schedule.final_factor()},
                       .unit_quaternions = m.unit_quaternions()};
  if (m.has_min()) group.min = m.min();
  if (m.has_max()) group.max = m.max();
  if (m.has_sgd()) {
    group.optimizer = ParameterGroup::Optimizer::kSgd;
    group.beta1 = m.sgd().momentum();
  }
  if (m.has_large_steps()) {
    group.optimizer = ParameterGroup::Optimizer::kLargeSteps;
    group.faces = m.large_steps().faces();
    if (m.large_steps().has_smoothing()) group.smoothing = m.large_steps().smoothing();
  }
  const v1::Adam& adam = m.has_large_steps() ? m.large_steps().adam() : m.adam();
  if (adam.has_beta1()) group.beta1 = adam.beta1();
  if (adam.has_beta2()) group.beta2 = adam.beta2();
  if (adam.has_epsilon()) group.epsilon = adam.epsilon();
  return group;
}

template <typename Message>
std::string DigestOf(const Repeated<Message>& messages) {
  std::string digests;
  for (const Message& message : messages) digests += Sha256({message.SerializeAsString()});
  return Sha256({digests});
}

}  // namespace

Problem ConvertProblem(const v1::Problem& problem) {
  const v1::MiniBatch& batch = problem.batch();
  Problem converted{.batch = {.tensors = {batch.tensors().begin(), batch.tensors().end()},
                              .size = batch.size(),
                              .seed = batch.seed()}};
  for (const v1::LossTerm& term : problem.losses())
    converted.losses.push_back(
        {.tensor = term.tensor(), .weight = term.has_weight() ? term.weight() : 1});
  for (const v1::ParameterGroup& group : problem.parameters())
    converted.groups.push_back(Convert(group));
  for (const v1::Update& update : problem.updates())
    converted.updates.push_back({.tensor = update.tensor(),
                                 .source = update.source(),
                                 .every = update.has_every() ? update.every() : 1});
  return converted;
}

ProblemIdentity IdentifyProblem(const v1::Problem& problem) {
  ProblemIdentity identity{{"operators", DigestOf(problem.graph().operators())},
                           {"losses", DigestOf(problem.losses())},
                           {"parameter groups", DigestOf(problem.parameters())},
                           {"mini-batch", Sha256({problem.batch().SerializeAsString()})}};
  if (!problem.updates().empty()) identity["updates"] = DigestOf(problem.updates());
  return identity;
}

}  // namespace bitraster
