// Which texels a sample takes, and with what weights. Texel (row, column) has its centre at
// u = (column + 1/2) / width and v = (row + 1/2) / height. `Real` is a float, or a packet with a
// sample in each lane.

#ifndef CORE_MESH_TEXTURE_TEXTURE_FILTER_H_
#define CORE_MESH_TEXTURE_TEXTURE_FILTER_H_

#include "core/mesh/settings.h"
#include "core/numerics/elementary.h"
#include "core/numerics/packet_lanes.h"

namespace bitraster {

// A place in a texture, and the screen-space derivatives of its u and v along X and Y.
template <typename Real>
struct BasicFootprint {
  int side = 0;  // Of a cube.
  Vector2<Real> uv{};
  Vector2<Real> u_derivatives{};
  Vector2<Real> v_derivatives{};
  Real level_bias = 0;
};

using Footprint = BasicFootprint<float>;

// The sides of a cube are +x, -x, +y, -y, +z, -z, each laid out as in OpenGL.
struct CubeSide {
  int index;

  template <typename T>
  BR_HD static CubeSide Facing(Vector3<T> d) {
    const Vector3<T> size{Max(d.x, -d.x), Max(d.y, -d.y), Max(d.z, -d.z)};
    const int axis = size.x >= size.y && size.x >= size.z ? 0 : (size.y >= size.z ? 1 : 2);
    return {2 * axis + (d[axis] < 0 ? 1 : 0)};
  }

  // To (along u, along v, outwards), and back.
  template <typename T>
  BR_HD Vector3<T> ToLocal(Vector3<T> d) const {
    const T sign = index % 2 == 0 ? 1 : -1;
    if (index < 2) return {-sign * d.z, -d.y, sign * d.x};
    if (index < 4) return {d.x, sign * d.z, sign * d.y};
    return {sign * d.x, -d.y, sign * d.z};
  }
  template <typename T>
  BR_HD Vector3<T> ToWorld(Vector3<T> local) const {
    const T sign = index % 2 == 0 ? 1 : -1;
    if (index < 2) return {sign * local.z, -local.y, -sign * local.x};
    if (index < 4) return {local.x, sign * local.z, sign * local.y};
    return {sign * local.x, -local.y, sign * local.z};
  }
};

// A direction that is not zero, and its screen-space derivatives along X and Y.
struct CubeRay {
  Vec3 direction;
  Vec3 along_x;
  Vec3 along_y;

  BR_HD Footprint ToFootprint() const {
    const CubeSide side = CubeSide::Facing(direction);
    const Vec3 p = side.ToLocal(direction);
    const Vec2 plane{p.x / p.z, p.y / p.z};
    const auto derivative = [&](Vec3 world) {
      const Vec3 d = side.ToLocal(world);
      return Fma(plane, -d.z, {d.x, d.y}) * (0.5f / p.z);
    };
    const Vec2 x = derivative(along_x);
    const Vec2 y = derivative(along_y);
    return {side.index, Fma(plane, 0.5f, {0.5f, 0.5f}), {x.x, y.x}, {x.y, y.y}};
  }

  BR_HD CubeRay Backward(const Footprint& at, const Footprint& d) const {
    const CubeSide side{at.side};
    const Vec3 p = side.ToLocal(direction);
    const Vec2 plane{p.x / p.z, p.y / p.z};
    const Vec2 d_x = Vec2{d.u_derivatives.x, d.v_derivatives.x} * (0.5f / p.z);
    const Vec2 d_y = Vec2{d.u_derivatives.y, d.v_derivatives.y} * (0.5f / p.z);
    const Vec2 d_plane =
        d.uv * 0.5f - d_x * side.ToLocal(along_x).z - d_y * side.ToLocal(along_y).z;
    const float d_outwards = -Dot(d_plane, plane) - Dot(d.u_derivatives, at.u_derivatives) -
                             Dot(d.v_derivatives, at.v_derivatives);
    return {side.ToWorld(Vec3{d_plane.x, d_plane.y, d_outwards} * (1 / p.z)),
            side.ToWorld(Vec3{d_x.x, d_x.y, -Dot(d_x, plane)}),
            side.ToWorld(Vec3{d_y.x, d_y.y, -Dot(d_y, plane)})};
  }
};

// The mip level: log2 of the largest singular value of the screen-space derivatives, in texels of
// level 0, plus a bias. Without derivatives, it is the bias.
template <typename Real>
class BasicLevelOfDetail {
 public:
  BR_HD BasicLevelOfDetail(const BasicFootprint<Real>& at, bool has_derivatives, Vec2 size,
                           int last_level, bool rounds_down)
      : size_(size),
        x_{at.u_derivatives.x * size.x, at.v_derivatives.x * size.y},
        y_{at.u_derivatives.y * size.x, at.v_derivatives.y * size.y},
        half_difference_(0.5f * (Dot(x_, x_) - Dot(y_, y_))),
        root_(Root(Fma(half_difference_, half_difference_, Dot(x_, y_) * Dot(x_, y_)))),
        square_(0.5f * (Dot(x_, x_) + Dot(y_, y_)) + root_) {
    // Derivatives so large that they overflow take the last level.
    const Real last = ToFloat(last_level);
    Real level = at.level_bias;
    if (has_derivatives) level = Where(IsFinite(square_), 0.5f * Log2(square_) + level, last);
    value_ = Clamp(rounds_down ? Floor(level) : level, Real{0}, last);
  }

