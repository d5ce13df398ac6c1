// How a mesh's clip positions appear from one pixel, with or without a distorting lens.
//
// With a lens, clip positions are in camera space (see camera.h). Near a pixel the lens equals its
// tangent there, an affine map, which keeps lines straight. Moving a face's corners by that map
// gives ordinary clip positions, for which every formula of a pinhole camera holds at that pixel:
// exactly for weights and their derivatives, and to second order for what lies a pixel away.

#ifndef CORE_MESH_OPTICS_H_
#define CORE_MESH_OPTICS_H_

#include "core/camera/ray_map.h"
#include "core/mesh/surface/barycentrics.h"

namespace bitraster {

struct PinholeOptics {
  BR_HD static bool Sees(Pixel /*pixel*/) { return true; }

  // `clip` is a position, or a face's corners.
  template <typename Clip>
  BR_HD static Clip From(const ScreenMesh& /*mesh*/, Pixel /*pixel*/, const Clip& clip) {
    return clip;
  }
};

struct LensOptics {
  RayMap map;

  BR_HD bool Sees(Pixel pixel) const { return map.At(pixel).exists(); }

  BR_HD Vec4 From(const ScreenMesh& mesh, Pixel pixel, Vec4 clip) const {
    const LensRay ray = map.At(pixel);
    const Vec2 offset = FromRay(clip, ray.point), centre = mesh.Centre(pixel);
    return {Fma(centre.x, clip.w, 2 * mesh.half_pixel.x * Dot(ray.column, offset)),
            Fma(centre.y, clip.w, 2 * mesh.half_pixel.y * Dot(ray.row, offset)), clip.z, clip.w};
  }
  BR_HD Corners From(const ScreenMesh& mesh, Pixel pixel, const Corners& clip) const {
    return {From(mesh, pixel, clip.x), From(mesh, pixel, clip.y), From(mesh, pixel, clip.z)};
  }

  // Pixel coordinates that hold all of a face that pixels see.
  BR_HD Extent ImageOf(int view, const Corners& clip) const {
    const auto point = [&](int k) { return Vec3{clip[k].x, clip[k].y, clip[k].w}; };
    return map.ImageOf(view, Extent::Of<3>({point(0), point(1), point(2)}));
  }

  // Takes the gradients `d` of x, y and w of a face's corners, as From gave them, back to the
  // vertices and to the pixel's ray. The ray's Jacobian counts only if what was computed looks
  // beyond the pixel's centre.
  BR_HD void Send(const ScreenMesh& mesh, const SumSink& sink, MeshSlots slots, Pixel pixel,
                  int face, const CornerGradients& d, bool reaches_jacobian) const {
    const LensRay ray = map.At(pixel);
    LensRay d_ray{};
    BR_NO_UNROLL
    for (int k = 0; k < 3; ++k) {
      const int vertex = mesh.faces[face][k];
      const Vec4 clip = mesh.Position(pixel.view, vertex);
      const Vec2 d_pixels{2 * mesh.half_pixel.x * d.x[k], 2 * mesh.half_pixel.y * d.y[k]};
      const Vec2 d_offset = Fma(ray.column, d_pixels.x, ray.row * d_pixels.y);
      d_ray.point = Fma(d_offset, -clip.w, d_ray.point);
      if (reaches_jacobian) {
        d_ray.column = Fma(FromRay(clip, ray.point), d_pixels.x, d_ray.column);
        d_ray.row = Fma(FromRay(clip, ray.point), d_pixels.y, d_ray.row);
      }
      if (!slots.clip.wanted()) continue;
      const int first = mesh.GradientIndex(pixel.view, vertex);
      sink.AddShared(slots.clip, first, d_offset.x);
      sink.AddShared(slots.clip, first + 1, d_offset.y);
      sink.AddShared(slots.clip, first + 3,
                     d.w[k] + Dot(mesh.Centre(pixel), {d.x[k], d.y[k]}) - Dot(d_offset, ray.point));
    }
    map.Send(sink, slots.rays, pixel, d_ray);
  }
};

}  // namespace bitraster

#endif  // CORE_MESH_OPTICS_H_
