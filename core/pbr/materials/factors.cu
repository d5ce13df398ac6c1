// A material's properties at each pixel: its factors, times its maps and the mesh's colours.

#include "core/parallel/loops.h"
#include "core/pbr/materials/pixel_materials.h"
#include "core/pbr/parameters.h"

namespace bitraster {
namespace {

// A material's entries in the table.
enum Factor : uint8_t {
  kBaseColor,
  kMetallic,
  kRoughness,
  kEmissive,
  kOcclusionStrength,
  kBlends,
  kUnlit,
  kFactorCount
};
enum Multiplier : uint8_t {
  kColors,
  kBaseColorMap,
  kMetallicRoughnessMap,
  kOcclusionMap,
  kEmissiveMap,
  kMultiplierCount
};

template <typename Float, typename Color>
struct PropertyImages {
  Color* base_color;
  Float *opacity, *metallic, *roughness, *occlusion;
  Color* emissive;
};

struct FactorInputs {
  PixelMaterials materials;
  const float* images[kMultiplierCount];
  int channels[kMultiplierCount];  // 0 for an image that does not exist.
  ParameterTable factors;

  BR_HD const void* FirstRead(Pixel pixel) const { return &materials.face_id[pixel.index]; }

  // 1 in each channel that the image lacks.
  BR_HD Vec4 Load(Multiplier image, Pixel pixel) const {
    const auto at = [&](int c) {
      return c < channels[image] ? images[image][pixel.index * channels[image] + c] : 1.0f;
    };
    return {at(0), at(1), at(2), at(3)};
  }
};

struct WriteProperties : FactorInputs {
  PropertyImages<float, Vec3> outputs;

  BR_HD void operator()(Pixel pixel) const {
    Vec3 base_color{}, emissive{};
    float opacity = 0, metallic = 0, roughness = 0, occlusion = 0;
    if (const int first = materials.At(pixel) * kFactorCount; first >= 0) {
      const auto factor = [&](Factor f, int i = 0) { return factors.At(first + f, pixel.view, i); };
      const Vec4 color = Load(kColors, pixel), texel = Load(kBaseColorMap, pixel);
      const Vec4 packed = Load(kMetallicRoughnessMap, pixel);
      base_color =
          Times(factors.VectorAt(first + kBaseColor, pixel.view), Times(color.xyz(), texel.xyz()));
      opacity =
          factor(kBlends) == 0 ? 1 : Clamp(factor(kBaseColor, 3) * (color.w * texel.w), 0.0f, 1.0f);
      roughness = factor(kRoughness) * packed.y;
      metallic = factor(kMetallic) * packed.z;
      occlusion = Fma(factor(kOcclusionStrength), Load(kOcclusionMap, pixel).x - 1, 1);
      emissive = factor(kUnlit) != 0 ? base_color
                                     : Times(factors.VectorAt(first + kEmissive, pixel.view),
                                             Load(kEmissiveMap, pixel).xyz());
    }
    StoreIfWanted(outputs.base_color, pixel.index, base_color);
    StoreIfWanted(outputs.opacity, pixel.index, opacity);
    StoreIfWanted(outputs.metallic, pixel.index, metallic);
    StoreIfWanted(outputs.roughness, pixel.index, roughness);
    StoreIfWanted(outputs.occlusion, pixel.index, occlusion);
    StoreIfWanted(outputs.emissive, pixel.index, emissive);
  }
};

struct DifferentiateProperties : FactorInputs {
  PropertyImages<const float, const Vec3> upstream;
  float* d_images[kMultiplierCount];
  bool covered_only;

  BR_HD void Store(Multiplier image, Pixel pixel, Vec3 rgb, float alpha = 0) const {
    ChannelGroup{0, channels[image]}.Store(d_images[image], pixel.index,
                                           {rgb.x, rgb.y, rgb.z, alpha});
  }

  BR_HD void operator()(Pixel pixel) const {
    const int first = materials.At(pixel) * kFactorCount, view = pixel.view;
    if (first < 0) {
      BR_UNROLL
      for (int image = 0; image < kMultiplierCount; ++image) {
        if (!covered_only) Store(static_cast<Multiplier>(image), pixel, {});
      }
      return;
    }
    const auto factor = [&](Factor f, int i = 0) { return factors.At(first + f, view, i); };
    const auto d = [&]<typename T>(const T* image) {
      return image == nullptr ? T{} : image[pixel.index];
    };
    const bool unlit = factor(kUnlit) != 0;

    const Vec4 color = Load(kColors, pixel), texel = Load(kBaseColorMap, pixel);
    const Vec3 d_base = d(upstream.base_color) + (unlit ? d(upstream.emissive) : Vec3{});
    const float d_alpha = ClampBackward(factor(kBaseColor, 3) * (color.w * texel.w), 0, 1,
                                        factor(kBlends) * d(upstream.opacity));
    const Vec3 d_product = Times(d_base, factors.VectorAt(first + kBaseColor, view));
    Store(kColors, pixel, Times(d_product, texel.xyz()), d_alpha * factor(kBaseColor, 3) * texel.w);
    Store(kBaseColorMap, pixel, Times(d_product, color.xyz()),
          d_alpha * factor(kBaseColor, 3) * color.w);
    Store(
        kMetallicRoughnessMap, pixel,
        {0, d(upstream.roughness) * factor(kRoughness), d(upstream.metallic) * factor(kMetallic)});
    Store(kOcclusionMap, pixel, {d(upstream.occlusion) * factor(kOcclusionStrength), 0, 0});
    const Vec3 d_emissive = unlit ? Vec3{} : d(upstream.emissive);
    Store(kEmissiveMap, pixel, Times(d_emissive, factors.VectorAt(first + kEmissive, view)));

    if (factors.slots == nullptr) return;
    const Vec4 packed = Load(kMetallicRoughnessMap, pixel);
    factors.Send(first + kBaseColor, view, Times(d_base, Times(color.xyz(), texel.xyz())));
    factors.Send(first + kBaseColor, view, d_alpha * (color.w * texel.w), 3);
    factors.Send(first + kRoughness, view, d(upstream.roughness) * packed.y);
    factors.Send(first + kMetallic, view, d(upstream.metallic) * packed.z);
    factors.Send(first + kOcclusionStrength, view,
                 d(upstream.occlusion) * (Load(kOcclusionMap, pixel).x - 1));
    factors.Send(first + kEmissive, view, Times(d_emissive, Load(kEmissiveMap, pixel).xyz()));
  }
};

class ApplyFactors : public Operator {
 public:
  explicit ApplyFactors(ApplyFactorsSettings settings) : settings_(std::move(settings)) {}

