// Rays, and the stretch of each that lies in the cube. For .cu files only.

#ifndef CORE_VOLUME_RAYS_H_
#define CORE_VOLUME_RAYS_H_

#include "core/camera/camera.h"
#include "core/pipeline/context.h"
#include "core/volume/occupancy.h"
#include "core/volume/settings.h"

namespace bitraster {

struct Ray {
  Vec3 origin;
  Vec3 direction;
  float depth_scale;
  float near, far;  // Both are kMaxFloat if it misses the cube.
};

// For kernels.
struct RayList {
  int count;
  const Vec3* origins;
  const Vec3* directions;
  const float* depth_scales;  // Ones if null.
  Cube cube;
  uint32_t* bad_direction;

  BR_HD Ray At(int index) const {
    Ray ray{origins[index], directions[index], depth_scales == nullptr ? 1 : depth_scales[index],
            -Infinity(), Infinity()};
    const float square = Dot(ray.direction, ray.direction);
    bool hits = Abs(square - 1) < 0.02f;
    if (!hits && LargestMagnitude(ray.direction) != 0) RaiseAt(bad_direction, 3 * index);
    BR_UNROLL
    for (int axis = 0; axis < 3; ++axis) {
      const float from = ray.origin[axis];
      const float along = ray.direction[axis];
      hits = hits && (along != 0 || Abs(from) <= cube.bound);
      if (along == 0) continue;
      const float a = (-cube.bound - from) / along;
      const float b = (cube.bound - from) / along;
      ray.near = Max(ray.near, Min(a, b));
      ray.far = Min(ray.far, Max(a, b));
    }
    if (!hits || !(ray.near <= ray.far) || !IsFinite(ray.near) || !IsFinite(ray.far) ||
        !(ray.depth_scale > 0)) {
      ray.near = ray.far = kMaxFloat;
      return ray;
    }
    ray.near = Clamp(cube.near / ray.depth_scale, ray.near, kMaxFloat);
    if (cube.far != 0) ray.far = Min(ray.far, cube.far / ray.depth_scale);
    return ray;
  }
};

// An operator's handle on rays.
struct RayRefs {
  static RayRefs Declare(Declaration& plan, const Rays& rays, const Cube& cube);
  // Call it first, in an operator that treats each ray by itself: see Declaration::SplitsRows.
  static void Split(Declaration& plan, const Rays& rays);

  // A float input with an element for each ray. An empty name gives a Ref that does not exist.
  Ref PerRay(Declaration& plan, std::string_view field, std::string_view name) const;
  Shape ShapeWith(int64_t channels) const;

  RayList Read(const Context& context) const {
    return {static_cast<int>(ElementCount(shape)),
            context.Read<Vec3>(origins),
            context.Read<Vec3>(directions),
            context.Read(depth_scales),
            cube,
            context.guard(guard)};
  }

  Ref origins, directions, depth_scales;
  Cube cube;
  Shape shape;  // Without the last axis.
  int guard = 0;
};

}  // namespace bitraster

#endif  // CORE_VOLUME_RAYS_H_
