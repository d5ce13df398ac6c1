#include "embedded/direct.h"

#include <algorithm>

#include "core/base/status_macros.h"
#include "core/pipeline/report.h"
#include "core/pipeline/transfer.h"
#include "engine/convert/operators.h"
#include "engine/errors.h"

namespace bitraster {

namespace {

using Subject = DeferredChecks::Subject;

// An empty tensor has no address, which kernels would take to mean that it is not wanted.
void AddDestination(int id, const TensorType& type, void* address, Destinations& destinations) {
  if (address != nullptr) destinations.emplace_back(id, Borrow(type, address));
}

// With unchecked indices, planning needs no job: it reads only the device's description.
absl::StatusOr<std::shared_ptr<DirectPrograms>> PlanUnchecked(
    Device& device, const std::shared_ptr<const DirectRequest>& source,
    const std::vector<TensorType>& inputs) {
  TensorMap tensors;
  for (size_t i = 0; i < inputs.size(); ++i)
    tensors[source->inputs.at(i)] = Borrow(inputs[i], nullptr);
  BR_ASSIGN_OR_RETURN(std::vector<ListedOperator> operators,
                      ConvertOperators(source->request.graph().operators()));
  BR_ASSIGN_OR_RETURN(const auto plan, Plan::Create(device, tensors, std::move(operators)));
  auto programs = std::make_shared<DirectPrograms>(DirectPrograms{source, plan});
  for (const std::string& name : source->inputs) programs->input_ids.push_back(plan->ids.at(name));
  for (const v1::OutputRequest& output : source->request.outputs()) {
    BR_ASSIGN_OR_RETURN(const int id, plan->Find(output.name()));
    programs->outputs.push_back(plan->slots[id].type);
  }
  return programs;
}

bool Accepts(const DirectPrograms& programs, const std::vector<TensorType>& inputs) {
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (!programs.unchecked_plan->Accepts(programs.input_ids.at(i), inputs[i].shape)) return false;
  }
  return true;
}

// It keeps every output, so that one program serves a forward pass and its backward pass.
absl::StatusOr<std::shared_ptr<const Program>> Compile(const DirectLayout& layout,
                                                       const std::shared_ptr<const Plan>& plan,
                                                       const DirectPrograms::Flags& flags) {
  for (const auto& [own_flags, program] : layout.programs->latest) {
    if (program->plan == plan && own_flags == flags) return program;
  }
  const DirectRequest& source = layout.source();
  Goal goal{.skip_missing_gradients = true};
  size_t flag = 0;
  for (const std::string& name : source.inputs) {
    if (flags.at(flag++)) goal.gradients.push_back(name);
  }
  for (const v1::OutputRequest& output : source.request.outputs()) {
    goal.outputs.push_back(output.name());
    if (flags.at(flag++)) goal.upstream.push_back({output.name()});
  }
  BR_ASSIGN_OR_RETURN(auto program, Program::Compile(plan, goal));
  if (layout.programs->latest.size() == DirectPrograms::kMaxCount)
    layout.programs->latest.erase(layout.programs->latest.begin());
  layout.programs->latest.push_back({flags, program});
  return program;
}

}  // namespace

Tensor Borrow(TensorType type, void* address) {
  return {std::move(type), Buffer<void>(Buffer<void>(), address)};
}

absl::StatusOr<Tensor> Direct::Keep(const std::string& name, const Tensor& on_host) {
  Tensor kept;
  const auto job = [&](Checks /*checks*/) -> absl::Status {
    BR_ASSIGN_OR_RETURN(kept, Upload(name, on_host));
    return absl::OkStatus();
  };
  BR_RETURN_IF_ERROR(RunJob({}, Checks::kDeferred, job).status());
  return kept;
}

absl::StatusOr<DirectLayout> Direct::LayOut(const std::shared_ptr<const DirectRequest>& source,
                                            std::vector<TensorType> inputs) {
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (const absl::Status fits = CheckShape(inputs[i].shape); !fits.ok())
      return WithContext("tensor " + Quote(source->inputs.at(i)), fits);
    if (inputs[i].dtype == DType::kInt32) inputs[i].range = IndexRange::Unchecked();
  }
  const absl::MutexLock lock(layouts_mutex_);
  const auto found = std::ranges::find_if(recent_programs_, [&](const auto& programs) {
    return programs->source == source && Accepts(*programs, inputs);
  });
  if (found != recent_programs_.end()) {
    std::rotate(recent_programs_.begin(), found, found + 1);
    return DirectLayout{std::move(inputs), recent_programs_.front()};
  }
  BR_ASSIGN_OR_RETURN(const auto programs, PlanUnchecked(*device_, source, inputs));
  constexpr size_t kMaxRecentCount = 128;
  if (recent_programs_.size() == kMaxRecentCount) recent_programs_.pop_back();
  recent_programs_.push_front(programs);
  return DirectLayout{std::move(inputs), programs};
}

