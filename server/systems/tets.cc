#include "bitraster/v1/tets.pb.h"
#include "core/tets/operators.h"
#include "server/systems/registration.h"

namespace bitraster {
namespace {

TetGrid Convert(const v1::TetGrid& m) { return {m.vertices(), m.tets(), m.sdf()}; }

TetOpacity Convert(const v1::TetOpacity& m) {
  TetOpacity opacity{m.sharpness()};
  if (m.has_alpha_threshold()) opacity.alpha_threshold = m.alpha_threshold();
  return opacity;
}

RenderTetsSettings Convert(const v1::RenderTets& m) {
  return {Convert(m.grid()), Convert(m.opacity()),
          m.features(),      ConvertCamera(m.camera()),
          m.background(),    m.color(),
          m.alpha(),         m.depth(),
          m.normal(),        m.hit_count()};
}

FilterTetsSettings Convert(const v1::FilterTets& m) {
  return {Convert(m.grid()), Convert(m.opacity()), m.kept()};
}

TetGradientsSettings Convert(const v1::TetGradients& m) {
  return {Convert(m.grid()), m.gradients()};
}

MarchTetsSettings Convert(const v1::MarchTets& m) {
  return {Convert(m.grid()), m.attributes(), m.max_vertices(),    m.max_faces(),
          m.mesh_vertices(), m.mesh_faces(), m.mesh_attributes(), m.counts()};
}

EikonalLossSettings Convert(const v1::EikonalLoss& m) { return {Convert(m.grid()), OutputsOf(m)}; }

TetNormalLossSettings Convert(const v1::TetNormalLoss& m) {
  return {Convert(m.grid()), OutputsOf(m)};
}

BR_REGISTER_OPERATORS(kTetsOperators, v1::RenderTets, v1::FilterTets, v1::TetGradients,
                      v1::MarchTets, v1::EikonalLoss, v1::TetNormalLoss);

}  // namespace
}  // namespace bitraster
