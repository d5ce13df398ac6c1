// The kernels of the surface step for a camera with a distorting lens. For .cu files only.

#ifndef CORE_MESH_SURFACE_LENS_SURFACE_H_
#define CORE_MESH_SURFACE_LENS_SURFACE_H_

#include "core/mesh/optics.h"
#include "core/mesh/stages.h"
#include "core/mesh/surface/attribute.h"

namespace bitraster {

// In both functions, the image or its derivatives may be null.
struct LensSurface {
  ScreenMesh mesh;
  LensOptics lens;
  AttributeView attribute;
  const int32_t* face_id;
  SurfaceWeights kind;

  void Write(Device& device, float* image, Vec2* derivatives) const;
  // Each pixel's terms go straight to the order-free sum.
  void SendGradients(Device& device, const float* d_image, const Vec2* d_derivatives,
                     const SumSink& sink, MeshSlots slots, SumSlot attribute_slot) const;
};

}  // namespace bitraster

#endif  // CORE_MESH_SURFACE_LENS_SURFACE_H_
