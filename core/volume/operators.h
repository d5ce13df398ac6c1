// Rays marched through a cube. The proto file documents each setting.

#ifndef CORE_VOLUME_OPERATORS_H_
#define CORE_VOLUME_OPERATORS_H_

#include "core/camera/camera.h"

namespace bitraster {

// Warps, after those of the rays, that clear a list's rows past the last ray's.
inline constexpr int kClearers = 1024;

struct Rays {
  std::string origins;
  std::string directions;
  std::string depth_scales;
};

struct Cube {
  float bound = 1;
  float near = 0;
  float far = 0;  // 0 for no limit.
};

struct Marching {
  std::string occupancy;
  int64_t max_steps = 1024;
  float step_growth = 0;
  std::string jitter;
  bool has_seed = false;
  uint64_t seed = 0;
};

struct CameraRaysSettings {
  Camera camera;
  Rays rays;
};

struct RayBoundsSettings {
  Rays rays;
  Cube cube;
  std::string near;
  std::string far;
};

struct PackOccupancySettings {
  std::string grid;
  float threshold = 0;
  std::string occupancy;
};

struct OccupancyPointsSettings {
  int64_t levels = 1;
  int64_t cells = 0;
  float bound = 1;
  uint64_t seed = 0;
  std::string points;
};

struct UpdateOccupancySettings {
  std::string grid;
  std::string densities;
  float decay = 0.95f;
  std::string output;
};

struct MarchRaysSettings {
  Rays rays;
  Cube cube;
  Marching marching;
  int64_t max_samples = 0;

  std::string needed;
  std::string served;
  std::string counts;
  std::string offsets;
  std::string starts;
  std::string positions;
  std::string directions;
  std::string distances;
  std::string steps;
  std::string ray_ids;
};

struct CompositeSamplesSettings {
  std::string counts;
  std::string offsets;
  std::string densities;
  std::string steps;
  std::string features;
  std::string distances;
  float min_transmittance = 1e-4f;
  std::string background;

  std::string color;
  std::string alpha;
  std::string depth;
  std::string weights;
};

struct SampleVoxelsSettings {
  std::string voxels;
  std::string points;
  float bound = 1;
  std::string values;
};

struct RenderVolumeSettings {
  std::string density;
  std::string features;
  float bound = 1;
  Camera camera;
  bool has_camera = false;
  Rays rays;
  Marching marching;
  float min_transmittance = 1e-4f;
  std::string background;

  std::string color;
  std::string alpha;
  std::string depth;
};

OperatorPtr MakeOperator(CameraRaysSettings settings);
OperatorPtr MakeOperator(RayBoundsSettings settings);
OperatorPtr MakeOperator(PackOccupancySettings settings);
OperatorPtr MakeOperator(OccupancyPointsSettings settings);
OperatorPtr MakeOperator(UpdateOccupancySettings settings);
OperatorPtr MakeOperator(MarchRaysSettings settings);
OperatorPtr MakeOperator(CompositeSamplesSettings settings);
OperatorPtr MakeOperator(SampleVoxelsSettings settings);
OperatorPtr MakeOperator(RenderVolumeSettings settings);

}  // namespace bitraster

#endif  // CORE_VOLUME_OPERATORS_H_
