// The depth test: each pixel keeps the greatest of its faces' keys. A key holds the depth,
// inverted, and then the face, so that nearer is greater and 0 means that nothing is seen.

#ifndef CORE_MESH_RASTER_DEPTH_TEST_H_
#define CORE_MESH_RASTER_DEPTH_TEST_H_

#include <string>
#include <vector>

#include "core/mesh/optics.h"
#include "core/mesh/raster/coverage.h"
#include "core/mesh/raster/fragment_filter.h"

namespace bitraster {

// The faces that each view draws.
struct FaceRanges {
  int capacity;                     // The most in one view.
  const int32_t* firsts = nullptr;  // If null, every view draws the faces below `capacity`.
  const int32_t* counts = nullptr;

  // A view's nth face, or kNoFace.
  BR_HD int At(int view, int nth, int face_count) const {
    if (nth >= capacity) return kNoFace;
    if (firsts == nullptr) return nth;
    const int64_t face = int64_t{firsts[view]} + nth;
    return nth < counts[view] && face >= 0 && face < face_count ? static_cast<int>(face) : kNoFace;
  }
};

template <typename Test>
BR_HD bool AllCorners(const Corners& p, const Test& test) {
  return test(p.x) && test(p.y) && test(p.z);
}

// A face that has an index outside the mesh's vertices is not drawn.
struct DepthTest {
  static constexpr uint64_t kEmptyKey = 0;
  static constexpr uint32_t kFirstFaceWins = ~0u;
  static constexpr uint32_t kLastFaceWins = 0;

  // The counts that it keeps, in the order of CounterNames.
  enum Counter : uint8_t { kCovered, kBeforeNear, kBeyondFar, kOffScreen, kCulled, kDegenerate };
  static std::vector<std::string> CounterNames();

  // Bytes that Run takes.
  static int64_t Size(const ImageStack& stack, int faces_per_view);

  static SubpixelGrid GridOf(const ScreenMesh& mesh, int bits) {
    return {mesh.stack, bits, mesh.half_size * PowerOfTwo(bits)};
  }

  ScreenMesh mesh;
  SubpixelGrid grid;
  DepthRange range;
  FaceRanges faces;
  uint32_t tie_rule;
  int culled_orientation = 0;
  Counters counters{};  // Nothing is counted if it has no words. kCovered is left to the caller.
  const uint64_t* peeled_keys = nullptr;  // If not null, only lesser keys count.
  const float* peeled_depths = nullptr;   // If not null, only greater depths count.

  // kBeforeNear or kBeyondFar if that holds for the whole face, and otherwise kCovered.
  BR_HD Counter LocateInDepth(const Corners& p) const {
    if (AllCorners(p, [&](Vec4 c) { return c.z < range.near * c.w; }) ||
        AllCorners(p, [](Vec4 c) { return c.w <= 0; })) {
      return kBeforeNear;
    }
    return AllCorners(p, [&](Vec4 c) { return c.z > range.far * c.w; }) ? kBeyondFar : kCovered;
  }

  // The same, or kOffScreen.
  BR_HD Counter Locate(const Corners& p) const {
    if (const Counter fate = LocateInDepth(p); fate != kCovered) return fate;
    const bool off_screen = AllCorners(p, [](Vec4 c) { return c.x < -c.w; }) ||
                            AllCorners(p, [](Vec4 c) { return c.x > c.w; }) ||
                            AllCorners(p, [](Vec4 c) { return c.y < -c.w; }) ||
                            AllCorners(p, [](Vec4 c) { return c.y > c.w; });
    return off_screen ? kOffScreen : kCovered;
  }

  // Calls draw(coverage, Box) if a face may cover a pixel, and otherwise counts why not. `face` may
  // be kNoFace. culls(orientation) says whether it faces the wrong way.
  template <typename Culls, typename Draw>
  BR_HD void IfDrawn(int view, int face, const Culls& culls, const Draw& draw) const {
    const Index3 vertices = face == kNoFace ? Index3{-1} : mesh.faces[face];
    if (!AllBelow(vertices, mesh.vertex_count)) return;
    const Corners clip = mesh.CornersAt(view, vertices);
    Counter fate = Locate(clip);
    if (fate == kCovered) {
      WithCoverage(grid, clip, [&](auto coverage) {
        if (coverage.orientation() == 0) {
          fate = kDegenerate;
        } else if (culls(coverage.orientation())) {
          fate = kCulled;
        } else if (const Box box = coverage.box(); !box.empty()) {
          draw(coverage, box);
        }
      });
    }
    if (fate != kCovered && counters.words != nullptr) counters.Increment(view, fate);
  }

  // Each takes one depth or a packet.
  template <typename Real>
  BR_HD auto IsInRange(Real depth) const {
    return depth >= range.near && depth <= range.far;
  }
  template <typename Real>
  BR_HD static auto DepthWord(Real depth) {
    return ~OrderedKey(depth);
  }

  BR_HD uint32_t FaceWord(int face) const { return static_cast<uint32_t>(face) ^ tie_rule; }
  BR_HD uint64_t Key(SampleDepth depth, int face) const {
    if (!IsInRange(depth)) return kEmptyKey;
    return uint64_t{DepthWord(depth)} << 32 | FaceWord(face);
  }
  BR_HD int FaceOf(uint64_t key) const {
    return key == kEmptyKey ? kNoFace : static_cast<int>(static_cast<uint32_t>(key) ^ tie_rule);
  }
  BR_HD static float DepthOf(uint64_t key) {
    return FloatFromOrderedKey(~static_cast<uint32_t>(key >> 32));
  }

  // Returns each pixel's key.
  Buffer<uint64_t> Run(Device& device, const FragmentFilter& filter = {}) const;
  // The same for all of a mesh's faces through a lens, behind the faces of `peel` unless that is
  // null. It needs counters and valid indices.
  Buffer<uint64_t> RunThroughLens(Device& device, const LensOptics& lens, const int32_t* peel,
                                  const FragmentFilter& filter) const;
};

}  // namespace bitraster

#endif  // CORE_MESH_RASTER_DEPTH_TEST_H_
