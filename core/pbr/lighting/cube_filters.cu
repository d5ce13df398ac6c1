#include "core/mesh/texture/texture_filter.h"
#include "core/parallel/warps.h"
#include "core/pbr/lighting/cube_filters.h"

namespace bitraster {
namespace {

// The texels from `first` up to `end` along one axis of a cube's side.
struct TexelSpan {
  int first, end;

  // Those that a cone may reach. Its axis is `across` along that axis and `outward` from the cube.
  BR_HD static TexelSpan OfCone(float across, float outward, float sine, int side) {
    const float cosine2 = Fma(across, across, Fma(outward, outward, -sine * sine));
    if (!(cosine2 > 0)) return {0, side};
    // Its two tangents in the plane of the axis and the outward direction.
    const float cosine = Sqrt(cosine2);
    const Vec2 low{across * cosine - outward * sine, outward * cosine + across * sine};
    const Vec2 high{across * cosine + outward * sine, outward * cosine - across * sine};
    if (low.y <= 0 && high.y <= 0) return {0, 0};
    const auto texel = [&](Vec2 tangent) {
      return ToInt(
          Ceil(Fma(Clamp(tangent.x / tangent.y, -1.0f, 1.0f) + 1, 0.5f * ToFloat(side), -0.5f)));
    };
    return {low.y > 0 ? texel(low) : 0, high.y > 0 ? texel(high) : side};
  }
};

// A warp gathers one texel of `own` from those of `other`, in patches of 8 by 4.
template <bool kTransposed>
struct GatherLobe {
  static constexpr int kPatchWidth = 8, kPatchHeight = kWarpSize / kPatchWidth;

  Lobe lobe;
  float share;
  float* scales;
  CubeTexels own, other;
  const Vec4 *own_directions, *other_directions;

  // Adds the weighted texels of one side to x, y and z of each lane's total, and their weights to
  // w.
  BR_HD void AddSide(int side, Vec3 centre, PerLane<Vec4>& totals) const {
    const int n = other.side;
    const float sine = 2 * Sqrt(lobe.limit * (1 - lobe.limit));
    const TexelSpan columns = TexelSpan::OfCone(centre.x, centre.z, sine, n);
    if (columns.first >= columns.end) return;
    const TexelSpan rows = TexelSpan::OfCone(centre.y, centre.z, sine, n);
    ForEachLane([&](int lane) {
      Vec4 total = totals[lane];
      for (int row = rows.first + lane / kPatchWidth; row < rows.end; row += kPatchHeight) {
        for (int column = columns.first + lane % kPatchWidth; column < columns.end;
             column += kPatchWidth) {
          const Vec4 direction = other_directions[row * n + column];
          const Vec3 chord = direction.xyz() - centre;
          const float s = 0.25f * Dot(chord, chord);
          if (!(s < lobe.limit)) continue;
          const int texel = (side * n + row) * n + column;
          const Vec3 value = other.texels[texel];
          total = Fma(Vec4{value.x, value.y, value.z, 1},
                      lobe.Weight(s) * (kTransposed ? scales[texel] : direction.w), total);
        }
      }
      totals[lane] = total;
    });
  }

  BR_HD void operator()(int texel) const {
    const int per_side = own.side * own.side;
    const Vec4 local = own_directions[texel % per_side];
    const Vec3 centre = CubeSide{texel / per_side}.ToWorld(local.xyz());
    PerLane<Vec4> totals{};
    BR_NO_UNROLL
    for (int side = 0; side < 6; ++side) {
      // All of a side lies within 55 degrees of its middle, so most cones miss most sides.
      constexpr float kCosine = 0.577f, kSine = 0.817f;
      const Vec3 turned = CubeSide{side}.ToLocal(centre);
      if (turned.z > kCosine * (1 - 2 * lobe.limit) - 2 * kSine * Sqrt(lobe.limit))
        AddSide(side, turned, totals);
    }
    const auto sum = [&](int k) { return SumOfLanes([&](int lane) { return totals[lane][k]; }); };
    const Vec3 total{sum(0), sum(1), sum(2)};
    const float scale = kTransposed ? local.w : share / sum(3);
    OneLane([&] {
      own.texels[texel] = Fma(total, scale, own.texels[texel]);
      if (!kTransposed) scales[texel] = scale;
    });
  }
};

BR_HD int TexelWithin(int side, int row, int column, int n) {
  return (side * n + Clamp(row, 0, n - 1)) * n + Clamp(column, 0, n - 1);
}

}  // namespace

void WriteCubeDirections(Device& device, int side, Vec4* directions) {
  ParallelFor(device, "cube_directions", int64_t{side} * side, [=] BR_LAMBDA(int64_t i) {
    const auto place = [&](int64_t k) { return ToFloat(2 * k + 1 - side) / ToFloat(side); };
    const Normalized d = Normalize({place(i % side), place(i / side), 1});
    directions[i] = {d.unit.x, d.unit.y, d.unit.z, d.unit.z * d.unit.z * d.unit.z};
  });
}

void CubeFilter::Apply(Device& device, CubeTexels from, CubeTexels to) const {
  ParallelForWarps(
      device, "prefilter", to.count(),
      GatherLobe<false>{lobe, share, scales, to, from, to_directions, from_directions});
}

void CubeFilter::ApplyTransposed(Device& device, CubeTexels d_from, CubeTexels d_to) const {
  ParallelForWarps(
      device, "prefilter_backward", d_from.count(),
      GatherLobe<true>{lobe, share, scales, d_from, d_to, from_directions, to_directions});
}

void HalveCube(Device& device, CubeTexels fine, CubeTexels coarse) {
  ParallelFor(device, "halve_cube", coarse.count(), [=] BR_LAMBDA(int64_t i) {
    const int n = coarse.side, texel = static_cast<int>(i);
    const auto weight = [](int k) { return k == 0 || k == 3 ? 0.125f : 0.375f; };
    Vec3 total{};
    for (int k = 0; k < 16; ++k) {
      const int from = TexelWithin(texel / n / n, texel / n % n * 2 - 1 + k / 4,
                                   texel % n * 2 - 1 + k % 4, fine.side);
      total = Fma(fine.texels[from], weight(k / 4) * weight(k % 4), total);
    }
    coarse.texels[i] = total;
  });
}

void AddHalvingGradient(Device& device, CubeTexels d_fine, CubeTexels d_coarse) {
  ParallelFor(device, "halve_cube_backward", d_fine.count(), [=] BR_LAMBDA(int64_t i) {
    const int n = d_fine.side, texel = static_cast<int>(i);
    // A texel's own parent, and then that parent's nearer neighbour.
    const auto parent = [](int child, int k) { return child / 2 + k * (child % 2 * 2 - 1); };
    const auto weight = [](int k) { return k == 0 ? 0.375f : 0.125f; };
    Vec3 total = d_fine.texels[i];
    for (int k = 0; k < 4; ++k) {
      const int from = TexelWithin(texel / n / n, parent(texel / n % n, k / 2),
                                   parent(texel % n, k % 2), d_coarse.side);
      total = Fma(d_coarse.texels[from], weight(k / 2) * weight(k % 2), total);
    }
    d_fine.texels[i] = total;
  });
}

}  // namespace bitraster
