// Points times matrices: object poses, instancing, and every camera's projection.

#ifndef CORE_CAMERA_TRANSFORM_H_
#define CORE_CAMERA_TRANSFORM_H_

#include <string>

#include "core/pipeline/operator.h"

namespace bitraster {

// The proto file documents each setting.
struct TransformSettings {
  std::string points;
  std::string matrix;
  bool instanced = false;
  std::string output;

  // For cameras: the points may have a fourth coordinate, every row of the matrix gives one of the
  // output, and the output always has an axis for the views.
  bool projective = false;
};

OperatorPtr MakeOperator(TransformSettings settings);

}  // namespace bitraster

#endif  // CORE_CAMERA_TRANSFORM_H_
