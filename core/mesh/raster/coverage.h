// Which pixel centres a face covers, and at what depth.
//
// Vertices snap to a subpixel grid, on which edge functions are exact. Two faces that share an edge
// get exactly opposite values for it, and the top-left rule gives a centre on it to one of them: no
// crack, and no pixel twice. A face with a vertex that cannot snap, being behind the eye or far off
// screen, is not clipped: it uses homogeneous edge functions (Olano and Greer 1997) in doubles,
// which are exact for any edge between snapped vertices.

#ifndef CORE_MESH_RASTER_COVERAGE_H_
#define CORE_MESH_RASTER_COVERAGE_H_

#include "core/mesh/screen_mesh.h"
#include "core/numerics/moderate.h"
#include "core/numerics/packet_lanes.h"
#include "core/parallel/image_box.h"

namespace bitraster {

inline constexpr int kMinSubpixelBits = 2;
inline constexpr int kMaxSubpixelBits = 8;

struct SnappedVertex {
  int x, y;
  float z;  // z / w.
  bool valid;
};

// Subpixel coordinates, from the centre of the image.
struct SubpixelGrid {
  // With coordinates below this, every term of an edge function fits a double's 53 bits.
  static constexpr float kGuardBand = 0x1p25f;
  // With z / w below this, differences of depths are finite.
  static constexpr float kMaxDepth = 1e37f;

  ImageStack stack;
  int bits;
  Vec2 scale;  // Subpixels in one unit of NDC.

  BR_HD int CentreX(int column) const { return (2 * column + 1 - stack.width) * (1 << (bits - 1)); }
  BR_HD int CentreY(int row) const { return (2 * row + 1 - stack.height) * (1 << (bits - 1)); }

  BR_HD SnappedVertex Snap(Vec4 clip) const {
    const Vec4 ndc = DivideByW(clip);
    const Vec2 p{RoundHalfEven(ndc.x * scale.x), RoundHalfEven(ndc.y * scale.y)};
    if (!(clip.w > 0 && Abs(p.x) < kGuardBand && Abs(p.y) < kGuardBand && Abs(ndc.z) < kMaxDepth))
      return {};
    return {static_cast<int>(p.x), static_cast<int>(p.y), ndc.z, true};
  }
};

// Whether an edge whose function grows along (a, b) owns the centres that lie on it.
template <typename T>
BR_HD auto IsTopOrLeft(T a, T b) {
  return a > 0 || (a == 0 && b > 0);
}

// A sample's z / w, or NaN where the face does not cover it.
using SampleDepth = float;

// A snapped face's z / w, from its edge functions.
struct DepthPlane {
  // From the farthest corner, every term has one sign, and a level face is exactly level.
  float farthest;
  float steps[3];

  template <typename T>
  BR_HD auto At(T e0, T e1, T e2) const {
    return AtRounded(ToFloat(e0), ToFloat(e1), ToFloat(e2));
  }
  template <typename Real>
  BR_HD Real AtRounded(Real e0, Real e1, Real e2) const {
    return farthest + Fma(e2, steps[2], Fma(e1, steps[1], Fma(e0, steps[0], 0)));
  }
};

// Pixels of one row that a face covers, from the first.
struct CoveredRun {
  int edges[3];
  int column_steps[3];
  DepthPlane depth;

  BR_HD SampleDepth Sample(int i) const {
    return depth.At(edges[0] + i * column_steps[0], edges[1] + i * column_steps[1],
                    edges[2] + i * column_steps[2]);
  }
};

// A face that one warp draws row by row: it is small, or long and thin.
//
// From one pixel to the next, an edge function changes by a whole number of pixels. So its lowest
// `bits` never change, and the rest fits in 32 bits over the whole box. Where the face covers a
// pixel, the whole function is at most twice the face's area, and so fits too.
struct SmallFace {
  // Any face within this side is small.
  static constexpr int kMaxSide = 64;
  // A larger one is if it is thin. More rows or pixels would keep its warp busy for too long.
  static constexpr int kMaxThinWidth = 1000;
  static constexpr int kMaxThinHeight = 256;
  static constexpr int kMaxThinArea = 512;

