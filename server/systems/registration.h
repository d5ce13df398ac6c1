// How a system's file in this folder turns its messages into operators.

#ifndef SERVER_SYSTEMS_REGISTRATION_H_
#define SERVER_SYSTEMS_REGISTRATION_H_

#include <vector>

#include "bitraster/v1/camera.pb.h"
#include "core/camera/camera.h"

namespace bitraster {

// Each gives null for a message that is not its own.
using OperatorMaker = OperatorPtr (*)(const google::protobuf::Message&);
std::vector<OperatorMaker>& OperatorMakers();

template <typename... Kinds>
struct Registration {
  template <typename Make>
  explicit Registration(Make /*make*/) noexcept {
    OperatorMakers().push_back([](const google::protobuf::Message& settings) {
      OperatorPtr made;
      const auto attempt = [&](const auto* message) {
        if (message != nullptr) made = Make()(*message);
      };
      (attempt(google::protobuf::DynamicCastMessage<Kinds>(&settings)), ...);
      return made;
    });
  }
};

// Registers the messages that follow `name`, each of which has a Convert to its settings.
// NOLINTBEGIN(bugprone-throwing-static-initialization): the lambda runs only when a call comes.
#define BR_REGISTER_OPERATORS(name, ...) \
  const Registration<__VA_ARGS__> name([](const auto& m) { return MakeOperator(Convert(m)); })
// NOLINTEND(bugprone-throwing-static-initialization)

// The enums of `core` list the API's values in order, and start with the default.
template <typename Enum>
Enum FromEnum(int value) {
  return static_cast<Enum>(std::max(value - 1, 0));
}

template <typename Message>
LossOutputs OutputsOf(const Message& m) {
  return {m.total(), m.per_item()};
}

inline Camera ConvertCamera(const v1::Camera& m) {
  return {.height = m.height(),
          .width = m.width(),
          .projection = FromEnum<Projection>(m.projection()),
          .near = m.near(),
          .far = m.far(),
          .intrinsics = m.intrinsics(),
          .pose = m.pose(),
          .y_down = m.y_down()};
}

}  // namespace bitraster

#endif  // SERVER_SYSTEMS_REGISTRATION_H_
