#include "server/fit_session.h"

#include <future>

#include "core/optimize/fit.h"
#include "server/chunks.h"
#include "server/operators.h"
#include "server/problem.h"

namespace bitraster {
namespace {

// A fit holds the device for about this long before other calls get a turn.
constexpr double kTurnSeconds = 0.02;
constexpr int kMaxStepsPerTurn = 64;

class FitSession {
 public:
  FitSession(Engine& engine, const Call& call, FitStream& stream)
      : engine_(engine), call_(call), stream_(stream) {}

  FitSession(const FitSession&) = delete;
  FitSession& operator=(const FitSession&) = delete;

  ~FitSession() {
    if (reading_ahead_.valid()) stream_.Cancel();  // Or waiting for that read would never end.
  }

  absl::Status Serve() {
    for (v1::OptimizeRequest request; ReadCommand(request);) {
      if (request.has_start() == (fit_ != nullptr) || request.has_chunk()) {
        return absl::InvalidArgumentError(
            "expected a command, with start as the first and only then");
      }
      reply_.Clear();
      absl::Status status = Execute(request);
      if (!fit_ || out_of_step_) return status;
      if (absl::IsUnavailable(status)) return engine_.draining() ? HandOver() : status;
      BR_RETURN_IF_ERROR(SendDone(status));
    }
    return fit_ && reading_ahead_.valid() ? HandOver() : absl::OkStatus();
  }

 private:
  v1::Done& done() { return *reply_.mutable_done(); }
  int64_t step() const { return fit_->state().step; }

  void ReadAhead() {
    if (reading_ahead_.valid()) return;
    reading_ahead_ = std::async(std::launch::async, [this] { return stream_.Read(&next_); });
  }

  // False at the end of the stream, or with the read still pending if the server is draining.
  bool ReadCommand(v1::OptimizeRequest& request) {
    ReadAhead();
    while (reading_ahead_.wait_for(std::chrono::milliseconds(50)) != std::future_status::ready) {
      if (engine_.draining()) return false;
    }
    const bool arrived = std::exchange(reading_ahead_, {}).get();
    request = std::move(next_);
    return arrived;
  }

  absl::Status Save() {
    absl::Status status = OnDevice([&](Device& device) {
      checkpoint_ = fit_->Save(device);
      return absl::OkStatus();
    });
    if (!status.ok()) checkpoint_.clear();
    return status;
  }

  // Gives the client a last checkpoint, and time to read it before the stream ends.
  absl::Status HandOver() {
    reply_.Clear();
    BR_RETURN_IF_ERROR(Save());
    BR_RETURN_IF_ERROR(SendDone(ShuttingDown()));
    if (reading_ahead_.valid()) std::exchange(reading_ahead_, {}).wait();
    return ShuttingDown();
  }

  bool StopArrived() const {
    return reading_ahead_.valid() &&
           reading_ahead_.wait_for(std::chrono::seconds(0)) == std::future_status::ready &&
           next_.has_stop();
  }

  absl::Status SendDone(const absl::Status& status) {
    done().set_step(step());
    done().set_error_code(static_cast<uint32_t>(status.code()));
    done().set_error_message(status.message());
    done().mutable_learning_rates()->Assign(fit_->state().learning_rates.begin(),
                                            fit_->state().learning_rates.end());
    done().mutable_weights()->Assign(fit_->state().weights.begin(), fit_->state().weights.end());
    DetachedData data = std::exchange(fetched_, {});
    if (!status.ok()) {
      done().clear_outputs();
      data.clear();
    }
    const auto checkpoint = std::make_shared<std::string>(std::exchange(checkpoint_, {}));
    done().set_checkpoint_size(checkpoint->size());
    data.insert(data.begin(), {*checkpoint, checkpoint});
    return SendWithChunks(stream_, reply_, data);
  }

