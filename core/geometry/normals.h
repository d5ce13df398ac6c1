// Face normals, and vertex normals weighted by the areas of the faces around.

#ifndef CORE_GEOMETRY_NORMALS_H_
#define CORE_GEOMETRY_NORMALS_H_

#include <string>

#include "core/pipeline/operator.h"

namespace bitraster {

// The tensors of the Normals operator, which mesh.proto documents. Losses need it too.
struct NormalsTensors {
  std::string vertices;
  std::string faces;
  std::string vertex_normals;
  std::string face_normals;
};

OperatorPtr MakeNormals(const NormalsTensors& settings);

}  // namespace bitraster

#endif  // CORE_GEOMETRY_NORMALS_H_
