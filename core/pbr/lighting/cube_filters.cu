#include "core/mesh/texture/texture_filter.h"
#include "core/parallel/lane_packets.h"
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

// Where a texel lies on the plane of its side, from -1 to 1. The sides are powers of two, so this
// is exact.
BR_HD float PlaceOf(int index, int side) { return ToFloat(2 * index + 1 - side) / ToFloat(side); }

// A texel's unit direction, in the axes of its side. Its solid angle goes with the cube of z.
BR_HD Vec3 DirectionOf(int texel, int side) {
  return Normalize({PlaceOf(texel % side, side), PlaceOf(texel / side % side, side), 1}).unit;
}
template <typename Real>
BR_HD Real Cubed(Real z) {
  return z * z * z;
}

// Gathers each texel of `own` from the terms of another cube map. A term is a texel that is already
// weighted, and then the z of its direction, so that each tap is one load.
template <Lobe::Kind kKind>
struct LobeGather {
  Lobe lobe;
  float share;
  float* scales;
  bool is_transposed;
  CubeTexels own;
  const Vec4* terms;
  int side;  // Of the terms.

  // Calls body(cube's side, the texel's direction in its axes, rows, columns) for what the lobe may
  // reach.
  template <typename Body>
  BR_HD void ForEachSide(int texel, const Body& body) const {
    const Vec3 centre =
        CubeSide{texel / (own.side * own.side)}.ToWorld(DirectionOf(texel, own.side));
    const float sine = 2 * Sqrt(lobe.limit * (1 - lobe.limit));
    // All of a side lies within 55 degrees of its middle, so most cones miss most sides.
    constexpr float kCosine = 0.577f, kSine = 0.817f;
    const float least = kCosine * (1 - 2 * lobe.limit) - kSine * sine;
    BR_NO_UNROLL
    for (int face = 0; face < 6; ++face) {
      const Vec3 turned = CubeSide{face}.ToLocal(centre);
      if (turned.z <= least) continue;
      const TexelSpan columns = TexelSpan::OfCone(turned.x, turned.z, sine, side);
      if (columns.first < columns.end)
        body(face, turned, TexelSpan::OfCone(turned.y, turned.z, sine, side), columns);
    }
  }

  // `place` is the term's, on the plane of its side.
  template <typename Real>
  BR_HD Vector4<Real> AddTap(const Vector4<Real> term, Vector2<Real> place, Vec3 centre,
                             float inverse_limit, Vector4<Real> total) const {
    const Vector3<Real> chord{Fma(place.x, term.w, -centre.x), Fma(place.y, term.w, -centre.y),
                              term.w - centre.z};
    // Without a branch, a GPU overlaps several taps. A cube's corners have thousands each.
    const Real weight = lobe.Weight<kKind>(Min(Dot(chord, chord) * inverse_limit, 1.0f));
    return Fma(Vector4<Real>{term.x, term.y, term.z, Cubed(term.w)}, weight, total);
  }

  // Adds every so many of the rows and columns to x, y and z of `total`, and their weights to w.
  template <int kRowStep, int kColumnStep>
  BR_HD Vec4 Add(int face, Vec3 centre, TexelSpan rows, TexelSpan columns, Vec4 total) const {
    const float spacing = 2 / ToFloat(side), left = PlaceOf(columns.first, side),
                inverse_limit = 0.25f / lobe.limit;  // s is a quarter of a chord's square.
    float v = PlaceOf(rows.first, side);
    for (int row = rows.first; row < rows.end; row += kRowStep, v += kRowStep * spacing) {
      const Vec4* line = terms + (face * side + row) * side;
      float u = left;
      for (int column = columns.first; column < columns.end;
           column += kColumnStep, u += kColumnStep * spacing) {
        total = AddTap(line[column], {u, v}, centre, inverse_limit, total);
      }
    }
    return total;
  }

#ifndef __CUDA_ARCH__
  // The same for a packet, whose lanes start at neighbouring columns. Places are exact, so it does
  // not matter how they are reached.
  template <int kRowStep>
  BR_INLINE void AddPacket(int face, Vec3 centre, TexelSpan rows, TexelSpan columns,
                           Vector4<FloatPacket>& total) const {
    const float inverse_limit = 0.25f / lobe.limit, inverse_side = 1 / ToFloat(side);
    for (int row = rows.first; row < rows.end; row += kRowStep) {
      const Vec4* line = terms + (face * side + row) * side;
      for (int first = columns.first; first < columns.end; first += kPacketSize) {
        const IntPacket column = first + LaneNumbers();
        const Vector2<FloatPacket> place{ToFloat(2 * column + 1 - side) * inverse_side,
                                         PlaceOf(row, side)};
        const auto term =
            LoadVectors([&](int i) { return &line[Min(first + i, columns.end - 1)]; });
        total =
            Where(column < columns.end, AddTap(term, place, centre, inverse_limit, total), total);
      }
    }
  }
#endif