  int edges[3];  // At the first pixel of the box. Not negative where the face covers a pixel.
  int column_steps[3];
  int row_steps[3];
  DepthPlane depth;
  uint16_t remainders[3];  // What the whole functions have beyond `edges`, shifted by `bits`.
  uint16_t width;

  BR_HD int Whole(int k, int edge, int bits) const {
    return static_cast<int>((static_cast<uint32_t>(edge) << bits) + remainders[k]);
  }

  // Calls body(row, column, depth) for each covered pixel of the box's first `count`. One loop, not
  // two, keeps the threads of a warp together.
  template <typename Body>
  BR_HD void TestEachPixel(int count, int bits, const Body& body) const {
    for (int row = 0, column = 0; count > 0; --count) {
      int e[3];
      BR_UNROLL
      for (int k = 0; k < 3; ++k) e[k] = edges[k] + row * row_steps[k] + column * column_steps[k];
      if ((e[0] | e[1] | e[2]) >= 0)
        body(row, column,
             depth.At(Whole(0, e[0], bits), Whole(1, e[1], bits), Whole(2, e[2], bits)));
      if (++column == width) {
        column = 0;
        ++row;
      }
    }
  }

#ifndef __CUDA_ARCH__
  // The depths of a packet of pixels, or NaN where they are not covered. They may be in one row.
  template <typename Rows>
  BR_INLINE FloatPacket SamplePacket(Rows rows, IntPacket columns, int bits) const {
    const auto edge = [&](int k) {
      return edges[k] + rows * row_steps[k] + columns * column_steps[k];
    };
    const auto whole = [&](int k) { return (edge(k) << bits) + remainders[k]; };
    return Where((edge(0) | edge(1) | edge(2)) >= 0 && columns < width,
                 depth.At(whole(0), whole(1), whole(2)), QuietNan());
  }
#endif

  struct Row {
    CoveredRun run;
    int first, count;
  };

  BR_HD Row RowAt(int row, int bits) const {
    int e[3];
    int first = 0, end = width;
    BR_UNROLL
    for (int k = 0; k < 3; ++k) {
      e[k] = edges[k] + row * row_steps[k];
      const int step = column_steps[k];
      // The column nearest to where the edge crosses. An exact test then says which side it is on.
      const float root = ToFloat(-e[k]) * ModerateReciprocal(step == 0 ? 1.0f : ToFloat(step));
      const auto column = static_cast<int>(Clamp(root + 1.5f, 0.0f, kMaxThinWidth + 2.0f)) - 1;
      const bool covered = e[k] + column * step >= 0;
      if (step > 0) first = Max(first, covered ? column : column + 1);
      if (step < 0) end = Min(end, covered ? column + 1 : column);
      if (step == 0 && !covered) end = 0;
    }
    CoveredRun run{.depth = depth};
    BR_UNROLL
    for (int k = 0; k < 3; ++k) {
      run.edges[k] = Whole(k, e[k] + first * column_steps[k], bits);
      run.column_steps[k] = column_steps[k] << bits;
    }
    return {run, first, Max(end - first, 0)};
  }
};

class SnappedFace {
 public:
  BR_HD SnappedFace(const SubpixelGrid& grid, const Vector3<SnappedVertex>& v)
      : vertices_(v),
        area_(int64_t{v.y.x - v.x.x} * (v.z.y - v.x.y) - int64_t{v.y.y - v.x.y} * (v.z.x - v.x.x)) {
    const int round_up = (1 << grid.bits) - 1;
    const Box extent{Min(v.x.x, Min(v.y.x, v.z.x)), Min(v.x.y, Min(v.y.y, v.z.y)),
                     Max(v.x.x, Max(v.y.x, v.z.x)), Max(v.x.y, Max(v.y.y, v.z.y))};
    is_small_ = Max(extent.width(), extent.height()) < SmallFace::kMaxSide << grid.bits ||
                (extent.width() < SmallFace::kMaxThinWidth << grid.bits &&
                 extent.height() < SmallFace::kMaxThinHeight << grid.bits &&
                 Max(area_, -area_) < 2 * SmallFace::kMaxThinArea << 2 * grid.bits);
    box_ = Box{(extent.left - grid.CentreX(0) + round_up) >> grid.bits,
               (extent.top - grid.CentreY(0) + round_up) >> grid.bits,
               ((extent.right - grid.CentreX(0)) >> grid.bits) + 1,
               ((extent.bottom - grid.CentreY(0)) >> grid.bits) + 1}
               .Within(grid.stack);
  }

