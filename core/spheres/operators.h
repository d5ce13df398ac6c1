// Spheres blended by a softmax over depth. The proto file documents each setting.

#ifndef CORE_SPHERES_OPERATORS_H_
#define CORE_SPHERES_OPERATORS_H_

#include "core/camera/camera.h"

namespace bitraster {

struct RenderSpheresSettings {
  std::string positions;
  std::string radii;
  std::string features;
  std::string opacities;
  Camera camera;
  std::string background;
  float gamma = 0.01f;
  float background_depth = 0;
  float cutoff = 0;
  bool average_gradients = false;
  int64_t nearest = 1;

  std::string color;
  std::string alpha;
  std::string depth;
  std::string sphere_id;
  std::string hit_count;
  std::string pixel_count;
  std::string left_out;
};

OperatorPtr MakeOperator(RenderSpheresSettings settings);

}  // namespace bitraster

#endif  // CORE_SPHERES_OPERATORS_H_