  void Declare(Declaration& plan) override {
    pixels_ = PixelMaterialRefs::Declare(plan, settings_.pixels);
    const std::string names[] = {settings_.colors, settings_.base_color_map,
                                 settings_.metallic_roughness_map, settings_.occlusion_map,
                                 settings_.emissive_map};
    for (int i = 0; i < kMultiplierCount; ++i)
      images_[i] = pixels_.Image(plan, names[i], "B,H,W,_");

    std::vector<Ref> base_color{images_[kColors], images_[kBaseColorMap]}, opacity;
    std::vector<Ref> metallic{images_[kMetallicRoughnessMap]}, roughness = metallic;
    std::vector<Ref> occlusion{images_[kOcclusionMap]}, emissive{images_[kEmissiveMap]};
    for (const Material& material : settings_.pixels.materials) {
      const Ref color = plan.OptionalFloats(material.base_color);
      const auto add = [&](const auto& name, int count, bool is_one) {
        return factors_.Add(plan, plan.OptionalFloats(name), count, is_one ? 1 : 0);
      };
      base_color.push_back(
          factors_.Add(plan, color, color.exists() ? plan.shape(color).back() : 0, 1));
      metallic.push_back(add(material.metallic, 1, material.metallic_roughness_map.has_value()));
      roughness.push_back(add(material.roughness, 1, true));
      emissive.push_back(add(material.emissive, 3, material.emissive_map.has_value()));
      occlusion.push_back(add(material.occlusion_strength, 1, true));
      factors_.AddFlag(plan, material.alpha_mode == AlphaMode::kBlend);
      factors_.AddFlag(plan, material.unlit);
      const std::initializer_list<Ref> own{color, images_[kColors], images_[kBaseColorMap]};
      if (material.alpha_mode == AlphaMode::kBlend) opacity.insert(opacity.end(), own);
      if (material.unlit) emissive.insert(emissive.end(), own);
    }
    const Shape colors = pixels_.stack.shape(3), numbers = pixels_.stack.shape();
    base_color_ = plan.Output("base_color", settings_.base_color, colors, base_color);
    opacity_ = plan.Output("opacity", settings_.opacity, numbers, opacity);
    metallic_ = plan.Output("metallic", settings_.metallic, numbers, metallic);
    roughness_ = plan.Output("roughness", settings_.roughness, numbers, roughness);
    occlusion_ = plan.Output("occlusion", settings_.occlusion, numbers, occlusion);
    emissive_ = plan.Output("emissive", settings_.emissive, colors, emissive);
    for (const Ref output : {base_color_, opacity_, metallic_, roughness_, occlusion_, emissive_})
      plan.ReadsGradientOnlyWhereCovered(output, pixels_.face_id);
  }

  void Forward(Context& context) const override {
    const Buffer<Parameter> table = factors_.Upload(context);
    WriteProperties kernel{
        Read(context),
        {context.Write<Vec3>(base_color_), context.Write(opacity_), context.Write(metallic_),
         context.Write(roughness_), context.Write(occlusion_), context.Write<Vec3>(emissive_)}};
    kernel.factors = {table.get()};
    ParallelForPixels(context.device(), "material", pixels_.stack, kernel);
  }

  void Backward(Context& context) const override {
    DifferentiateProperties kernel{
        Read(context),
        {context.Upstream<Vec3>(base_color_), context.Upstream(opacity_),
         context.Upstream(metallic_), context.Upstream(roughness_), context.Upstream(occlusion_),
         context.Upstream<Vec3>(emissive_)},
        {},
        /*covered_only=*/true};
    for (int i = 0; i < kMultiplierCount; ++i) {
      kernel.d_images[i] = context.WriteGradient(images_[i]);
      kernel.covered_only &= context.IsGradientReadOnlyWhereCovered(images_[i], pixels_.face_id);
    }
    factors_.Differentiate(context, [&](const ParameterTable& table) {
      kernel.factors = table;
      ParallelForPixels(context.device(), "material_backward", pixels_.stack, kernel);
    });
  }

 private:
  FactorInputs Read(const Context& context) const {
    FactorInputs inputs{pixels_.Read(context)};
    for (int i = 0; i < kMultiplierCount; ++i) {
      inputs.images[i] = context.Read(images_[i]);
      inputs.channels[i] =
          images_[i].exists() ? static_cast<int>(context.shape(images_[i]).back()) : 0;
    }
    return inputs;
  }

  ApplyFactorsSettings settings_;
  PixelMaterialRefs pixels_;
  Parameters factors_;
  Ref images_[kMultiplierCount];
  Ref base_color_, opacity_, metallic_, roughness_, occlusion_, emissive_;
};

}  // namespace

OperatorPtr MakeApplyFactors(ApplyFactorsSettings settings) {
  return std::make_unique<ApplyFactors>(std::move(settings));
}

}  // namespace bitraster