absl::StatusOr<std::unique_ptr<Pass>> Direct::Forward(const DirectLayout& layout,
                                                      const std::vector<Argument>& arguments,
                                                      const std::vector<bool>& wants_gradient,
                                                      const std::vector<void*>& outputs,
                                                      Checks checks) {
  const DirectRequest& source = layout.source();
  auto pass = std::make_unique<Pass>(Pass{layout.programs->source});

  const auto run_unchecked = [&](Checks applied) -> absl::Status {
    BR_RETURN_IF_ERROR(deferred_.TakeError());
    BR_ASSIGN_OR_RETURN(const TensorMap tensors, Admit(source, arguments, nullptr));
    BR_RETURN_IF_ERROR(QueueForward(layout, tensors, wants_gradient, outputs, false, *pass));
    std::vector<Subject> subjects;
    for (size_t i = 0; i < arguments.size() && applied == Checks::kDeferred; ++i) {
      const auto& [tensor, location] = arguments[i];
      if (location == Argument::Location::kDevice && tensor.type().dtype == DType::kFloat32)
        subjects.push_back({Subject::Kind::kInput, source.inputs[i], tensor});
    }
    deferred_.Queue(subjects, pass->execution.get());
    // A CPU has finished, and nobody has asked for errors to come later.
    const bool is_due = applied == Checks::kIndicesOnly && !device_->info().is_gpu;
    return is_due ? deferred_.TakeError() : absl::OkStatus();
  };
  const auto run_checked = [&](InputCheck::Policy policy) -> absl::Status {
    InputCheck check(*device_, tables_, std::ssize(arguments), policy);
    BR_ASSIGN_OR_RETURN(const TensorMap tensors, Admit(source, arguments, &check));
    check.Close();
    BR_RETURN_IF_ERROR(QueueForward(layout, tensors, wants_gradient, outputs, true, *pass));
    if (!check.Confirm()) return absl::AbortedError("speculative validation failed");
    BR_ASSIGN_OR_RETURN(pass->counts, pass->execution->ReadCounts());
    return absl::OkStatus();
  };

  bool is_speculative = false;
  absl::StatusOr<JobReport> report = RunJob(source.request.options(), checks, [&](Checks applied) {
    is_speculative = applied == Checks::kImmediate;
    return is_speculative ? run_checked(InputCheck::Policy::kSpeculative) : run_unchecked(applied);
  });
  if (is_speculative && !report.ok() && !absl::IsCancelled(report.status())) {
    report = RunJob(source.request.options(), checks,
                    [&](Checks) { return run_checked(InputCheck::Policy::kBeforeRunning); });
  }
  BR_ASSIGN_OR_RETURN(pass->report, std::move(report));
  return pass;
}

absl::Status Direct::QueueForward(const DirectLayout& layout, const TensorMap& tensors,
                                  const std::vector<bool>& wants_gradient,
                                  const std::vector<void*>& outputs, bool reads_counts,
                                  Pass& pass) {
  const DirectRequest& source = *pass.source;
  BR_ASSIGN_OR_RETURN(const auto plan, PlanFor(layout, tensors));
  DirectPrograms::Flags flags(wants_gradient.begin(), wants_gradient.end());
  for (const TensorType& type : layout.outputs()) flags.push_back(type.dtype == DType::kFloat32);
  BR_ASSIGN_OR_RETURN(const auto program, Compile(layout, plan, flags));

  ExecutionOptions options{.defers_backward = true, .reads_counts_early = reads_counts};
  for (size_t i = 0; i < outputs.size(); ++i) {
    // A stage's caller may change or free an output, so one that a step reads stays the engine's.
    const int id = program->outputs.at(i);
    if (!source.is_stage || !program->IsReadByAStep(id))
      AddDestination(id, plan->slots[id].type, outputs[i], options.destinations);
  }
  const bool is_timed = source.request.options().profile();
  if (is_timed) device_->StartClock();
  pass.execution.reset();  // An earlier try's memory is free for this one.
  pass.execution = std::make_unique<Execution>(*device_, program, tensors, std::move(options));
  Execution& run = *pass.execution;
  if (is_timed) device_->StopClock();
  BR_RETURN_IF_ERROR(device_->status());

  if (!source.is_stage) pass.inspector.emplace(*device_, std::ssize(outputs));
  for (size_t i = 0; i < outputs.size(); ++i) {
    const Tensor& result = run.outputs().at(plan->slots[program->outputs[i]].name);
    Deliver(result, outputs[i]);
    if (pass.inspector) pass.inspector->Queue(result, InspectionKind::kFingerprint);
  }
  run.outputs().clear();
  if (program->gradients.empty()) run.ForgetForward();
  return absl::OkStatus();
}