  // Negative for a front face, since y is down.
  BR_HD int orientation() const { return area_ > 0 ? 1 : (area_ < 0 ? -1 : 0); }
  BR_HD Box box() const { return box_; }
  BR_HD bool is_small() const { return is_small_; }

  // Call before sampling.
  BR_HD void SetUpEdges() {
    const int sign = orientation();
    depth_.farthest = Max(vertices_.x.z, Max(vertices_.y.z, vertices_.z.z));
    const float inverse_area = 1.0f / Abs(ToFloat(area_));
    BR_UNROLL
    for (int k = 0; k < 3; ++k) {
      const SnappedVertex from = vertices_[NextCorner(k)];
      const SnappedVertex to = vertices_[NextCorner(NextCorner(k))];
      Edge& edge = edges_[k];
      edge.a = (from.y - to.y) * sign;
      edge.b = (to.x - from.x) * sign;
      edge.bias = IsTopOrLeft(edge.a, edge.b) ? 0 : 1;
      edge.c = -(int64_t{edge.a} * from.x + int64_t{edge.b} * from.y) - edge.bias;
      depth_.steps[k] = (vertices_[k].z - depth_.farthest) * inverse_area;
    }
  }

  // For a small face whose box is not empty.
  BR_HD SmallFace AsSmall(const SubpixelGrid& grid) const {
    SmallFace face{.depth = depth_, .width = static_cast<uint16_t>(box_.width())};
    BR_UNROLL
    for (int k = 0; k < 3; ++k) {
      const Edge& edge = edges_[k];
      const SnappedVertex from = vertices_[NextCorner(k)];
      const int64_t biased = int64_t{edge.a} * (grid.CentreX(box_.left) - from.x) +
                             int64_t{edge.b} * (grid.CentreY(box_.top) - from.y) - edge.bias;
      face.edges[k] = static_cast<int>(biased >> grid.bits);
      face.remainders[k] = static_cast<uint16_t>((biased & ((1 << grid.bits) - 1)) + edge.bias);
      face.column_steps[k] = edge.a;
      face.row_steps[k] = edge.b;
    }
    return face;
  }

  BR_HD bool Misses(int x0, int y0, int x1, int y1) const {
    int64_t any = 0;
    for (const Edge& edge : edges_) any |= edge.At(edge.a > 0 ? x1 : x0, edge.b > 0 ? y1 : y0);
    return any < 0;
  }

  BR_HD SampleDepth Sample(int x, int y) const {
    const int64_t e[3] = {edges_[0].At(x, y), edges_[1].At(x, y), edges_[2].At(x, y)};
    return DepthAt(e);
  }

  // Calls body(depth) for `count` samples, from that one to the right, and `step` apart.
  template <typename Body>
  BR_HD void SampleRow(int x, int y, int step, int count, const Body& body) const {
    int64_t e[3] = {edges_[0].At(x, y), edges_[1].At(x, y), edges_[2].At(x, y)};
    BR_NO_UNROLL
    for (; count > 0; --count) {
      body(DepthAt(e));
      BR_UNROLL
      for (int k = 0; k < 3; ++k) e[k] += int64_t{edges_[k].a} * step;
    }
  }

#ifndef __CUDA_ARCH__
  // That sample, and those of the next pixels of its row.
  BR_INLINE FloatPacket SamplePacket(int x, int y, int bits) const {
    FloatPacket e[3];
    BR_UNROLL
    for (int k = 0; k < 3; ++k) {
      const Edge& edge = edges_[k];
      e[k] = RoundedSeries(edge.At(x, y) + edge.bias, int64_t{edge.a} * (1 << bits));
    }
    const auto covers = [&](int k) { return e[k] >= ToFloat(edges_[k].bias); };
    return Where(covers(0) && covers(1) && covers(2), depth_.AtRounded(e[0], e[1], e[2]),
                 QuietNan());
  }
#endif

 private:
  // Opposite a corner. Not negative where the face covers a sample.
  struct Edge {
    int a, b, bias;
    int64_t c;

    BR_HD int64_t At(int x, int y) const { return int64_t{a} * x + (int64_t{b} * y + c); }
  };

