#include "core/pipeline/program.h"

#include <algorithm>

#include "core/base/status_macros.h"
#include "core/parallel/sum.h"
#include "core/pipeline/boundaries.h"

namespace bitraster {
namespace {

absl::StatusOr<int> FindFloats(const Plan& plan, std::string_view field, std::string_view name) {
  absl::StatusOr<int> id = plan.Find(name);
  BR_RETURN_IF_ERROR(WithContext(field, id.status()));
  if (plan.slots[*id].type.dtype == DType::kFloat32) return id;
  return absl::InvalidArgumentError(
      absl::StrCat(field, ": tensor ", Quote(name), " holds integers, which have no gradient"));
}

absl::StatusOr<Program::Seed> FindSeed(const Plan& plan, const Goal::Upstream& upstream) {
  BR_ASSIGN_OR_RETURN(const int tensor, FindFloats(plan, "upstream", upstream.tensor));
  Program::Seed seed{tensor, -1, upstream.given, upstream.fill};
  if (!upstream.gradient.empty()) {
    BR_ASSIGN_OR_RETURN(seed.gradient, FindFloats(plan, "upstream", upstream.gradient));
  } else if (!seed.given.exists()) {
    return seed;
  } else if (seed.given.type().dtype != DType::kFloat32) {
    return absl::InvalidArgumentError("upstream: a gradient must hold floats");
  }
  const Shape expected = plan.WholeType(tensor).shape;
  const Shape actual = seed.gradient < 0 ? seed.given.shape() : plan.WholeType(seed.gradient).shape;
  if (actual == expected) return seed;
  return absl::InvalidArgumentError(
      absl::StrCat("upstream: the gradient of ", Quote(upstream.tensor), " has shape ",
                   FormatShape(actual), "; expected ", FormatShape(expected)));
}

// A tensor's sources have lower ids than it has, so one sweep each way finds every path.
absl::Status TraceGradients(const Plan& plan, const Goal& goal, Program& program) {
  const auto count = static_cast<int>(plan.slots.size());
  std::vector<bool> reached(count);
  for (const Program::Seed& seed : program.seeds) reached[seed.tensor] = true;
  for (int id = count - 1; id >= 0; --id) {
    if (!reached[id]) continue;
    for (const Ref source : plan.slots[id].sources) reached[source.id] = true;
  }

  program.has_gradient.resize(count);
  for (const std::string& name : goal.gradients) {
    BR_ASSIGN_OR_RETURN(const int id, FindFloats(plan, "gradients", name));
    if (reached[id]) {
      program.gradients.push_back(id);
      program.has_gradient[id] = true;
    } else if (!goal.skip_missing_gradients) {
      return absl::InvalidArgumentError(absl::StrCat(
          "gradients: tensor ", Quote(name),
          " has no gradient: no tensor named in upstream depends on it differentiably"));
    }
  }

  program.runs_backward.resize(plan.steps.size());
  for (int id = 0; id < count; ++id) {
    const Plan::Slot& slot = plan.slots[id];
    if (reached[id] &&
        std::ranges::any_of(slot.sources, [&](Ref s) { return program.has_gradient[s.id]; })) {
      program.has_gradient[id] = program.runs_backward[slot.producer] = true;
    }
  }
  return absl::OkStatus();
}

void TraceValues(const Plan& plan, Program& program) {
  std::vector<bool> kept(plan.slots.size());
  for (const int id : program.outputs) kept[id] = true;
  for (const Program::Seed& seed : program.seeds) {
    kept[seed.tensor] = true;
    if (seed.gradient >= 0) kept[seed.gradient] = true;
  }
  program.needed = kept;
  program.reader_counts.reserve(kept.size());
  for (const bool is_kept : kept) program.reader_counts.push_back(is_kept ? 2 : 0);
  program.value_masks.assign(plan.slots.size(), -1);
  program.runs_forward.resize(plan.steps.size());
  program.prepared_beside.resize(plan.steps.size());
  program.last_reader.assign(plan.slots.size(), -1);
  for (int i = static_cast<int>(plan.steps.size()) - 1; i >= 0; --i) {
    const Plan::Step& step = plan.steps[i];
    if (std::ranges::none_of(step.outputs, [&](int id) { return program.needed[id]; })) continue;
    program.runs_forward[i] = true;
    if (step.prepares_beside >= 0) program.prepared_beside[step.prepares_beside].push_back(i);
    for (size_t role = 0; role < step.inputs.size(); ++role) {
      const int id = step.inputs[role];
      const int mask = step.input_masks[role];
      const bool readers_agree =
          program.reader_counts[id]++ == 0 || program.value_masks[id] == mask;
      program.value_masks[id] = readers_agree ? mask : -1;
      if (!program.needed[id]) program.last_reader[id] = i;
      if (program.runs_backward[i]) program.last_reader[id] = -1;
      program.needed[id] = true;
    }
  }
}

// A chain reads its inputs when its last step runs, and again in that step's backward pass.
void FuseSteps(const Plan& plan, Program& program) {
  program.fusion =
      Fusion::Find(plan, program.runs_forward, program.reader_counts, program.gradients);
  for (int i = 0; i < std::ssize(program.fusion.roots); ++i) {
    const int root = program.fusion.roots[i];
    if (root == i) continue;
    for (const int id : plan.steps[i].inputs) {
      int& last = program.last_reader[id];
      last = last < 0 || program.runs_backward[root] ? -1 : std::max(last, root);
    }
  }
}

// Elementwise steps add to one running gradient of a tensor (see fusion.h), which cannot be in two
// forms at once. That takes a step that puts an axis of size 1 before the views.
absl::Status CheckRunningGradients(const Plan& plan, const Program& program) {
  std::vector<int> continued_by(plan.slots.size(), -1);
  for (int i = 0; i < std::ssize(plan.steps); ++i) {
    const Plan::Step& step = plan.steps[i];
    if (!step.is_elementwise || !program.runs_backward[i]) continue;
    for (const int id : step.inputs) {
      if (program.has_gradient[id] && plan.slots[id].is_piece == step.is_piece &&
          plan.slots[id].type.size() == plan.slots[step.outputs[0]].type.size())
        continued_by[id] = step.operator_index;
    }
  }
  for (const Plan::Step& step : plan.steps) {
    if (!step.is_boundary || continued_by[step.inputs[0]] < 0 || continued_by[step.outputs[0]] < 0)
      continue;
    const int whole = plan.slots[step.inputs[0]].is_piece ? step.outputs[0] : step.inputs[0];
    return AsMixingViews(absl::ResourceExhaustedError(
        absl::StrCat("operators[", continued_by[whole], "] (", plan.kinds[continued_by[whole]],
                     ") mixes views, since it moves them off the first axis")));
  }
  return absl::OkStatus();
}

// What the merges of a piece's program hold until the job ends, and the largest of their Sums.
int64_t EstimateMerges(const Plan& plan, const Program& program) {
  constexpr int64_t kSizePerElement = 12;  // An exponent and a total, and a third for mip levels.
  int64_t held = 0, largest_count = 0;
  for (size_t i = 0; i < plan.steps.size(); ++i) {
    const Plan::Step& step = plan.steps[i];
    if (!step.is_piece || !program.runs_forward[i]) continue;
    const auto shared_count = [&](const std::vector<int>& ids, const std::vector<bool>& wanted) {
      int64_t count = 0;
      for (const int id : ids)
        count +=
            wanted[id] && !plan.slots[id].is_piece ? ElementCount(plan.slots[id].type.shape) : 0;
      return count;
    };
    const int64_t gradients =
        program.runs_backward[i] ? shared_count(step.inputs, program.has_gradient) : 0;
    const int64_t count = gradients + shared_count(step.outputs, program.needed);
    held += count * (step.is_boundary ? int64_t{sizeof(float)} : kSizePerElement);
    if (!step.is_boundary && step.summed_inputs.empty())
      largest_count = std::max(largest_count, count);
  }
  return held + largest_count * Sum::kSizePerElement;
}

// Follows the forward pass exactly. The backward pass is bounded by holding every gradient at once.
int64_t EstimateMemory(const Plan& plan, const Program& program) {
  int64_t held = plan.counter_count() * int64_t{sizeof(uint32_t)};
  int64_t peak = held;
  std::vector<int64_t> freed(plan.steps.size());
  const auto stored_size = [&](size_t id) {
    const Plan::Slot& slot = plan.slots[id];
    return slot.producer >= 0 && program.fusion.IsAbsorbed(slot.producer) ? 0 : slot.type.size();
  };
  for (size_t i = 0; i < plan.steps.size(); ++i) {
    if (!program.runs_forward[i]) continue;
    for (const int id : plan.steps[i].outputs) {
      const int64_t size = program.needed[id] ? stored_size(id) : 0;
      held += size;
      if (program.last_reader[id] >= 0) freed[program.last_reader[id]] += size;
    }
    for (const int later : program.prepared_beside[i]) held += plan.steps[later].prepared_size;
    held -= plan.steps[i].prepared_size;  // From here on it is part of the step's scratch memory.
    peak = std::max(peak, held + plan.steps[i].scratch_size);
    held += (program.runs_backward[i] ? plan.steps[i].scratch_size : 0) - freed[i];
  }
  for (size_t id = 0; id < plan.slots.size(); ++id) {
    if (program.has_gradient[id]) held += stored_size(id);
  }
  int64_t largest_sum = 0;
  for (size_t i = 0; i < plan.steps.size(); ++i) {
    int64_t count = 0;
    for (const int id : plan.steps[i].summed_inputs) {
      if (program.runs_backward[i] && program.has_gradient[id])
        count += ElementCount(plan.slots[id].type.shape);
    }
    largest_sum = std::max(largest_sum, Sum::kSizePerElement * count);
  }
  return std::max(peak, held + largest_sum);
}

}  // namespace

absl::StatusOr<std::shared_ptr<const Program>> Program::Compile(
    std::shared_ptr<const Plan> shared_plan, const Goal& goal) {
  Program program{.plan = std::move(shared_plan)};
  const Plan& plan = *program.plan;
  for (const std::string& name : goal.outputs) {
    const absl::StatusOr<int> id = plan.Find(name);
    BR_RETURN_IF_ERROR(WithContext("outputs", id.status()));
    program.outputs.push_back(*id);
  }
  for (const Goal::Upstream& upstream : goal.upstream) {
    BR_ASSIGN_OR_RETURN(const Seed seed, FindSeed(plan, upstream));
    program.seeds.push_back(seed);
  }
  BR_RETURN_IF_ERROR(TraceGradients(plan, goal, program));
  TraceValues(plan, program);
  FuseSteps(plan, program);
  program.memory_estimate = EstimateMemory(plan, program);
  if (plan.cut.exists()) {
    BR_RETURN_IF_ERROR(CheckRunningGradients(plan, program));
    program.merge_estimate = EstimateMerges(plan, program);
  }
  return std::make_shared<const Program>(std::move(program));
}

}  // namespace bitraster
