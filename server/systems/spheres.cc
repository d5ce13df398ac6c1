#include "bitraster/v1/spheres.pb.h"
#include "core/spheres/operators.h"
#include "server/systems/registration.h"

namespace bitraster {
namespace {

RenderSpheresSettings Convert(const v1::RenderSpheres& m) {
  RenderSpheresSettings settings{.positions = m.positions(),
                                 .radii = m.radii(),
                                 .features = m.features(),
                                 .opacities = m.opacities(),
                                 .camera = ConvertCamera(m.camera()),
                                 .background = m.background(),
                                 .background_depth = m.background_depth(),
                                 .cutoff = m.cutoff(),
                                 .average_gradients = m.average_gradients(),
                                 .color = m.color(),
                                 .alpha = m.alpha(),
                                 .depth = m.depth(),
                                 .sphere_id = m.sphere_id(),
                                 .hit_count = m.hit_count(),
                                 .pixel_count = m.pixel_count(),
                                 .left_out = m.left_out()};
  if (m.has_gamma()) settings.gamma = m.gamma();
  if (m.has_nearest()) settings.nearest = m.nearest();
  return settings;
}

BR_REGISTER_OPERATORS(kSpheresOperators, v1::RenderSpheres);

}  // namespace
}  // namespace bitraster
