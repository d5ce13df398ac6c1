// Rows by index. The proto file documents each setting.

#ifndef CORE_PIPELINE_GATHER_H_
#define CORE_PIPELINE_GATHER_H_

#include <string>

#include "core/pipeline/operator.h"

namespace bitraster {

struct GatherSettings {
  std::string values;
  std::string indices;
  std::string output;
};

OperatorPtr MakeOperator(GatherSettings settings);

}  // namespace bitraster

#endif  // CORE_PIPELINE_GATHER_H_
