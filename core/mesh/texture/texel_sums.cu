#include <utility>

#include "core/mesh/texture/anisotropic.h"
#include "core/mesh/texture/texel_sums.h"
#include "core/parallel/combining_sums.h"

namespace bitraster {

namespace {

// A row's key counts texels through all levels and materials.
template <int kChannels>
struct TexelLayout {
  static constexpr int kWidth = kChannels == 0 ? ChannelGroup::kSize : kChannels;
  static constexpr bool kHasTags = false;
  static constexpr int kLog2Entries = 10;  // A tile has about two distinct texels for each pixel.

  ChannelGroup channels;

  static constexpr int LaneOfColumn(int column) { return column; }
  BR_HD ColumnTarget TargetOf(int column) const {
    const ChannelGroup group = channels.Knowing<kChannels>();
    return {group.first + column, static_cast<uint32_t>(group.channels), false};
  }
};

// Sends each sample's gradient, or without one its bare weights, to its texels.
template <int kChannels, bool kCube>
struct SendTexelGradients {
  static constexpr int kMaxRegisters = 48;

  TextureSampler sampler;
  const float* upstream;
  ChannelGroup channels;
  SampleGrid grid;
  // Of each entry of the table, within the sum; -1 if its material is not wanted.
  const int64_t* first_texels;

  BR_HD Vec4 UpstreamAt(Pixel pixel) const {
    return upstream == nullptr ? Vec4{1}
                               : channels.Knowing<kChannels>().Load(upstream, pixel.index);
  }

  BR_HD bool Sends(Pixel pixel) const {
    if (!grid.Locate(pixel)) return false;
    // Without face ids, a zero gradient is what tells the background.
    if (sampler.face_id == nullptr) {
      if (IsZero(UpstreamAt(pixel))) return false;
      Prefetch(sampler.FirstRead(pixel));  // It arrives while the block clears its table.
    }
    const int material = sampler.MaterialAt(pixel, kCube);
    return material >= 0 && first_texels[material] >= 0;
  }

  template <typename Sink>
  BR_HD void operator()(Pixel pixel, bool sends, const Sink& sink) const {
    int material = 0;
    Vec4 d_color{};
    Footprint at;
    if (sends) {
      grid.Locate(pixel);
      material = sampler.MaterialAt(pixel, kCube);
      d_color = UpstreamAt(pixel);
      at = sampler.FootprintAt(pixel, kCube);
    }
    SendAt(pixel, material, at, sampler.DetailAt(material, at), d_color, sink);
  }

#ifndef __CUDA_ARCH__
  // The taps of a row are neighbours among the sum's destinations, so they go as one run.
  template <typename Sink>
  BR_FLATTEN uint32_t TakeSamples(Pixel first, const Sink& sink) const
    requires(kChannels == SamplePacket::kChannels && !kCube)
  {
    if (!grid.LocatePacket(first)) return kAllPacketLanes;
    const SamplePacket::Upstream d_color(upstream, first,
                                         SamplePacket::CoveredLanes(sampler, first));
    if (d_color.lanes == 0) return 0;
    const SamplePacket samples(sampler, first, d_color.lanes);
    if (first_texels[samples.material()] < 0) return d_color.lanes & ~samples.lanes();
    const auto for_each_row = [&](const auto& body) {
      for (int step = 0; step < samples.level_count(); ++step) {
        const SamplePacket::Level& level = samples.level(step);
        ForEachBit(samples.lanes() & (step == 0 ? kAllPacketLanes : samples.has_second().bits()),
                   [&](int lane) {
                     const int64_t texel =
                         first_texels[level.entries[lane]] + LaneOf(level.first_texels, lane);
                     body(level, lane, 0, kChannels * texel);
                     body(level, lane, 2, kChannels * (texel + LaneOf(level.widths, lane)));
                   });
      }
    };
    for_each_row([&](const SamplePacket::Level&, int, int, int64_t destination) {
      sink.FetchRun(destination);
    });
    FloatPacket colors[kPacketSize];
    ForEachBit(samples.lanes(), [&](int lane) {
      const Vec4 d = LaneOf(d_color.colors, lane);
      colors[lane] = PacketOf([&](int i) { return d[i % kChannels]; });
    });
    for_each_row([&](const SamplePacket::Level& level, int lane, int tap, int64_t destination) {
      const FloatPacket weights =
          Where(LaneNumbers() < kChannels, LaneOf(level.taps.weights[tap], lane),
                Where(LaneNumbers() < 2 * kChannels,
                      FloatPacket(LaneOf(level.taps.weights[tap + 1], lane)), 0));
      sink.AddRun(destination,
                  Where(weights != 0, colors[lane] * LaneOf(level.share, lane) * weights, 0));
    });
    return d_color.lanes & ~samples.lanes();
  }
#endif

