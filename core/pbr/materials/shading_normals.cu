// The normal that lights a pixel: bent by a normal map, and reversed on a back face.

#include "core/parallel/loops.h"
#include "core/pbr/materials/pixel_materials.h"
#include "core/pbr/parameters.h"

namespace bitraster {
namespace {

// A material's entries in the table.
enum NormalEntry : uint8_t {
  kNormalScale,
  kHasNormalMap,
  kDoubleSided,
  kHasNoNormal,
  kNormalEntryCount
};

// A normal map's vector, in the frame of a unit normal `n` and a tangent.
class MappedNormal {
 public:
  struct Gradients {
    Vec3 n, tangent, texel;
    float scale;
  };

  BR_HD MappedNormal(Vec3 n, Vec4 tangent, Vec3 texel, float scale)
      : n_(n),
        tangent_(tangent.xyz()),
        local_(Fma(texel, 2, Grey(-1))),
        scale_(scale),
        sign_(tangent.w < 0 ? -1 : 1) {
    // What is left of a tangent along the normal is rounding, and counts as none.
    constexpr float kLeastShare = 0x1p-16f;
    const Vec3 across = Fma(n, -Dot(n, tangent_), tangent_);
    if (LargestMagnitude(across) > kLeastShare * LargestMagnitude(tangent_)) t_ = Normalize(across);
    b_ = Cross(n, t_.unit) * sign_;
    result_ = Normalize(Fma(t_.unit, local_.x * scale, Fma(b_, local_.y * scale, n * local_.z)));
  }

  // The surface's own normal, if the vector is zero.
  BR_HD Vec3 unit() const { return IsZero(result_.unit) ? n_ : result_.unit; }

  BR_HD Gradients Backward(Vec3 d_unit) const {
    if (IsZero(result_.unit)) return {.n = d_unit};
    const Vec3 d = result_.Backward(d_unit);
    const Vec2 d_plane{Dot(d, t_.unit), Dot(d, b_)};
    const Vec3 d_cross = d * (local_.y * scale_ * sign_);
    const Vec3 d_across = t_.Backward(Fma(d, local_.x * scale_, Cross(d_cross, n_)));
    const float d_along = -Dot(d_across, n_);
    return {.n = Fma(d, local_.z, Cross(t_.unit, d_cross)) +
                 Fma(tangent_, d_along, d_across * -Dot(n_, tangent_)),
            .tangent = Fma(n_, d_along, d_across),
            .texel = Vec3{d_plane.x * scale_, d_plane.y * scale_, Dot(d, n_)} * 2.0f,
            .scale = Dot(d_plane, {local_.x, local_.y})};
  }

 private:
  Vec3 n_, tangent_, local_;
  float scale_, sign_;
  Normalized t_{};
  Vec3 b_{};
  Normalized result_{};
};

struct NormalInputs {
  PixelMaterials materials;
  ScreenMesh mesh;
  const Vec3* normals;
  const Vec4* tangents;
  const Vec3* texels;
  ParameterTable table;

  BR_HD const void* FirstRead(Pixel pixel) const { return &materials.face_id[pixel.index]; }

  BR_HD bool Has(int first, NormalEntry flag) const { return table.At(first + flag, 0) != 0; }

  // The factor of the pixel's normal: 1, -1 or 0.
  BR_HD float Side(Pixel pixel, int first) const {
    if (Has(first, kHasNoNormal)) return 0;
    if (!Has(first, kDoubleSided)) return 1;
    return OrientationOf(mesh.CornersOf(pixel.view, materials.face_id[pixel.index])) > 0 ? -1 : 1;
  }

  BR_HD MappedNormal Mapped(Pixel pixel, int first, Vec3 n) const {
    return {n, tangents[pixel.index], texels[pixel.index],
            table.At(first + kNormalScale, pixel.view)};
  }
};

struct WriteShadingNormals : NormalInputs {
  Vec3* output;

  BR_HD void operator()(Pixel pixel) const {
    Vec3 n{};
    if (const int first = materials.At(pixel) * kNormalEntryCount; first >= 0) {
      n = Normalize(normals[pixel.index]).unit;
      if (Has(first, kHasNormalMap)) n = Mapped(pixel, first, n).unit();
      n = n * Side(pixel, first);
    }
    output[pixel.index] = n;
  }
};

struct DifferentiateShadingNormals : NormalInputs {
  const Vec3* upstream;
  Vec3* d_normals;
  Vec4* d_tangents;
  Vec3* d_texels;
  bool covered_only;

