// Distances between points and points, edges or faces. The proto file documents each setting.

#ifndef CORE_DISTANCE_OPERATORS_H_
#define CORE_DISTANCE_OPERATORS_H_

#include <string>

#include "core/pipeline/operator.h"

namespace bitraster {

struct Primitives {
  std::string vertices;
  std::string indices;
  std::string first;
};

struct NearestSettings {
  Primitives queries;
  Primitives targets;

  std::string distances;
  std::string ids;
  std::string closest;
  std::string barycentrics;
};

struct DistanceLossSettings {
  Primitives a;
  Primitives b;
  LossOutputs outputs;
};

struct SampleSurfaceSettings {
  Primitives mesh;
  int64_t count = 0;
  uint64_t seed = 0;

  std::string points;
  std::string first;
  std::string face_ids;
};

OperatorPtr MakeOperator(NearestSettings settings);
OperatorPtr MakeOperator(DistanceLossSettings settings);
OperatorPtr MakeOperator(SampleSurfaceSettings settings);

}  // namespace bitraster

#endif  // CORE_DISTANCE_OPERATORS_H_