absl::StatusOr<v1::RenderResponse> Direct::Summarize(Pass& pass) {
  v1::RenderResponse summary;
  Describe(pass.report, device_->info(), pass.source->request.options(), *summary.mutable_report());
  const auto job = [&](Checks /*checks*/) -> absl::Status {
    if (!pass.counts) {
      device_->Synchronize();
      BR_RETURN_IF_ERROR(deferred_.TakeError());
      BR_ASSIGN_OR_RETURN(pass.counts, pass.execution->ReadCounts());
    }
    AddCounts(*pass.counts, *summary.mutable_report());
    if (!pass.inspector) return absl::OkStatus();
    const Program& program = pass.execution->program();
    for (const Inspection& found : pass.inspector->Finish()) {
      const Plan::Slot& slot = program.plan->slots[program.outputs.at(summary.outputs_size())];
      BR_RETURN_IF_ERROR(CheckOverflow("output", slot.name, slot.type, found));
      summary.add_outputs()->set_fingerprint(FormatFingerprint(found.fingerprint));
    }
    return absl::OkStatus();
  };
  BR_RETURN_IF_ERROR(RunJob({}, Checks::kImmediate, job).status());
  return summary;
}

absl::StatusOr<std::vector<bool>> Direct::Backward(const DirectLayout& layout,
                                                   const BackwardCall& call) {
  const DirectRequest& source = layout.source();
  std::vector<bool> written(source.inputs.size());
  const auto job = [&](Checks applied) -> absl::Status {
    absl::InlinedVector<Tensor, 4> upstream;
    for (size_t i = 0; i < call.upstream.size(); ++i) {
      if (call.upstream[i] != nullptr)
        upstream.push_back(Aligned(*device_, Borrow(layout.outputs().at(i), call.upstream[i])));
    }
    BR_ASSIGN_OR_RETURN(const TensorMap gradients, QueueBackward(layout, call, upstream));
    for (size_t i = 0; i < written.size(); ++i) {
      const auto found = gradients.find(source.inputs[i]);
      written[i] = found != gradients.end();
      if (written[i]) Deliver(found->second, call.gradients[i].value_or(nullptr));
    }
    return source.is_stage ? absl::OkStatus() : CheckGradients(layout, call, gradients, applied);
  };
  // A stage has nothing to wait for.
  const Checks checks = source.is_stage ? Checks::kIndicesOnly : call.checks;
  BR_RETURN_IF_ERROR(RunJob(source.request.options(), checks, job).status());
  if (call.forward != nullptr && call.forgets_forward) call.forward->ForgetForward();
  return written;
}

absl::StatusOr<TensorMap> Direct::QueueBackward(const DirectLayout& layout,
                                                const BackwardCall& call,
                                                std::span<const Tensor> upstream) {
  const DirectRequest& source = layout.source();
  TensorMap tensors;
  std::shared_ptr<const Plan> plan;
  if (call.forward != nullptr) {
    plan = call.forward->program().plan;
  } else {
    BR_ASSIGN_OR_RETURN(tensors, Admit(source, call.arguments, nullptr));
    BR_ASSIGN_OR_RETURN(plan, PlanFor(layout, tensors));
  }
  DirectPrograms::Flags flags;
  Destinations destinations;
  for (const std::optional<void*> address : call.gradients) {
    if (address)
      AddDestination(layout.programs->input_ids.at(flags.size()), layout.inputs[flags.size()],
                     *address, destinations);
    flags.push_back(address.has_value());
  }
  for (const void* address : call.upstream) flags.push_back(address != nullptr);
  BR_ASSIGN_OR_RETURN(const auto program, Compile(layout, plan, flags));
  if (program->gradients.empty()) return TensorMap();
  if (call.forward != nullptr)
    return call.forward->Backward(*program, upstream, std::move(destinations));
  return Execution(*device_, program, tensors, {.defers_backward = true})
      .Backward(*program, upstream, std::move(destinations));
}