  BR_HD SampleDepth DepthAt(const int64_t (&e)[3]) const {
    if ((e[0] | e[1] | e[2]) < 0) return QuietNan();
    return depth_.At(e[0] + edges_[0].bias, e[1] + edges_[1].bias, e[2] + edges_[2].bias);
  }

  Vector3<SnappedVertex> vertices_;
  int64_t area_;
  Box box_{};
  Edge edges_[3] = {};
  DepthPlane depth_{};
  bool is_small_ = false;
};

// The same interface, for a face with a vertex that does not snap.
class HomogeneousFace {
 public:
  BR_HD HomogeneousFace(const SubpixelGrid& grid, const Corners& clip,
                        const Vector3<SnappedVertex>& snapped)
      : box_{0, 0, grid.stack.width, grid.stack.height} {
    Vector3<double> p[3];
    BR_UNROLL
    for (int k = 0; k < 3; ++k) {
      const SnappedVertex s = snapped[k];
      const Vec4 c = clip[k];
      p[k] = s.valid ? Vector3<double>{1.0 * s.x, 1.0 * s.y, 1}
                     : Vector3<double>{double{c.x} * grid.scale.x, double{c.y} * grid.scale.y, c.w};
      z_[k] = s.valid ? s.z : c.z;
    }
    BR_UNROLL
    for (int k = 0; k < 3; ++k) edges_[k] = Cross(p[NextCorner(k)], p[NextCorner(NextCorner(k))]);
    determinant_ = p[0].z * edges_[0].z + p[1].z * edges_[1].z + p[2].z * edges_[2].z;
    // Rounding can hide that two corners coincide.
    for (const Vector3<double>& e : edges_) {
      if (e.x == 0 && e.y == 0 && e.z == 0) determinant_ = 0;
    }
  }

  BR_HD int orientation() const { return determinant_ > 0 ? 1 : (determinant_ < 0 ? -1 : 0); }
  BR_HD Box box() const { return box_; }

  BR_HD void SetUpEdges() {
    for (Vector3<double>& edge : edges_) edge = edge * (1.0 * orientation());
  }

  BR_HD bool Misses(int x0, int y0, int x1, int y1) const {
    bool any = false;
    for (const Vector3<double>& e : edges_) any |= At(e, e.x > 0 ? x1 : x0, e.y > 0 ? y1 : y0) < 0;
    return any;
  }

  BR_HD SampleDepth Sample(int x, int y) const {
    double depth = 0;
    BR_UNROLL
    for (int k = 0; k < 3; ++k) {
      const double e = At(edges_[k], x, y);
      if (e < 0 || (e == 0 && !IsTopOrLeft(edges_[k].x, edges_[k].y))) return QuietNan();
      depth += e * z_[k];
    }
    return static_cast<float>(depth / Abs(determinant_));
  }

  template <typename Body>
  BR_HD void SampleRow(int x, int y, int step, int count, const Body& body) const {
    BR_NO_UNROLL
    for (; count > 0; --count, x += step) body(Sample(x, y));
  }

#ifndef __CUDA_ARCH__
  BR_INLINE FloatPacket SamplePacket(int x, int y, int bits) const {
    return PacketOf([&](int i) { return Sample(x + (i << bits), y); });
  }
#endif

 private:
  BR_HD static double At(Vector3<double> edge, int x, int y) {
    return edge.x * x + edge.y * y + edge.z;
  }

  Box box_;
  Vector3<double> edges_[3] = {};
  float z_[3] = {};
  double determinant_ = 0;
};

// Calls body(face) with whichever of the two classes fits. A kernel that knows that the face
// snaps needs far fewer registers.
template <bool kKnownToSnap = false, typename Body>
BR_HD void WithCoverage(const SubpixelGrid& grid, const Corners& clip, const Body& body) {
  const Vector3<SnappedVertex> snapped{grid.Snap(clip.x), grid.Snap(clip.y), grid.Snap(clip.z)};
  if (kKnownToSnap || (snapped.x.valid && snapped.y.valid && snapped.z.valid)) {
    body(SnappedFace(grid, snapped));
  } else {
    body(HomogeneousFace(grid, clip, snapped));
  }
}

}  // namespace bitraster

#endif  // CORE_MESH_RASTER_COVERAGE_H_
