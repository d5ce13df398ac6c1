#include "bitraster/v1/graph.pb.h"
#include "core/camera/poses.h"
#include "core/camera/transform.h"
#include "core/optimize/ramp.h"
#include "core/pipeline/arrays.h"
#include "core/pipeline/gather.h"
#include "core/pipeline/over.h"
#include "server/systems/registration.h"

namespace bitraster {
namespace {

ConcatenateSettings Convert(const v1::Concatenate& m) {
  ConcatenateSettings settings{.output = m.output()};
  for (const v1::Concatenate::Part& part : m.parts())
    settings.parts.push_back({part.tensor(), part.has_copies() ? part.copies() : 1});
  if (m.has_axis()) settings.axis = m.axis();
  return settings;
}

NormalizeSettings Convert(const v1::Normalize& m) { return {m.vectors(), m.output()}; }

GatherSettings Convert(const v1::Gather& m) { return {m.values(), m.indices(), m.output()}; }

OverSettings Convert(const v1::Over& m) {
  return {m.image(), m.alpha(), m.background(), m.output()};
}

RampSettings Convert(const v1::Ramp& m) {
  return {m.start(), m.end(), m.steps(), FromEnum<RateSchedule::Decay>(m.curve()), m.output()};
}

LookAtSettings Convert(const v1::LookAt& m) { return {m.eye(), m.target(), m.up(), m.pose()}; }

OrbitSettings Convert(const v1::Orbit& m) {
  return {m.target(), m.distance(), m.azimuth(), m.elevation(), m.pose()};
}

FieldOfViewSettings Convert(const v1::FieldOfView& m) {
  return {m.degrees(), m.height(), m.width(), m.intrinsics()};
}

PoseSettings Convert(const v1::Pose& m) {
  return {m.rotation(), m.translation(), m.scale(), m.matrix()};
}

TransformSettings Convert(const v1::Transform& m) {
  return {m.points(), m.matrix(), m.instanced(), m.output()};
}

BR_REGISTER_OPERATORS(kCommonOperators, v1::Concatenate, v1::Normalize, v1::Over, v1::Gather,
                      v1::Ramp, v1::LookAt, v1::Orbit, v1::FieldOfView, v1::Pose, v1::Transform);

}  // namespace
}  // namespace bitraster
