#include "embedded/pipe.h"

#include "server/handlers.h"

namespace bitraster {

template <typename Out, typename In>
class Pipe::Stream final : public MessageStream<Out, In> {
 public:
  explicit Stream(Pipe& pipe) : pipe_(pipe) {}

  bool Read(In* message) override {
    const absl::MutexLock lock(pipe_.mutex_, absl::Condition(&pipe_, &Pipe::HasRequest));
    if (pipe_.cancelled_ || pipe_.requests_.empty()) return false;
    const bool parsed = message->ParseFromString(pipe_.requests_.front());
    pipe_.requests_.pop_front();
    return parsed;
  }

  bool Write(const Out& message) override {
    std::string bytes = message.SerializeAsString();
    const absl::MutexLock lock(pipe_.mutex_);
    pipe_.replies_.push_back(std::move(bytes));
    return !pipe_.cancelled_;
  }

  void Cancel() override { pipe_.Cancel(); }

  // As a unary call.
  absl::Status Answer(absl::FunctionRef<absl::Status(const In&, Out&)> handler) {
    In request;
    Out response;
    if (!Read(&request)) return absl::InvalidArgumentError("the call has no request");
    BR_RETURN_IF_ERROR(handler(request, response));
    return Write(response) ? absl::OkStatus() : ClientGone();
  }

 private:
  Pipe& pipe_;
};

Pipe::Pipe(std::shared_ptr<Engine> engine, std::string method)
    : engine_(std::move(engine)), thread_([this, method = std::move(method)] {
        absl::Status status = Attempt([&] { return Serve(method); });
        const absl::MutexLock lock(mutex_);
        status_ = std::move(status);
      }) {}

Pipe::~Pipe() {
  Cancel();
  thread_.join();
}

void Pipe::Send(std::string message) {
  const absl::MutexLock lock(mutex_);
  requests_.push_back(std::move(message));
}

void Pipe::EndSending() {
  const absl::MutexLock lock(mutex_);
  ended_ = true;
}

void Pipe::Cancel() {
  cancelled_ = true;
  EndSending();
}

bool Pipe::IsReady(absl::Duration patience) {
  const absl::MutexLock lock(mutex_);
  return mutex_.AwaitWithTimeout(absl::Condition(this, &Pipe::HasNews), patience);
}

absl::StatusOr<std::optional<std::string>> Pipe::Receive() {
  const absl::MutexLock lock(mutex_, absl::Condition(this, &Pipe::HasNews));
  if (replies_.empty()) {
    BR_RETURN_IF_ERROR(status_.value_or(absl::OkStatus()));
    return std::nullopt;
  }
  std::optional<std::string> reply = std::move(replies_.front());
  replies_.pop_front();
  return reply;
}

absl::Status Pipe::Serve(const std::string& method) {
  Engine& engine = *engine_;
  const Call call{.check_wanted = [this] { return cancelled_ ? ClientGone() : absl::OkStatus(); }};
  const auto unary = [&](const auto& request, auto& response) -> absl::Status {
    BR_ASSIGN_OR_RETURN(const Engine::Place worker, Admit(engine, call, request));
    return ServeUnary(engine, call, *worker, request, response);
  };
  const auto streamed = [&](auto stream) { return ServeStream(engine, call, stream); };
  if (method == "Render") return Stream<v1::RenderResponse, v1::RenderRequest>(*this).Answer(unary);
  if (method == "Backward")
    return Stream<v1::BackwardResponse, v1::BackwardRequest>(*this).Answer(unary);
  if (method == "RenderStream")
    return streamed(Stream<v1::RenderStreamResponse, v1::RenderStreamRequest>(*this));
  if (method == "BackwardStream")
    return streamed(Stream<v1::BackwardStreamResponse, v1::BackwardStreamRequest>(*this));
  if (method == "Optimize") {
    Stream<v1::OptimizeResponse, v1::OptimizeRequest> stream(*this);
    return ServeFit(engine, call, stream);
  }
  if (method == "CheckDeterminism") {
    return Stream<v1::CheckDeterminismResponse, v1::CheckDeterminismRequest>(*this).Answer(
        [&](const auto& request, auto& response) {
          return ServeCheck(engine, call, request, response);
        });
  }
  if (method != "GetServerInfo")
    return absl::UnimplementedError("there is no method " + Quote(method));
  return Stream<v1::GetServerInfoResponse, v1::GetServerInfoRequest>(*this).Answer(
      [&](const auto& /*request*/, auto& response) {
        response = engine.Describe();
        return absl::OkStatus();
      });
}

}  // namespace bitraster
