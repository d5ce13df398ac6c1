#include "server/parsing.h"

#include <google/protobuf/io/coded_stream.h>
#include <grpcpp/support/proto_buffer_reader.h>

#include "absl/cleanup/cleanup.h"
#include "core/device/status_macros.h"

namespace bitraster {
namespace {

using google::protobuf::Descriptor;
using google::protobuf::FieldDescriptor;
using google::protobuf::io::CodedInputStream;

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
    if (!wire.ReadVarintSizeAsInt(&length) || length > wire.BytesUntilLimit()) break;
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

int64_t BoundParsedSize(grpc::ByteBuffer& bytes, const Descriptor& descriptor) {
  grpc::ProtoBufferReader reader(&bytes);
  CodedInputStream wire(&reader);
  wire.PushLimit(static_cast<int>(bytes.Length()));
  return BoundParsedSize(wire, descriptor);
}

}  // namespace

absl::Status ParseMessage(grpc::ByteBuffer& bytes, google::protobuf::Message& message,
                          HostClaim& claim, const Call* waiting) {
  const absl::Cleanup empty = [&] { bytes.Clear(); };
  const int64_t size = BoundParsedSize(bytes, *message.GetDescriptor());
  BR_RETURN_IF_ERROR(waiting == nullptr ? claim.TryResize(size) : claim.Resize(size, *waiting));
  if (grpc::ProtoBufferReader reader(&bytes); message.ParseFromZeroCopyStream(&reader))
    return absl::OkStatus();
  return absl::InvalidArgumentError(
      absl::StrCat("the message is not a valid ", message.GetDescriptor()->name(),
                   ": it is damaged, or holds text that is not UTF-8"));
}

}  // namespace bitraster
