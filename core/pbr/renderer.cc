// The operators that take a mesh with materials, as compositions of stages.

#include <algorithm>
#include <ranges>

#include "absl/strings/str_cat.h"
#include "core/pbr/blended_layers.h"
#include "core/pbr/lighting/steps.h"
#include "core/pbr/materials/appearance.h"
#include "core/pbr/temporaries.h"

namespace bitraster {
namespace {

constexpr int kMaxBlendedLayers = 32;

ProjectedMesh AddWorldMesh(Declaration& plan, const MeshView& view, const RasterOptions& raster) {
  plan.Require(view.camera.projection != Projection::kClipSpace, "camera",
               "materials need world vertices, not clip space");
  plan.Require(!raster.screen_affine, "raster.screen_affine", "cannot be set with materials");
  return ProjectedMesh::Add(plan, view);
}

std::string OrTemporary(Declaration& plan, const std::string& name) {
  return name.empty() ? plan.Temporary("image") : name;
}

ShadowMap AddShadowMap(Declaration& plan, const std::string& field, const Light& light,
                       const MeshView& view, AppearanceSteps& appearance) {
  const MaterialFilter filter = appearance.FilterFor(Drawn::kOpaque, /*culls=*/false);
  const int64_t views = appearance.VariesByView(filter) ? plan.WholeCount(plan.ViewCount()) : 0;
  return {plan, field, light, view, filter, static_cast<int>(views)};
}

// The nearest opaque surface is drawn first. Blended layers then go over it from back to front, and
// each has a silhouette stage of its own.
class PbrRenderer {
 public:
  PbrRenderer(Declaration& plan, const RenderPbrSettings& settings)
      : plan_(plan),
        settings_(settings),
        mesh_(AddWorldMesh(plan, settings.mesh, settings.raster)),
        appearance_(plan, settings.appearance, settings.mesh) {}

  void AddOutputs() {
    Check();
    if (!plan_.ok()) return;
    const std::string face_id = OrTemporary(plan_, settings_.face_id);
    plan_.Add(MakeVisibility(mesh_, {.options = settings_.raster,
                                     .filter = appearance_.FilterFor(Drawn::kAll, /*culls=*/true),
                                     .face_id = face_id}));
    RasterSteps front = RasterOf(face_id);
    front.AddBarycentrics(settings_.barycentrics, {});
    front.AddDepth(settings_.depth);
    front.AddPosition(settings_.position);
    if (!settings_.normal.empty()) {
      const std::string aliased = BeforeStage(settings_.normal);
      appearance_.AddNormalImage(front, aliased);
      if (has_stage())
        front.AddSilhouettes(settings_.silhouette, {.images = {{aliased, settings_.normal}}});
    }
    if (settings_.color.empty() && settings_.alpha.empty()) return;
    if (!settings_.color.empty()) AddLights();
    if (!appearance_.Has(AlphaMode::kBlend))
      return AddOpaqueLayer(front, {settings_.color, settings_.alpha});
    AddLayers(face_id);
  }

 private:
  struct Picture {
    std::string color;  // Empty if it is not wanted.
    std::string alpha;
  };

  bool has_stage() const { return TakesImages(settings_.silhouette.method); }
  // The name of an image that becomes `output` in the silhouette stage, if there is one.
  std::string BeforeStage(const std::string& output) {
    return has_stage() ? plan_.Temporary("aliased") : output;
  }
  std::string NextColor() { return settings_.color.empty() ? "" : plan_.Temporary("color"); }
  RasterSteps RasterOf(const std::string& face_id) {
    return {plan_, settings_.mesh, mesh_, face_id};
  }

  void Check() {
    CheckLights(plan_, settings_.lights);
    plan_.Require(settings_.max_layers >= 1 && settings_.max_layers <= kMaxBlendedLayers,
                  "max_layers", absl::StrCat("must lie between 1 and ", kMaxBlendedLayers));
    plan_.Require(settings_.color.empty() || is_lit() ||
                      std::ranges::all_of(settings_.appearance.materials, NeedsNoLight),
                  "lights", "give some, or an environment, or the mesh would be black");
    plan_.OptionalFloats(settings_.background);
    if (!appearance_.Has(AlphaMode::kBlend)) return;
    plan_.Require(settings_.raster.peel.empty(), "raster.peel",
                  "cannot be set with blended materials");
    plan_.Require(settings_.silhouette.method != SilhouetteMethod::kSoft, "silhouette.method",
                  "cannot be soft with blended materials");
  }

