#include "engine/fit_session.h"

#include <future>

#include "absl/cleanup/cleanup.h"
#include "core/optimize/fit.h"
#include "engine/chunks.h"
#include "engine/convert/known_fields.h"
#include "engine/convert/problem.h"
#include "engine/cutter.h"

namespace bitraster {
namespace {

// A fit holds the device for about this long before other calls get a turn.
constexpr double kTurnSeconds = 0.02;
constexpr int kMaxStepsPerTurn = 64;
constexpr absl::Duration kPauseForMemory = absl::Milliseconds(250);
constexpr absl::Duration kMaxWaitForMemory = absl::Minutes(1);

class FitSession {
 public:
  FitSession(Engine& engine, const Call& call, Worker& worker, MessageStream& stream)
      : engine_(engine), call_(call), worker_(worker), stream_(stream) {}

  FitSession(const FitSession&) = delete;
  FitSession& operator=(const FitSession&) = delete;

  ~FitSession() {
    stream_.StopReading();  // Or waiting for the thread that reads ahead would never end.
    worker_.fits().Remove(this);
  }

  absl::Status Serve(FitCommand start) {
    BR_RETURN_IF_ERROR(Start(FitCommand(std::move(start)).request));
    BR_RETURN_IF_ERROR(SendDone(absl::OkStatus()));
    while (AwaitCommand()) {
      BR_ASSIGN_OR_RETURN(const bool arrived, std::exchange(reading_ahead_, {}).get());
      if (!arrived) return absl::OkStatus();
      const FitCommand command = std::exchange(next_, {});
      if (command.request.has_start() || command.request.has_chunk()) return MisplacedCommand();
      reply_.Clear();
      absl::Status status = Execute(command.request);
      if (is_stream_broken_) return status;
      if (ReasonOf(status) == v1::ERROR_REASON_SHUTTING_DOWN) return HandOver();
      if (absl::IsUnavailable(status)) return status;
      BR_RETURN_IF_ERROR(SendDone(status));
    }
    return HandOver();
  }

 private:
  v1::Done& done() { return *reply_.mutable_done(); }
  int64_t step() const { return fit_->state().step; }

  Resources ResourcesOn(Device& device) { return cutter_->ResourcesFor(device, operators_); }

  // A client may think between commands for as long as it likes.
  void ReadAhead() {
    if (reading_ahead_.valid()) return;
    next_.claim = HostClaim(call_.host_account);
    reading_ahead_ = std::async(std::launch::async, [this] {
      absl::StatusOr<bool> arrived;
      const absl::Status status = Attempt([&] {
        arrived = stream_.Read(next_.request, next_.claim, absl::InfiniteDuration());
        return arrived.status();
      });
      has_stop_ = status.ok() && *arrived && next_.request.has_stop();
      return status.ok() ? arrived : status;
    });
  }

  // False, with the read still pending, if the server is draining.
  bool AwaitCommand() {
    ReadAhead();
    while (reading_ahead_.wait_for(std::chrono::milliseconds(50)) != std::future_status::ready) {
      if (engine_.draining()) return false;
    }
    has_stop_ = false;
    return true;
  }

