// A shadow map is an image like any other: the mesh's depth and its square, drawn from the light
// and antialiased. So its gradient reaches the occluders' silhouettes by the usual steps. The far
// end of the depths is 0, which is what the background and the map's surroundings hold.

#include "core/camera/transform.h"
#include "core/pbr/lighting/steps.h"
#include "core/pbr/temporaries.h"

namespace bitraster {
namespace {

std::string AddProjected(Declaration& plan, const std::string& matrix, const std::string& points) {
  std::string product = plan.Temporary("projected");
  plan.Add(MakeProjection({.points = points, .matrix = matrix, .output = product}));
  return product;
}

}  // namespace

ShadowMap::ShadowMap(Declaration& plan, const std::string& field, const Light& light,
                     const MeshView& mesh, const MaterialFilter& filter, int views) {
  const ShadowOptions options = light.shadow.value_or(ShadowOptions{});
  bias_ = options.bias;
  std::string bounds = options.bounds;
  if (bounds.empty()) {
    bounds = plan.Temporary("bounds");
    plan.Add(MakeBoundingSphere(mesh.vertices, bounds));
  }
  if (views != 0) bounds = AddStep(plan, BroadcastSettings{.values = bounds, .shape = {views, 4}});
  to_map_ = AddLightMatrix(plan, field, light, bounds, LightRows::kMap);
  const auto project = [&](LightRows rows) {
    return AddProjected(plan, AddLightMatrix(plan, field, light, bounds, rows), mesh.vertices);
  };
  const std::string clip = project(LightRows::kClip);
  if (!plan.ok()) return;
  const auto size = static_cast<int>(options.size);
  const Shape whole = plan.WholeShape(clip);
  const int64_t views_of_clip = plan.cut().Divides(whole) ? plan.cut().piece_views : whole[0];
  const ImageStack stack{static_cast<int>(views_of_clip), size, size};
  plan.Require(stack.views * options.size * options.size <= kMaxPixelCount, field + ".shadow.size",
               "the maps of all views exceed the limit of 2^28 texels",
               absl::StatusCode::kResourceExhausted);
  const ProjectedMesh seen{
      .vertices = mesh.vertices,
      .clip = clip,
      .faces = mesh.faces,
      .stack = stack,
      .depth_range = {-kMaxFloat, light.kind == LightKind::kSpot ? 0 : kMaxFloat}};

  const std::string face_id = plan.Temporary("occluders"), depth = plan.Temporary("depth");
  plan.Add(MakeVisibility(seen, {.filter = filter, .reports_counts = false, .face_id = face_id}));
  plan.Add(MakeSurface(seen, {.face_id = face_id,
                              .field = "vertices",
                              .attribute = {project(LightRows::kDepth)},
                              .weights = SurfaceWeights::kOnRay,
                              .image = depth}));
  const std::string aliased = AddStep(
      plan, ConcatenateSettings{{{depth}, {AddProductOf(plan, depth, depth)}}, /*axis=*/-1});
  moments_ = plan.Temporary("moments");
  plan.Add(MakeAntialias(seen, {.face_id = face_id, .images = {{aliased, moments_}}}));
  if (options.blur == 0) return;
  for (const bool vertical : {false, true}) {
    const std::string sharper = std::exchange(moments_, plan.Temporary("moments"));
    plan.Add(MakeTentBlur(sharper, static_cast<int>(options.blur), vertical, moments_));
  }
}

std::string ShadowMap::AddVisibility(Declaration& plan, const std::string& position,
                                     std::string output) const {
  if (!plan.ok()) return {};
  if (output.empty()) output = plan.Temporary("visibility");
  const Shape shape = plan.WholeShape(position);
  const std::string points =
      AddProjected(plan, to_map_, AddReshape(plan, position, {shape[1] * shape[2], 3}));
  plan.Add(
      MakeShadowTest(AddReshape(plan, points, {shape[1], shape[2], 4}), moments_, bias_, output));
  return output;
}

}  // namespace bitraster
