// A signed distance field that is linear within each tetrahedron. The proto file documents each
// setting.

#ifndef CORE_TETS_OPERATORS_H_
#define CORE_TETS_OPERATORS_H_

#include "core/camera/camera.h"

namespace bitraster {

struct TetGrid {
  std::string vertices;
  std::string tets;
  std::string sdf;
};

struct TetOpacity {
  std::string sharpness;
  float alpha_threshold = 1.0f / 255;
};

struct RenderTetsSettings {
  TetGrid grid;
  TetOpacity opacity;
  std::string features;
  Camera camera;
  std::string background;

  std::string color;
  std::string alpha;
  std::string depth;
  std::string normal;
  std::string hit_count;
};

struct FilterTetsSettings {
  TetGrid grid;
  TetOpacity opacity;
  std::string kept;
};

struct TetGradientsSettings {
  TetGrid grid;
  std::string gradients;
};

struct MarchTetsSettings {
  TetGrid grid;
  std::string attributes;
  int64_t max_vertices = 0;
  int64_t max_faces = 0;

  std::string mesh_vertices;
  std::string mesh_faces;
  std::string mesh_attributes;
  std::string counts;
};

struct EikonalLossSettings {
  TetGrid grid;
  LossOutputs outputs;
};

struct TetNormalLossSettings {
  TetGrid grid;
  LossOutputs outputs;
};

OperatorPtr MakeOperator(RenderTetsSettings settings);
OperatorPtr MakeOperator(FilterTetsSettings settings);
OperatorPtr MakeOperator(TetGradientsSettings settings);
OperatorPtr MakeOperator(MarchTetsSettings settings);
OperatorPtr MakeOperator(EikonalLossSettings settings);
OperatorPtr MakeOperator(TetNormalLossSettings settings);

}  // namespace bitraster

#endif  // CORE_TETS_OPERATORS_H_
