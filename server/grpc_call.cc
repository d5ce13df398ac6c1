#include "server/grpc_call.h"

#include <grpcpp/impl/proto_utils.h>

#include "core/base/status_macros.h"
#include "server/parsing.h"

namespace bitraster {

using google::protobuf::Message;

GrpcCall::GrpcCall(Service& service, const Method& method, grpc::CallbackServerContext& context)
    : service_(service), method_(method), context_(context) {
  absl::StatusOr<std::string> identity = service.access_.Identify(context);
  absl::Status status = identity.status();
  if (status.ok() && method.kind != Method::Kind::kInstant)
    status = service.engine_.CheckRoom(method.priority());
  if (!status.ok()) {
    End(status);
    return;
  }
  call_ = service.engine_.NewCall(*std::move(identity), method.priority(),
                                  [this] { return CheckWanted(); });
  StartRead(&incoming_);  // gRPC holds it back until this returns.
  service.idle_calls_.Add(*this, FirstMessageLimit());
}

absl::Status GrpcCall::CheckWanted() const {
  if (std::chrono::system_clock::now() > context_.deadline())
    return absl::DeadlineExceededError("the deadline passed");
  return context_.IsCancelled() ? absl::CancelledError("the call was cancelled") : absl::OkStatus();
}

absl::Duration GrpcCall::FirstMessageLimit() const {
  return LimitForMessage(call_.stall_limit, method_.streams() ? 0 : kMaxMessageSize);
}

void GrpcCall::OnReadDone(bool ok) {
  if (has_first_message_) {
    const absl::MutexLock lock(mutex_);
    read_ = ok ? Transfer::kDone : Transfer::kFailed;
    return;
  }
  if (!service_.idle_calls_.Remove(*this)) return;
  has_first_message_ = true;
  if (!ok) {
    const absl::Status wanted = CheckWanted();
    return End(wanted.ok() ? method_.EmptyCallStatus() : wanted);
  }
  if (const absl::Status status = Attempt([&] { return Admit(); }); !status.ok()) End(status);
}

absl::Status GrpcCall::Admit() {
  const auto parse = [&](Message& message, HostClaim& claim) {
    return ParseMessage(incoming_, message, claim, nullptr);
  };
  BR_ASSIGN_OR_RETURN(Method::Work work, method_.admit(service_.engine_, call_, parse));
  auto run = [this, work = std::move(work)]() mutable {
    const absl::Status status = Attempt([&] { return work(*this); });
    work = nullptr;  // Its lease ends before its client learns that it has ended.
    End(absl::IsCancelled(status) && ReasonOf(status) == v1::ERROR_REASON_SHUTTING_DOWN
            ? ShuttingDown()
            : status);
  };
  // Waking another thread adds a fifth to a short call. gRPC can spare one of its own, so a unary
  // call that has the server to itself stays on this one.
  if (method_.kind == Method::Kind::kInstant ||
      (method_.kind == Method::Kind::kUnary && service_.engine_.open_call_count() == 1)) {
    run();
  } else {
    service_.threads_.Run(std::move(run));
  }
  return absl::OkStatus();
}

void GrpcCall::End(const absl::Status& status) {
  service_.engine_.metrics().RecordCall(method_.name, status.code(),
                                        absl::ToDoubleSeconds(absl::Now() - start_));
  if (!status.ok()) return Finish(service_.log_.Report(method_.name, context_, status));
  if (method_.streams()) return Finish(grpc::Status::OK);
  service_.idle_calls_.Add(
      *this, LimitForMessage(call_.stall_limit, static_cast<int64_t>(outgoing_.Length())));
  StartWriteAndFinish(&outgoing_, {}, grpc::Status::OK);
}

void GrpcCall::Expire(Cause cause) {
  // A status would wait behind the response that the client is not reading.
  if (has_first_message_) return context_.TryCancel();
  End(cause == Cause::kDeadline
          ? Stalled("sending its first message", FirstMessageLimit())
          : Busy(absl::StrCat("it is at its limit of ", IdleCalls::kMaxCount,
                              " calls that wait for their clients, and this was the oldest")));
}

void GrpcCall::OnWriteDone(bool ok) {
  const absl::MutexLock lock(mutex_);
  write_ = ok ? Transfer::kDone : Transfer::kFailed;
}

void GrpcCall::OnDone() {
  if (call_.host_account != nullptr) service_.idle_calls_.Remove(*this);  // If it was not refused.
  delete this;
}

absl::StatusOr<bool> GrpcCall::Read(Message& message, HostClaim& claim, absl::Duration limit) {
  {
    const absl::MutexLock lock(mutex_);
    if (has_stopped_reading_ || read_ != Transfer::kDone) return false;
    read_ = Transfer::kPending;
  }
  StartRead(&incoming_);
  {
    const absl::MutexLock lock(mutex_);
    const auto has_ended = [this]() ABSL_SHARED_LOCKS_REQUIRED(mutex_) {
      return read_ != Transfer::kPending || has_stopped_reading_;
    };
    if (!mutex_.AwaitWithTimeout(absl::Condition(&has_ended), limit))
      return Stalled("sending", limit);
    if (read_ != Transfer::kDone) return false;
  }
  BR_RETURN_IF_ERROR(ParseMessage(incoming_, message, claim, &call_));
  return true;
}

void GrpcCall::StopReading() {
  const absl::MutexLock lock(mutex_);
  has_stopped_reading_ = true;
}

absl::Status GrpcCall::Serialize(const Message& message) {
  bool owns_buffer = false;
  outgoing_.Clear();
  const grpc::Status status =
      grpc::SerializationTraits<Message>::Serialize(message, &outgoing_, &owns_buffer);
  return status.ok() ? absl::OkStatus()
                     : absl::ResourceExhaustedError("the response exceeds the limit of 2 GiB");
}

absl::Status GrpcCall::Write(const Message& message, absl::Duration limit) {
  BR_RETURN_IF_ERROR(Serialize(message));
  return SendOutgoing(limit);
}

absl::Status GrpcCall::WriteBytes(std::string_view head, const HostBytes& rest,
                                  absl::Duration limit) {
  using Owner = std::shared_ptr<const void>;
  const grpc::Slice slices[] = {
      {head.data(), head.size()},
      {const_cast<char*>(rest.view.data()), rest.view.size(),
       [](void* owner) { delete static_cast<Owner*>(owner); }, new Owner(rest.owner)}};
  outgoing_ = grpc::ByteBuffer(slices, std::size(slices));
  return SendOutgoing(limit);
}

absl::Status GrpcCall::SendOutgoing(absl::Duration limit) {
  {
    const absl::MutexLock lock(mutex_);
    if (write_ == Transfer::kFailed) return ClientGone();
    write_ = Transfer::kPending;
  }
  StartWrite(&outgoing_);
  const auto has_ended = [this]() ABSL_SHARED_LOCKS_REQUIRED(mutex_) {
    return write_ != Transfer::kPending;
  };
  const bool is_in_time = mutex_.LockWhenWithTimeout(absl::Condition(&has_ended), limit);
  mutex_.unlock();
  if (!is_in_time) context_.TryCancel();  // Nothing else ends a write.
  const absl::MutexLock lock(mutex_, absl::Condition(&has_ended));
  outgoing_.Clear();
  if (!is_in_time) return Stalled("reading", limit);
  return write_ == Transfer::kDone ? absl::OkStatus() : ClientGone();
}

absl::Status GrpcCall::Reply(const Message& response, HostClaim claim) {
  BR_RETURN_IF_ERROR(Serialize(response));
  reply_claim_ = std::move(claim);
  return reply_claim_.Resize(static_cast<int64_t>(outgoing_.Length()), call_);
}

}  // namespace bitraster
