// From the API's operators to those of `core`. Each system registers its own in systems/.

#ifndef SERVER_OPERATORS_H_
#define SERVER_OPERATORS_H_

#include <string>
#include <vector>

#include "bitraster/v1/graph.pb.h"
#include "core/pipeline/plan.h"

namespace bitraster {

absl::StatusOr<std::vector<ListedOperator>> ConvertOperators(
    const google::protobuf::RepeatedPtrField<v1::Operator>& messages);

std::vector<std::string> OperatorKinds();

// INVALID_ARGUMENT for a field or an enum value, at any depth, that this server does not know, and
// RESOURCE_EXHAUSTED for a list that is too long. To
// ignore a newer client's setting would be to draw the wrong picture.
absl::Status CheckAllKnown(const google::protobuf::Message& message);

}  // namespace bitraster

#endif  // SERVER_OPERATORS_H_