  absl::Status Execute(const v1::OptimizeRequest& request) {
    if (request.has_start()) return Start(request);
    BR_RETURN_IF_ERROR(CheckAllKnown(request));
    if (request.has_step()) BR_RETURN_IF_ERROR(GoTo(request.step()));
    switch (request.part_case()) {
      case v1::OptimizeRequest::kRun:
        return RunSteps(request.run());
      case v1::OptimizeRequest::kFetch:
        return Fetch(request.fetch().outputs());
      case v1::OptimizeRequest::kCheckpoint:
        return Save();
      case v1::OptimizeRequest::kAdjust: {
        const auto& rates = request.adjust().learning_rates();
        const auto& weights = request.adjust().weights();
        return Changed(
            fit_->Adjust({rates.begin(), rates.end()}, {weights.begin(), weights.end()}));
      }
      case v1::OptimizeRequest::kReplace: {
        BR_ASSIGN_OR_RETURN(const TensorMap tensors, Upload(request.replace().tensors()));
        return Changed(fit_->Replace(tensors));
      }
      case v1::OptimizeRequest::kStop:
        return absl::OkStatus();
      default:
        return absl::InvalidArgumentError("the message holds no command");
    }
  }

  absl::Status Start(const v1::OptimizeRequest& request) {
    const v1::StartCommand& start = request.start();
    const v1::Problem& problem = start.problem();
    options_ = start.options();
    BR_ASSIGN_OR_RETURN(worker_,
                        engine_.Admit(call_, request, options_, problem.graph().tensors()));
    BR_ASSIGN_OR_RETURN(Inputs inputs, engine_.Resolve(call_, *worker_, problem.graph().tensors()));
    // A value and two moments for each input, and a little for each name.
    const uint64_t max_checkpoint_size = 4 * (inputs.size() + request.ByteSizeLong()) + kChunkSize;
    if (start.checkpoint_size() > max_checkpoint_size) {
      return absl::InvalidArgumentError(
          "the checkpoint is mismatched: it is larger than any of this problem");
    }
    BR_RETURN_IF_ERROR(ReceiveMissing(stream_, inputs));
    std::string checkpoint;
    BR_RETURN_IF_ERROR(
        ReceiveChunks(stream_, "the checkpoint", start.checkpoint_size(), checkpoint));
    BR_RETURN_IF_ERROR(inputs.Check());
    BR_ASSIGN_OR_RETURN(std::vector<ListedOperator> operators,
                        ConvertOperators(problem.graph().operators()));
    Fit fit;
    BR_RETURN_IF_ERROR(OnDevice([&](Device& device) -> absl::Status {
      BR_ASSIGN_OR_RETURN(fit, Fit::Create(device, ConvertProblem(problem), worker_->Upload(inputs),
                                           std::move(operators), IdentifyProblem(problem)));
      return checkpoint.empty() ? absl::OkStatus() : fit.Restore(device, checkpoint);
    }));
    fit_ = std::make_unique<Fit>(std::move(fit));
    return Changed(absl::OkStatus());
  }

  // After anything that steps alone would not repeat, there is no going back.
  absl::Status Changed(absl::Status status) {
    if (status.ok()) anchor_ = fit_->state();
    return status;
  }

  absl::Status GoTo(uint64_t wanted) {
    if (wanted == static_cast<uint64_t>(step())) return absl::OkStatus();
    if (wanted < static_cast<uint64_t>(anchor_.step) || wanted > static_cast<uint64_t>(step())) {
      return absl::FailedPreconditionError(absl::StrCat("the command is for step ", wanted,
                                                        ", but the fit is at step ", step(),
                                                        " and can go back only to ", anchor_.step));
    }
    fit_->Rewind(anchor_);
    return Advance(wanted - anchor_.step, {}, /*report=*/false);
  }

  absl::Status RunSteps(const v1::RunCommand& run) {
    if (!run.upstream().empty() && run.steps() != 1)
      return absl::InvalidArgumentError("steps: must be 1 with upstream gradients");
    BR_ASSIGN_OR_RETURN(const TensorMap upstream, Upload(run.upstream()));
    anchor_ = fit_->state();
    if (run.steps() > 1) ReadAhead();
    absl::Status status = Advance(run.steps(), upstream, /*report=*/true);
    return upstream.empty() ? status : Changed(status);
  }

