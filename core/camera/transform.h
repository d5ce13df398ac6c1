// Points times matrices: object poses, instancing, and every camera's projection.

#ifndef CORE_CAMERA_TRANSFORM_H_
#define CORE_CAMERA_TRANSFORM_H_

#include "core/camera/settings.h"

namespace bitraster {

// The Transform operator as cameras need it: the points may have a fourth coordinate, every row of
// the matrix gives one of the output, and the output always has an axis for the views.
OperatorPtr MakeProjection(const TransformSettings& settings);

}  // namespace bitraster

#endif  // CORE_CAMERA_TRANSFORM_H_
