// The steps that light images of a material's properties.

#ifndef CORE_PBR_LIGHTING_STEPS_H_
#define CORE_PBR_LIGHTING_STEPS_H_

#include "core/mesh/stages.h"
#include "core/pbr/settings.h"

namespace bitraster {

// What errors say after the name of a light that has no direction.
inline constexpr const char* kAimlessSun = ".to_light: is zero";
inline constexpr const char* kAimlessSpot = ".target: is the light's position";

// These checks need B, H and W. `field` is what errors call the setting.
void CheckLights(Declaration& plan, const std::vector<Light>& lights);
// All but its colour and its visibility.
void CheckLightGeometry(Declaration& plan, const std::string& field, const Light& light);

// Checks `environment`, and returns it in its prefiltered form.
Environment AddPrefiltered(Declaration& plan, Environment environment);

// Adds the steps of ShadePbr, for lights that are checked and an environment that is prefiltered.
void AddShading(Declaration& plan, const ShadePbrSettings& settings);

// Each of these takes one kind of light from `settings`, and adds what that gives to its
// `emissive`.
OperatorPtr MakeDirectLighting(ShadePbrSettings settings);
OperatorPtr MakeEnvironmentLighting(ShadePbrSettings settings);

// Resamples a panorama or a cube map as a [B?, 6, size, size, 3] cube map.
OperatorPtr MakeCubeMap(std::string texels, bool is_cube, int size, std::string output);
// From such a cube map to all the levels of PrefilteredLevels.
OperatorPtr MakePrefilter(std::string cube_map, std::string output);

// One light's view of a mesh.
class ShadowMap {
 public:
  // The light is checked. If `views` is not 0, there is a map for each of so many views, even if
  // the mesh and the light are the same in all.
  ShadowMap(Declaration& plan, const std::string& field, const Light& light, const MeshView& mesh,
            const MaterialFilter& filter, int views);

  // Adds the light's visibility at [B, H, W, 3] points, and returns its name. That is a temporary
  // if `output` is empty.
  std::string AddVisibility(Declaration& plan, const std::string& position,
                            std::string output = {}) const;

 private:
  float bias_;
  std::string to_map_, moments_;
};

// What a light's matrix makes of a point. Depth runs from -1 to 0 across the shadow's bounds.
enum class LightRows : uint8_t {
  kClip,   // Four rows, as a camera's.
  kMap,    // Clip x and y, depth, and clip w.
  kDepth,  // One row.
};
std::string AddLightMatrix(Declaration& plan, const std::string& field, const Light& light,
                           const std::string& bounds, LightRows rows);

// [B?, 4]: a sphere that holds the vertices. It is rounded, and has no gradient.
OperatorPtr MakeBoundingSphere(std::string vertices, std::string output);
// A tent filter along one axis of [B, H, W, 2] images, which have zeros around them.
OperatorPtr MakeTentBlur(std::string image, int radius, bool vertical, std::string output);
// From [B, H, W, 4] points of LightRows::kMap, and a [B?, n, n, 2] map of depth and its square.
OperatorPtr MakeShadowTest(std::string points, std::string moments, float bias, std::string output);

}  // namespace bitraster

#endif  // CORE_PBR_LIGHTING_STEPS_H_