  // All the lanes of a warp call it together.
  template <typename Sink>
  BR_HD void SendAt(Pixel pixel, int material, const Footprint& at, const LevelOfDetail& detail,
                    Vec4 d_color, const Sink& sink) const {
    const bool is_real = !IsZero(d_color);
    for (int step = 0; step < 2; ++step) {
      const bool has_level = is_real && step < detail.level_count();
      if (HoldsForAllLanes(!has_level)) break;
      const int entry = has_level ? sampler.Entry(material, detail.level() + step) : material;
      const TextureLevel level = sampler.levels[entry];
      const Taps taps = level.TapsAt(at);
      const auto first =
          static_cast<uint32_t>(first_texels[entry] + int64_t{pixel.view} * level.texels_per_view);
      BR_UNROLL
      for (int i = 0; i < Taps::kCount; ++i) {
        const Vec4 terms = d_color * detail.Share(step) * taps.weights[i];
        TermRow<Sink::kWidth> row{first + taps.texels[i]};
        BR_UNROLL
        for (int c = 0; c < Sink::kWidth; ++c) row.terms[c] = terms[c];
        sink.Add(row, has_level && taps.weights[i] != 0);
      }
    }
  }
};

struct SendProbeGradients : SendTexelGradients<0, false> {
  static constexpr int kMaxRegisters = 80;

  template <typename Sink>
  BR_HD void operator()(Pixel pixel, bool sends, const Sink& sink) const {
    if (sends) grid.Locate(pixel);
    const int material = sends ? sampler.MaterialAt(pixel, false) : 0;
    const Vec4 d_color = sends ? UpstreamAt(pixel) : Vec4{};
    const Probes probes(sampler, material, sends ? sampler.FootprintAt(pixel, false) : Footprint{});
    for (int k = -probes.reach(); !HoldsForAllLanes(k > probes.reach()); ++k) {
      SendAt(pixel, material, probes.At(k), probes.detail(),
             k > probes.reach() ? Vec4{} : d_color * probes.Weight(k), sink);
    }
  }
};

}  // namespace

void TexelSums::Reserve(int entry, const LevelShape& shape, const Tensor& destination,
                        Merges* merges) {
  // Whole groups of texels need no padding, so every level starts at a whole texel of the sum.
  const int64_t texels =
      DivideRoundingUp(shape.count() / shape.channels, Sum::kAlignment) * Sum::kAlignment;
  sum_.Reserve(texels * channels_, destination, merges);
  first_texels_[entry] = std::exchange(texel_count_, texel_count_ + texels);
}

void TexelSums::Run(const TextureSampler& sampler, const ImageStack& samples,
                    const float* upstream) {
  if (sum_.empty()) return;
  if (texel_count_ >= UINT32_MAX)
    return device_.Fail(absl::ResourceExhaustedError(
        "textures: their levels exceed the limit of 2^32 texels with gradients"));
  const Buffer<int64_t> table = device_.AllocateCopy(first_texels_);
  const SampleGrid grid = SampleGrid::Of(samples);
  sum_.Run([&](const SumSink& sink) {
    for (ChannelGroup group{0, channels_}; group.count() > 0; group.first += ChannelGroup::kSize) {
      if (sampler.anisotropic) {
        SumOverTiles(device_, "texture_backward", grid.stack,
                     CombiningSink(sink, TexelLayout<0>{group}),
                     SendProbeGradients{{sampler, upstream, group, grid, table.get()}});
        continue;
      }
      WithTextureKind(channels_, sampler.cube, [&]<int kChannels, bool kCube>() {
        SumOverTiles(
            device_, "texture_backward", grid.stack,
            CombiningSink(sink, TexelLayout<kChannels>{group}),
            SendTexelGradients<kChannels, kCube>{sampler, upstream, group, grid, table.get()});
      });
    }
  });
}

void TexelSums::AddLevelsToFirst(LevelShape shape, std::span<const int> entries) const {
  std::vector<float*> gradients;
  for (const int entry : entries) gradients.push_back(Result(entry, {}).data<float>());
  shape.channels = channels_;
  MipLevelsBackward(device_, shape, gradients);
}

}  // namespace bitraster
