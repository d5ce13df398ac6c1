#include "bitraster/v1/distance.pb.h"
#include "core/distance/operators.h"
#include "server/systems/registration.h"

namespace bitraster {
namespace {

Primitives Convert(const v1::Primitives& m) { return {m.vertices(), m.indices(), m.first()}; }

NearestSettings Convert(const v1::Nearest& m) {
  return {Convert(m.queries()), Convert(m.targets()), m.distances(), m.ids(),
          m.closest(),          m.barycentrics()};
}

DistanceLossSettings Convert(const v1::DistanceLoss& m) {
  return {Convert(m.a()), Convert(m.b()), OutputsOf(m)};
}

SampleSurfaceSettings Convert(const v1::SampleSurface& m) {
  return {Convert(m.mesh()), m.count(), m.seed(), m.points(), m.first(), m.face_ids()};
}

BR_REGISTER_OPERATORS(kDistanceOperators, v1::Nearest, v1::DistanceLoss, v1::SampleSurface);

}  // namespace
}  // namespace bitraster
