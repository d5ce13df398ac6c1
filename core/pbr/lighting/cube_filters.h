// Linear filters from one cube map to another, and their transposes. Every texel gathers its own
// terms in a fixed order, in both directions, so there is no noise and no scattered sum.

#ifndef CORE_PBR_LIGHTING_CUBE_FILTERS_H_
#define CORE_PBR_LIGHTING_CUBE_FILTERS_H_

#include "core/device/device.h"
#include "core/numerics/vector.h"

namespace bitraster {

// RGB texels, [6, side, side].
struct CubeTexels {
  Vec3* texels;
  int side;

  BR_HD int count() const { return 6 * side * side; }
};

// A weight as a function of s, the squared sine of half the angle between two directions. Seen
// head-on, s is also that of the half vector, and n.l = 1 - 2 s.
struct Lobe {
  enum Kind : uint8_t {
    kGgx,      // GGX times n.l.
    kGgxCore,  // That, less a quarter of the same for twice the alpha, which has the same tail.
    kBlur,     // A smooth bump, to enlarge a cube map.
  };

  // The limit of a core, in units of alpha^2. Under 1% of a lobe is in its core beyond that.
  static constexpr float kCoreLimit = 16;

  Kind kind;
  float alpha2;
  float limit;  // Of s. It is 1/2 for kGgx, and less for the others.

  // Up to a factor, for its own kind. `outward` is s / limit, up to 1, where the weight is 0.
  template <Kind kKind, typename Real>
  BR_HD Real Weight(Real outward) const {
    if (kKind == kBlur) return (1 - outward) * (1 - outward);
    if (kKind == kGgx) {
      const Real spread = Fma(outward, 0.5f * (1 - alpha2), alpha2);
      return (1 - outward) * RoughInverse(spread * spread);
    }
    // For x = s / alpha^2 and a small alpha, it is 1 / (x + 1)^2 - 1 / (x + 4)^2, faded out.
    const Real x = kCoreLimit * outward, product = Fma(x, x + 5, 4);
    return (x + 2.5f) * Fma(-outward, outward, 1) * RoughInverse(product * product);
  }

  // Within 0.3% of 1 / x, by one of Newton's steps. An exact division would branch.
  template <typename Real>
  BR_HD static Real RoughInverse(Real x) {
    const Real guess = FloatFromBits(0x7ef311c7u - BitsOf(x));
    return guess * Fma(-x, guess, 2);
  }
};

// Adds `share` times the mean of `from`, weighted by `lobe`, to each texel of `to`.
struct CubeFilter {
  Lobe lobe;
  float share;
  float* scales;  // One for each texel of `to`. Apply writes them, and ApplyTransposed reads them.

  void Apply(Device& device, CubeTexels from, CubeTexels to) const;
  void ApplyTransposed(Device& device, CubeTexels d_from, CubeTexels d_to) const;
};

// Halves the sides, with the weights 1, 3, 3, 1. Unlike a box, they keep a sun in its place.
void HalveCube(Device& device, CubeTexels fine, CubeTexels coarse);
void AddHalvingGradient(Device& device, CubeTexels d_fine, CubeTexels d_coarse);

}  // namespace bitraster

#endif  // CORE_PBR_LIGHTING_CUBE_FILTERS_H_
