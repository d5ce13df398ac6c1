#include "core/mesh/surface/lens_surface.h"
#include "core/parallel/loops.h"

namespace bitraster {
namespace {

// Where a pixel's ray meets its face.
struct LensHit {
  BR_HD LensHit(const LensSurface& surface, Pixel pixel, int face)
      : clip(surface.lens.From(surface.mesh, pixel, surface.mesh.CornersOf(pixel.view, face))),
        weighing{surface.kind == SurfaceWeights::kScreenAffine},
        hit(weighing(clip), surface.mesh.Centre(pixel)),
        weights(surface.kind == SurfaceWeights::kOnRay ? hit.plane_weights() : hit.weights()),
        derivatives(hit.ScreenDerivatives(surface.mesh.half_pixel)),
        values(surface.attribute.At(pixel.view, face)) {}

  Corners clip;
  Weighing weighing;
  Hit hit;
  Vec3 weights;
  WeightDerivatives derivatives;
  CornerRows values;
};

struct WriteLensSurface {
  LensSurface surface;
  float* image;
  Vec2* derivatives;

  BR_HD void Store(Pixel pixel, int channel, float value, Vec2 derivative) const {
    const int i = pixel.index * surface.attribute.channels + channel;
    if (image != nullptr) image[i] = value;
    if (derivatives != nullptr) derivatives[i] = derivative;
  }

  BR_HD void operator()(Pixel pixel) const {
    const int face = surface.face_id[pixel.index];
    const int channels = surface.attribute.channels;
    if (face == kNoFace) return ForEachChannel(channels, [&](int c) { Store(pixel, c, 0, {}); });
    const LensHit at(surface, pixel, face);
    ForEachChannel(channels, [&](int c) {
      Store(pixel, c, Interpolate(at.weights, at.values[c]), at.derivatives.Of(at.values[c]));
    });
  }
};

struct SendLensSurface {
  LensSurface surface;
  const float* d_image;
  const Vec2* d_derivatives;
  SumSink sink;
  MeshSlots slots;
  SumSlot attribute_slot;

  BR_HD void operator()(Pixel pixel) const {
    const int face = surface.face_id[pixel.index];
    if (face == kNoFace) return;
    const AttributeView& attribute = surface.attribute;
    const LensHit at(surface, pixel, face);
    WeightGradients d_weights;
    for (int c = 0; c < attribute.channels; ++c) {
      const int i = pixel.index * attribute.channels + c;
      const float d_value = d_image == nullptr ? 0 : d_image[i];
      const Vec2 d_derivative = d_derivatives == nullptr ? Vec2{} : d_derivatives[i];
      d_weights.AddValue(at.values[c], d_value);
      d_weights.AddDerivative(at.values[c], d_derivative);
      const Vec3 terms = Fma(at.weights, d_value, at.derivatives.Backward(d_derivative));
      for (int k = 0; attribute_slot.wanted() && k < 3; ++k)
        sink.AddShared(attribute_slot, at.values.rows[k] + c - attribute.values.data, terms[k]);
    }
    if (!slots.clip.wanted() && !slots.rays.wanted()) return;
    CornerGradients d = at.hit.Backward<true>(d_weights, surface.mesh.half_pixel);
    if (at.weighing.Applies(at.clip)) d = DivideByWBackward(at.clip, d.x, d.y);
    surface.lens.Send(surface.mesh, sink, slots, pixel, face, d, d_derivatives != nullptr);
  }
};

}  // namespace

void LensSurface::Write(Device& device, float* image, Vec2* derivatives) const {
  ParallelForPixels(device, "surface_lens", mesh.stack,
                    WriteLensSurface{*this, image, derivatives});
}

void LensSurface::SendGradients(Device& device, const float* d_image, const Vec2* d_derivatives,
                                const SumSink& sink, MeshSlots slots,
                                SumSlot attribute_slot) const {
  ParallelForPixels(device, "surface_lens_backward", mesh.stack,
                    SendLensSurface{*this, d_image, d_derivatives, sink, slots, attribute_slot});
}

}  // namespace bitraster
