#include "embedded/pipe.h"

#include "core/base/status_macros.h"
#include "embedded/activity.h"
#include "engine/handlers.h"

namespace bitraster {

Pipe::Pipe(std::shared_ptr<Engine> engine, std::string method, std::shared_ptr<PythonRanks> ranks)
    : engine_(std::move(engine)),
      ranks_(std::move(ranks)),
      thread_([this, method = std::move(method)] {
        const Activity activity;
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

bool Pipe::IsReady(absl::Duration timeout) {
  const absl::MutexLock lock(mutex_);
  return mutex_.AwaitWithTimeout(absl::Condition(this, &Pipe::NeedsPython), timeout);
}

std::shared_ptr<RankRequest> Pipe::TakeRequest() {
  const absl::MutexLock lock(mutex_);
  return std::exchange(request_, nullptr);
}

absl::Status Pipe::Ask(const std::shared_ptr<RankRequest>& request) {
  {
    const absl::MutexLock lock(mutex_);
    request_ = request;
  }
  while (!request->answered.WaitForNotificationWithTimeout(kWantedInterval))
    BR_RETURN_IF_ERROR(cancelled_ ? ClientGone() : Activity::CheckNotExiting());
  return request->status;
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

absl::Status Pipe::Serve(const std::string& name) {
  const auto method = std::ranges::find(Methods(), name, &Method::name);
  if (method == Methods().end())
    return absl::UnimplementedError("there is no method " + Quote(name));
  Call call = engine_->NewCall("", method->priority(), [this] {
    return cancelled_ ? ClientGone() : Activity::CheckNotExiting();
  });
  call.ranks = ranks_.get();
  if (ranks_ != nullptr) ranks_->AskThrough([this](const auto& request) { return Ask(request); });
  const auto parse = [&](google::protobuf::Message& message, HostClaim& claim) -> absl::Status {
    BR_ASSIGN_OR_RETURN(const bool arrived, Read(message, claim, absl::InfiniteDuration()));
    return arrived ? absl::OkStatus() : ClientGone();
  };
  BR_ASSIGN_OR_RETURN(Method::Work work, method->admit(*engine_, call, parse));
  return work(*this);
}

absl::StatusOr<bool> Pipe::Read(google::protobuf::Message& message, HostClaim& /*claim*/,
                                absl::Duration /*limit*/) {
  const absl::MutexLock lock(mutex_);
  while (
      !mutex_.AwaitWithTimeout(absl::Condition(this, &Pipe::HasRequest), absl::Milliseconds(100)))
    BR_RETURN_IF_ERROR(Activity::CheckNotExiting());
  if (cancelled_ || requests_.empty()) return false;
  const bool parsed = message.ParseFromString(requests_.front());
  requests_.pop_front();
  if (!parsed) return absl::InvalidArgumentError("the request cannot be parsed");
  return true;
}

absl::Status Pipe::Write(const google::protobuf::Message& message, absl::Duration /*limit*/) {
  return Push(message.SerializeAsString());
}

absl::Status Pipe::WriteBytes(std::string_view head, const HostBytes& rest,
                              absl::Duration /*limit*/) {
  return Push(absl::StrCat(head, rest.view));
}

absl::Status Pipe::Reply(const google::protobuf::Message& response, HostClaim /*claim*/) {
  return Push(response.SerializeAsString());
}

absl::Status Pipe::Push(std::string reply) {
  const absl::MutexLock lock(mutex_);
  replies_.push_back(std::move(reply));
  return cancelled_ ? ClientGone() : Activity::CheckNotExiting();
}

}  // namespace bitraster
