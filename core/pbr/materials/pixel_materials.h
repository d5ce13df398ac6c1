// MaterialPixels, as operators declare it and as kernels read it. For .cu files only.

#ifndef CORE_PBR_MATERIALS_PIXEL_MATERIALS_H_
#define CORE_PBR_MATERIALS_PIXEL_MATERIALS_H_

#include "core/pbr/materials/steps.h"

namespace bitraster {

struct PixelMaterials {
  const int32_t* face_id;
  const int32_t* face_materials;

  // -1 where no face is seen.
  BR_HD int At(Pixel pixel) const {
    const int face = face_id[pixel.index];
    return face == kNoFace ? -1 : (face_materials == nullptr ? 0 : face_materials[face]);
  }
};

struct PixelMaterialRefs {
  // Binds B, H and W.
  static PixelMaterialRefs Declare(Declaration& plan, const MaterialPixels& pixels) {
    PixelMaterialRefs refs;
    if (!pixels.face_materials.empty()) {
      refs.face_materials = plan.Indices("face_materials", pixels.face_materials, "F", 0,
                                         std::ssize(pixels.materials));
    }
    refs.face_id = plan.Indices("face_id", pixels.face_id, "B,H,W", kNoFace,
                                pixels.face_materials.empty() ? kMaxElementCount : plan.size('F'));
    refs.stack = plan.Images("face_id");
    return refs;
  }

  // An optional image that is read only where a face is seen.
  Ref Image(Declaration& plan, const std::string& name, std::string_view pattern) const {
    const Ref image = plan.OptionalFloats("image", name, pattern);
    plan.ReadsOnlyWhereCovered(image, face_id);
    return image;
  }

  PixelMaterials Read(const Context& context) const {
    return {context.Read<int32_t>(face_id), context.Read<int32_t>(face_materials)};
  }

  Ref face_id, face_materials;
  ImageStack stack;
};

}  // namespace bitraster

#endif  // CORE_PBR_MATERIALS_PIXEL_MATERIALS_H_
