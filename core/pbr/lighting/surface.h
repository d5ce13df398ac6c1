// The images of a material's properties that both kinds of light read. For .cu files only.

#ifndef CORE_PBR_LIGHTING_SURFACE_H_
#define CORE_PBR_LIGHTING_SURFACE_H_

#include "core/pbr/lighting/steps.h"
#include "core/pbr/parameters.h"

namespace bitraster {

// What a dielectric with an index of refraction of 1.5 reflects head-on.
inline constexpr float kDielectricF0 = 0.04f;

// One pixel's properties, or their gradients. As properties, the vectors are unit, and the numbers
// lie in [0, 1].
struct SurfacePoint {
  Vec3 base_color;
  float metallic, roughness;
  Vec3 n, v;  // The normal, and the direction to the eye.
};

struct SurfaceImages {
  const Vec3* base_color;
  const float *metallic, *roughness;
  const Vec3 *normal, *to_eye;
  const Vec3* emitted;  // Optional.

  BR_HD const void* FirstRead(Pixel pixel) const { return &normal[pixel.index]; }

  BR_HD bool Reflects(Pixel pixel) const { return !IsZero(normal[pixel.index]); }
  BR_HD Vec3 EmittedAt(Pixel pixel) const {
    return emitted == nullptr ? Vec3{} : emitted[pixel.index];
  }

  BR_HD SurfacePoint At(Pixel pixel) const {
    const int i = pixel.index;
    return {base_color[i], Clamp(metallic[i], 0.0f, 1.0f), Clamp(roughness[i], 0.0f, 1.0f),
            Normalize(normal[i]).unit, Normalize(to_eye[i]).unit};
  }
};

// Each is null if it is not wanted.
struct SurfaceGradients {
  Vec3* base_color;
  float *metallic, *roughness;
  Vec3 *normal, *to_eye;

  BR_HD void StoreZeros(Pixel pixel) const { StoreAsTheyAre(pixel.index, {}); }

  // Takes the gradients of SurfaceImages::At back to the images.
  BR_HD void Store(const SurfaceImages& images, Pixel pixel, const SurfacePoint& d) const {
    const int i = pixel.index;
    StoreAsTheyAre(
        i, {d.base_color, ClampBackward(images.metallic[i], 0, 1, d.metallic),
            ClampBackward(images.roughness[i], 0, 1, d.roughness),
            Normalize(images.normal[i]).Backward(d.n), Normalize(images.to_eye[i]).Backward(d.v)});
  }

  BR_HD void StoreAsTheyAre(int i, const SurfacePoint& d) const {
    StoreIfWanted(base_color, i, d.base_color);
    StoreIfWanted(metallic, i, d.metallic);
    StoreIfWanted(roughness, i, d.roughness);
    StoreIfWanted(normal, i, d.n);
    StoreIfWanted(to_eye, i, d.v);
  }
};

struct SurfaceRefs {
  static SurfaceRefs Declare(Declaration& plan, const ShadePbrSettings& settings) {
    return {plan.Floats(settings.base_color), plan.Floats(settings.metallic),
            plan.Floats(settings.roughness),  plan.Floats(settings.normal),
            plan.Floats(settings.to_eye),     plan.OptionalFloats(settings.emissive),
            plan.Images("base_color")};
  }

  // All of them, after some `others`.
  std::vector<Ref> Sources(std::vector<Ref> others) const {
    others.insert(others.end(), {base_color, metallic, roughness, normal, to_eye, emitted});
    return others;
  }

  SurfaceImages Read(const Context& context) const {
    return {context.Read<Vec3>(base_color), context.Read(metallic),
            context.Read(roughness),        context.Read<Vec3>(normal),
            context.Read<Vec3>(to_eye),     context.Read<Vec3>(emitted)};
  }

  // The gradient of `emitted` is that of `output` itself.
  SurfaceGradients WriteGradients(Context& context, Ref output) const {
    if (context.WantsGradient(emitted))
      context.AddGradient(emitted, context.UpstreamTensor(output));
    return {context.WriteGradient<Vec3>(base_color), context.WriteGradient(metallic),
            context.WriteGradient(roughness), context.WriteGradient<Vec3>(normal),
            context.WriteGradient<Vec3>(to_eye)};
  }

  Ref base_color, metallic, roughness, normal, to_eye, emitted;
  ImageStack stack;
};

}  // namespace bitraster

#endif  // CORE_PBR_LIGHTING_SURFACE_H_
