// The operators that take a mesh and a camera, as compositions of stages.

#include <algorithm>

#include "core/arrays/constant.h"
#include "core/arrays/settings.h"
#include "core/geometry/normals.h"
#include "core/mesh/raster_steps.h"

namespace bitraster {
namespace {

class Renderer {
 public:
  Renderer(Declaration& plan, const RenderMeshSettings& settings)
      : plan_(plan),
        settings_(settings),
        raster_(plan, settings.mesh, settings.raster, settings.face_id) {}

  void AddOutputs() {
    Check();
    raster_.AddBarycentrics(settings_.barycentrics, {});
    raster_.AddDepth(settings_.depth);
    raster_.AddPosition(settings_.position);

    const SilhouetteOptions& silhouette = settings_.silhouette;
    const bool fused = SurfaceAntialiasesColor();
    if (fused) {
      AddAttributes({.antialias = true,
                     .own_face_only = silhouette.own_face_only,
                     .image = settings_.color,
                     .alpha = settings_.alpha});
    }

    // Colours and normals pass through the silhouette stage, if there is one.
    SilhouetteStage stage{.alpha = fused ? "" : settings_.alpha};
    const auto before_stage = [&](const std::string& output) -> std::string {
      if (!TakesImages(silhouette.method) || output.empty()) return output;
      stage.images.push_back({plan_.Temporary("aliased"), output});
      return stage.images.back().image;
    };
    if (!fused) AddColor(before_stage(settings_.color));
    if (!settings_.normal.empty()) {
      plan_.Add(MakeOperator(NormalizeSettings{NormalImage(), before_stage(settings_.normal)}));
    }
    raster_.AddSilhouettes(silhouette, std::move(stage));
  }

 private:
  // Whether one step interpolates the colours and antialiases them. Its gradient of the vertices is
  // then one sum, where two steps would round two. That decides bits, so it must follow from the
  // settings alone, and cannot be left to the planner.
  bool SurfaceAntialiasesColor() const {
    return settings_.silhouette.method == SilhouetteMethod::kAntialias &&
           !settings_.color.empty() && settings_.textures.empty() && !settings_.lighting &&
           settings_.background.empty() && !BendsLines(settings_.mesh.camera);
  }

  void Check() {
    const bool textured = !settings_.textures.empty();
    plan_.Require(!textured || settings_.attributes.values.empty(), "attributes",
                  "give attributes or textures, not both");
    plan_.Require(textured || (settings_.uv.values.empty() && settings_.face_materials.empty()),
                  "textures", "is required with uv or face_materials");
    plan_.Require(!settings_.flat_shading || settings_.normals.values.empty(), "flat_shading",
                  "cannot be set with normals");
    const bool in_world =
        settings_.lighting || !settings_.normal.empty() || !settings_.position.empty();
    plan_.Require(!in_world || settings_.mesh.camera.projection != Projection::kClipSpace, "camera",
                  "lighting, normal and position need world vertices, not clip space");
  }

  // Each step writes `output` if it is the last, and otherwise a temporary.
  void AddColor(const std::string& output) {
    const bool wants_usage = std::ranges::any_of(
        settings_.textures, [](const TextureMap& map) { return !map.usage.empty(); });
    if (output.empty()) {
      if (wants_usage) AddTexture({});
      return;
    }
    const std::string lit = settings_.background.empty() ? output : plan_.Temporary("lit");
    const std::string albedo = settings_.lighting ? plan_.Temporary("albedo") : lit;
    if (settings_.textures.empty()) {
      AddAttributes({.image = albedo});
    } else {
      AddTexture(albedo);
    }
    if (const std::optional<Lighting>& lighting = settings_.lighting) {
      ShadeSettings shade{
          .albedo = albedo, .normal = NormalImage(), .lighting = *lighting, .image = lit};
      if (lighting->two_sided || !lighting->specular.empty()) {
        shade.to_eye = plan_.Temporary("to_eye");
        raster_.AddToEye(shade.to_eye);
      }
      plan_.Add(MakeOperator(shade));
    }
    if (settings_.background.empty()) return;
    plan_.Add(
        MakeOperator(CompositeSettings{lit, raster_.face_id(), settings_.background, output}));
  }

