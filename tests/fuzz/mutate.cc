#include "tests/fuzz/mutate.h"

#include <algorithm>
#include <cstring>
#include <limits>
#include <span>

#include "bitraster/v1/service.pb.h"

namespace bitraster {
namespace {

using google::protobuf::DynamicCastMessage;
using google::protobuf::FieldDescriptor;
using google::protobuf::Message;

constexpr int64_t kIntegers[] = {0,       1,         2,          3,  4,        5,     7,
                                 8,       31,        33,         65, 257,      16384, 65536,
                                 1 << 28, INT32_MAX, UINT32_MAX, -1, INT64_MAX};
constexpr float kFloats[] = {0,
                             -0.0f,
                             1,
                             -1,
                             0.5f,
                             0.01f,
                             2,
                             100,
                             -100,
                             1e-45f,
                             1e-30f,
                             1e-10f,
                             1e9f,
                             -1e17f,
                             3e38f,
                             -3e38f,
                             std::numeric_limits<float>::infinity(),
                             std::numeric_limits<float>::quiet_NaN()};

// A field that may name a tensor.
struct Mention {
  Message* message;
  const FieldDescriptor* field;

  std::string name() const { return message->GetReflection()->GetString(*message, field); }
};

struct Contents {
  std::vector<Message*> messages;
  std::vector<const v1::Tensor*> tensors;
  std::vector<Mention> mentions;
  std::vector<std::string> names{"", "new"};
};

void Collect(Message& message, Contents& contents) {
  contents.messages.push_back(&message);
  const auto* tensor = DynamicCastMessage<v1::Tensor>(&message);
  if (tensor != nullptr) contents.tensors.push_back(tensor);
  const auto& reflection = *message.GetReflection();
  std::vector<const FieldDescriptor*> fields;
  reflection.ListFields(message, &fields);
  for (const FieldDescriptor* field : fields) {
    if (field->type() == FieldDescriptor::TYPE_STRING && !field->is_repeated()) {
      contents.names.push_back(reflection.GetString(message, field));
      if (tensor == nullptr) contents.mentions.push_back({&message, field});
    }
    if (field->message_type() == nullptr) continue;
    if (!field->is_repeated()) Collect(*reflection.MutableMessage(&message, field), contents);
    for (int i = 0; field->is_repeated() && i < reflection.FieldSize(message, field); ++i)
      Collect(*reflection.MutableRepeatedMessage(&message, field, i), contents);
  }
}

template <typename Items>
auto Pick(const Items& items, std::mt19937& random) {
  return items[random() % std::size(items)];
}

int32_t SignedInteger(std::mt19937& random) {
  const int64_t integer = Pick(kIntegers, random);
  return static_cast<int32_t>(random() % 2 == 0 ? integer : -integer - 1);
}

// Overwrites a few of a tensor's elements.
std::string MutateData(std::string data, std::mt19937& random) {
  for (size_t left = 1 + random() % 4; left > 0 && data.size() >= 4; --left) {
    char* element = &data[random() % (data.size() / 4) * 4];
    const float real = Pick(kFloats, random);
    const auto index = static_cast<int32_t>(Pick(kIntegers, random));
    const void* const sources[] = {&real, &index, &data[random() % (data.size() / 4) * 4]};
    std::memmove(element, Pick(sources, random), 4);
  }
  return data;
}

// Gives an axis of a tensor another length, and the data the size to match.
void Resize(Message& tensor, const FieldDescriptor* shape, std::mt19937& random) {
  const auto& reflection = *tensor.GetReflection();
  const int rank = reflection.FieldSize(tensor, shape);
  if (rank == 0 || random() % 4 == 0) return reflection.AddInt64(&tensor, shape, 1);
  const int axis = static_cast<int>(random() % rank);
  const int64_t old = reflection.GetRepeatedInt64(tensor, shape, axis);
  const int64_t length = Pick(kIntegers, random);
  reflection.SetRepeatedInt64(&tensor, shape, axis, length);
  const FieldDescriptor* field = tensor.GetDescriptor()->FindFieldByName("data");
  std::string data = reflection.GetString(tensor, field);
  if (old <= 0 || length < 0 || length > 65) return;
  data.resize(data.size() / old * length);
  reflection.SetString(&tensor, field, data);
}

void MutateList(Message& message, const FieldDescriptor* field, const Contents& contents,
                std::mt19937& random) {
  const auto& reflection = *message.GetReflection();
  const int size = reflection.FieldSize(message, field);
  if (field->name() == "shape" && field->cpp_type() == FieldDescriptor::CPPTYPE_INT64)
    return Resize(message, field, random);
  if (size > 0 && random() % 2 == 0) {
    reflection.SwapElements(&message, field, static_cast<int>(random() % size), size - 1);
    if (random() % 2 == 0) reflection.RemoveLast(&message, field);
  } else if (field->message_type() != nullptr) {
    Message& added = *reflection.AddMessage(&message, field);
    if (size > 0)
      added.CopyFrom(
          reflection.GetRepeatedMessage(message, field, static_cast<int>(random() % size)));
  } else if (field->type() == FieldDescriptor::TYPE_STRING) {
    reflection.AddString(&message, field, Pick(contents.names, random));
  } else if (field->type() == FieldDescriptor::TYPE_FLOAT) {
    reflection.AddFloat(&message, field, Pick(kFloats, random));
  } else if (field->cpp_type() == FieldDescriptor::CPPTYPE_INT32) {
    reflection.AddInt32(&message, field, SignedInteger(random));
  }
}

// Makes a field name another tensor of the same type and shape, so that the request stays valid.
// Returns false if none can.
bool MakeAlias(const Contents& contents, std::mt19937& random) {
  std::vector<std::pair<Mention, const v1::Tensor*>> moves;
  for (const Mention& mention : contents.mentions) {
    const auto old = std::ranges::find(contents.tensors, mention.name(), &v1::Tensor::name);
    if (old == contents.tensors.end()) continue;
    for (const v1::Tensor* other : contents.tensors) {
      if (other != *old && other->dtype() == (*old)->dtype() &&
          std::ranges::equal(other->shape(), (*old)->shape()))
        moves.emplace_back(mention, other);
    }
  }
  if (moves.empty()) return false;
  const auto [mention, tensor] = Pick(moves, random);
  mention.message->GetReflection()->SetString(mention.message, mention.field, tensor->name());
  return true;
}

// Keeps some of a request's upstream gradients, but not all. Returns false if it has no two.
bool DropUpstream(const Contents& contents, std::mt19937& random) {
  for (Message* message : contents.messages) {
    auto* request = DynamicCastMessage<v1::BackwardRequest>(message);
    if (request == nullptr || request->upstream_size() < 2) continue;
    auto& upstream = *request->mutable_upstream();
    for (auto left = 1 + random() % (upstream.size() - 1); left > 0; --left)
      upstream.DeleteSubrange(static_cast<int>(random() % upstream.size()), 1);
    return true;
  }
  return false;
}

}  // namespace

void MutateField(Message& root, std::mt19937& random) {
  Contents contents;
  Collect(root, contents);
  if (random() % 8 == 0 && MakeAlias(contents, random)) return;
  if (random() % 16 == 0 && DropUpstream(contents, random)) return;
  Message& message = *Pick(contents.messages, random);
  const auto& descriptor = *message.GetDescriptor();
  if (descriptor.field_count() == 0) return;
  const FieldDescriptor* field =
      descriptor.field(static_cast<int>(random() % descriptor.field_count()));
  if (const FieldDescriptor* data = descriptor.FindFieldByName("data");
      data != nullptr && random() % 2 == 0)
    field = data;
  if (field->is_repeated()) return MutateList(message, field, contents, random);
  const auto& reflection = *message.GetReflection();
  if (random() % 8 == 0) return reflection.ClearField(&message, field);
  const int64_t integer = Pick(kIntegers, random);
  switch (field->cpp_type()) {
    case FieldDescriptor::CPPTYPE_BOOL:
      return reflection.SetBool(&message, field, !reflection.GetBool(message, field));
    case FieldDescriptor::CPPTYPE_ENUM:
      return reflection.SetEnumValue(
          &message, field, static_cast<int>(random() % (field->enum_type()->value_count() + 1)));
    case FieldDescriptor::CPPTYPE_INT32:
      return reflection.SetInt32(&message, field, SignedInteger(random));
    case FieldDescriptor::CPPTYPE_UINT32:
      return reflection.SetUInt32(&message, field, static_cast<uint32_t>(integer));
    case FieldDescriptor::CPPTYPE_UINT64:
      return reflection.SetUInt64(&message, field, integer);
    case FieldDescriptor::CPPTYPE_FLOAT:
      return reflection.SetFloat(&message, field, Pick(kFloats, random));
    case FieldDescriptor::CPPTYPE_STRING:
      return reflection.SetString(&message, field,
                                  field->type() == FieldDescriptor::TYPE_BYTES
                                      ? MutateData(reflection.GetString(message, field), random)
                                      : Pick(contents.names, random));
    case FieldDescriptor::CPPTYPE_MESSAGE:
      reflection.MutableMessage(&message, field);
      return;
    default:
      return;
  }
}

}  // namespace bitraster
