// Which pixels a layer of blended surfaces covers.

#ifndef CORE_PBR_BLENDED_LAYERS_H_
#define CORE_PBR_BLENDED_LAYERS_H_

#include <string>

#include "core/pipeline/operator.h"

namespace bitraster {

// Copies the face ids of blended faces, and gives kNoFace for the others.
struct BlendedLayerSettings {
  std::string faces;
  std::string blends;  // [F], 0 or 1. If it is empty, every face blends.
  std::string face_id;
  // For the last layer: the face ids behind it. Pixels where those blend too are counted.
  std::string behind;

  std::string output;
};
OperatorPtr MakeBlendedLayer(BlendedLayerSettings settings);

}  // namespace bitraster

#endif  // CORE_PBR_BLENDED_LAYERS_H_
