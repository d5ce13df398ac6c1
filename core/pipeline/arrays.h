// Operators on plain arrays. The proto file documents each setting.

#ifndef CORE_PIPELINE_ARRAYS_H_
#define CORE_PIPELINE_ARRAYS_H_

#include <string>
#include <vector>

#include "core/device/tensor.h"
#include "core/pipeline/operator.h"

namespace bitraster {

struct ConcatenateSettings {
  struct Part {
    std::string tensor;
    int64_t copies = 1;
  };

  std::vector<Part> parts;
  int64_t axis = -2;
  std::string output;
};

struct NormalizeSettings {
  std::string vectors;
  std::string output;
};

OperatorPtr MakeOperator(ConcatenateSettings settings);
OperatorPtr MakeOperator(NormalizeSettings settings);

// Adds a temporary that holds at most 16 `values`, and returns its name.
std::string AddConstant(Declaration& plan, const Shape& shape, const std::vector<float>& values);

}  // namespace bitraster

#endif  // CORE_PIPELINE_ARRAYS_H_
