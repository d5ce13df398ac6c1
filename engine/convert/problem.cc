#include "engine/convert/problem.h"

#include "engine/convert/enums.h"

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

Densification Convert(const v1::Densification& m) {
  const v1::CloneAndSplit& split = m.clone_and_split();
  Densification d{.means = m.means(),
                  .rotations = m.rotations(),
                  .log_scales = m.log_scales(),
                  .logit_opacities = m.logit_opacities(),
                  .others = {m.others().begin(), m.others().end()},
                  .stop = m.stop(),
                  .max_count = m.max_count(),
                  .seed = m.seed(),
                  .probe = split.probe(),
                  .radii = split.radii(),
                  .height = split.height(),
                  .width = split.width(),
                  .split_scale = split.split_scale(),
                  .max_scale = split.max_scale()};
  if (m.has_start()) d.start = m.start();
  if (m.has_every()) d.every = m.every();
  if (m.has_min_opacity()) d.min_opacity = m.min_opacity();
  if (m.has_clone_and_split()) d.strategy = Densification::Strategy::kCloneAndSplit;
  if (split.has_threshold()) d.threshold = split.threshold();
  if (split.has_reset_every()) d.reset_every = split.reset_every();
  if (m.has_mcmc()) d.strategy = Densification::Strategy::kMcmc;
  if (m.mcmc().has_growth()) d.growth = m.mcmc().growth();
  if (m.mcmc().has_noise()) d.noise = m.mcmc().noise();
  return d;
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
  if (problem.has_densification()) converted.densification = Convert(problem.densification());
  return converted;
}

Placement PlacementOf(const v1::Problem& problem) {
  Placement placement{.may_stay_on_host = true};
  if (problem.batch().keep_bytes())
    placement.keep_bytes = {problem.batch().tensors().begin(), problem.batch().tensors().end()};
  for (const v1::ParameterGroup& group : problem.parameters()) {
    for (const std::string& name : group.tensors()) {
      placement.keep_bytes.erase(name);
      placement.on_device.insert(name);
    }
  }
  for (const v1::Update& update : problem.updates()) placement.on_device.insert(update.tensor());
  const v1::Densification& densification = problem.densification();
  placement.on_device.insert(densification.others().begin(), densification.others().end());
  placement.on_device.insert(densification.clone_and_split().probe());
  return placement;
}

ProblemIdentity IdentifyProblem(const v1::Problem& problem) {
  ProblemIdentity identity{{"operators", DigestOf(problem.graph().operators())},
                           {"losses", DigestOf(problem.losses())},
                           {"parameter groups", DigestOf(problem.parameters())},
                           {"mini-batch", Sha256({problem.batch().SerializeAsString()})}};
  if (!problem.updates().empty()) identity["updates"] = DigestOf(problem.updates());
  if (problem.has_densification())
    identity["densification"] = Sha256({problem.densification().SerializeAsString()});
  return identity;
}

}  // namespace bitraster
