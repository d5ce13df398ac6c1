// Which spheres may show in each square of each view, heaviest first. Lists have no limit on their
// length. For .cu files only.

#ifndef CORE_SPHERES_BINS_H_
#define CORE_SPHERES_BINS_H_

#include "core/camera/ray_map.h"
#include "core/parallel/blocks.h"
#include "core/parallel/image_box.h"
#include "core/parallel/packing.h"
#include "core/parallel/warps.h"
#include "core/pipeline/counters.h"
#include "core/spheres/disc.h"

namespace bitraster {

// A warp takes a patch of a bin. These sizes decide bits: a gradient's first level is one sphere in
// one bin, and a pixel may stop early after each 32 entries of its bin's list.
inline constexpr int kBinSide = 64;
inline constexpr int kPatchWidth = 8;
inline constexpr int kPatchHeight = kWarpSize / kPatchWidth;

enum SphereCounter : uint8_t {
  kCoveredPixels,
  kBeforeNear,
  kBeyondFar,
  kOffScreen,
  kDegenerate,
  kStoppedEarly,
  kOverNearest
};

struct SphereScene {
  ImageStack stack;
  int count;
  int channels;
  bool orthographic;
  float near, far;
  float gamma;
  PerView<Vec3> centres;  // In camera space.
  PerView<float> radii;
  PerView<float> opacities;  // Ones if absent.
  PerView<float> features;
  PerView<float> intrinsics;
  InterruptCheck interrupt;
  RayMap map;

  // A unit direction in perspective, or zero for a pixel that sees nothing through its lens.
  // Otherwise, a point at depth 0.
  BR_HD Vec3 PixelRay(int view, int row, int column) const {
    if (map.exists()) {
      const LensRay ray =
          row < stack.height && column < stack.width ? map.At(view, row, column) : LensRay{};
      return ray.exists() ? Normalize({ray.point.x, ray.point.y, 1}).unit : Vec3{};
    }
    const Vec2 point = Lens::Of(intrinsics[view]).Unproject(row, column);
    return orthographic ? Vec3{point.x, point.y, 0} : Normalize({point.x, point.y, 1}).unit;
  }

  BR_HD int bins_across() const { return DivideRoundingUp(stack.width, kBinSide); }
  BR_HD int bins_down() const { return DivideRoundingUp(stack.height, kBinSide); }
  BR_HD int bin_count() const { return stack.views * bins_down() * bins_across(); }
  BR_HD int Bin(int view, int row, int column) const {
    return (view * bins_down() + row / kBinSide) * bins_across() + column / kBinSide;
  }
  BR_HD Pixel CornerOf(int bin) const {
    const int line = bin / bins_across();
    return Pixel::At(stack, line / bins_down(), line % bins_down() * kBinSide,
                     bin % bins_across() * kBinSide);
  }

  // The innermost loops have a form that knows a scene to be in perspective.
  template <bool kInPerspective = false>
  BR_HD bool Hits(const Disc& disc, int view, Vec3 offset) const {
    return Disc::IsInside(offset) && !(!kInPerspective && orthographic &&
                                       disc.IsOutsideItsPixel(Lens::Of(intrinsics[view]), offset));
  }
};

// An entry's key: its bin, and the patches of the bin that its disc's box touches.
struct BinEntry {
  uint32_t bin;
  uint16_t columns;  // A bit for each.
  uint16_t rows;

  BR_HD static BinEntry Of(uint64_t key) {
    return {static_cast<uint32_t>(key), static_cast<uint16_t>(key >> 32),
            static_cast<uint16_t>(key >> 48)};
  }
  BR_HD uint64_t key() const { return bin | uint64_t{columns} << 32 | uint64_t{rows} << 48; }
};

// For kernels.
struct BinLists {
  const Disc* discs;      // [views, count].
  const uint64_t* keys;   // Of each entry,
  const int32_t* owners;  // and its disc.
  const int32_t* starts;  // Each bin's first entry, and then their count.
};

struct SphereGuards {
  uint32_t* radius;
  uint32_t* opacity;
  uint32_t* lens;
  uint32_t* overflow;
};

class SphereBins {
 public:
  // Bytes for each sphere in each view, if it touches about two bins.
  static constexpr int64_t kSizePerDisc = sizeof(Disc) + sizeof(ImageBox) + 2 * Pairs::kSizeInSort;

  // Waits for the device.
  SphereBins(Device& device, const SphereScene& scene, Counters counters, SphereGuards guards);

  BinLists lists() const {
    return {discs_.get(), entries_.keys.get(), entries_.values.get(), starts_.get()};
  }

 private:
  Buffer<Disc> discs_;
  Pairs entries_;
  Buffer<int32_t> starts_;
};

// One warp's pixels.
struct Patch {
  ImageStack stack;
  int view, top, left;

  static int Count(const ImageStack& stack) {
    return stack.views * DivideRoundingUp(stack.height, kPatchHeight) *
           DivideRoundingUp(stack.width, kPatchWidth);
  }

  BR_HD static Patch At(const ImageStack& stack, int index) {
    const int across = DivideRoundingUp(stack.width, kPatchWidth);
    const int down = DivideRoundingUp(stack.height, kPatchHeight);
    return {stack, index / across / down, index / across % down * kPatchHeight,
            index % across * kPatchWidth};
  }

  BR_HD int Row(int lane) const { return top + lane / kPatchWidth; }
  BR_HD int Column(int lane) const { return left + lane % kPatchWidth; }
  BR_HD bool Has(int lane) const { return Row(lane) < stack.height && Column(lane) < stack.width; }
  BR_HD int PixelIndex(int lane) const {
    return Pixel::At(stack, view, Row(lane), Column(lane)).index;
  }

  // Whether a walk through a bin's list should stop, `taken` entries into it.
  BR_HD static bool IsInterrupted(const SphereScene& scene, int taken) {
    return scene.interrupt.RequestedInWarpAt<16>(taken / kWarpSize);
  }

  // Calls visit(load(index of a disc)) for those of the 32 entries from `first` that touch the
  // patch. Each lane loads one into shared memory, so the loop must give a lane room for that.
  template <typename Load, typename Visit>
  BR_HD void ForEachDisc(const BinLists& lists, int first, int end, const Load& load,
                         const Visit& visit) const {
    const uint64_t own = BinEntry{0, static_cast<uint16_t>(1 << left % kBinSide / kPatchWidth),
                                  static_cast<uint16_t>(1 << top % kBinSide / kPatchHeight)}
                             .key();
    const uint32_t touching = Ballot(
        [&](int lane) { return lane < end - first && (lists.keys[first + lane] & own) == own; });
    auto* loaded = SharedByWarp<decltype(load(0))>();
    SyncLanes();
    ForEachLane([&](int lane) {
      if (HasLane(touching, lane))
        loaded[CountLanesBefore(touching, lane)] = load(lists.owners[first + lane]);
    });
    SyncLanes();
    BR_NO_UNROLL
    for (int i = 0, count = PopCount(touching); i < count; ++i) visit(loaded[i]);
  }
};

}  // namespace bitraster

#endif  // CORE_SPHERES_BINS_H_
