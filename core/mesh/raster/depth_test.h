// The depth test: each pixel keeps the greatest of its faces' keys. A key holds the depth,
// inverted, and then the face, so that nearer is greater and 0 means that nothing is seen. For .cu
// files only.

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

  BR_HD uint64_t Key(SampleDepth depth, int face) const {
    if (!(depth >= range.near && depth <= range.far)) return kEmptyKey;
    return uint64_t{~OrderedKey(depth)} << 32 | (static_cast<uint32_t>(face) ^ tie_rule);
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
