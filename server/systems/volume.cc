#include "bitraster/v1/volume.pb.h"
#include "core/volume/operators.h"
#include "server/systems/registration.h"

namespace bitraster {
namespace {

template <typename Message>
float BoundOf(const Message& m) {
  return m.has_bound() ? m.bound() : Cube{}.bound;
}

Rays Convert(const v1::Rays& m) { return {m.origins(), m.directions(), m.depth_scales()}; }

Cube Convert(const v1::Cube& m) { return {BoundOf(m), m.near(), m.far()}; }

Marching Convert(const v1::Marching& m) {
  return {m.occupancy(),   m.has_max_steps() ? m.max_steps() : Marching{}.max_steps,
          m.step_growth(), m.jitter(),
          m.has_seed(),    m.seed()};
}

CameraRaysSettings Convert(const v1::CameraRays& m) {
  return {ConvertCamera(m.camera()), {m.origins(), m.directions(), m.depth_scales()}};
}

RayBoundsSettings Convert(const v1::RayBounds& m) {
  return {Convert(m.rays()), Convert(m.cube()), m.near(), m.far()};
}

PackOccupancySettings Convert(const v1::PackOccupancy& m) {
  return {m.grid(), m.threshold(), m.occupancy()};
}

OccupancyPointsSettings Convert(const v1::OccupancyPoints& m) {
  return {m.has_levels() ? m.levels() : 1, m.cells(), BoundOf(m), m.seed(), m.points()};
}

UpdateOccupancySettings Convert(const v1::UpdateOccupancy& m) {
  return {m.grid(), m.densities(), m.has_decay() ? m.decay() : UpdateOccupancySettings{}.decay,
          m.output()};
}

MarchRaysSettings Convert(const v1::MarchRays& m) {
  return {.rays = Convert(m.rays()),
          .cube = Convert(m.cube()),
          .marching = Convert(m.marching()),
          .max_samples = m.max_samples(),
          .needed = m.needed(),
          .served = m.served(),
          .counts = m.counts(),
          .offsets = m.offsets(),
          .starts = m.starts(),
          .positions = m.positions(),
          .directions = m.directions(),
          .distances = m.distances(),
          .steps = m.steps(),
          .ray_ids = m.ray_ids()};
}

CompositeSamplesSettings Convert(const v1::CompositeSamples& m) {
  CompositeSamplesSettings settings{.counts = m.counts(),
                                    .offsets = m.offsets(),
                                    .densities = m.densities(),
                                    .steps = m.steps(),
                                    .features = m.features(),
                                    .distances = m.distances(),
                                    .background = m.background(),
                                    .color = m.color(),
                                    .alpha = m.alpha(),
                                    .depth = m.depth(),
                                    .weights = m.weights()};
  if (m.has_min_transmittance()) settings.min_transmittance = m.min_transmittance();
  return settings;
}

SampleVoxelsSettings Convert(const v1::SampleVoxels& m) {
  return {m.voxels(), m.points(), BoundOf(m), m.values()};
}

RenderVolumeSettings Convert(const v1::RenderVolume& m) {
  RenderVolumeSettings settings{.density = m.density(),
                                .features = m.features(),
                                .bound = BoundOf(m),
                                .camera = ConvertCamera(m.camera()),
                                .has_camera = m.has_camera(),
                                .rays = Convert(m.rays()),
                                .marching = Convert(m.marching()),
                                .background = m.background(),
                                .color = m.color(),
                                .alpha = m.alpha(),
                                .depth = m.depth()};
  if (m.has_min_transmittance()) settings.min_transmittance = m.min_transmittance();
  return settings;
}

BR_REGISTER_OPERATORS(kVolumeOperators, v1::CameraRays, v1::RayBounds, v1::PackOccupancy,
                      v1::OccupancyPoints, v1::UpdateOccupancy, v1::MarchRays, v1::CompositeSamples,
                      v1::SampleVoxels, v1::RenderVolume);

}  // namespace
}  // namespace bitraster
