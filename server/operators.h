// From the API's operators to those of `core`. A new kind is registered in operators.cc.

#ifndef SERVER_OPERATORS_H_
#define SERVER_OPERATORS_H_

#include <string>
#include <vector>

#include "bitraster/v1/graph.pb.h"
#include "core/pipeline/plan.h"

namespace bitraster {

// The enums of `core` list the API's values in order, and start with the default.
template <typename Enum>
Enum FromEnum(int value) {
  return static_cast<Enum>(std::max(value - 1, 0));
}

absl::StatusOr<std::vector<ListedOperator>> ConvertOperators(
    const google::protobuf::RepeatedPtrField<v1::Operator>& messages);

std::vector<std::string> OperatorKinds();

// INVALID_ARGUMENT for a field or an enum value, at any depth, that this server does not know, and
// RESOURCE_EXHAUSTED for a list that is too long. To
// ignore a newer client's setting would be to draw the wrong picture.
absl::Status CheckAllKnown(const google::protobuf::Message& message);

}  // namespace bitraster

#endif  // SERVER_OPERATORS_H_