  absl::Status Advance(uint64_t steps, const TensorMap& upstream, bool report) {
    while (steps > 0 && !(report && StopArrived())) {
      if (report && engine_.draining()) return ShuttingDown();
      const auto count = static_cast<int>(std::min<uint64_t>(steps, steps_per_turn_));
      Fit::Progress progress;
      const absl::Status status = OnDevice([&](Device& device) {
        worker_->MakeRoom(fit_->memory_estimate());
        device.StartClock();
        progress = fit_->Advance(device, count, upstream);
        device.StopClock();
        return absl::OkStatus();
      });
      AddCounts(progress.counts, *done().mutable_report());
      const double seconds = done().report().device_seconds() / count;
      if (report && !progress.records.empty() && !SendProgress(progress.records, seconds))
        return ClientGone();
      BR_RETURN_IF_ERROR(status);
      BR_RETURN_IF_ERROR(progress.status);
      steps -= count;
      steps_per_turn_ =
          static_cast<int>(Clamp<double>(kTurnSeconds / seconds, 1, kMaxStepsPerTurn));
    }
    return absl::OkStatus();
  }

  bool SendProgress(const std::vector<StepRecord>& records, double seconds) {
    v1::OptimizeResponse message;
    for (const StepRecord& record : records) {
      v1::StepRecord& sent = *message.mutable_progress()->add_steps();
      sent.set_step(record.step);
      sent.set_loss(record.loss);
      sent.mutable_losses()->Assign(record.losses.begin(), record.losses.end());
      sent.set_fingerprint(FormatFingerprint(record.fingerprint));
      sent.set_seconds(seconds);
    }
    return stream_.Write(message);
  }

  absl::Status Fetch(const Repeated<v1::OutputRequest>& outputs) {
    std::vector<std::string> computed;
    for (const v1::OutputRequest& output : outputs) {
      if (!fit_->state().tensors.contains(output.name())) computed.push_back(output.name());
    }
    return OnDevice([&](Device& device) -> absl::Status {
      BR_ASSIGN_OR_RETURN(Fit::Preview preview, fit_->Evaluate(device, computed));
      preview.outputs.insert(fit_->state().tensors.begin(), fit_->state().tensors.end());
      AddCounts(preview.counts, *done().mutable_report());
      return Deliver(device, "output", outputs, preview.outputs, *done().mutable_outputs(),
                     &fetched_)
          .status();
    });
  }

  absl::StatusOr<TensorMap> Upload(const Repeated<v1::Tensor>& messages) {
    TensorMap tensors;
    if (messages.empty()) return tensors;
    BR_ASSIGN_OR_RETURN(Inputs inputs, engine_.Resolve(call_, *worker_, messages));
    if (absl::Status received = ReceiveMissing(stream_, inputs); !received.ok()) {
      out_of_step_ = true;
      return received;
    }
    BR_RETURN_IF_ERROR(inputs.Check());
    BR_RETURN_IF_ERROR(OnDevice([&](Device& /*device*/) {
      tensors = worker_->Upload(inputs);
      return absl::OkStatus();
    }));
    return tensors;
  }

  absl::Status OnDevice(absl::FunctionRef<absl::Status(Device&)> job) {
    done().clear_report();
    return worker_->RunJob(call_, options_, *done().mutable_report(), job);
  }

  Engine& engine_;
  const Call& call_;
  FitStream& stream_;
  Engine::Place worker_;
  v1::CallOptions options_;
  std::unique_ptr<Fit> fit_;
  FitState anchor_;  // The earliest state that a command may name.
  int steps_per_turn_ = 1;

  v1::OptimizeResponse reply_;  // To the current command, with the checkpoint that follows it.
  DetachedData fetched_;
  std::string checkpoint_;
  bool out_of_step_ = false;  // Chunks went wrong, so the next message could be anything.

  // Another thread waits for the next command, so that this one can see a stop or a shutdown.
  v1::OptimizeRequest next_;
  std::future<bool> reading_ahead_;
};

}  // namespace

absl::Status ServeFit(Engine& engine, const Call& call, FitStream& stream) {
  Call fit = call;
  fit.priority = Call::Priority::kFit;
  return FitSession(engine, fit, stream).Serve();
}

}  // namespace bitraster
