// From the API's operators to those of `core`.

#ifndef ENGINE_CONVERT_OPERATORS_H_
#define ENGINE_CONVERT_OPERATORS_H_

#include <string>
#include <vector>

#include "bitraster/v1/graph.pb.h"
#include "core/pipeline/plan.h"

namespace bitraster {

absl::StatusOr<std::vector<ListedOperator>> ConvertOperators(
    const google::protobuf::RepeatedPtrField<v1::Operator>& messages);

std::vector<std::string> OperatorKinds();

}  // namespace bitraster

#endif  // ENGINE_CONVERT_OPERATORS_H_
