// The camera that every system shares. The proto file documents its conventions.
//
// Inside `core`, clip space has y down: pixel coordinates are X = (x / w + 1) width / 2 and
// Y = (y / w + 1) height / 2. z / w grows with depth and is affine on the screen. In perspective it
// is -1 / depth, which keeps a float's relative precision at every distance.
//
// Through a distorting lens, no matrix leads to the screen. Clip x and y are then those of camera
// space, and a RayMap (ray_map.h) says which x / w and y / w each pixel sees.

#ifndef CORE_CAMERA_CAMERA_H_
#define CORE_CAMERA_CAMERA_H_

#include <string>

#include "core/camera/settings.h"
#include "core/device/image_stack.h"

namespace bitraster {

// The visible values of z / w.
struct DepthRange {
  float near;
  float far;
};

DepthRange DepthRangeOf(const Camera& camera);

// Whether the camera is a fisheye or has distortion.
inline bool BendsLines(const Camera& camera) {
  return camera.projection == Projection::kFisheye || !camera.distortion.empty();
}

// Checks the camera, and the `points` that it looks at. Binds B, H, W and V.
ImageStack DeclareCamera(Declaration& plan, const Camera& camera, std::string_view points_field,
                         const std::string& points);

// The same for a camera that is not in clip space, and without any points.
ImageStack DeclarePosedCamera(Declaration& plan, const Camera& camera);

// Checks the coefficients, if the camera has any, against its projection.
Ref DeclareDistortion(Declaration& plan, const Camera& camera);

// Each of these follows DeclareCamera, adds a temporary and returns its name.

// [B?, 3 or 4, 4]: the camera's own pose if it has one, and otherwise the identity.
std::string AddPose(Declaration& plan, const Camera& camera);
// [B?, 3, 4]: its last column is the camera's position.
std::string AddEyeMatrix(Declaration& plan, const Camera& camera);
// [B, V, 4] clip positions.
std::string AddClipPositions(Declaration& plan, const Camera& camera, const std::string& points);
// [B?, V, 1] metric depths; w for clip-space points.
std::string AddDepths(Declaration& plan, const Camera& camera, const std::string& points);
// [B?, V, 3] world vectors that point at the camera.
std::string AddVectorsToEye(Declaration& plan, const Camera& camera, const std::string& points);

}  // namespace bitraster

#endif  // CORE_CAMERA_CAMERA_H_