absl::Status Direct::CheckGradients(const DirectLayout& layout, const BackwardCall& call,
                                    const TensorMap& gradients, Checks checks) {
  if (checks != Checks::kImmediate) {
    std::vector<Subject> subjects;
    for (const auto& [name, gradient] : gradients)
      subjects.push_back({Subject::Kind::kGradient, name, gradient});
    deferred_.Queue(subjects, nullptr);
    return absl::OkStatus();
  }
  std::vector<Delivery> deliveries;
  for (const auto& [name, gradient] : gradients) deliveries.push_back({name, gradient});
  absl::Status finite = CheckFinite(*device_, "the gradient of", deliveries);
  // Upstream gradients are large, so they are read again only to explain a failure.
  for (int i = 0; i < std::ssize(call.upstream) && !finite.ok(); ++i) {
    if (call.upstream[i] == nullptr) continue;
    BR_RETURN_IF_ERROR(InputCheck(*device_, tables_, 0, InputCheck::Policy::kBeforeRunning)
                           .Check("d_" + layout.source().request.outputs(i).name(),
                                  Borrow(layout.outputs()[i], call.upstream[i]))
                           .status());
  }
  return finite;
}

absl::Status Direct::TakeDeferredError() {
  if (!deferred_.has_error()) return absl::OkStatus();  // Without waiting for another thread's job.
  const absl::MutexLock lock(mutex_);
  return deferred_.TakeError();
}

absl::StatusOr<JobReport> Direct::RunJob(const v1::CallOptions& options, Checks checks,
                                         absl::FunctionRef<absl::Status(Checks)> job) {
  const absl::MutexLock lock(mutex_);
  BR_RETURN_IF_ERROR(fault_);
  if (checks == Checks::kImmediate && device_->IsCapturing()) checks = Checks::kDeferred;
  device_->BeginJob({.launch_shape = LaunchShape::FromSeed(options.schedule_seed()),
                     .time_kernels = options.profile(),
                     .check_wanted = check_wanted_,
                     .allocator = allocator_,
                     .avoids_waiting = checks != Checks::kImmediate});
  const absl::Status status = Attempt([&] { return job(checks); });
  absl::StatusOr<JobReport> report = options.profile() ? device_->EndJob() : device_->LeaveJob();
  if (absl::IsUnavailable(report.status())) fault_ = report.status();
  return report.ok() && !status.ok() ? status : report;
}

absl::StatusOr<Tensor> Direct::Upload(const std::string& name, const Tensor& on_host) {
  const std::string_view bytes(on_host.data<char>(), on_host.type().size());
  const absl::StatusOr<TensorType> type = CheckBytes(on_host.type().dtype, on_host.shape(), bytes);
  BR_RETURN_IF_ERROR(WithContext("tensor " + Quote(name), type.status()));
  return UploadTensor(*device_, *type, bytes);
}

absl::StatusOr<TensorMap> Direct::Admit(const DirectRequest& source,
                                        const std::vector<Argument>& arguments, InputCheck* check) {
  TensorMap tensors;
  for (size_t i = 0; i < arguments.size(); ++i) {
    const std::string& name = source.inputs.at(i);
    const auto& [given, location] = arguments[i];
    Tensor& tensor = tensors[name];
    if (location == Argument::Location::kHost) {
      BR_ASSIGN_OR_RETURN(tensor, Upload(name, given));
    } else if (location == Argument::Location::kChecked) {
      tensor = given;
    } else if (check != nullptr) {
      BR_ASSIGN_OR_RETURN(tensor, check->Check(name, given));
    } else {
      tensor = Aligned(*device_, given);
    }
  }
  return tensors;
}

absl::StatusOr<std::shared_ptr<const Plan>> Direct::PlanFor(const DirectLayout& layout,
                                                            const TensorMap& tensors) {
  const bool knows_a_range = std::ranges::any_of(tensors, [](const auto& named) {
    const TensorType& type = named.second.type();
    return type.dtype == DType::kInt32 && !type.range.is_unchecked;
  });
  if (!knows_a_range) return layout.programs->unchecked_plan;
  return plans_.Get(*device_, tensors, layout.source().request.graph().operators());
}

void Direct::Deliver(const Tensor& result, void* address) {
  if (address != nullptr && result.data<void>() != address && result.count() > 0)
    device_->Copy(address, result.data<void>(), result.type().size());
}

}  // namespace bitraster
