// Tensors in pieces, over any stream whose messages have a `chunk`.

#ifndef SERVER_CHUNKS_H_
#define SERVER_CHUNKS_H_

#include <string>
#include <vector>

#include "core/device/status_macros.h"
#include "core/pipeline/plan.h"
#include "server/tensors.h"

namespace bitraster {

// The server's end of a call that streams both ways. One thread may read while another writes.
template <typename Out, typename In>
class MessageStream {
 public:
  virtual ~MessageStream() = default;

  // Each is false once the stream has ended.
  virtual bool Read(In* message) = 0;
  virtual bool Write(const Out& message) = 0;
  // Ends it, and any read that is waiting.
  virtual void Cancel() = 0;
};

// Each message costs a client a wake-up or two, and gRPC's clients refuse 4 MiB by default.
inline constexpr size_t kChunkSize = 3 << 20;

inline absl::Status ClientGone() { return absl::CancelledError("the client closed the stream"); }

// Reads chunks until `bytes` has `size` of them. `what` names them in errors.
template <typename Out, typename In>
absl::Status ReceiveChunks(MessageStream<Out, In>& stream, std::string_view what, size_t size,
                           std::string& bytes) {
  bytes.clear();
  bytes.reserve(size);
  for (In message; bytes.size() < size; bytes += message.chunk()) {
    if (!stream.Read(&message) || message.chunk().empty() ||
        message.chunk().size() > size - bytes.size()) {
      return absl::InvalidArgumentError(
          absl::StrCat(what, ": expected chunks of ", size,
                       " bytes in all, and they broke off or ran over after ", bytes.size()));
    }
  }
  return absl::OkStatus();
}

// Tells the client which tensors are missing, and reads them.
template <typename Out, typename In>
absl::Status ReceiveMissing(MessageStream<Out, In>& stream, Inputs& inputs) {
  const std::vector<Inputs::Input*> missing = inputs.Missing();
  Out reply;
  auto& needed = *reply.mutable_needed();
  for (const Inputs::Input* input : missing) needed.add_names(input->message->name());
  if (!stream.Write(reply)) return ClientGone();
  for (Inputs::Input* input : missing) {
    BR_RETURN_IF_ERROR(ReceiveChunks(stream, "tensor " + Quote(input->message->name()),
                                     input->type.size(), input->streamed));
  }
  return absl::OkStatus();
}

template <typename Out, typename In>
absl::Status SendWithChunks(MessageStream<Out, In>& stream, const Out& head,
                            const DetachedData& data) {
  if (!stream.Write(head)) return ClientGone();
  Out message;
  for (const auto& [bytes, owner] : data) {
    for (size_t first = 0; first < bytes.size(); first += kChunkSize) {
      message.set_chunk(bytes.substr(first, kChunkSize));
      if (!stream.Write(message)) return ClientGone();
    }
  }
  return absl::OkStatus();
}

}  // namespace bitraster

#endif  // SERVER_CHUNKS_H_
