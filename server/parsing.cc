#include "server/parsing.h"

#include <google/protobuf/io/coded_stream.h>
#include <google/protobuf/io/gzip_stream.h>
#include <grpcpp/support/proto_buffer_reader.h>

#include "absl/cleanup/cleanup.h"
#include "core/base/status_macros.h"
#include "engine/message_stream.h"

// ByteBuffer has no accessor for this, but names this class as its friend.
class grpc::internal::GrpcByteBufferPeer {
 public:
  static bool IsCompressed(ByteBuffer& bytes) {
    return bytes.c_buffer()->data.raw.compression != GRPC_COMPRESS_NONE;
  }
};

namespace bitraster {
namespace {

using google::protobuf::Descriptor;
using google::protobuf::FieldDescriptor;
using google::protobuf::io::CodedInputStream;
using google::protobuf::io::ZeroCopyInputStream;

// Two bytes on the wire can become a whole message in memory. These bound what each field takes.
constexpr int64_t kSizePerField = 32;
constexpr int64_t kSizePerMessage = 256;
constexpr int64_t kSizePerPackedByte = 16;  // One byte becomes an int64 in a list that doubles.

// A bound on the memory that parsing the rest of `wire` takes, up to any point where it is damaged.
// Our messages do not contain themselves, so the recursion is shallow.
int64_t BoundParsedSize(CodedInputStream& wire, const Descriptor& descriptor) {
  enum WireType : uint8_t { kVarint = 0, kFixed64 = 1, kLengthDelimited = 2, kFixed32 = 5 };
  int64_t size = kSizePerMessage;
  while (const uint32_t tag = wire.ReadTag()) {
    size += kSizePerField;
    uint64_t number = 0;
    if (tag % 8 == kVarint) wire.ReadVarint64(&number);
    if (tag % 8 == kFixed64) wire.Skip(8);
    if (tag % 8 == kFixed32) wire.Skip(4);
    if (tag % 8 != kLengthDelimited) continue;
    int length = 0;
    if (!wire.ReadVarintSizeAsInt(&length)) break;
    length = std::min(length, wire.BytesUntilLimit());
    const FieldDescriptor* field = descriptor.FindFieldByNumber(static_cast<int>(tag / 8));
    if (field != nullptr && field->message_type() != nullptr) {
      const CodedInputStream::Limit outer = wire.PushLimit(length);
      size += BoundParsedSize(wire, *field->message_type());
      wire.Skip(wire.BytesUntilLimit());
      wire.PopLimit(outer);
    } else {
      size += kSizePerField +
              length * (field != nullptr && field->is_packable() ? kSizePerPackedByte : 1);
      wire.Skip(length);
    }
  }
  return size;
}

// Calls `read` with the message's bytes, inflated if the client compressed them. False if `read`
// gives false, or if the compressed bytes are damaged.
bool WithStream(grpc::ByteBuffer& bytes, absl::FunctionRef<bool(ZeroCopyInputStream&)> read) {
  grpc::ProtoBufferReader reader(&bytes);
  if (!grpc::internal::GrpcByteBufferPeer::IsCompressed(bytes)) return read(reader);
  google::protobuf::io::GzipInputStream inflated(&reader);  // Or deflate.
  return read(inflated) && inflated.ZlibErrorCode() == Z_STREAM_END;
}

}  // namespace

absl::Status ParseMessage(grpc::ByteBuffer& bytes, google::protobuf::Message& message,
                          HostClaim& claim, const Call* waiting) {
  const absl::Cleanup empty = [&] { bytes.Clear(); };
  int64_t size = 0;
  int64_t inflated_size = 0;
  WithStream(bytes, [&](ZeroCopyInputStream& stream) {
    CodedInputStream wire(&stream);
    wire.PushLimit(kMaxMessageSize + 1);
    size = BoundParsedSize(wire, *message.GetDescriptor());
    wire.Skip(wire.BytesUntilLimit());
    inflated_size = stream.ByteCount();
    return true;
  });
  if (inflated_size > kMaxMessageSize) {
    return absl::ResourceExhaustedError(
        absl::StrCat("the message inflates to more than the limit of ", kMaxMessageSize, " bytes"));
  }
  BR_RETURN_IF_ERROR(waiting == nullptr ? claim.TryResize(size) : claim.Resize(size, *waiting));
  const auto parse = [&](ZeroCopyInputStream& stream) {
    return message.ParseFromZeroCopyStream(&stream);
  };
  if (WithStream(bytes, parse)) return absl::OkStatus();
  return absl::InvalidArgumentError(
      absl::StrCat("the message is not a valid ", message.GetDescriptor()->name(),
                   ": it is damaged, or holds text that is not UTF-8"));
}

}  // namespace bitraster