  bool is_lit() const { return settings_.environment || !settings_.lights.empty(); }

  // What all layers share.
  void AddLights() {
    if (settings_.environment) environment_ = AddPrefiltered(plan_, *settings_.environment);
    for (size_t i = 0; i < settings_.lights.size(); ++i) {
      if (!settings_.lights[i].shadow) continue;
      shadows_.emplace(i, AddShadowMap(plan_, absl::StrCat("lights[", i, "]"), settings_.lights[i],
                                       settings_.mesh, appearance_));
    }
  }

  // Both outputs are optional.
  void AddSurface(RasterSteps& raster, Drawn drawn, const std::string& color,
                  const std::string& opacity) {
    if (color.empty() || !is_lit())
      return appearance_.AddImages(raster, drawn, {.opacity = opacity, .emissive = color});
    const auto image = [&](bool is_needed = true) {
      return is_needed ? plan_.Temporary("property") : "";
    };
    const RasterizeMaterialsSettings images{.base_color = image(),
                                            .opacity = opacity,
                                            .metallic = image(),
                                            .roughness = image(),
                                            .occlusion = image(appearance_.HasOcclusion()),
                                            .emissive = image(appearance_.Emits()),
                                            .normal = image(),
                                            .position = image(),
                                            .to_eye = image()};
    appearance_.AddImages(raster, drawn, images);
    ShadePbrSettings shade{images.base_color,
                           images.metallic,
                           images.roughness,
                           images.normal,
                           images.to_eye,
                           images.position,
                           images.occlusion,
                           images.emissive,
                           settings_.lights,
                           environment_,
                           color};
    for (const auto& [i, shadow] : shadows_) {
      const std::string unshadowed = shadow.AddVisibility(plan_, images.position);
      auto& visibility = shade.lights[i].visibility;
      visibility = visibility.empty() ? unshadowed : AddProductOf(plan_, visibility, unshadowed);
    }
    AddShading(plan_, shade);
  }

  void AddOpaqueLayer(RasterSteps& raster, const Picture& output) {
    SilhouetteStage stage{.alpha = output.alpha};
    if (!output.color.empty()) {
      const std::string aliased = BeforeStage(output.color);
      const std::string lit = settings_.background.empty() ? aliased : plan_.Temporary("lit");
      AddSurface(raster, Drawn::kOpaque, lit, {});
      if (!settings_.background.empty())
        plan_.Add(
            MakeOperator(CompositeSettings{lit, raster.face_id(), settings_.background, aliased}));
      stage.images = {{aliased, output.color}};
    }
    raster.AddSilhouettes(settings_.silhouette, std::move(stage));
  }

  // The alphas here are [B, H, W, 1].
  void AddBlendedLayer(RasterSteps raster, const Picture& behind, const Picture& output) {
    const std::string color = NextColor(), opacity = plan_.Temporary("opacity");
    AddSurface(raster, Drawn::kBlended, color, opacity);
    const std::string share =
        AddReshape(plan_, opacity, {mesh_.stack.height, mesh_.stack.width, 1});
    SilhouetteStage stage;
    const auto add_over = [&](const std::string& image, const std::string& background,
                              const std::string& result) {
      stage.images.push_back(
          {AddStep(plan_, OverSettings{image, opacity, background, BeforeStage(result)}), result});
    };
    add_over(share, behind.alpha, output.alpha);
    if (!color.empty()) add_over(AddProductOf(plan_, color, share), behind.color, output.color);
    raster.AddSilhouettes(settings_.silhouette, std::move(stage));
  }

