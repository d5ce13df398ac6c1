// Eight samples in a row of a flat texture with three channels, for a CPU. It takes those whose
// taps all lie inside their levels, and leaves the others to the code for one sample.

#ifndef CORE_MESH_TEXTURE_SAMPLE_PACKET_H_
#define CORE_MESH_TEXTURE_SAMPLE_PACKET_H_

#include "core/mesh/texture/texture_sampler.h"
#include "core/numerics/packet_lanes.h"
#include "core/parallel/warps.h"

#ifndef __CUDA_ARCH__

namespace bitraster {

class SamplePacket {
 public:
  static constexpr int kChannels = 3;

  // One of the two levels that each lane blends.
  struct Level {
    Bilinear<FloatPacket> taps;
    FloatPacket share;
    int entries[kPacketSize];
    IntPacket first_texels;  // Of the first tap, counting the earlier views' too.
    IntPacket widths;
    const float* texels[kPacketSize];

    BR_INLINE Vector4<FloatPacket> Load(int tap) const {
      const IntPacket offsets = (first_texels + (tap < 2 ? 0 : widths) + tap % 2) * kChannels;
      Vector4<FloatPacket> loaded =
          LoadVectors([&](int lane) { return texels[lane] + LaneOf(offsets, lane); });
      loaded.w = 0;
      return loaded;
    }
  };

  // The gradients of the `covered` pixels' colours.
  struct Upstream {
    Vector4<FloatPacket> colors{};
    uint32_t lanes = 0;  // Where they are not zero.

    BR_INLINE Upstream(const float* image, Pixel first, uint32_t covered) {
      if (covered == 0) return;
      colors = PacketOf([&](int lane) {
        return ChannelGroup{0, kChannels}.Load(image, IndexToRead(first, covered, lane));
      });
      lanes = covered & (colors.x != 0 || colors.y != 0 || colors.z != 0).bits();
    }
  };

  // A bit for each pixel from `first` that has a face.
  BR_INLINE static uint32_t CoveredLanes(const TextureSampler& sampler, Pixel first) {
    if (sampler.face_id == nullptr) return kAllPacketLanes;
    return (IntPacket::Load(&sampler.face_id[first.index]) != kNoFace).bits();
  }

  // `wanted` are covered lanes, and at least one.
  BR_INLINE SamplePacket(const TextureSampler& sampler, Pixel first, uint32_t wanted)
      : material_(MaterialOf(sampler, first, LowestBit(wanted))),
        at_(FootprintsFrom(sampler, first, wanted)),
        detail_(sampler.DetailAt(material_, at_)),
        lanes_(wanted) {
    for (int lane = 0; lane < kPacketSize && sampler.face_materials != nullptr; ++lane) {
      if (HasLane(wanted, lane) && MaterialOf(sampler, first, lane) != material_)
        lanes_ &= ~(1u << lane);
    }
    level_count_ = (has_second().bits() & lanes_) != 0 ? 2 : 1;
    for (int step = 0; step < level_count_; ++step) FindLevel(sampler, first.view, step);
  }

  uint32_t lanes() const { return lanes_; }  // Those that it takes.
  int material() const { return material_; }
  const BasicLevelOfDetail<FloatPacket>& detail() const { return detail_; }
  BR_INLINE MaskPacket has_second() const { return detail_.blend() > 0; }
  int level_count() const { return level_count_; }
  const Level& level(int step) const { return levels_[step]; }

 private:
  BR_INLINE static int MaterialOf(const TextureSampler& sampler, Pixel first, int lane) {
    return sampler.MaterialAt({.index = first.index + lane}, /*is_cube=*/false);
  }

  // Pixels that are not wanted may be uninitialised, so their lanes read a wanted one's.
  BR_INLINE static int IndexToRead(Pixel first, uint32_t wanted, int lane) {
    return first.index + (HasLane(wanted, lane) ? lane : LowestBit(wanted));
  }

  BR_INLINE static BasicFootprint<FloatPacket> FootprintsFrom(const TextureSampler& sampler,
                                                              Pixel first, uint32_t wanted) {
    const auto index = [&](int lane) { return IndexToRead(first, wanted, lane); };
    BasicFootprint<FloatPacket> at;
    at.uv =
        PacketOf([&](int lane) { return reinterpret_cast<const Vec2*>(sampler.uv)[index(lane)]; });
    if (sampler.level_bias != nullptr)
      at.level_bias = PacketOf([&](int lane) { return sampler.level_bias[index(lane)]; });
    if (sampler.uv_slopes == nullptr) return at;
    const auto d = LoadVectors(
        [&](int lane) { return reinterpret_cast<const Vec4*>(sampler.uv_slopes) + index(lane); });
    at.u_derivatives = {d.x, d.y};
    at.v_derivatives = {d.z, d.w};
    return at;
  }

  // A lane without a second level has its first again.
  BR_INLINE void FindLevel(const TextureSampler& sampler, int view, int step) {
    Level& level = levels_[step];
    const TextureLevel& base = sampler.levels[material_];
    const IntPacket number = detail_.level() + Where(has_second(), IntPacket(step), 0);
    const IntPacket entries = Where(number == 0, material_, number + (base.second_level - 1));
    memcpy(level.entries, &entries, sizeof(entries));
    const auto of = [&](int lane) -> const TextureLevel& {
      return sampler.levels[level.entries[lane]];
    };
    const IntPacket heights = PacketOf([&](int lane) { return of(lane).height; });
    level.widths = PacketOf([&](int lane) { return of(lane).width; });
    level.taps = {at_.uv, {ToFloat(level.widths), ToFloat(heights)}, base.nearest, base.borders};
    level.share = detail_.Share(step);
    const IntPacket row = level.taps.row, column = level.taps.column;
    // A load of four floats from the level's last texel would pass its end.
    const MaskPacket is_inside =
        level.taps.IsInside(heights, level.widths) && row + column < heights + level.widths - 4;
    lanes_ &= is_inside.bits();
    const IntPacket view_start = base.texels_per_view == 0 ? 0 : heights * level.widths * view;
    level.first_texels = Where(is_inside, view_start + row * level.widths + column, 0);
    level.widths = Where(is_inside, level.widths, 0);
    static constexpr float kNothing[2 * kChannels + 1] = {};
    BR_UNROLL
    for (int lane = 0; lane < kPacketSize; ++lane)
      level.texels[lane] = HasLane(is_inside.bits(), lane) ? of(lane).texels : kNothing;
  }

  int material_;
  BasicFootprint<FloatPacket> at_;
  BasicLevelOfDetail<FloatPacket> detail_;
  uint32_t lanes_;
  int level_count_;
  Level levels_[2];
};

}  // namespace bitraster

#endif

#endif  // CORE_MESH_TEXTURE_SAMPLE_PACKET_H_
