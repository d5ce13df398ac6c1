#include "core/optimize/fit.h"

#include <algorithm>

#include "core/base/status_macros.h"
#include "core/numerics/float_mode.h"
#include "core/numerics/hash.h"
#include "core/optimize/densification.h"
#include "core/optimize/fit_setup.h"
#include "core/pieces/host_tensors.h"

namespace bitraster {
namespace {

// The inputs as the operators see them in one step.
struct Batch {
  Batch(Device& device, const MiniBatch& batch, const FitState& state) : tensors(state.tensors) {
    if (batch.tensors.empty()) return;
    const std::vector<int32_t> drawn =
        batch.Rows(tensors.at(batch.tensors[0]).shape()[0], state.step);
    rows.emplace(device, drawn);
    for (const std::string& name : batch.tensors) {
      Tensor& tensor = tensors[name];
      tensor = tensor.host_rows() != nullptr ? SelectHostRows(tensor, drawn)
                                             : rows->Gather(device, tensor);
    }
  }

  TensorMap tensors;
  std::optional<BatchRows> rows;
};

// A parameter is known by its shape, since a checkpoint holds its value.
void AddInputsToIdentity(Device& device, const FitState& state, Peers* ranks,
                         ProblemIdentity& identity) {
  for (const auto& [name, tensor] : state.tensors) {
    identity["tensor " + name] =
        state.moments.contains(name)
            ? FormatShape(tensor.shape())
            : FormatFingerprint(FingerprintAnywhere(device, tensor, ranks));
  }
}

absl::Status StoppedAt(int64_t step, const absl::Status& cause) {
  return WithContext(absl::StrCat("the fit stopped at step ", step), cause);
}

absl::Status Assign(std::string_view field, const std::vector<float>& given,
                    absl::Status (*check)(float), std::vector<float>& held) {
  if (given.empty()) return absl::OkStatus();
  if (given.size() != held.size()) {
    return absl::InvalidArgumentError(
        absl::StrCat(field, ": got ", given.size(), ", and the problem has ", held.size()));
  }
  for (const float value : given) BR_RETURN_IF_ERROR(check(value));
  held = given;
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<Fit> Fit::Create(Device& device, Problem problem, const TensorMap& inputs,
                                const Resources& resources, ProblemIdentity identity) {
  Fit fit;
  FitState& state = fit.state_;
  state.tensors = inputs;
  for (const ParameterGroup& group : problem.groups)
    state.learning_rates.push_back(group.learning_rate);
  for (const LossTerm& term : problem.losses) state.weights.push_back(term.weight);
  for (const Update& update : problem.updates) state.replaced.insert(update.tensor);
  fit.problem_ = std::move(problem);
  BR_RETURN_IF_ERROR(fit.Prepare(device, resources));
  if (fit.UploadWhatFits(device)) BR_RETURN_IF_ERROR(fit.Prepare(device, resources));
  fit.identity_ = std::move(identity);
  AddInputsToIdentity(device, state, resources.ranks, fit.identity_);
  BR_RETURN_IF_ERROR(device.status());
  return fit;
}

absl::Status Fit::Restore(Device& device, std::string_view checkpoint, const Resources& resources) {
  BR_ASSIGN_OR_RETURN(const Checkpoint decoded, Checkpoint::Decode(checkpoint));
  Fit restored = *this;
  BR_ASSIGN_OR_RETURN(restored.state_, state_.Restored(device, identity_, decoded));
  if (!restored.state_.resized.empty())
    BR_RETURN_IF_ERROR(WithContext("the checkpoint's sizes", restored.Prepare(device, resources)));
  const FitState& state = restored.state_;
  if (state.statistics.exists() &&
      (!problem_.densification ||
       state.statistics.shape()[0] != state.tensors.at(problem_.densification->means).shape()[0]))
    return absl::InvalidArgumentError("the checkpoint is damaged: its statistics do not fit");
  *this = std::move(restored);
  return absl::OkStatus();
}

absl::StatusOr<Fit> Fit::Resized(Device& device, const TensorMap& tensors,
                                 const std::vector<RowSources>& rows,
                                 const Resources& resources) const {
  const ScopedFloatMode mode;
  Fit resized = *this;
  BR_ASSIGN_OR_RETURN(resized.state_, ResizeState(device, state_, tensors, rows));
  resized.state_.statistics = {};
  resized.state_.fingerprint = Chain(state_.fingerprint, 2);
  BR_RETURN_IF_ERROR(WithContext("with the new sizes", resized.Prepare(device, resources)));
  return resized;
}

absl::Status Fit::Adjust(const std::vector<float>& learning_rates,
                         const std::vector<float>& weights) {
  FitState next = state_;
  BR_RETURN_IF_ERROR(
      Assign("learning_rates", learning_rates, CheckLearningRate, next.learning_rates));
  BR_RETURN_IF_ERROR(Assign("weights", weights, CheckWeight, next.weights));
  state_ = std::move(next);
  return absl::OkStatus();
}

absl::Status Fit::Replace(const TensorMap& tensors) {
  FitState next = state_;
  for (const auto& [name, tensor] : tensors) {
    const auto old = next.tensors.find(name);
    if (old == next.tensors.end() || next.moments.contains(name) ||
        old->second.type().dtype != DType::kFloat32) {
      return absl::InvalidArgumentError(absl::StrCat(
          "tensor ", Quote(name), ": only float inputs that are not parameters can be replaced"));
    }
    if (tensor.type().dtype != DType::kFloat32 || tensor.shape() != old->second.shape()) {
      return absl::InvalidArgumentError(absl::StrCat(
          "tensor ", Quote(name), ": expected floats of shape ", FormatShape(old->second.shape())));
    }
    old->second = tensor;
    next.replaced.insert(name);
    next.fingerprint = Chain(next.fingerprint, 1);
  }
  state_ = std::move(next);
  return absl::OkStatus();
}

Fit::Progress Fit::Advance(Device& device, int count, const TensorMap& upstream,
                           const Resources& resources) {
  const ScopedFloatMode mode;
  const auto is_due = [&](int64_t step) {
    return problem_.densification && problem_.densification->IsDue(step);
  };
  Progress progress;
  if (setup().failed_piece_count != resources.failed_piece_count) {
    const FitState before = state_;
    progress.status = Prepare(device, resources);
    if (!progress.status.ok()) state_ = before;
  }
  while (count > 0 && progress.status.ok()) {
    const bool is_cut = setup().division.is_cut();
    int length = 1;
    while (!is_cut && length < count && !is_due(state_.step + length)) ++length;
    const FitState start = state_;
    setup().division.NoteIn(resources);
    Progress part = is_cut ? AdvanceInPieces(device, upstream, resources)
                           : AdvanceInOnePlan(device, length, upstream);
    if (part.status.ok() && problem_.densification && is_due(state_.step)) {
      if (const absl::Status status = Densify(device, *problem_.densification, resources);
          !status.ok()) {
        state_ = start;
        part = AdvanceInOnePlan(device, length - 1, upstream);
        part.status = status;
      }
    }
    part.records.insert(part.records.begin(), progress.records.begin(), progress.records.end());
    progress = std::move(part);
    count -= length;
  }
  return progress;
}

absl::Status Fit::Densify(Device& device, const Densification& settings,
                          const Resources& resources) {
  if (settings.strategy == Densification::Strategy::kMcmc) {
    RelocateAndGrow(device, settings, state_);
  } else {
    CloneAndSplit(device, settings, state_);
  }
  BR_RETURN_IF_ERROR(device.status());
  if (state_.tensors.at(settings.means).count() == 0) {
    return absl::OutOfRangeError(absl::StrCat(
        "the fit stopped at step ", state_.step, ": densification would leave no Gaussian, as all ",
        "are transparent or above max_scale; check the cameras"));
  }
  Resources unreported = resources;  // The report is of the step, and not of the next one's plan.
  unreported.usage = nullptr;
  return WithContext(
      "after densification, whose `others` must list every input with a row for "
      "each Gaussian",
      Prepare(device, unreported));
}

Fit::Progress Fit::AdvanceInOnePlan(Device& device, int count, const TensorMap& upstream) {
  if (count == 0) return {};
  absl::StatusOr<std::shared_ptr<const Program>> program =
      Program::Compile(setup().division.program->plan, GoalOfStep(upstream));
  if (!program.ok()) return {.status = program.status()};
  const FitState start = state_;
  StepLog log(device, count, static_cast<int>(problem_.losses.size()),
              static_cast<int>(setup().parameters.size()));
  std::optional<Execution> last;
  for (int i = 0; i < count && device.ok(); ++i) {
    if (i > 0 && (!problem_.updates.empty() || problem_.densification))
      program = Program::Compile(setup().division.program->plan, GoalOfStep(upstream));
    last.emplace(QueueStep(device, *program, log, i));
    device.Flush();
  }

  Progress progress;
  for (const StepLog::Entry& entry : log.Read()) {
    absl::StatusOr<StepRecord> record =
        device.ok() ? Review(entry, start.step + std::ssize(progress.records) + 1)
                    : device.status();
    if (!record.ok()) {  // The good steps give the same bits again.
      state_ = start;
      progress = AdvanceInOnePlan(device, static_cast<int>(progress.records.size()), upstream);
      progress.status.Update(record.status());
      return progress;
    }
    progress.records.push_back(*std::move(record));
  }
  if (last) progress.counts = last->ReadCounts().value_or(std::vector<Count>{});
  return progress;
}

Fit::Progress Fit::AdvanceInPieces(Device& device, const TensorMap& upstream,
                                   const Resources& resources) {
  uint64_t fingerprint = state_.fingerprint;
  for (const float rate : state_.learning_rates) fingerprint = Chain(fingerprint, BitsOf(rate));
  for (const float weight : state_.weights) fingerprint = Chain(fingerprint, BitsOf(weight));
  for (const auto& [name, tensor] : state_.tensors)
    fingerprint = Chain(fingerprint, tensor.count());
  const Batch batch(device, problem_.batch, state_);
  absl::StatusOr<JobResults> results =
      RunInPieces(device, setup().division, batch.tensors, GoalOfStep(upstream), resources,
                  {.fit_step = state_.step,
                   .state_fingerprint = fingerprint,
                   .kept_inputs = kept_inputs_.get()});
  const FitState start = state_;
  if (!results.ok())
    return {.status = device.ok() ? StoppedAt(start.step + 1, results.status()) : device.status()};
  StepLog log(device, 1, static_cast<int>(problem_.losses.size()),
              static_cast<int>(setup().parameters.size()));
  if (!device.ok()) return {.status = device.status()};
  log.RecordRun(0, LossesOf(results->outputs), nullptr, 0);
  QueueUpdate(device, results->outputs, results->gradients, batch.rows, log, 0);
  const StepLog::Entry entry = log.Read()[0];
  const absl::StatusOr<StepRecord> record =
      device.ok() ? Review(entry, state_.step) : device.status();
  if (!record.ok()) {
    state_ = start;
    return {.status = record.status()};
  }
  state_.fingerprint = record->fingerprint;
  return {{*record}, std::move(results->counts)};
}

absl::StatusOr<JobResults> Fit::Evaluate(Device& device, const std::vector<std::string>& names,
                                         const Resources& resources, RowSink& sink) const {
  if (names.empty()) return JobResults{};
  const Goal goal{.outputs = names};
  const TensorMap inputs = NextInputs(device);
  const auto room = Division::Room::Of(device, state_.held_size() + setup().batch_size);
  BR_RETURN_IF_ERROR(device.status());
  BR_ASSIGN_OR_RETURN(const Division division, Division::Choose(inputs, goal, room, resources));
  if (division.is_cut())
    return RunInPieces(device, division, inputs, goal, resources,
                       {.fit_step = state_.step, .sink = &sink});
  Execution run(device, division.program, StageWhole(device, *division.program, inputs),
                {.fit_step = state_.step});
  BR_ASSIGN_OR_RETURN(std::vector<Count> counts, run.ReadCounts());
  return JobResults{.outputs = std::move(run.outputs()), .counts = std::move(counts)};
}

TensorMap Fit::NextInputs(Device& device) const {
  return Batch(device, problem_.batch, state_).tensors;
}

Goal Fit::GoalOfStep(const TensorMap& upstream, bool skip_missing) const {
  Goal goal{.skip_missing_gradients = skip_missing};
  for (size_t i = 0; i < problem_.losses.size(); ++i) {
    goal.outputs.push_back(problem_.losses[i].tensor);
    goal.upstream.push_back({.tensor = problem_.losses[i].tensor, .fill = state_.weights[i]});
  }
  for (const Update& update : problem_.updates) {
    if (update.IsDue(state_.step)) goal.outputs.push_back(update.source);
  }
  for (const auto& [name, gradient] : upstream)
    goal.upstream.push_back({.tensor = name, .given = gradient});
  for (const FitSetup::Parameter& parameter : setup().parameters)
    goal.gradients.push_back(parameter.name);
  if (problem_.densification && problem_.densification->TracksGradients(state_.step)) {
    goal.outputs.push_back(problem_.densification->radii);
    goal.gradients.push_back(problem_.densification->probe);
  }
  return goal;
}

Execution Fit::QueueStep(Device& device, const std::shared_ptr<const Program>& program,
                         StepLog& log, int index) {
  Batch batch(device, problem_.batch, state_);
  Execution run(device, program, StageWhole(device, *program, std::move(batch.tensors)),
                {.fit_step = state_.step});
  // Taken out, so that they are freed before the next step.
  const TensorMap outputs = std::exchange(run.outputs(), {});
  const TensorMap gradients = std::exchange(run.gradients(), {});
  if (!device.ok()) return run;
  log.RecordRun(index, LossesOf(outputs), run.guard_words(),
                static_cast<int>(setup().plan().guards.size()));
  QueueUpdate(device, outputs, gradients, batch.rows, log, index);
  return run;
}

std::vector<Tensor> Fit::LossesOf(const TensorMap& outputs) const {
  std::vector<Tensor> losses;
  losses.reserve(problem_.losses.size());
  for (const LossTerm& term : problem_.losses) losses.push_back(outputs.at(term.tensor));
  return losses;
}

void Fit::QueueUpdate(Device& device, const TensorMap& outputs, const TensorMap& gradients,
                      const std::optional<BatchRows>& rows, StepLog& log, int index) {
  for (int i = 0; i < std::ssize(setup().parameters); ++i) {
    const auto& [name, group, optimizer] = setup().parameters[i];
    Tensor& value = state_.tensors.at(name);
    Tensor gradient = gradients.at(name);
    if (rows && std::ranges::count(problem_.batch.tensors, name) > 0)
      gradient = rows->Scatter(device, gradient, value.shape());
    optimizer.Update(device, state_.step, state_.learning_rates[group], gradient, value,
                     state_.moments.at(name), log.faults(index, i));
  }
  if (problem_.densification)
    TrackOrPerturb(device, *problem_.densification, outputs, gradients, log, index);
  for (int i = 0; i < std::ssize(setup().parameters); ++i)
    log.RecordValue(index, i, state_.tensors.at(setup().parameters[i].name));
  for (const Update& update : problem_.updates) {
    if (update.IsDue(state_.step)) state_.tensors.at(update.tensor) = outputs.at(update.source);
  }
  ++state_.step;
}

void Fit::TrackOrPerturb(Device& device, const Densification& settings, const TensorMap& outputs,
                         const TensorMap& gradients, const StepLog& log, int index) {
  if (settings.TracksGradients(state_.step)) {
    TrackScreenGradients(device, settings, gradients.at(settings.probe), outputs.at(settings.radii),
                         state_);
  } else if (settings.strategy == Densification::Strategy::kMcmc) {
    const auto& parameters = setup().parameters;
    const auto means = std::ranges::find(parameters, settings.means, &FitSetup::Parameter::name);
    const float rate = state_.learning_rates[means->group] *
                       problem_.groups[means->group].schedule.Factor(state_.step);
    AddLangevinNoise(device, settings, rate, state_,
                     log.faults(index, static_cast<int>(means - parameters.begin())));
  }
}

absl::StatusOr<StepRecord> Fit::Review(const StepLog::Entry& entry, int64_t step) const {
  const auto diverged = [&](std::string_view what, const std::string& name) {
    return absl::OutOfRangeError(absl::StrCat(
        "the fit diverged at step ", step, ": ", what, " ", Quote(name), " is NaN or infinite; ",
        "lower the learning rate, or look for a division by 0 or a root or logarithm of 0"));
  };
  if (entry.guard_word != 0)
    return StoppedAt(step, setup().plan().guards[entry.guard].Error(entry.guard_word));
  StepRecord record{step, entry.losses};
  if (const MiniBatch& batch = problem_.batch; batch.size > 0 && batch.size <= kMaxRecordedRows)
    record.rows = batch.Rows(state_.tensors.at(batch.tensors[0]).shape()[0], step - 1);
  for (size_t i = 0; i < entry.losses.size(); ++i) {
    record.loss = Fma(state_.weights[i], entry.losses[i], record.loss);
    if (!IsFinite(record.loss)) return diverged("the loss", problem_.losses[i].tensor);
  }
  for (size_t i = 0; i < setup().parameters.size(); ++i) {
    const std::string& name = setup().parameters[i].name;
    if (entry.faults[i] != 0)
      return diverged((entry.faults[i] & kBadGradient) != 0 ? "the gradient of" : "the update of",
                      name);
    record.fingerprint =
        Chain(record.fingerprint,
              entry.inspections[i].Finish(state_.tensors.at(name).type()).fingerprint);
  }
  return record;
}

}  // namespace bitraster
