// Operators that make poses and intrinsics from the parameters that people think in. They run in
// `core` because a caller's own sine would not give the same bits everywhere. The proto file
// documents each setting.

#ifndef CORE_CAMERA_POSES_H_
#define CORE_CAMERA_POSES_H_

#include <string>

#include "core/pipeline/operator.h"

namespace bitraster {

struct LookAtSettings {
  std::string eye;
  std::string target;
  std::string up;
  std::string pose;
};

struct OrbitSettings {
  std::string target;
  std::string distance;
  std::string azimuth;
  std::string elevation;
  std::string pose;
};

struct FieldOfViewSettings {
  std::string degrees;
  int64_t height = 0;
  int64_t width = 0;
  std::string intrinsics;
};

struct PoseSettings {
  std::string rotation;
  std::string translation;
  std::string scale;
  std::string matrix;
};

OperatorPtr MakeOperator(const LookAtSettings& settings);
OperatorPtr MakeOperator(const OrbitSettings& settings);
OperatorPtr MakeOperator(const FieldOfViewSettings& settings);
OperatorPtr MakeOperator(const PoseSettings& settings);

}  // namespace bitraster

#endif  // CORE_CAMERA_POSES_H_
