// The checks of lights and environments, and the operators that only compose lighting steps.

#include <bit>

#include "absl/strings/str_cat.h"
#include "core/mesh/texture/mipmaps.h"
#include "core/pbr/lighting/prefiltered_levels.h"
#include "core/pbr/lighting/steps.h"

namespace bitraster {
namespace {

constexpr int kMaxLights = 256;
constexpr int kMaxDefaultCubeSize = 256;
constexpr int64_t kMaxEnvironmentTexels = 1 << 27;
constexpr float kMaxShadowAngle = 80;
constexpr int kMaxShadowBlur = 64;

void CheckShadow(Declaration& plan, const std::string& field, const ShadowOptions& shadow) {
  plan.Require(shadow.size >= 1 && shadow.size <= kMaxImageSide, field + ".size",
               absl::StrCat("must lie between 1 and ", kMaxImageSide));
  plan.Require(shadow.blur <= kMaxShadowBlur, field + ".blur",
               absl::StrCat("must be at most ", kMaxShadowBlur));
  plan.Require(shadow.bias >= 1e-4f && shadow.bias <= 1, field + ".bias",
               "must lie between 0.0001 and 1");
  plan.OptionalFloats(shadow.bounds, field);
}

// `prefix` starts the name of each field.
void AddPrefilter(Declaration& plan, const std::string& prefix,
                  const PrefilterEnvironmentSettings& settings) {
  using Levels = PrefilteredLevels;
  plan.Unbind('X');
  plan.Floats(prefix + "texels", settings.texels, settings.cube ? "B?,6,X,X,3" : "B?,Y,X,3");
  const int64_t width = plan.size('X'), height = settings.cube ? 6 * width : plan.size('Y');
  plan.Require(height > 0 && width > 0, prefix + "texels", "must not be empty");
  plan.Require(height * width <= kMaxEnvironmentTexels && Max(height, width) <= kMaxTextureSide,
               prefix + "texels",
               absl::StrCat("exceeds the limits of 2^27 texels and ", kMaxTextureSide, " a side"),
               absl::StatusCode::kResourceExhausted);
  plan.Require(
      settings.size == 0 ||
          (std::has_single_bit<uint64_t>(settings.size) && settings.size >= Levels::kMinSize &&
           settings.size <= Levels::kMaxSize),
      prefix + "size",
      absl::StrCat("must be a power of two from ", Levels::kMinSize, " to ", Levels::kMaxSize));
  if (!plan.ok()) return;
  const int64_t detail = settings.cube ? width : Max(height / 2, width / 4);
  const auto size = static_cast<int>(
      settings.size != 0
          ? settings.size
          : std::bit_ceil<uint64_t>(Clamp<int64_t>(detail, Levels::kMinSize, kMaxDefaultCubeSize)));
  std::string cube_map = settings.texels;
  if (!settings.cube || width != size) {
    cube_map = plan.Temporary("cube_map");
    plan.Add(MakeCubeMap(settings.texels, settings.cube, size, cube_map));
  }
  plan.Add(MakePrefilter(cube_map, settings.prefiltered));
}

}  // namespace

void CheckLightGeometry(Declaration& plan, const std::string& field, const Light& light) {
  const bool is_distant = light.kind == LightKind::kDirectional,
             is_spot = light.kind == LightKind::kSpot;
  const auto check = [&](const TensorName<Role::kFloatInput>& name, bool belongs,
                         const char* owner) {
    if (belongs) plan.Floats(name, field);
    plan.Require(belongs || name.empty(), absl::StrCat(field, ".", name.field),
                 absl::StrCat("goes only with ", owner));
  };
  check(light.to_light, is_distant, "a directional light");
  check(light.position, !is_distant, "a point or a spot light");
  check(light.target, is_spot, "a spot light");
  plan.Require(IsFinite(light.range) && light.range >= 0, field + ".range",
               "must be finite, and not negative");
  plan.Require(!is_distant || light.range == 0, field + ".range",
               "goes only with a point or a spot light");
  plan.Require(is_spot || light.inner_angle == 0, field + ".inner_angle",
               "goes only with a spot light");
  plan.Require(is_spot || light.outer_angle == Light{}.outer_angle, field + ".outer_angle",
               "goes only with a spot light");
  plan.Require(light.outer_angle > 0 && light.outer_angle <= (light.shadow ? kMaxShadowAngle : 90),
               field + ".outer_angle",
               absl::StrCat("must be above 0 and at most 90 degrees, or ", kMaxShadowAngle,
                            " with a shadow"));
  plan.Require(light.inner_angle >= 0 && light.inner_angle < light.outer_angle,
               field + ".inner_angle", "must be at least 0, and less than outer_angle");
  if (!light.shadow) return;
  plan.Require(light.kind != LightKind::kPoint, field + ".shadow",
               "a point light casts none: use a spot light");
  CheckShadow(plan, field + ".shadow", *light.shadow);
}

void CheckLights(Declaration& plan, const std::vector<Light>& lights) {
  plan.Require(lights.size() <= kMaxLights, "lights",
               absl::StrCat("exceed the limit of ", kMaxLights),
               absl::StatusCode::kResourceExhausted);
  for (size_t i = 0; i < lights.size() && plan.ok(); ++i) {
    const std::string field = absl::StrCat("lights[", i, "]");
    plan.Floats(lights[i].color, field);
    CheckLightGeometry(plan, field, lights[i]);
    plan.OptionalFloats(lights[i].visibility, field);
  }
}

Environment AddPrefiltered(Declaration& plan, Environment environment) {
  if (!environment.prefiltered.empty()) {
    plan.Require(environment.texels.empty() && !environment.cube && environment.size == 0,
                 "environment.prefiltered", "takes the place of texels, cube and size");
    return environment;
  }
  environment.prefiltered = plan.Temporary("prefiltered");
  AddPrefilter(plan, "environment.",
               {environment.texels, environment.cube, environment.size, environment.prefiltered});
  return environment;
}

void AddShading(Declaration& plan, const ShadePbrSettings& settings) {
  ShadePbrSettings step = settings;
  if (settings.environment) {
    if (!settings.lights.empty()) step.image = plan.Temporary("ambient");
    plan.Add(MakeEnvironmentLighting(step));
    step.emissive = std::string(step.image);
    step.image = settings.image;
  }
  if (!settings.lights.empty()) plan.Add(MakeDirectLighting(std::move(step)));
}

OperatorPtr MakeOperator(const ShadePbrSettings& settings) {
  return MakeComposition([settings](Declaration& plan) {
    plan.Floats(settings.base_color);
    plan.Images("base_color");
    plan.Require(settings.environment || !settings.lights.empty(), "lights",
                 "give some, or an environment");
    CheckLights(plan, settings.lights);
    for (size_t i = 0; i < settings.lights.size(); ++i) {
      plan.Require(!settings.lights[i].shadow, absl::StrCat("lights[", i, "].shadow"),
                   "needs a mesh: give the result of cast_shadow as the light's visibility");
    }
    ShadePbrSettings checked = settings;
    if (settings.environment) checked.environment = AddPrefiltered(plan, *settings.environment);
    AddShading(plan, checked);
  });
}

OperatorPtr MakeOperator(const PrefilterEnvironmentSettings& settings) {
  return MakeComposition([settings](Declaration& plan) { AddPrefilter(plan, "", settings); });
}

}  // namespace bitraster
