// From one operator's message to its operator. `make proto` writes settings.cc.

#ifndef ENGINE_CONVERT_SETTINGS_H_
#define ENGINE_CONVERT_SETTINGS_H_

#include "bitraster/v1/graph.pb.h"
#include "core/pipeline/operator.h"

namespace bitraster {

// Null if the message has no kind.
OperatorPtr ConvertOperator(const v1::Operator& message);

}  // namespace bitraster

#endif  // ENGINE_CONVERT_SETTINGS_H_
