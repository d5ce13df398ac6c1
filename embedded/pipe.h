// One call to the engine, on a thread of its own, with its messages as bytes.

#ifndef EMBEDDED_PIPE_H_
#define EMBEDDED_PIPE_H_

#include <deque>
#include <thread>

#include "embedded/python_ranks.h"
#include "engine/engine.h"
#include "engine/message_stream.h"

namespace bitraster {

// Thread-safe.
class Pipe final : private MessageStream {
 public:
  // `method` is one of the service's. `ranks` is null, except in a distributed fit.
  Pipe(std::shared_ptr<Engine> engine, std::string method, std::shared_ptr<PythonRanks> ranks);
  ~Pipe() override;

  void Send(std::string message);
  void EndSending();
  void Cancel();

  // Whether the next Receive will not wait, or a request has been posted. It waits up to `timeout`.
  bool IsReady(absl::Duration timeout);
  // What the fit needs of Python, if anything. The fit waits until it is answered.
  std::shared_ptr<RankRequest> TakeRequest();
  const std::shared_ptr<Engine>& engine() const { return engine_; }
  // The next message, or none if the call has ended well.
  absl::StatusOr<std::optional<std::string>> Receive();

 private:
  // The engine's end. Its client is this process, so no wait has a limit and no memory is claimed.
  absl::StatusOr<bool> Read(google::protobuf::Message& message, HostClaim& claim,
                            absl::Duration limit) override;
  void StopReading() override { EndSending(); }
  absl::Status Write(const google::protobuf::Message& message, absl::Duration limit) override;
  absl::Status WriteBytes(std::string_view head, const HostBytes& rest,
                          absl::Duration limit) override;
  absl::Status Reply(const google::protobuf::Message& response, HostClaim claim) override;

  absl::Status Serve(const std::string& name);
  absl::Status Push(std::string reply);
  absl::Status Ask(const std::shared_ptr<RankRequest>& request);
  bool HasNews() const ABSL_SHARED_LOCKS_REQUIRED(mutex_) { return !replies_.empty() || status_; }
  bool NeedsPython() const ABSL_SHARED_LOCKS_REQUIRED(mutex_) { return HasNews() || request_; }
  bool HasRequest() const ABSL_SHARED_LOCKS_REQUIRED(mutex_) {
    return !requests_.empty() || ended_;
  }

  const std::shared_ptr<Engine> engine_;
  const std::shared_ptr<PythonRanks> ranks_;
  std::atomic<bool> cancelled_ = false;
  absl::Mutex mutex_;
  std::deque<std::string> requests_ ABSL_GUARDED_BY(mutex_);
  std::deque<std::string> replies_ ABSL_GUARDED_BY(mutex_);
  std::shared_ptr<RankRequest> request_ ABSL_GUARDED_BY(mutex_);
  bool ended_ ABSL_GUARDED_BY(mutex_) = false;
  std::optional<absl::Status> status_ ABSL_GUARDED_BY(mutex_);
  std::thread thread_;
};

}  // namespace bitraster

#endif  // EMBEDDED_PIPE_H_