  // Fills in the attribute of `surface`: the mesh's own, or grey.
  void AddAttributes(SurfaceSettings surface) {
    constexpr float kGrey = 0.8f;
    surface.field = "attributes";
    surface.attribute = settings_.attributes;
    if (surface.attribute.values.empty() && surface.attribute.indices.empty()) {
      surface.attribute = {AddConstant(plan_, {3, 3}, std::vector(9, kGrey)), Layout::kCorner};
      surface.same_for_all_faces = true;
    }
    raster_.AddSurface(std::move(surface));
  }

  void AddTexture(const std::string& image) {
    TextureSettings texture{.textures = settings_.textures,
                            .uv = plan_.Temporary("uv"),
                            .face_id = raster_.face_id(),
                            .face_materials = settings_.face_materials,
                            .image = image};
    if (std::ranges::any_of(settings_.textures, HasMipLevels)) {
      texture.uv_slopes = plan_.Temporary("uv_slopes");
    }
    if (!texture.face_materials.empty()) {  // Here, where F is known.
      plan_.Indices("face_materials", texture.face_materials, "F", 0, std::ssize(texture.textures));
    }
    raster_.AddSurface({.field = "uv",
                        .attribute = settings_.uv,
                        .image = texture.uv,
                        .slopes = texture.uv_slopes});
    plan_.Add(MakeOperator(texture));
  }

  // Interpolated, and not yet unit.
  std::string NormalImage() {
    if (!normal_image_.empty()) return normal_image_;
    Attribute normals = settings_.normals;
    if (normals.values.empty()) {
      normals = AddNormals(plan_, settings_.mesh, settings_.flat_shading);
    } else {
      plan_.Floats("normals.values", normals.values, "*,3");
    }
    normal_image_ = plan_.Temporary("normal");
    raster_.AddSurface({.field = "normals", .attribute = normals, .image = normal_image_});
    return normal_image_;
  }

  Declaration& plan_;
  const RenderMeshSettings& settings_;
  RasterSteps raster_;
  std::string normal_image_;
};

// Projects `settings.mesh`, and adds the stage that `make` gives.
template <typename Settings, typename Make>
OperatorPtr MakeSilhouetteStage(const Settings& settings, Make make) {
  return MakeComposition([settings, make](Declaration& plan) {
    plan.Add(make(ProjectedMesh::Add(plan, settings.mesh), {.face_id = settings.face_id,
                                                            .images = settings.images,
                                                            .own_face_only = settings.own_face_only,
                                                            .alpha = settings.alpha}));
  });
}

}  // namespace

OperatorPtr MakeOperator(const RenderMeshSettings& settings) {
  return MakeComposition([settings](Declaration& plan) { Renderer(plan, settings).AddOutputs(); });
}

OperatorPtr MakeOperator(const RasterizeSettings& settings) {
  return MakeComposition([settings](Declaration& plan) {
    RasterSteps raster(plan, settings.mesh, settings.raster, settings.face_id);
    RasterizeSettings names = settings;
    names.face_id = raster.face_id();
    const bool packs = !names.packed.empty() || !names.packed_slopes.empty();
    raster.AddBarycentrics(names.barycentrics, names.barycentric_slopes);
    raster.AddDepth(names.depth);
    if (packs) plan.Add(MakePackRaster(raster.mesh(), std::move(names)));
  });
}

OperatorPtr MakeOperator(const AntialiasSettings& settings) {
  return MakeSilhouetteStage(settings, MakeAntialias);
}
OperatorPtr MakeOperator(const EdgeGradientSettings& settings) {
  return MakeSilhouetteStage(settings, MakeEdgeGradient);
}
OperatorPtr MakeOperator(const SoftMaskSettings& settings) {
  return MakeComposition([settings](Declaration& plan) {
    plan.Add(MakeSoftMask(ProjectedMesh::Add(plan, settings.mesh), settings));
  });
}

OperatorPtr MakeOperator(const NormalsSettings& settings) {
  return MakeNormals({.vertices = settings.vertices,
                      .faces = settings.faces,
                      .vertex_normals = settings.vertex_normals,
                      .face_normals = settings.face_normals});
}

}  // namespace bitraster
