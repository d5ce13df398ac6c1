// Silhouette edges, and the search for one between two neighbouring pixels.
//
// An edge is a silhouette if the surface does not go on beyond it on the screen: it has no twin, or
// the twin's face folds back. An `axis` is 0 for X and 1 for Y.

#ifndef CORE_MESH_SILHOUETTE_SILHOUETTES_H_
#define CORE_MESH_SILHOUETTE_SILHOUETTES_H_

#include "core/geometry/adjacency.h"
#include "core/mesh/optics.h"

namespace bitraster {

// Two neighbouring pixels; `second` is one step further along `axis`.
struct PixelPair {
  Pixel first;
  Pixel second;
  int axis;

  BR_HD static PixelPair From(const ImageStack& stack, Pixel first, int axis) {
    return {first, Pixel::At(stack, first.view, first.row + axis, first.column + 1 - axis), axis};
  }
};

struct ScreenEdge {
  Vec4 from;
  Vec4 to;

  // Along the edge's picture, in pixels, times an unknown factor.
  BR_HD Vec2 Direction(Vec2 half_size) const {
    const Vec2 d = XY(to) * from.w - XY(from) * to.w;
    return {d.x * half_size.x, d.y * half_size.y};
  }

  // The axis that the edge lies across more than along. Pairs on that axis stand for it.
  BR_HD int CrossedAxis(Vec2 half_size) const {
    const Vec2 d = Direction(half_size);
    return Abs(d.y) >= Abs(d.x) ? 0 : 1;
  }

  // Where it meets the line along `axis` through `ndc`.
  struct Meeting {
    bool exists;
    float distance;     // From `ndc`, in NDC.
    float from_weight;  // Perspective-correct.
    float w;
  };

  BR_HD Meeting Meet(Vec2 ndc, int axis) const {
    const Vec2 a = FromRay(from, ndc);
    const Vec2 b = FromRay(to, ndc);
    const float a_side = Component(a, 1 - axis);
    const float b_side = Component(b, 1 - axis);
    if ((a_side >= 0) == (b_side >= 0)) return {};
    const float t = b_side / (b_side - a_side);
    const float u = a_side / (a_side - b_side);
    const float w = Fma(t, from.w, u * to.w);
    return {w > 0, Fma(t, Component(a, axis), u * Component(b, axis)) / w, t, w};
  }
};

BR_HD ScreenEdge EdgeOf(const ScreenMesh& mesh, int view, int half_edge) {
  const Index3 face = mesh.faces[half_edge / 3];
  return {mesh.Position(view, face[half_edge % 3]),
          mesh.Position(view, face[NextCorner(half_edge % 3)])};
}

template <typename Optics>
BR_HD ScreenEdge EdgeOf(const ScreenMesh& mesh, const Optics& optics, Pixel pixel, int half_edge) {
  const ScreenEdge edge = EdgeOf(mesh, pixel.view, half_edge);
  return {optics.From(mesh, pixel, edge.from), optics.From(mesh, pixel, edge.to)};
}

// Whether a face's area in (X, Y) is positive.
BR_HD bool WindingOf(Corners p) {
  // The determinant of the corners' (x, y, w), taken from the ray through one of them, where a
  // small face loses nothing to cancellation. That corner must not be near the eye's plane.
  for (int turn = 0; turn < 2 && 2 * Abs(p.x.w) < Max(Abs(p.y.w), Abs(p.z.w)); ++turn) {
    p = {p.y, p.z, p.x};
  }
  const Vec2 ndc = XY(DivideByW(p.x));
  const float area = Cross(FromRay(p.y, ndc), FromRay(p.z, ndc));
  return p.x.w > 0 ? area > 0 : area < 0;
}

BR_HD float DepthAt(const Corners& clip, Vec2 ndc) {
  const Hit hit(clip, ndc);
  return Interpolate(hit.weights(), Zs(clip)) / hit.w();
}

// Where a walk along `axis`, forward or back from the pixel's centre at `ndc`, leaves a face.
struct FaceExit {
  int corner = -1;     // At which that edge starts, or -1 if there is none.
  float distance = 0;  // In pixels.

