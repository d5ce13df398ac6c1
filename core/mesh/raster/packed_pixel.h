// One pixel of a raster that lies in two images of four channels, as nvdiffrast lays it out.

#ifndef CORE_MESH_RASTER_PACKED_PIXEL_H_
#define CORE_MESH_RASTER_PACKED_PIXEL_H_

#include "core/mesh/surface/barycentrics.h"

namespace bitraster {

// Floats count exactly up to here. Each further id takes the next float.
inline constexpr int kMaxExactId = 1 << 24;

BR_HD float PackFace(int face) {
  const int id = face + 1;
  return id <= kMaxExactId ? ToFloat(id) : FloatFromBits(BitsOf(0x1p24f) + (id - kMaxExactId));
}

// kNoFace unless it is one of `face_count`, whatever the float holds.
BR_HD int UnpackFace(float packed, int face_count) {
  if (!(packed >= 1)) return kNoFace;
  const int id = packed <= 0x1p24f
                     ? static_cast<int>(packed)
                     : static_cast<int>(BitsOf(packed) - BitsOf(0x1p24f)) + kMaxExactId;
  return id <= face_count ? id - 1 : kNoFace;
}

struct PackedPixel {
  Vec4 own{};
  Vec4 derivatives{};

  BR_HD static PackedPixel Of(const ScreenMesh& mesh, Weighing weighing, Pixel pixel, int face) {
    if (face == kNoFace) return {};
    const Corners p = mesh.CornersOf(pixel.view, face);
    const Vec2 centre = mesh.Centre(pixel);
    const Hit hit(weighing(p), centre);
    // The depth is on the pixel's ray, even where the weights were clamped to the face.
    const Vec2 q0 = FromRay(p.x, centre), q1 = FromRay(p.y, centre), q2 = FromRay(p.z, centre);
    const Vec3 areas{Cross(q1, q2), Cross(q2, q0), Cross(q0, q1)};
    const WeightDerivatives s = hit.ScreenDerivatives(mesh.half_pixel);
    return {{hit.weights().x, hit.weights().y,
             Clamp(Dot(areas, Zs(p)) / Dot(areas, Ws(p)), -1.0f, 1.0f), PackFace(face)},
            {s.first.x, s.first.y, s.second.x, s.second.y}};
  }

  // Either image may be null.
  BR_HD void Store(Pixel pixel, Vec4* packed, Vec4* packed_slopes) const {
    if (packed != nullptr) packed[pixel.index] = own;
    if (packed_slopes != nullptr) packed_slopes[pixel.index] = derivatives;
  }

  BR_HD static WeightGradients LoadGradients(Pixel pixel, const Vec4* d_packed,
                                             const Vec4* d_packed_slopes) {
    const Vec4 d = d_packed == nullptr ? Vec4{} : d_packed[pixel.index];
    const Vec4 s = d_packed_slopes == nullptr ? Vec4{} : d_packed_slopes[pixel.index];
    return {{d.x, d.y}, {{s.x, s.y}, {s.z, s.w}}};
  }
};

}  // namespace bitraster

#endif  // CORE_MESH_RASTER_PACKED_PIXEL_H_
