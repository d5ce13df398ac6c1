// Tensors in pieces, over any stream whose messages have a `chunk`.

#ifndef ENGINE_CHUNKS_H_
#define ENGINE_CHUNKS_H_

#include <google/protobuf/io/coded_stream.h>

#include <string>
#include <vector>

#include "absl/time/clock.h"
#include "core/base/status_macros.h"
#include "core/pipeline/plan.h"
#include "engine/inputs.h"
#include "engine/message_stream.h"

namespace bitraster {

// Each message costs a client a wake-up or two, and gRPC's clients refuse 4 MiB by default.
inline constexpr size_t kChunkSize = 3 << 20;

// Reads chunks until `upload` is complete. `what` names it in errors. The client has its stall
// limit for each MiB, so sending a byte now and then does not keep a call alive.
template <typename In>
absl::Status ReceiveChunks(MessageStream& stream, const Call& call, std::string_view what,
                           PartialUpload& upload) {
  In message;
  HostClaim claim(call.host_account);
  absl::Duration waited;
  while (upload.missing_size() > 0) {
    const absl::Time start = absl::Now();
    const absl::StatusOr<bool> arrived = stream.Read(message, claim, call.stall_limit - waited);
    waited += absl::Now() - start;
    if (absl::IsDeadlineExceeded(arrived.status()))
      return Stalled(absl::StrCat("sending ", what), call.stall_limit);
    BR_RETURN_IF_ERROR(arrived.status());
    const size_t old_size = upload.bytes().size();
    if (!*arrived || message.chunk().empty() ||
        std::ssize(message.chunk()) > upload.missing_size()) {
      return absl::InvalidArgumentError(
          absl::StrCat(what, ": expected chunks of ", upload.size(),
                       " bytes in all, and they broke off or ran over after ", old_size));
    }
    BR_RETURN_IF_ERROR(upload.Append(message.chunk(), call));
    if (upload.bytes().size() >> 20 != old_size >> 20) waited = absl::ZeroDuration();
  }
  return absl::OkStatus();
}

// Tells the client which tensors are missing, and reads them.
template <typename Out, typename In>
absl::Status ReceiveMissing(MessageStream& stream, const Call& call, Inputs& inputs) {
  const std::vector<Inputs::Input*> missing = inputs.Missing();
  Out reply;
  auto& needed = *reply.mutable_needed();
  for (const Inputs::Input* input : missing) needed.add_names(input->message->name());
  BR_RETURN_IF_ERROR(stream.Write(reply, call.stall_limit));
  for (Inputs::Input* input : missing) {
    BR_RETURN_IF_ERROR(ReceiveChunks<In>(stream, call, "tensor " + Quote(input->message->name()),
                                         input->streamed));
  }
  return absl::OkStatus();
}

// Writes `head`, and then each of `data` in chunks.
template <typename Out>
absl::Status SendWithChunks(MessageStream& stream, const Call& call, const Out& head,
                            const std::vector<HostBytes>& data) {
  using google::protobuf::io::CodedOutputStream;
  BR_RETURN_IF_ERROR(stream.Write(head, call.stall_limit));
  for (const auto& [bytes, owner] : data) {
    for (size_t first = 0; first < bytes.size(); first += kChunkSize) {
      // A message that holds only a chunk is the field's tag, the chunk's length, and the chunk.
      constexpr uint32_t kLengthDelimited = 2;
      const std::string_view chunk = bytes.substr(first, kChunkSize);
      uint8_t prefix[10];
      uint8_t* end = CodedOutputStream::WriteTagToArray(
          Out::kChunkFieldNumber << 3 | kLengthDelimited, prefix);
      end = CodedOutputStream::WriteVarint32ToArray(chunk.size(), end);
      BR_RETURN_IF_ERROR(
          stream.WriteBytes(std::string(prefix, end), {chunk, owner}, call.stall_limit));
    }
  }
  return absl::OkStatus();
}

}  // namespace bitraster

#endif  // ENGINE_CHUNKS_H_
