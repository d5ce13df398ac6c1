// A pixel's ray through one tetrahedron.
//
// Corners are sheared so that the ray is the axis x = y = 0 (Woop, Benthin and Wald 2013). Nothing
// is divided by a depth, so corners may lie behind the camera. The signs of the edges are exact,
// and the same in every tetrahedron, so a ray along a shared face or edge passes through just one
// of them.

#ifndef CORE_TETS_PASSAGE_H_
#define CORE_TETS_PASSAGE_H_

#include "core/geometry/ray_edge.h"
#include "core/tets/field.h"

namespace bitraster {

// Where the ray meets one face.
struct FaceCrossing {
  Vec4 weights;  // Of the corners.
  int opposite;  // The corner that the face lacks.
  float area;    // Twice the face's, seen along the ray, and signed.
  float depth;
  float field;
};

class Passage {
 public:
  // Each corner has its sheared x and y, its depth and its field.
  BR_HD explicit Passage(const Corners& corners) : corners_(corners) {}

  // Whether the ray passes through between the depths `near` and `far`, with the field falling.
  BR_HD bool Find(float near, float far) {
    const RayEdge e01 = EdgeOf(0, 1), e02 = EdgeOf(0, 2), e03 = EdgeOf(0, 3);
    const RayEdge e12 = EdgeOf(1, 2), e13 = EdgeOf(1, 3), e23 = EdgeOf(2, 3);
    // The ray is within a face whose edges all pass it on one side: one face has 3, and one has -3.
    const int sides[4] = {e12.side + e23.side - e13.side, e03.side - e23.side - e02.side,
                          e01.side + e13.side - e03.side, e02.side - e12.side - e01.side};
    const Vec4 areas[4] = {{0, e23.area, -e13.area, e12.area},
                           {-e23.area, 0, e03.area, -e02.area},
                           {e13.area, -e03.area, 0, e01.area},
                           {-e12.area, e02.area, -e01.area, 0}};
    entry_.opposite = exit_.opposite = -1;
    BR_UNROLL
    for (int face = 0; face < 4; ++face) {
      if (sides[face] == 3) entry_ = {areas[face], face};
      if (sides[face] == -3) exit_ = {areas[face], face};
    }
    if (entry_.opposite < 0 || exit_.opposite < 0 || !Interpolate(entry_) || !Interpolate(exit_))
      return false;
    if (exit_.depth < entry_.depth) Swap(entry_, exit_);
    if (!(exit_.field < entry_.field && exit_.depth > near && entry_.depth < far)) return false;
    const float length = exit_.depth - entry_.depth;
    cuts_ = {entry_.depth < near ? (near - entry_.depth) / length : 0,
             exit_.depth > far ? (exit_.depth - far) / length : 0};
    depths_ = {Max(entry_.depth, near), Min(exit_.depth, far)};
    phis_ = {Phi(Fma(cuts_.x, exit_.field - entry_.field, entry_.field)),
             Phi(Fma(cuts_.y, entry_.field - exit_.field, exit_.field))};
    return true;
  }

  // The rest are for a passage that was found.

  BR_HD float alpha() const { return 1 - phis_.y / phis_.x; }
  BR_HD float entry_depth() const { return depths_.x; }
  BR_HD float middle_depth() const { return 0.5f * (depths_.x + depths_.y); }

  // The gradients of the corners, in the form in which they were given.
  BR_HD Corners Backward(float d_alpha, float d_middle_depth) const {
    const float passed = d_alpha * phis_.y / phis_.x;
    Corners d{};
    AddEnd(entry_, exit_, cuts_.x, passed * LogPhiDerivative(phis_.x), 0.5f * d_middle_depth, d);
    AddEnd(exit_, entry_, cuts_.y, -passed * LogPhiDerivative(phis_.y), 0.5f * d_middle_depth, d);
    return d;
  }

 private:
  BR_HD RayEdge EdgeOf(int from, int to) const {
    return RayEdge::Of({corners_.at[from].x, corners_.at[from].y},
                       {corners_.at[to].x, corners_.at[to].y});
  }

  BR_HD bool Interpolate(FaceCrossing& face) const {
    face.area = (face.weights.x + face.weights.y) + (face.weights.z + face.weights.w);
    if (!(Abs(face.area) > 0x1p-126f)) return false;
    face.weights = face.weights * (1 / face.area);
    // From one corner, so that rounding errors are small beside the tetrahedron.
    const Vec4 first = corners_.at[0];
    Vec2 change{};
    BR_UNROLL
    for (int k = 1; k < 4; ++k)
      change = Fma(Vec2{corners_.at[k].z - first.z, corners_.at[k].w - first.w}, face.weights[k],
                   change);
    face.depth = first.z + change.x;
    face.field = first.w + change.y;
    return true;
  }

  // One end of the passage is at `own`, or where a plane cut it a fraction `cut` towards `other`.
  BR_HD void AddEnd(const FaceCrossing& own, const FaceCrossing& other, float cut, float d_field,
                    float d_depth, Corners& d) const {
    if (cut == 0) return AddFace(own, d_field, d_depth, d);
    const float slope = (other.field - own.field) / (other.depth - own.depth);
    AddFace(own, (1 - cut) * d_field, -(1 - cut) * d_field * slope, d);
    AddFace(other, cut * d_field, -cut * d_field * slope, d);
  }

  BR_HD void AddFace(const FaceCrossing& face, float d_field, float d_depth, Corners& d) const {
    // Its corners, in the order that gave the area its sign.
    const int lacks = face.opposite;
    const Vec4 a = lacks == 0 ? corners_.at[1] : corners_.at[0];
    const Vec4 to_b =
        Fma(a, -1, lacks == 1 ? corners_.at[3] : (lacks == 2 ? corners_.at[1] : corners_.at[2]));
    const Vec4 to_c =
        Fma(a, -1, lacks == 1 ? corners_.at[2] : (lacks == 3 ? corners_.at[1] : corners_.at[3]));
    const Vec2 b{to_b.x, to_b.y};
    const Vec2 c{to_c.x, to_c.y};
    // The slope across a face that is all but edge-on would be rounding noise.
    const bool edge_on = !(Abs(face.area) > 0x1p-14f * Max(Dot(b, b), Dot(c, c)));
    const Vec2 slope = edge_on ? Vec2{}
                               : Perpendicular(c * Fma(d_field, to_b.w, d_depth * to_b.z) -
                                               b * Fma(d_field, to_c.w, d_depth * to_c.z)) *
                                     (1 / face.area);
    BR_UNROLL
    for (int k = 0; k < 4; ++k)
      d.at[k] = Fma(Vec4{-slope.x, -slope.y, d_depth, d_field}, face.weights[k], d.at[k]);
  }

  Corners corners_;
  FaceCrossing entry_{}, exit_{};
  Vec2 cuts_{}, depths_{}, phis_{};  // At the entry, and at the exit.
};

}  // namespace bitraster

#endif  // CORE_TETS_PASSAGE_H_