  BR_HD auto level() const { return Truncate(value_); }
  // The next level's share.
  BR_HD Real blend() const { return value_ - Floor(value_); }

  BR_HD int level_count() const { return blend() > 0 ? 2 : 1; }
  BR_HD Real Share(int step) const { return step == 0 ? 1 - blend() : blend(); }

  // Only a sample that blends two levels has a gradient: any other is clamped or rounded, or lies
  // on a kink.
  BR_HD void Backward(Real d_level, BasicFootprint<Real>& d) const {
    const auto blends = blend() > 0;
    if (!AnyOf(blends)) return;
    d.level_bias = Where(blends, d_level, d.level_bias);
    const auto moves = blends && root_ != 0;
    if (!AnyOf(moves)) return;
    const Real scale = d_level * (0.5f * kLog2E) / square_;
    const Real difference = half_difference_ / root_;
    const Real product = Dot(x_, y_) / root_;
    const Vector2<Real> d_x = Fma(x_, 1 + difference, y_ * product) * scale;
    const Vector2<Real> d_y = Fma(y_, 1 - difference, x_ * product) * scale;
    d.u_derivatives = Where(moves, Vector2<Real>{d_x.x, d_y.x} * size_.x, d.u_derivatives);
    d.v_derivatives = Where(moves, Vector2<Real>{d_x.y, d_y.y} * size_.y, d.v_derivatives);
  }

 private:
  // Every background pixel has 0 here, for which a GPU's square root takes its slow path.
  BR_HD static Real Root(Real x) { return AllOf(x == 0) ? x : Sqrt(x); }

  Vec2 size_;
  Vector2<Real> x_, y_;
  Real half_difference_, root_, square_;
  Real value_ = 0;
};

using LevelOfDetail = BasicLevelOfDetail<float>;

// What lies beyond a texture's border, along u (axis 0) and v (axis 1). They are bits of one byte,
// since the kernels that sample have no register to spare.
class Borders {
 public:
  Borders() = default;
  BR_HD Borders(Boundary u, Boundary v) {
    const auto bits = [](Boundary b) {
      return (b == Boundary::kWrap ? kWraps : 0) | (b == Boundary::kMirror ? kMirrors : 0) |
             (b == Boundary::kZero || b == Boundary::kCube ? kEnds : 0);
    };
    bits_ = static_cast<uint8_t>(bits(u) | bits(v) << 1 | (u == Boundary::kCube ? kCube : 0));
  }

  BR_HD bool wraps(int axis) const { return (bits_ & kWraps << axis) != 0; }
  BR_HD bool mirrors(int axis) const { return (bits_ & kMirrors << axis) != 0; }
  // Whether no texel of this side stands beyond the border.
  BR_HD bool ends(int axis) const { return (bits_ & kEnds << axis) != 0; }
  BR_HD bool is_cube() const { return (bits_ & kCube) != 0; }
  BR_HD bool only_clamps() const { return bits_ == 0; }

 private:
  static constexpr int kWraps = 1, kMirrors = 4, kEnds = 16, kCube = 64;

  uint8_t bits_ = 0;
};

// The weights of the four texels around a place in one level, in reading order.
template <typename Real>
struct Bilinear {
  using Integer = decltype(Truncate(Real{}));
  static constexpr int kCount = 4;

  Integer row, column;  // Of the first. They may lie just outside the level.
  Real weights[kCount];
  Vector2<Real> weight_derivatives[kCount];  // With respect to u and v.

