// Small constant tensors, for operators that are made of others.

#ifndef CORE_ARRAYS_CONSTANT_H_
#define CORE_ARRAYS_CONSTANT_H_

#include <string>
#include <vector>

#include "core/device/tensor.h"
#include "core/pipeline/operator.h"

namespace bitraster {

// Adds a temporary that holds at most 16 `values`, and returns its name.
std::string AddConstant(Declaration& plan, const Shape& shape, const std::vector<float>& values);

}  // namespace bitraster

#endif  // CORE_ARRAYS_CONSTANT_H_
