// One sphere in one view, and its weight in a pixel (Lassner and Zollhoefer 2021).
//
// Lengths across the ray are in the disc's own `unit`, so that a hit is an offset shorter than 1.
// Exponents are to base 2.

#ifndef CORE_SPHERES_DISC_H_
#define CORE_SPHERES_DISC_H_

#include "core/camera/lens.h"
#include "core/numerics/elementary.h"
#include "core/numerics/moderate.h"

namespace bitraster {

inline constexpr float kLn2 = 0.693147180559945f;

// Stands for a root of 0, so that it can be divided by.
inline constexpr float kLeastRoot = 0x1p-40f;

BR_HD float Root(float square) { return ModerateSqrt(Max(kLeastRoot * kLeastRoot, square)); }

struct SphereHit {
  float coverage;    // k: 1 at the centre and 0 at the rim.
  float distance;    // Along the ray, to the surface.
  float exponent;    // The weight is coverage * opacity * 2^exponent.
  float length;      // Of the offset.
  float sag;         // How much nearer than the centre's range the ray passes the centre.
  float half_chord;  // From there back to the surface.
};

// The gradients of one disc from some of its pixels.
struct DiscGradient {
  Vec3 centre;
  float radius;
  float opacity;
  Vec4 features;
  Vec4 intrinsics;
};

struct alignas(16) Disc {
  Vec3 centre;  // In camera space, over `unit`; an orthographic one is moved to depth 0.
  float scale;  // Takes a ray to the centre's range, over `unit`.

  float range;
  float unit;  // The radius; for a sphere smaller than a pixel, the reach of its central pixels.
  float curvature;  // unit / (2 range), or 0 if orthographic.
  float radius;     // Over `unit`.

  float opacity;
  float exponent;   // At the centre's range.
  float steepness;  // Its growth for each `unit` nearer.
  float fade;       // 1, or 0 for a sphere smaller than a pixel, whose coverage is 1 throughout.

  // From the centre to the point of `ray` at its range.
  BR_HD Vec3 Offset(Vec3 ray) const { return Fma(ray, scale, -centre); }

  // The rim is left out: there the coverage rounds to 0, and such a hit must not set a pixel's
  // scale.
  BR_HD static bool IsInside(Vec3 offset) { return Dot(offset, offset) < 1 - 0x1p-22f; }

  // Without perspective, a sphere smaller than a pixel shows only in the pixel that it lies in.
  BR_HD bool IsOutsideItsPixel(const Lens& lens, Vec3 offset) const {
    return fade == 0 &&
           Max(Abs(offset.x) * lens.focal.x, Abs(offset.y) * lens.focal.y) * unit > 0.5f;
  }

  BR_HD SphereHit Hit(Vec3 offset) const {
    const float square = Dot(offset, offset);
    const float length = Root(square);
    const float sag = curvature * square;
    const float half_chord = Root(Fma(sag, sag, Fma(radius, radius, -square)));
    const float bulge = sag + half_chord;
    return {Fma(-fade, length, 1),
            Fma(-unit, bulge, range),
            Fma(steepness, bulge, exponent),
            length,
            sag,
            half_chord};
  }

  // No hit weighs more than 2 to this power.
  BR_HD float LargestLogWeight() const { return Fma(steepness, radius, exponent) + Log2(opacity); }
};

}  // namespace bitraster

#endif  // CORE_SPHERES_DISC_H_
