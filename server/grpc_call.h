// One gRPC call, from its headers to its status.
//
// It has no thread until its first message has been admitted. Its work then runs on a thread that
// may block, where the MessageStream methods wait for gRPC's callbacks.

#ifndef SERVER_GRPC_CALL_H_
#define SERVER_GRPC_CALL_H_

#include <grpcpp/support/server_callback.h>

#include "engine/handlers.h"
#include "server/service.h"

namespace bitraster {

// It deletes itself once gRPC is done with it.
class GrpcCall final : public grpc::ServerBidiReactor<grpc::ByteBuffer, grpc::ByteBuffer>,
                       private MessageStream,
                       private IdleCalls::Entry {
 public:
  GrpcCall(Service& service, const Method& method, grpc::CallbackServerContext& context);

 private:
  enum class Transfer : uint8_t { kPending, kDone, kFailed };

  void OnReadDone(bool ok) override;
  void OnWriteDone(bool ok) override;
  void OnDone() override;
  void Expire(Cause cause) override;

  absl::StatusOr<bool> Read(google::protobuf::Message& message, HostClaim& claim,
                            absl::Duration limit) override;
  void StopReading() override;
  absl::Status Write(const google::protobuf::Message& message, absl::Duration limit) override;
  absl::Status WriteBytes(std::string_view head, const HostBytes& rest,
                          absl::Duration limit) override;
  absl::Status Reply(const google::protobuf::Message& response, HostClaim claim) override;

  absl::Status CheckWanted() const;
  absl::Duration FirstMessageLimit() const;
  absl::Status Admit();
  absl::Status Serialize(const google::protobuf::Message& message);
  absl::Status SendOutgoing(absl::Duration limit);
  // The last thing that a call does: it may be deleted before this returns.
  void End(const absl::Status& status);

  Service& service_;
  const Method& method_;
  grpc::CallbackServerContext& context_;
  const absl::Time start_ = absl::Now();
  Call call_;
  bool has_first_message_ = false;
  grpc::ByteBuffer incoming_;
  grpc::ByteBuffer outgoing_;
  HostClaim reply_claim_;

  absl::Mutex mutex_;
  Transfer read_ ABSL_GUARDED_BY(mutex_) = Transfer::kDone;
  Transfer write_ ABSL_GUARDED_BY(mutex_) = Transfer::kDone;
  bool has_stopped_reading_ ABSL_GUARDED_BY(mutex_) = false;
};

}  // namespace bitraster

#endif  // SERVER_GRPC_CALL_H_
