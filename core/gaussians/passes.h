// The passes of the Gaussian renderer, in the order in which they run. For .cu files only.

#ifndef CORE_GAUSSIANS_PASSES_H_
#define CORE_GAUSSIANS_PASSES_H_

#include "core/gaussians/scene.h"
#include "core/parallel/packing.h"
#include "core/parallel/warps.h"

namespace bitraster {

struct GaussianGuards {
  uint32_t *rotation, *scale, *opacity, *lens;
};

// Each is null if it is not wanted.
struct SplatOutputs {
  int32_t* radii;
  Vec2* centres;
  Vec3* conics;
  float* depths;
};

struct Splats {
  // These two are written only for the splats that are drawn.
  Buffer<Splat> ellipses;
  Buffer<Vec4> values;          // [splat, group].
  Buffer<int32_t> first_slots;  // -1 for one that is not drawn. ListSplats writes the others.
};

// `by_depth` gets each splat's index, under a key with its depth, and its count of tiles above.
Splats ProjectGaussians(Device& device, const GaussianScene& scene, const SplatOutputs& outputs,
                        Counters counters, GaussianGuards guards, Pairs& by_depth);

// A splat in a tile's list.
struct TileEntry {
  static constexpr int kTileBits = 24;

  uint32_t tile;
  uint32_t patches;
  int splat;

  BR_HD uint64_t key() const {
    return static_cast<uint64_t>(splat) << 32 | patches << kTileBits | tile;
  }
  BR_HD static TileEntry Of(uint64_t key) {
    const auto low = static_cast<uint32_t>(key);
    return {low & ((1u << kTileBits) - 1), low >> kTileBits, static_cast<int>(key >> 32)};
  }
};

// A splat with more tiles than this is summed by a warp, and not by a thread. It decides bits.
inline constexpr int kMaxTilesOfSmallSplat = 32;

// Each splat has a slot for each tile of its box, in reading order, in which the backward pass
// leaves that tile's share of its gradient.
struct TileLists {
  Pairs entries;           // By tile and then by depth, with their slots as values.
  Buffer<int32_t> starts;  // Of each tile's entries, and then their end.
  Buffer<int32_t> large_splats;
  Buffer<uint32_t> large_count;
};

// Waits for the device.
TileLists ListSplats(Device& device, const GaussianScene& scene, const Splats& splats,
                     Pairs by_depth);

// Where a pixel's blend ended.
struct alignas(8) BlendEnd {
  float transmittance;
  int stop;  // One past the last entry that it took, or 0.
};

// A tile's list is cut into segments of this many entries, so that the backward pass can take them
// side by side. Each is summed by itself. So this, and which entries a list has, decide bits.
inline constexpr int kSegmentLength = 256;

struct Segment {
  int tile;
  int first;  // Its first entry.
};

// The pixels at the start of each segment but a tile's first. They are kept only for a backward
// pass over one group of values, which otherwise takes whole lists.
struct Checkpoints {
  static constexpr int kPixels = kPatchesPerTile * kWarpSize;

  float* transmittances;
  Vec4* remainders;  // What the segment, and those after it, add to the pixel.
  uint32_t* visits;  // How many segments any pixel reached, and then how many patches reached each.
  Segment* reached;

  BR_HD bool exist() const { return visits != nullptr; }
  // Segments lie a whole length apart, so no two get the same number.
  BR_HD static int NumberOf(int first_entry) { return first_entry / kSegmentLength; }
  BR_HD static int64_t IndexOf(int first_entry, int patch, int lane) {
    return int64_t{NumberOf(first_entry)} * kPixels + patch * kWarpSize + lane;
  }
};

struct GaussianFrame {
  GaussianScene scene;
  const Splat* splats;
  const Vec4* values;
  const uint64_t* keys;
  const int32_t *first_slots, *slots, *starts;
  BlendEnd* ends;
  Checkpoints checkpoints;
};

template <typename Float>
struct GaussianImages {
  Float *color, *alpha, *depth;
};

// Also writes the frame's ends and checkpoints.
void BlendSplats(Device& device, const GaussianFrame& frame, const GaussianImages<float>& images,
                 Counters counters);

// Each slot's share of its splat's gradient: the moments, and then the gradients of its values.
struct SplatRecords {
  static constexpr int kMomentGroups = kMomentCount / ChannelGroup::kSize;

  Vec4* groups;
  uint8_t* is_written;
  int value_groups;

  BR_HD int group_count() const { return kMomentGroups + value_groups; }
  BR_HD Vec4* At(int slot) const { return groups + int64_t{slot} * group_count(); }
};

// `records` start as not written.
void DifferentiateBlend(Device& device, const GaussianFrame& frame, int checkpoint_count,
                        const GaussianImages<const float>& upstream, bool with_absolute_sums,
                        const SplatRecords& records);

struct SplatUpstream {
  const Vec2* centres;
  const Vec3* conics;
  const float* depths;
};

// Each has a row for each splat, or is null.
struct SplatGradients {
  Vec3 *means, *scales;
  Vec4* rotations;
  float* opacities;
  float* colors;  // With harmonics, that of their sum.
  Vec2 *screen_offsets, *absolute_probe;
};

struct CameraSlots {
  SumSlot pose, to_eye;
  LensParameters::Slots lens;
};

// It changes the records.
void DifferentiateProjection(Device& device, const GaussianFrame& frame, const TileLists& lists,
                             const SplatRecords& records, const SplatUpstream& upstream,
                             const SplatGradients& gradients, CameraSlots slots, Sum& sum);

// From SplatGradients::colors to the harmonics' own gradient, summed over the views that share
// them.
void DifferentiateHarmonics(Device& device, const GaussianScene& scene, const float* d_colors,
                            float* d_harmonics);
// One pass of the same through a Sum, for harmonics that all views share.
void SendHarmonics(Device& device, const GaussianScene& scene, const float* d_colors, SumSlot slot,
                   const SumSink& sink);

}  // namespace bitraster

#endif  // CORE_GAUSSIANS_PASSES_H_
