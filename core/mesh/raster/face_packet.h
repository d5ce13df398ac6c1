// Sets up a packet of faces for the depth test, as DepthTest::IfDrawn and SnappedFace do one by
// one. It takes only the usual ones: in view, and within SmallFace::kMaxSide, so that every term of
// their edge functions fits in 32 bits. For a CPU only.

#ifndef CORE_MESH_RASTER_FACE_PACKET_H_
#define CORE_MESH_RASTER_FACE_PACKET_H_

#include "core/mesh/raster/depth_test.h"

namespace bitraster {

class FacePacket {
 public:
  // `vertices` has valid indices for each lane.
  BR_INLINE FacePacket(const DepthTest& test, int view, const Index3* vertices) {
    const SubpixelGrid& grid = test.grid;
    const auto corner = [&](int k) {
      return LoadVectors(
          [&](int i) { return &test.mesh.clip[view * test.mesh.view_stride + vertices[i][k]]; });
    };
    // If one corner is in view, no plane has the whole face outside it.
    const Vector4<FloatPacket> first = corner(0);
    MaskPacket is_usual = Abs(first.x) <= first.w && Abs(first.y) <= first.w &&
                          first.z >= test.range.near * first.w &&
                          first.z <= test.range.far * first.w;
    Vertices v{Snap(grid, first, is_usual), Snap(grid, corner(1), is_usual),
               Snap(grid, corner(2), is_usual)};

    const Span columns =
        Span::Of({v.x.x, v.y.x, v.z.x}, grid.CentreX(0), grid.stack.width, grid.bits);
    const Span rows =
        Span::Of({v.x.y, v.y.y, v.z.y}, grid.CentreY(0), grid.stack.height, grid.bits);
    is_usual = is_usual && Max(columns.extent, rows.extent) < SmallFace::kMaxSide << grid.bits;
    const auto from_first = [&](IntPacket x, IntPacket origin) {
      return Where(is_usual, x - origin, 0);
    };
    const IntPacket area = from_first(v.y.x, v.x.x) * from_first(v.z.y, v.x.y) -
                           from_first(v.y.y, v.x.y) * from_first(v.z.x, v.x.x);
    const IntPacket orientation = Where(area > 0, IntPacket(1), -1);
    const MaskPacket culled = area != 0 && orientation == test.culled_orientation;
    const MaskPacket drawn = area != 0 && !culled && columns.count > 0 && rows.count > 0;
    taken_ = (area != 0).bits();
    culled_ = culled.bits();
    drawn_ = drawn.bits();

    // From here on, the origin is the box's first pixel.
    for (Vertex* own : {&v.x, &v.y, &v.z}) {
      own->x = Where(drawn, own->x - grid.CentreX(0) - (columns.first << grid.bits), 0);
      own->y = Where(drawn, own->y - grid.CentreY(0) - (rows.first << grid.bits), 0);
    }
    SetUpEdges(v, area, orientation, grid.bits);
    first_pixels_ = Where(drawn, rows.first, 0) * grid.stack.width + columns.first;
    widths_ = columns.count;
    heights_ = rows.count;
  }

  // Each has a bit for each lane. The faces that are not taken are left to IfDrawn.
  uint32_t taken() const { return taken_; }
  uint32_t culled() const { return culled_; }
  uint32_t drawn() const { return drawn_; }

  // These are for a lane that is drawn. Its first pixel counts within the view.
  BR_INLINE int first_pixel(int lane) const { return LaneOf(first_pixels_, lane); }
  BR_INLINE int height(int lane) const { return LaneOf(heights_, lane); }
  BR_INLINE SmallFace shape(int lane) const {
    SmallFace face{.depth = {LaneOf(farthest_, lane)},
                   .width = static_cast<uint16_t>(LaneOf(widths_, lane))};
    BR_UNROLL
    for (int k = 0; k < 3; ++k) {
      const Edge& edge = edges_[k];
      face.edges[k] = LaneOf(edge.at_first, lane);
      face.remainders[k] = static_cast<uint16_t>(LaneOf(edge.remainder, lane));
      face.column_steps[k] = LaneOf(edge.a, lane);
      face.row_steps[k] = LaneOf(edge.b, lane);
      face.depth.steps[k] = LaneOf(edge.depth_step, lane);
    }
    return face;
  }

 private:
  struct Vertex {
    IntPacket x, y;
    FloatPacket z;
  };
  using Vertices = Vector3<Vertex>;

  struct Edge {
    IntPacket a, b, at_first, remainder;
    FloatPacket depth_step;
  };

  // Along one axis: a face's length in subpixels, and the pixels of its box.
  struct Span {
    IntPacket extent, first, count;

    BR_INLINE static Span Of(const Vector3<IntPacket>& at, int first_centre, int size, int bits) {
      const IntPacket low = Min(at.x, Min(at.y, at.z)), high = Max(at.x, Max(at.y, at.z));
      const IntPacket first = Max((low - first_centre + ((1 << bits) - 1)) >> bits, 0);
      return {high - low, first, Min(((high - first_centre) >> bits) + 1, size) - first};
    }
  };

  // As SubpixelGrid::Snap. It clears the lanes of `valid` that do not snap.
  BR_INLINE static Vertex Snap(const SubpixelGrid& grid, const Vector4<FloatPacket>& clip,
                               MaskPacket& valid) {
    const FloatPacket inverse = 1.0f / clip.w, z = clip.z * inverse;
    const FloatPacket x = RoundHalfEven(clip.x * inverse * grid.scale.x);
    const FloatPacket y = RoundHalfEven(clip.y * inverse * grid.scale.y);
    valid = valid && clip.w > 0 && Abs(x) < SubpixelGrid::kGuardBand &&
            Abs(y) < SubpixelGrid::kGuardBand && Abs(z) < SubpixelGrid::kMaxDepth;
    return {Truncate(Where(valid, x, 0)), Truncate(Where(valid, y, 0)), z};
  }

  BR_INLINE void SetUpEdges(const Vertices& v, IntPacket area, IntPacket orientation, int bits) {
    farthest_ = Max(v.x.z, Max(v.y.z, v.z.z));
    const FloatPacket inverse_area = 1.0f / Abs(ToFloat(area));
    BR_UNROLL
    for (int k = 0; k < 3; ++k) {
      const Vertex from = v[NextCorner(k)], to = v[NextCorner(NextCorner(k))];
      const IntPacket a = (from.y - to.y) * orientation, b = (to.x - from.x) * orientation;
      const IntPacket bias = Where(IsTopOrLeft(a, b), IntPacket(0), 1);
      const IntPacket biased = -(a * from.x + b * from.y) - bias;
      edges_[k] = {a, b, biased >> bits, (biased & ((1 << bits) - 1)) + bias,
                   (v[k].z - farthest_) * inverse_area};
    }
  }

  Edge edges_[3];
  FloatPacket farthest_;
  IntPacket first_pixels_, widths_, heights_;
  uint32_t taken_, culled_, drawn_;
};

}  // namespace bitraster

#endif  // CORE_MESH_RASTER_FACE_PACKET_H_
