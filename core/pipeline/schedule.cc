#include "core/pipeline/schedule.h"

#include <algorithm>

#include "core/device/status_macros.h"

namespace bitraster {
namespace {

absl::StatusOr<int> FindFloats(const Plan& plan, std::string_view field, std::string_view name) {
  absl::StatusOr<int> id = plan.Find(name);
  BR_RETURN_IF_ERROR(WithContext(field, id.status()));
  if (plan.slots[*id].type.dtype == DType::kFloat32) return id;
  return absl::InvalidArgumentError(
      absl::StrCat(field, ": tensor ", Quote(name), " holds integers, which have no gradient"));
}

absl::StatusOr<Schedule::Seed> FindSeed(const Plan& plan, const Goal::Upstream& upstream) {
  BR_ASSIGN_OR_RETURN(const int tensor, FindFloats(plan, "upstream", upstream.tensor));
  Schedule::Seed seed{tensor, -1, upstream.given, upstream.fill};
  if (!upstream.gradient.empty()) {
    BR_ASSIGN_OR_RETURN(seed.gradient, FindFloats(plan, "upstream", upstream.gradient));
  } else if (!seed.given.exists()) {
    return seed;
  } else if (seed.given.type().dtype != DType::kFloat32) {
    return absl::InvalidArgumentError("upstream: a gradient must hold floats");
  }
  const Shape& expected = plan.slots[tensor].type.shape;
  const Shape& actual =
      seed.gradient < 0 ? seed.given.shape() : plan.slots[seed.gradient].type.shape;
  if (actual == expected) return seed;
  return absl::InvalidArgumentError(
      absl::StrCat("upstream: the gradient of ", Quote(upstream.tensor), " has shape ",
                   FormatShape(actual), "; expected ", FormatShape(expected)));
}

// A tensor's sources have lower ids than it has, so one sweep each way finds every path.
absl::Status TraceGradients(const Plan& plan, const Goal& goal, Schedule& schedule) {
  const auto count = static_cast<int>(plan.slots.size());
  std::vector<bool> reached(count);
  for (const Schedule::Seed& seed : schedule.seeds) reached[seed.tensor] = true;
  for (int id = count - 1; id >= 0; --id) {
    if (!reached[id]) continue;
    for (const Ref source : plan.slots[id].sources) reached[source.id] = true;
  }

  schedule.has_gradient.resize(count);
  for (const std::string& name : goal.gradients) {
    BR_ASSIGN_OR_RETURN(const int id, FindFloats(plan, "gradients", name));
    if (reached[id]) {
      schedule.gradients.push_back(id);
      schedule.has_gradient[id] = true;
    } else if (!goal.skip_missing_gradients) {
      return absl::InvalidArgumentError(absl::StrCat(
          "gradients: tensor ", Quote(name),
          " has no gradient: no tensor named in upstream depends on it differentiably"));
    }
  }

  schedule.runs_backward.resize(plan.steps.size());
  for (int id = 0; id < count; ++id) {
    const Plan::Slot& slot = plan.slots[id];
    if (reached[id] &&
        std::ranges::any_of(slot.sources, [&](Ref s) { return schedule.has_gradient[s.id]; })) {
      schedule.has_gradient[id] = schedule.runs_backward[slot.producer] = true;
    }
  }
  return absl::OkStatus();
}

void TraceValues(const Plan& plan, Schedule& schedule) {
  std::vector<bool> kept(plan.slots.size());
  for (const int id : schedule.outputs) kept[id] = true;
  for (const Schedule::Seed& seed : schedule.seeds) {
    kept[seed.tensor] = true;
    if (seed.gradient >= 0) kept[seed.gradient] = true;
  }
  schedule.needed = kept;
  schedule.runs_forward.resize(plan.steps.size());
  schedule.last_reader.assign(plan.slots.size(), -1);
  for (int i = static_cast<int>(plan.steps.size()) - 1; i >= 0; --i) {
    const Plan::Step& step = plan.steps[i];
    if (std::ranges::none_of(step.outputs, [&](int id) { return schedule.needed[id]; })) continue;
    schedule.runs_forward[i] = true;
    for (const int id : step.inputs) {
      if (!schedule.needed[id]) schedule.last_reader[id] = i;
      if (schedule.runs_backward[i]) schedule.last_reader[id] = -1;
      schedule.needed[id] = true;
    }
  }
}

// Follows the forward pass exactly. The backward pass is bounded by holding every gradient at once.
int64_t EstimateMemory(const Plan& plan, const Schedule& schedule) {
  int64_t held = plan.counter_count() * int64_t{sizeof(uint32_t)};
  int64_t peak = held;
  std::vector<int64_t> freed(plan.steps.size());
  for (size_t i = 0; i < plan.steps.size(); ++i) {
    if (!schedule.runs_forward[i]) continue;
    for (const int id : plan.steps[i].outputs) {
      const int64_t size = schedule.needed[id] ? plan.slots[id].type.size() : 0;
      held += size;
      if (schedule.last_reader[id] >= 0) freed[schedule.last_reader[id]] += size;
    }
    peak = std::max(peak, held + plan.steps[i].scratch_size);
    held += (schedule.runs_backward[i] ? plan.steps[i].scratch_size : 0) - freed[i];
  }
  for (size_t id = 0; id < plan.slots.size(); ++id) {
    if (schedule.has_gradient[id]) held += plan.slots[id].type.size();
  }
  return std::max(peak, held);
}

}  // namespace

absl::StatusOr<Schedule> Schedule::Create(const Plan& plan, const Goal& goal) {
  Schedule schedule;
  for (const std::string& name : goal.outputs) {
    const absl::StatusOr<int> id = plan.Find(name);
    BR_RETURN_IF_ERROR(WithContext("outputs", id.status()));
    schedule.outputs.push_back(*id);
  }
  for (const Goal::Upstream& upstream : goal.upstream) {
    BR_ASSIGN_OR_RETURN(const Seed seed, FindSeed(plan, upstream));
    schedule.seeds.push_back(seed);
  }
  BR_RETURN_IF_ERROR(TraceGradients(plan, goal, schedule));
  TraceValues(plan, schedule);
  schedule.memory_estimate = EstimateMemory(plan, schedule);
  return schedule;
}

}  // namespace bitraster