  Bilinear() = default;
  BR_HD Bilinear(Vector2<Real> uv, Vector2<Real> size, bool nearest, Borders borders) {
    // A mirrored coordinate is the distance to the nearest even number, and then clamps.
    const auto from_even = [](Real t) { return Fma(Real{-2}, RoundHalfEven(0.5f * t), t); };
    const auto to_texels = [&](int axis, Real t, Real n) {
      if (borders.mirrors(axis)) t = Abs(from_even(t));
      return Clamp(Fma(borders.wraps(axis) ? t - Floor(t) : t, n, nearest ? 0.0f : -0.5f), Real{-2},
                   n + 1);
    };
    const auto rate_of = [&](int axis, Real t, Real n) -> Real {
      if (nearest) return 0;
      return borders.mirrors(axis) ? Where(from_even(t) < 0, -n, n) : n;
    };
    const Vector2<Real> position{to_texels(0, uv.x, size.x), to_texels(1, uv.y, size.y)};
    const Vector2<Real> corner{Floor(position.x), Floor(position.y)};
    const Vector2<Real> f = nearest ? Vector2<Real>{} : position - corner;
    const Vector2<Real> rate{rate_of(0, uv.x, size.x), rate_of(1, uv.y, size.y)};
    row = Truncate(corner.y);
    column = Truncate(corner.x);
    BR_UNROLL
    for (int i = 0; i < kCount; ++i) {
      const Vector2<Real> share{i % 2 == 0 ? 1 - f.x : f.x, i < 2 ? 1 - f.y : f.y};
      weights[i] = share.x * share.y;
      weight_derivatives[i] = {(i % 2 == 0 ? -rate.x : rate.x) * share.y,
                               (i < 2 ? -rate.y : rate.y) * share.x};
    }
  }

  BR_HD auto IsInside(Integer height, Integer width) const {
    return row >= 0 && row < height - 1 && column >= 0 && column < width - 1;
  }
};

// The texels themselves. A tap with weights of zero still names a texel that exists.
struct Taps : Bilinear<float> {
  int texels[kCount] = {};

  BR_HD Taps(const Footprint& at, int height, int width, bool nearest, Borders borders)
      : Bilinear(at.uv, {ToFloat(width), ToFloat(height)}, nearest, borders) {
    if (IsInside(height, width)) {
      BR_UNROLL
      for (int i = 0; i < kCount; ++i)
        texels[i] = (at.side * height + row + i / 2) * width + column + i % 2;
      return;
    }
    if (nearest && borders.is_cube()) borders = {};
    // This is no rare path: a background's coordinates are 0, which is on the border.
    const auto inside = [&](int axis, int i, int n) {
      return Clamp(!borders.wraps(axis) ? i : (i < 0 ? i + n : (i >= n ? i - n : i)), 0, n - 1);
    };
    const bool ends = borders.ends(0) || borders.ends(1);
    BR_UNROLL
    for (int i = 0; i < kCount; ++i) {
      const int y = row + i / 2, x = column + i % 2;
      texels[i] = (at.side * height + inside(1, y, height)) * width + inside(0, x, width);
      if (!ends || !((borders.ends(1) && y != inside(1, y, height)) ||
                     (borders.ends(0) && x != inside(0, x, width))))
        continue;
      texels[i] = borders.is_cube() ? AcrossCubeEdge(at.side, y, x, width) : -1;
    }
    if (ends) DropMissing(borders.is_cube());
    // Clamping gave such a sample a place, which only a texture with a border can justify.
    if (!nearest && !borders.only_clamps() && !(IsFinite(at.uv.x) && IsFinite(at.uv.y)))
      weights[0] = QuietNan();
  }

 private:
  // Three texels meet at a cube's corner. Their mean stands in for the fourth.
  BR_HD void DropMissing(bool is_cube) {
    float lost_weight = 0;
    Vec2 lost_slope{};
    BR_UNROLL
    for (int i = 0; i < kCount; ++i) {
      if (texels[i] >= 0 || !is_cube) continue;
      lost_weight = weights[i];
      lost_slope = weight_derivatives[i];
    }
    BR_UNROLL
    for (int i = 0; i < kCount; ++i) {
      weights[i] = texels[i] < 0 ? 0 : Fma(lost_weight, 1.0f / 3, weights[i]);
      weight_derivatives[i] =
          texels[i] < 0 ? Vec2{} : Fma(lost_slope, 1.0f / 3, weight_derivatives[i]);
      texels[i] = Max(texels[i], 0);
    }
  }

  // The texel for a row and a column just outside a side of `n` by `n`, or -1 beyond a corner.
  BR_HD_RARE static int AcrossCubeEdge(int side, int row, int column, int n) {
    if ((row < 0 || row >= n) && (column < 0 || column >= n)) return -1;
    // In half-texels from the cube's centre, the texel folds over the edge onto the next side.
    const Index3 world = CubeSide{side}.ToWorld(Index3{2 * column + 1 - n, 2 * row + 1 - n, n - 1});
    const CubeSide next = CubeSide::Facing(world);
    const Index3 local = next.ToLocal(world);
    return (next.index * n + (local.y + n - 1) / 2) * n + (local.x + n - 1) / 2;
  }
};

}  // namespace bitraster

#endif  // CORE_MESH_TEXTURE_TEXTURE_FILTER_H_