  BR_HD void Store(int texel, Vec4 total) const {
    const float scale = is_transposed ? Cubed(DirectionOf(texel, own.side).z) : share / total.w;
    own.texels[texel] = Fma(total.xyz(), scale, own.texels[texel]);
    if (!is_transposed) scales[texel] = scale;
  }
};

template <Lobe::Kind kKind>
struct GatherByThread : LobeGather<kKind> {
  BR_HD void operator()(int64_t texel) const {
    Vec4 total{};
    this->ForEachSide(static_cast<int>(texel),
                      [&](int face, Vec3 centre, TexelSpan rows, TexelSpan columns) {
                        total = this->template Add<1, 1>(face, centre, rows, columns, total);
                      });
    this->Store(static_cast<int>(texel), total);
  }
};

// For cube maps with too few texels to fill a GPU. The lanes form a patch of 8 by 4.
template <Lobe::Kind kKind>
struct GatherByWarp : LobeGather<kKind> {
  static constexpr int kWidth = 8;

  BR_HD void operator()(int texel) const {
    PerPacket<Vector4<FloatPacket>> totals{};
    this->ForEachSide(texel, [&](int face, Vec3 centre, TexelSpan rows, TexelSpan columns) {
      ForEachPacket([&](int lane) {
        const TexelSpan own_rows{rows.first + lane / kWidth, rows.end};
#ifdef __CUDA_ARCH__
        totals[lane] = this->template Add<kWarpSize / kWidth, kWidth>(
            face, centre, own_rows, {columns.first + lane % kWidth, columns.end}, totals[lane]);
#else
        static_assert(kWidth == kPacketSize);
        this->template AddPacket<kWarpSize / kWidth>(face, centre, own_rows, columns, totals[lane]);
#endif
      });
    });
    const auto sum = [&](int k) {
      return SumOfLanes([&](int lane) { return LaneOf(totals[lane][k], lane); });
    };
    const Vec4 total{sum(0), sum(1), sum(2), sum(3)};
    OneLane([&] { this->Store(texel, total); });
  }
};

// The choice between threads and warps decides bits, so it follows from the sizes alone.
void Gather(Device& device, const CubeFilter& filter, bool is_transposed, CubeTexels own,
            CubeTexels other) {
  constexpr int kMaxSideForWarps = 64;
  constexpr int kTapsOfACore = 256, kTapsOfABlur = 16;
  const Buffer<Vec4> memory = device.Allocate<Vec4>(other.count());
  Vec4* terms = memory.get();
  const float* scales = is_transposed ? filter.scales : nullptr;
  ParallelFor(device, "prefilter_terms", other.count(), [=] BR_LAMBDA(int64_t i) {
    const float z = DirectionOf(static_cast<int>(i), other.side).z;
    const Vec3 term = other.texels[i] * (scales == nullptr ? Cubed(z) : scales[i]);
    terms[i] = {term.x, term.y, term.z, z};
  });
  const auto gather = [&]<Lobe::Kind kKind>() {
    return LobeGather<kKind>{filter.lobe, filter.share, filter.scales, is_transposed,
                             own,         terms,        other.side};
  };
  const char* name = is_transposed ? "prefilter_backward" : "prefilter";
  if (filter.lobe.kind == Lobe::kGgx) {
    ParallelForWarps(device, name, own.count(),
                     GatherByWarp<Lobe::kGgx>{gather.operator()<Lobe::kGgx>()});
  } else if (filter.lobe.kind == Lobe::kBlur) {
    ParallelFor(device, name, own.count(),
                GatherByThread<Lobe::kBlur>{gather.operator()<Lobe::kBlur>()}, kTapsOfABlur);
  } else if (own.side <= kMaxSideForWarps) {
    ParallelForWarps(device, name, own.count(),
                     GatherByWarp<Lobe::kGgxCore>{gather.operator()<Lobe::kGgxCore>()});
  } else {
    ParallelFor(device, name, own.count(),
                GatherByThread<Lobe::kGgxCore>{gather.operator()<Lobe::kGgxCore>()}, kTapsOfACore);
  }
}

BR_HD int TexelWithin(int side, int row, int column, int n) {
  return (side * n + Clamp(row, 0, n - 1)) * n + Clamp(column, 0, n - 1);
}

}  // namespace

void CubeFilter::Apply(Device& device, CubeTexels from, CubeTexels to) const {
  Gather(device, *this, /*is_transposed=*/false, to, from);
}

void CubeFilter::ApplyTransposed(Device& device, CubeTexels d_from, CubeTexels d_to) const {
  Gather(device, *this, /*is_transposed=*/true, d_from, d_to);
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