  BR_HD void operator()(Pixel pixel) const {
    MappedNormal::Gradients d{};
    if (const int first = materials.At(pixel) * kNormalEntryCount; first >= 0) {
      const Normalized n = Normalize(normals[pixel.index]);
      d.n = upstream[pixel.index] * Side(pixel, first);
      if (Has(first, kHasNormalMap)) d = Mapped(pixel, first, n.unit).Backward(d.n);
      d.n = n.Backward(d.n);
      table.Send(first + kNormalScale, pixel.view, d.scale);
    } else if (covered_only) {
      return;
    }
    StoreIfWanted(d_normals, pixel.index, d.n);
    StoreIfWanted(d_tangents, pixel.index, {d.tangent.x, d.tangent.y, d.tangent.z, 0});
    StoreIfWanted(d_texels, pixel.index, d.texel);
  }
};

class ShadingNormals : public Operator {
 public:
  explicit ShadingNormals(ShadingNormalsSettings settings) : settings_(std::move(settings)) {}

  void Declare(Declaration& plan) override {
    mesh_ = MeshRefs::Declare(plan, settings_.mesh);
    DeclareFaceIds(plan, "face_id", settings_.pixels.face_id);
    pixels_ = PixelMaterialRefs::Declare(plan, settings_.pixels);
    normal_ = pixels_.Image(plan, settings_.normal, "B,H,W,3");
    tangent_ = pixels_.Image(plan, settings_.tangent, "B,H,W,4");
    texel_ = pixels_.Image(plan, settings_.normal_map, "B,H,W,3");
    for (const Material& material : settings_.pixels.materials) {
      table_.Add(plan, plan.OptionalFloats(material.normal_scale), 1, 1);
      table_.AddFlag(plan, material.normal_map && texel_.exists());
      table_.AddFlag(plan, material.double_sided);
      table_.AddFlag(plan, material.unlit && settings_.zero_if_unlit);
    }
    std::vector<Ref> sources = table_.refs();
    sources.insert(sources.end(), {normal_, tangent_, texel_});
    output_ = plan.Output("normal", settings_.output, pixels_.stack.shape(3), sources);
    plan.ReadsGradientOnlyWhereCovered(output_, pixels_.face_id);
  }

  void Forward(Context& context) const override {
    const Buffer<Parameter> table = table_.Upload(context);
    WriteShadingNormals kernel{Read(context), context.Write<Vec3>(output_)};
    kernel.table = {table.get()};
    ParallelForPixels(context.device(), "shading_normals", pixels_.stack, kernel);
  }

  void Backward(Context& context) const override {
    DifferentiateShadingNormals kernel{Read(context),
                                       context.Upstream<Vec3>(output_),
                                       context.WriteGradient<Vec3>(normal_),
                                       context.WriteGradient<Vec4>(tangent_),
                                       context.WriteGradient<Vec3>(texel_),
                                       /*covered_only=*/true};
    for (const Ref image : {normal_, tangent_, texel_})
      kernel.covered_only &= context.IsGradientReadOnlyWhereCovered(image, pixels_.face_id);
    table_.Differentiate(context, [&](const ParameterTable& table) {
      kernel.table = table;
      ParallelForPixels(context.device(), "shading_normals_backward", pixels_.stack, kernel);
    });
  }

 private:
  NormalInputs Read(const Context& context) const {
    return {pixels_.Read(context), mesh_.Read(context), context.Read<Vec3>(normal_),
            context.Read<Vec4>(tangent_), context.Read<Vec3>(texel_)};
  }

  ShadingNormalsSettings settings_;
  MeshRefs mesh_;
  PixelMaterialRefs pixels_;
  Parameters table_;
  Ref normal_, tangent_, texel_, output_;
};

}  // namespace

OperatorPtr MakeShadingNormals(ShadingNormalsSettings settings) {
  return std::make_unique<ShadingNormals>(std::move(settings));
}

}  // namespace bitraster