  absl::Status Save() {
    // The tensors are downloaded, and then encoded.
    BR_RETURN_IF_ERROR(checkpoint_claim_.Resize(2 * fit_->state().changing_size(), call_));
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

  absl::Status SendDone(const absl::Status& status) {
    done().set_step(step());
    done().set_error_code(static_cast<uint32_t>(status.code()));
    done().set_error_message(status.message());
    done().set_error_reason(ReasonOf(status));
    done().mutable_learning_rates()->Assign(fit_->state().learning_rates.begin(),
                                            fit_->state().learning_rates.end());
    done().mutable_weights()->Assign(fit_->state().weights.begin(), fit_->state().weights.end());
    if (!status.ok()) {
      done().clear_outputs();
      fetched_.reset();
    }
    const absl::Cleanup release = [&] {
      fetched_.reset();
      checkpoint_claim_.Release();
    };
    std::vector<HostBytes> data = fetched_ ? fetched_->chunked() : std::vector<HostBytes>();
    const auto checkpoint = std::make_shared<std::string>(std::exchange(checkpoint_, {}));
    done().set_checkpoint_size(checkpoint->size());
    data.insert(data.begin(), {*checkpoint, checkpoint});
    return SendWithChunks(stream_, call_, reply_, data);
  }

  absl::Status Execute(const v1::OptimizeRequest& request) {
    BR_RETURN_IF_ERROR(CheckAllKnown(request));
    if (request.has_step()) BR_RETURN_IF_ERROR(GoTo(request.step()));
    switch (request.part_case()) {
      case v1::OptimizeRequest::kRun:
        return RunSteps(request.run());
      case v1::OptimizeRequest::kFetch:
        return Fetch(request.fetch());
      case v1::OptimizeRequest::kCheckpoint:
        return Save();
      case v1::OptimizeRequest::kAdjust: {
        const auto& rates = request.adjust().learning_rates();
        const auto& weights = request.adjust().weights();
        return ForbidRewind(
            fit_->Adjust({rates.begin(), rates.end()}, {weights.begin(), weights.end()}));
      }
      case v1::OptimizeRequest::kReplace: {
        BR_ASSIGN_OR_RETURN(const TensorMap tensors, Upload(request.replace().tensors()));
        return ForbidRewind(fit_->Replace(tensors));
      }
      case v1::OptimizeRequest::kResize:
        return ForbidRewind(Resize(request.resize()));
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
    cutter_ = std::make_unique<Cutter>(call_, worker_, options_, &engine_, call_.ranks);
    Placement placement = PlacementOf(problem);
    placement.ranks = call_.ranks;
    BR_ASSIGN_OR_RETURN(Inputs inputs,
                        engine_.Resolve(call_, worker_, problem.graph().tensors(), placement));
    operators_ = problem.graph().operators();
    // Its tensors, which may have grown, were once on a device. Each name takes a little more.
    const uint64_t max_checkpoint_size = std::max(worker_.info().memory_limit, 4 * inputs.size()) +
                                         4 * request.ByteSizeLong() + kChunkSize;
    if (start.checkpoint_size() > max_checkpoint_size) {
      return absl::InvalidArgumentError(
          "the checkpoint is mismatched: it is larger than the device's memory "
          "(--memory_limit_mb)");
    }
    BR_RETURN_IF_ERROR(Receive(inputs));
    PartialUpload checkpoint(static_cast<int64_t>(start.checkpoint_size()), call_, nullptr);
    BR_RETURN_IF_ERROR(
        ReceiveChunks<v1::OptimizeRequest>(stream_, call_, "the checkpoint", checkpoint));
    HostClaim decoded(call_.host_account);
    BR_RETURN_IF_ERROR(decoded.Resize(checkpoint.size(), call_));
    BR_RETURN_IF_ERROR(engine_.Check(inputs));

    // A fit that is refused is freed within its job, so no other job finds that memory taken.
    const auto create = [&](Device& device) -> absl::Status {
      fit_.reset();
      worker_.fits().Remove(this);
      const Resources resources = ResourcesOn(device);
      BR_ASSIGN_OR_RETURN(
          Fit fit, Fit::Create(device, ConvertProblem(problem), worker_.Upload(inputs), resources,
                               IdentifyProblem(problem)));
      if (checkpoint.size() > 0)
        BR_RETURN_IF_ERROR(fit.Restore(device, checkpoint.bytes(), resources));
      turn_size_ = fit.memory_estimate();
      BR_RETURN_IF_ERROR(worker_.fits().Add(this, FitFootprint::Of(fit.state(), turn_size_)));
      fit_ = std::make_unique<Fit>(std::move(fit));
      return absl::OkStatus();
    };
    return ForbidRewind(
        cutter_->RunJob([&] { return inputs.cached_size(); }, create, *done().mutable_report()));
  }

  absl::Status Resize(const v1::ResizeCommand& resize) {
    BR_ASSIGN_OR_RETURN(const TensorMap tensors, Upload(resize.tensors()));
    std::vector<RowSources> rows;
    for (const v1::RowSources& given : resize.rows())
      rows.push_back({given.tensor(), given.axis(), given.sources()});
    std::unique_ptr<Fit> resized;
    BR_RETURN_IF_ERROR(OnDevice(*cutter_, [&](Device& device) -> absl::Status {
      resized.reset();
      BR_ASSIGN_OR_RETURN(Fit made, fit_->Resized(device, tensors, rows, ResourcesOn(device)));
      resized = std::make_unique<Fit>(std::move(made));
      return absl::OkStatus();
    }));
    BR_RETURN_IF_ERROR(
        worker_.fits().Add(this, FitFootprint::Of(resized->state(), resized->memory_estimate())));
    *fit_ = std::move(*resized);
    turn_size_ = fit_->memory_estimate();
    steps_per_turn_ = 1;
    return absl::OkStatus();
  }

  // Rewinding replays steps, so it cannot cross any other change to the state. Passes `status` on.
  absl::Status ForbidRewind(absl::Status status) {
    if (status.ok()) earliest_state_ = fit_->state();
    return status;
  }

  absl::Status GoTo(uint64_t wanted) {
    if (wanted == static_cast<uint64_t>(step())) return absl::OkStatus();
    if (wanted < static_cast<uint64_t>(earliest_state_.step) ||
        wanted > static_cast<uint64_t>(step())) {
      return absl::FailedPreconditionError(
          absl::StrCat("the command is for step ", wanted, ", but the fit is at step ", step(),
                       " and can go back only to ", earliest_state_.step));
    }
    fit_->Rewind(earliest_state_);
    return Advance(wanted - earliest_state_.step, {}, /*report=*/false);
  }

  absl::Status RunSteps(const v1::RunCommand& run) {
    if (!run.upstream().empty() && run.steps() != 1)
      return absl::InvalidArgumentError("steps: must be 1 with upstream gradients");
    BR_ASSIGN_OR_RETURN(const TensorMap upstream, Upload(run.upstream()));
    earliest_state_ = fit_->state();
    if (run.steps() > 1) ReadAhead();
    absl::Status status = Advance(run.steps(), upstream, /*report=*/true);
    return upstream.empty() ? status : ForbidRewind(status);
  }

  absl::Status Advance(uint64_t steps, const TensorMap& upstream, bool report) {
    while (steps > 0 && !(report && has_stop_)) {
      if (report && engine_.draining()) return ShuttingDown();
      const auto count = static_cast<int>(std::min<uint64_t>(steps, steps_per_turn_));
      Fit::Progress progress;
      BR_RETURN_IF_ERROR(TakeTurn(count, upstream, progress));
      AddCounts(progress.counts, *done().mutable_report());
      const double seconds = done().report().device_seconds() / count;
      if (report && !progress.records.empty())
        BR_RETURN_IF_ERROR(SendProgress(progress.records, seconds));
      BR_RETURN_IF_ERROR(progress.status);
      steps -= count;
      steps_per_turn_ =
          static_cast<int>(Clamp<double>(kTurnSeconds / seconds, 1, kMaxStepsPerTurn));
    }
    return absl::OkStatus();
  }

  // If the job fails, the fit stays where it was.
  absl::Status TakeTurn(int count, const TensorMap& upstream, Fit::Progress& progress) {
    const FitState before = fit_->state();
    int64_t needed = 0;
    absl::Status status = OnDevice(*cutter_, [&](Device& device) {
      fit_->Rewind(before);
      worker_.MakeRoom(turn_size_);
      device.StartClock();
      progress = fit_->Advance(device, count, upstream, ResourcesOn(device));
      device.StopClock();
      needed = device.memory_needed();
      return absl::OkStatus();
    });
    if (!status.ok()) {
      fit_->Rewind(before);
      return status;
    }
    // A new plan has a new estimate, which is lower if it has more pieces.
    if (fit_->state().setup != before.setup) turn_size_ = fit_->memory_estimate();
    turn_size_ = std::max(turn_size_, needed);
    worker_.fits().Update(this, FitFootprint::Of(fit_->state(), turn_size_));
    return absl::OkStatus();
  }

  // A client that does not read these holds the run up, for as long as it likes.
  absl::Status SendProgress(const std::vector<StepRecord>& records, double seconds) {
    v1::OptimizeResponse message;
    for (const StepRecord& record : records) {
      v1::StepRecord& sent = *message.mutable_progress()->add_steps();
      sent.set_step(record.step);
      sent.set_loss(record.loss);
      sent.mutable_losses()->Assign(record.losses.begin(), record.losses.end());
      sent.set_fingerprint(FormatFingerprint(record.fingerprint));
      sent.set_seconds(seconds);
      sent.mutable_rows()->Assign(record.rows.begin(), record.rows.end());
    }
    absl::Status status = stream_.Write(message, absl::InfiniteDuration());
    is_stream_broken_ = !status.ok();
    return status;
  }

  absl::Status Fetch(const v1::FetchCommand& fetch) {
    const Repeated<v1::OutputRequest>& outputs = fetch.outputs();
    std::vector<std::string> computed;
    for (const v1::OutputRequest& output : outputs) {
      if (!fit_->state().tensors.contains(output.name())) computed.push_back(output.name());
    }
    Downloads& downloads = fetched_.emplace(call_, Downloads::Form::kInChunks);
    Cutter cutter(call_, worker_, options_, &engine_);
    const auto job = [&](Device& device) -> absl::Status {
      done().clear_outputs();
      downloads.Restart();
      Downloads::Sink sink(downloads, outputs, outputs);
      BR_ASSIGN_OR_RETURN(
          JobResults preview,
          fit_->Evaluate(device, computed, cutter.ResourcesFor(device, operators_), sink));
      const TensorMap inputs = fetch.batched() ? fit_->NextInputs(device) : fit_->state().tensors;
      for (const v1::OutputRequest& output : outputs) {
        const auto input = inputs.find(output.name());
        if (input == inputs.end()) continue;
        const Tensor& tensor = input->second;
        preview.outputs[output.name()] =
            tensor.host_rows() != nullptr ? tensor : Widen(device, tensor);
      }
      AddCounts(preview.counts, *done().mutable_report());
      return downloads
          .Deliver(device, /*are_gradients=*/false, outputs, preview.outputs,
                   *done().mutable_outputs())
          .status();
    };
    return downloads.Collect([&] { return OnDevice(cutter, job); });
  }

  absl::Status Receive(Inputs& inputs) {
    absl::Status status =
        ReceiveMissing<v1::OptimizeResponse, v1::OptimizeRequest>(stream_, call_, inputs);
    is_stream_broken_ = !status.ok();
    return status;
  }

  absl::StatusOr<TensorMap> Upload(const Repeated<v1::Tensor>& messages) {
    TensorMap tensors;
    if (messages.empty()) return tensors;
    BR_ASSIGN_OR_RETURN(Inputs inputs, engine_.Resolve(call_, worker_, messages, {}));
    BR_RETURN_IF_ERROR(Receive(inputs));
    BR_RETURN_IF_ERROR(engine_.Check(inputs));
    BR_RETURN_IF_ERROR(OnDevice([&](Device& /*device*/) {
      tensors.clear();
      tensors = worker_.Upload(inputs);
      return absl::OkStatus();
    }));
    return tensors;
  }

  // Calls that are waiting for their clients can hold the device's memory for a while, in tensors
  // that they found cached. A fit waits for them, up to the stall limit.
  absl::Status OnDevice(Cutter& cutter, Worker::Job job) {
    const int64_t held_size = FitFootprint::Of(fit_->state(), turn_size_).between_turns();
    const absl::Time deadline = absl::Now() + std::min(call_.stall_limit, kMaxWaitForMemory);
    while (true) {
      bool lacked_memory = false;
      const auto attempt = [&](Device& device) {
        done().mutable_report()->Clear();
        absl::Status status = job(device);
        lacked_memory = device.is_out_of_memory();
        return status;
      };
      absl::Status status =
          cutter.RunJob([&] { return held_size; }, attempt, *done().mutable_report());
      if (!IsBusy(status) || !lacked_memory || absl::Now() > deadline) return status;
      if (engine_.draining()) return ShuttingDown();
      absl::SleepFor(kPauseForMemory);
      BR_RETURN_IF_ERROR(call_.check_wanted());
    }
  }

  // For a job that runs no operators, and so involves no other device or rank.
  absl::Status OnDevice(Worker::Job job) {
    Cutter cutter(call_, worker_, options_, /*lender=*/nullptr);
    return OnDevice(cutter, job);
  }

  Engine& engine_;
  const Call& call_;
  Worker& worker_;
  MessageStream& stream_;
  v1::CallOptions options_;
  Repeated<v1::Operator> operators_;  // For planning again after a resize.
  std::unique_ptr<Cutter> cutter_;
  std::unique_ptr<Fit> fit_;
  FitState earliest_state_;  // The earliest state that a command may name.
  int steps_per_turn_ = 1;
  int64_t turn_size_ = 0;  // The most memory that a turn has needed, or else an estimate.

  v1::OptimizeResponse reply_;  // To the current command, with the data that follows it.
  std::optional<Downloads> fetched_;
  HostClaim checkpoint_claim_{call_.host_account};
  std::string checkpoint_;
  bool is_stream_broken_ = false;  // A transfer went wrong, so the next message could be anything.

  // Another thread waits for the next command, so that this one can see a stop or a shutdown.
  FitCommand next_;
  std::atomic<bool> has_stop_ = false;
  std::future<absl::StatusOr<bool>> reading_ahead_;
};

}  // namespace

absl::Status ServeFit(Engine& engine, const Call& call, Worker& worker, MessageStream& stream,
                      FitCommand start) {
  return FitSession(engine, call, worker, stream).Serve(std::move(start));
}

}  // namespace bitraster
