// The step that a plan puts between unchecked indices and the operators that trust them. It copies
// them, puts a valid index in place of each bad one, and raises a guard that names the first.

#ifndef CORE_PIPELINE_INDEX_CHECK_H_
#define CORE_PIPELINE_INDEX_CHECK_H_

#include <string>

#include "core/pipeline/operator.h"

namespace bitraster {

struct IndexCheckSettings {
  std::string field;
  std::string indices;
  std::string output;
  int lowest;
  int64_t limit;
};

OperatorPtr MakeIndexCheck(IndexCheckSettings settings);

}  // namespace bitraster

#endif  // CORE_PIPELINE_INDEX_CHECK_H_