  BR_HD static FaceExit Of(const ScreenMesh& mesh, const Corners& clip, bool winding, Vec2 ndc,
                           int axis, bool forward) {
    // Of the two edges that cross the line, the winding tells which is the way out.
    const bool exit_rises = winding == ((axis == 0) == forward);
    const auto above = [&](int k) { return Component(FromRay(clip[k], ndc), 1 - axis) >= 0; };
    int k = 0;
    while (k < 3 && !(above(k) != exit_rises && above(NextCorner(k)) == exit_rises)) ++k;
    if (k == 3) return {};
    const ScreenEdge::Meeting meeting = ScreenEdge{clip[k], clip[NextCorner(k)]}.Meet(ndc, axis);
    const float to_pixels = (forward ? 1.0f : -1.0f) * Component(mesh.half_size, axis);
    return {meeting.exists ? k : -1, meeting.distance * to_pixels};
  }
};

struct Silhouettes {
  // An edge this far outside a pair still counts, since coverage is snapped and edges are not.
  static constexpr float kSlack = 1.0f / 16;

  struct Found {
    int half_edge = -1;
    float position = 0;  // From the pair's first centre towards its second, in pixels.
    bool first_is_nearer = false;

    BR_HD bool exists() const { return half_edge >= 0; }
  };

  ScreenMesh mesh;
  Adjacency adjacency;
  const uint8_t* windings;  // For each view and face: its WindingOf.
  const int32_t* face_id;
  bool own_face_only;

  BR_HD bool Winding(int view, int face) const {
    return windings[view * mesh.face_count + face] != 0;
  }

  // The face in which the surface goes on beyond a half-edge, or kNoFace at a silhouette.
  BR_HD int FaceBeyond(int view, int half_edge) const {
    const Twin twin = adjacency.Of(view, half_edge);
    if (!twin.exists()) return kNoFace;
    const int face = twin.half_edge() / 3;
    const bool alike = Winding(view, face) == Winding(view, half_edge / 3);
    return alike != twin.runs_same_way() ? face : kNoFace;
  }

  // Walks over the nearer pixel's surface towards the other pixel, from face to face, so that it
  // finds the silhouette however small the faces are. The pixels must show different faces, and
  // both are seen from the first.
  template <typename Optics>
  BR_HD Found Between(const PixelPair& pair, const Optics& optics) const {
    constexpr int kMaxSteps = 4096;  // Rounding could make a walk over slivers go in a circle.
    const int view = pair.first.view;
    const int first_face = face_id[pair.first.index];
    const int second_face = face_id[pair.second.index];
    const bool forward = second_face == kNoFace ||
                         (first_face != kNoFace && Depth(optics, pair.first, first_face) <
                                                       Depth(optics, pair.second, second_face));
    const Vec2 centre = mesh.Centre(forward ? pair.first : pair.second);

    int face = forward ? first_face : second_face;
    for (int step = 0; step < (own_face_only ? 1 : kMaxSteps); ++step) {
      const auto [k, distance] =
          FaceExit::Of(mesh, optics.From(mesh, pair.first, mesh.CornersOf(view, face)),
                       Winding(view, face), centre, pair.axis, forward);
      if (!(k >= 0 && distance < 1 + kSlack)) break;
      const int half_edge = 3 * face + k;
      face = FaceBeyond(view, half_edge);
      if (face == kNoFace && distance > -kSlack)
        return {half_edge, forward ? distance : 1 - distance, forward};
      if (face == kNoFace || face == (forward ? second_face : first_face)) break;
    }
    return {};
  }

  template <typename Optics>
  BR_HD float Depth(const Optics& optics, Pixel pixel, int face) const {
    return DepthAt(optics.From(mesh, pixel, mesh.CornersOf(pixel.view, face)), mesh.Centre(pixel));
  }
};

// Owns what Silhouettes points to.
class FoundSilhouettes {
 public:
  static int64_t Size(const MeshRefs& mesh);

  // With `own_face_only`, seams stay open and no walk leaves the pixel's face.
  FoundSilhouettes(const Context& context, const MeshRefs& mesh, const int32_t* face_id,
                   bool own_face_only);

  const Silhouettes& get() const { return silhouettes_; }

 private:
  FoundAdjacency adjacency_;
  Buffer<uint8_t> windings_;
  Silhouettes silhouettes_;
};

}  // namespace bitraster

#endif  // CORE_MESH_SILHOUETTE_SILHOUETTES_H_
