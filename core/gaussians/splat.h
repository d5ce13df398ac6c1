// A splat: one Gaussian's ellipse in one view, and the tiles that it may touch.
//
// The ellipse is held as the Cholesky factor of its inverse covariance, so its exponent is a sum of
// two squares. That never has the wrong sign, and keeps its digits for a long, thin splat.

#ifndef CORE_GAUSSIANS_SPLAT_H_
#define CORE_GAUSSIANS_SPLAT_H_

#include "core/numerics/elementary.h"
#include "core/numerics/moderate.h"
#include "core/parallel/image_box.h"

namespace bitraster {

// A tile has a list of splats, and is made of patches, each with a pixel for each lane of a warp.
// These shapes order the first level of the gradients' sums, so they decide bits.
inline constexpr int kSplatTileSide = 16;
inline constexpr int kSplatPatchWidth = 8;
inline constexpr int kSplatPatchHeight = 4;
inline constexpr int kPatchesAcross = kSplatTileSide / kSplatPatchWidth;
inline constexpr int kPatchesDown = kSplatTileSide / kSplatPatchHeight;
inline constexpr int kPatchesPerTile = kPatchesAcross * kPatchesDown;

inline constexpr float kLeastLevel = -7.99435344f;  // The base-2 logarithm of an alpha of 1/255.
inline constexpr float kLeastTransmittance = 1e-4f;
// The root of log2(e) / 2, which turns standard deviations into a splat's units.
inline constexpr float kUnitsPerDeviation = 0.84932180f;

// An upper triangular matrix [[p, q], [0, r]].
struct Whitening {
  float p, q, r;

  template <typename Real = float>
  BR_HD Vector2<Real> Apply(Vector2<Real> d) const {
    return {Fma(p, d.x, q * d.y), r * d.y};
  }
  template <typename Real = float>
  BR_HD Vector2<Real> Transposed(Vector2<Real> z) const {
    return {p * z.x, Fma(q, z.x, r * z.y)};
  }
};

struct alignas(16) Splat {
  Vec2 centre;
  Whitening whitening;  // From pixels to units in which alpha is 2^(level - |offset|^2).
  float level;
  ImageBox tiles;

  template <typename Real>
  BR_HD Vector2<Real> OffsetAt(Vector2<Real> pixel) const {
    return whitening.Apply(Replicate<Real>(centre) - pixel);
  }
  // The base-2 logarithm of alpha, before its cap. Both passes decide by this one expression.
  template <typename Real>
  BR_HD Real LevelAt(Vector2<Real> offset) const {
    return Fma(-offset.x, offset.x, Fma(-offset.y, offset.y, level));
  }

  // A bit for each patch of a tile, in reading order, that is set if any of its pixels may reach
  // kLeastLevel. It errs towards set by more than rounding does, so it loses no pixel.
  BR_HD uint32_t PatchesTouched(int tile_column, int tile_row) const {
    const auto [p, q, r] = whitening;
    const Vec2 corner = centre - Vec2{ToFloat(tile_column * kSplatTileSide) + 0.5f,
                                      ToFloat(tile_row * kSplatTileSide) + 0.5f};
    const float square = Fma(level - kLeastLevel, 1.001f, 1e-3f);
    const float slack =
        1e-6f * Fma(p, Abs(corner.x) + kSplatTileSide, Abs(q) * (Abs(corner.y) + kSplatTileSide));
    // How far below the centre the ellipse reaches furthest to one side, and above it to the other.
    const float widest = q * Sqrt(square / Fma(q, q, r * r)) / r;
    uint32_t patches = 0;
    BR_UNROLL
    for (int band = 0; band < kPatchesDown; ++band) {
      const float high = corner.y - ToFloat(band * kSplatPatchHeight);
      const float low = high - (kSplatPatchHeight - 1);
      const auto room = [&](float dy) { return Fma(-r * dy, r * dy, square); };
      if (room(Clamp(0.0f, low, high)) < 0) continue;
      const auto extent = [&](float side) {
        const float dy = Clamp(-side * widest, low, high);
        return Fma(-q, dy, side * (ModerateSqrt(Max(1e-6f, room(dy))) + slack));
      };
      const float most = extent(1), least = extent(-1);
      BR_UNROLL
      for (int across = 0; across < kPatchesAcross; ++across) {
        const float dx = corner.x - ToFloat(across * kSplatPatchWidth);
        if (p * dx >= least && p * (dx - (kSplatPatchWidth - 1)) <= most)
          patches |= 1u << (band * kPatchesAcross + across);
      }
    }
    return patches;
  }
};

// What some pixels add to a splat's gradient. With g the gradient of the natural logarithm of a
// pixel's alpha, and (u, v) its offset, these are the sums of g times 1, u, v, u^2, u v and v^2.
// The last two are the sums of the absolute terms of the centre's x and y, in the same units.
enum Moment : uint8_t { kOne, kU, kV, kUU, kUV, kVV, kAbsoluteX, kAbsoluteY, kMomentCount };

}  // namespace bitraster

#endif  // CORE_GAUSSIANS_SPLAT_H_