  void AddLayers(const std::string& front) {
    RasterSteps opaque = RasterOf(AddFaceIds(Drawn::kOpaque, {}));
    Picture picture{NextColor(), plan_.Temporary("alpha")};
    AddOpaqueLayer(opaque, picture);
    picture.alpha = AddReshape(plan_, picture.alpha, {mesh_.stack.height, mesh_.stack.width, 1});
    const std::vector<std::string> layers = PeelLayers(front);
    for (const std::string& face_id : std::views::reverse(layers)) {
      const Picture next{face_id == layers[0] ? std::string(settings_.color) : NextColor(),
                         plan_.Temporary("alpha")};
      AddBlendedLayer(RasterOf(face_id), std::exchange(picture, next), next);
    }
    if (!settings_.alpha.empty())
      AddReshape(plan_, picture.alpha, {mesh_.stack.height, mesh_.stack.width}, settings_.alpha);
  }

  // The face ids of the blended surfaces in front of the nearest opaque one, nearest first.
  std::vector<std::string> PeelLayers(std::string face_id) {
    const std::string blends = appearance_.AddBlendedFaces();
    std::vector<std::string> layers;
    for (int64_t left = settings_.max_layers; left > 0; --left) {
      layers.push_back(plan_.Temporary("layer"));
      plan_.Add(
          MakeBlendedLayer({settings_.mesh.faces, blends, face_id,
                            left == 1 ? AddFaceIds(Drawn::kAll, face_id) : "", layers.back()}));
      if (left > 1) face_id = AddFaceIds(Drawn::kAll, layers.back());
    }
    return layers;
  }

  std::string AddFaceIds(Drawn drawn, const std::string& peel) {
    VisibilitySettings visibility{settings_.raster, appearance_.FilterFor(drawn, /*culls=*/true),
                                  /*reports_counts=*/false, plan_.Temporary("face_id")};
    visibility.options.peel = peel;
    plan_.Add(MakeVisibility(mesh_, visibility));
    return visibility.face_id;
  }

  Declaration& plan_;
  const RenderPbrSettings& settings_;
  ProjectedMesh mesh_;
  AppearanceSteps appearance_;
  std::optional<Environment> environment_;
  std::map<size_t, ShadowMap> shadows_;  // By the index of their light.
};

}  // namespace

OperatorPtr MakeOperator(const RenderPbrSettings& settings) {
  return MakeComposition(
      [settings](Declaration& plan) { PbrRenderer(plan, settings).AddOutputs(); });
}

OperatorPtr MakeOperator(const RasterizeMaterialsSettings& settings) {
  return MakeComposition([settings](Declaration& plan) {
    const ProjectedMesh mesh = AddWorldMesh(plan, settings.mesh, settings.raster);
    AppearanceSteps appearance(plan, settings.appearance, settings.mesh);
    if (!plan.ok()) return;
    RasterSteps raster(plan, settings.mesh, mesh, OrTemporary(plan, settings.face_id));
    plan.Add(MakeVisibility(mesh, {.options = settings.raster,
                                   .filter = appearance.FilterFor(Drawn::kAll, /*culls=*/true),
                                   .face_id = raster.face_id()}));
    raster.AddBarycentrics(settings.barycentrics, settings.barycentric_slopes);
    raster.AddDepth(settings.depth);
    appearance.AddImages(raster, Drawn::kAll, settings);
  });
}

OperatorPtr MakeOperator(const CastShadowSettings& settings) {
  return MakeComposition([settings](Declaration& plan) {
    plan.Floats(settings.position);
    plan.Images("position");
    plan.Floats(settings.vertices);
    plan.Indices(settings.faces, 0, plan.size('V'));
    RequireFaceCount(plan, plan.size('F'), plan.ViewCount());
    Light light = settings.light;
    light.shadow = light.shadow.value_or(ShadowOptions{});
    CheckLightGeometry(plan, "light", light);
    const MeshView view{settings.vertices, settings.faces};
    const Appearance materials =
        settings.appearance.value_or(Appearance{.materials = {Material{}}});
    AppearanceSteps appearance(plan, materials, view);
    if (!plan.ok()) return;
    AddShadowMap(plan, "light", light, view, appearance)
        .AddVisibility(plan, settings.position, settings.visibility);
  });
}

}  // namespace bitraster
