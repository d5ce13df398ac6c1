#include "engine/convert/known_fields.h"

#include "core/base/status_macros.h"

namespace bitraster {
namespace {

namespace protobuf = google::protobuf;

absl::Status CheckFieldKnown(const protobuf::Message& message,
                             const protobuf::FieldDescriptor& field) {
  const protobuf::Reflection& reflection = *message.GetReflection();
  constexpr int kMaxListSize = 16384;
  if (field.is_repeated() && reflection.FieldSize(message, &field) > kMaxListSize) {
    return absl::ResourceExhaustedError(
        absl::StrCat(field.name(), ": the limit is ", kMaxListSize, " entries"));
  }
  if (field.enum_type() != nullptr && !field.is_repeated()) {
    const int value = reflection.GetEnumValue(message, &field);
    if (field.enum_type()->FindValueByNumber(value) != nullptr) return absl::OkStatus();
    return absl::InvalidArgumentError(
        absl::StrCat(field.name(), ": this server does not know the value ", value));
  }
  if (field.message_type() == nullptr) return absl::OkStatus();
  if (!field.is_repeated())
    return WithContext(field.name(), CheckAllKnown(reflection.GetMessage(message, &field)));
  for (int i = 0; i < reflection.FieldSize(message, &field); ++i) {
    const absl::Status status = CheckAllKnown(reflection.GetRepeatedMessage(message, &field, i));
    if (!status.ok()) return WithContext(absl::StrCat(field.name(), "[", i, "]"), status);
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status CheckAllKnown(const protobuf::Message& message) {
  const protobuf::Reflection& reflection = *message.GetReflection();
  if (const protobuf::UnknownFieldSet& unknown = reflection.GetUnknownFields(message);
      !unknown.empty()) {
    return absl::InvalidArgumentError(
        absl::StrCat("this server does not know field ", unknown.field(0).number(), " of ",
                     message.GetDescriptor()->name(), ": it is older than the client"));
  }
  std::vector<const protobuf::FieldDescriptor*> fields;
  reflection.ListFields(message, &fields);
  for (const protobuf::FieldDescriptor* field : fields)
    BR_RETURN_IF_ERROR(CheckFieldKnown(message, *field));
  return absl::OkStatus();
}

}  // namespace bitraster
