// Loops over samples that stand alone, such as texture lookups. They may come as images, or as
// lists of any length and in any shape. For .cu files only.

#ifndef CORE_PARALLEL_SAMPLE_GRID_H_
#define CORE_PARALLEL_SAMPLE_GRID_H_

#include "core/numerics/packet.h"
#include "core/parallel/loops.h"

namespace bitraster {

// The rectangle that a loop covers. A list is folded into rows, which keeps the warps full.
struct SampleGrid {
  ImageStack stack;
  int list_length = 0;  // In each view. 0 if the samples keep their own shape.

  static SampleGrid Of(const ImageStack& samples) {
    constexpr int kMinSide = 16;
    if (Min(samples.height, samples.width) >= kMinSide &&
        Max(samples.height, samples.width) <= kMaxImageSide) {
      return {samples};
    }
    const int length = samples.height * samples.width;
    const int width = kWarpSize * DivideRoundingUp<int>(length, kWarpSize * kMaxImageSide);
    return {{samples.views, DivideRoundingUp(length, width), width}, length};
  }

  // Turns a pixel of `stack` into its sample, and returns whether that exists. Only the sample's
  // view and index have their usual meaning, but StorePixel may be given it.
  BR_HD bool Locate(Pixel& pixel) const {
    if (list_length == 0) return true;
    const int nth = pixel.row * stack.width + pixel.column;
    pixel.index = pixel.view * list_length + nth;
    if ((nth | (kWarpSize - 1)) >= list_length) pixel.column += stack.width;  // See IsInFullWarp.
    return nth < list_length;
  }

  // The same for the first of kCpuPacketSize pixels in a row. It returns whether they all exist.
  BR_HD bool LocatePacket(Pixel& first) const {
    const bool fits = first.column + kCpuPacketSize <= stack.width &&
                      (list_length == 0 ||
                       first.row * stack.width + first.column + kCpuPacketSize <= list_length);
    return fits && Locate(first);
  }
};

namespace sample_grid_internal {

template <typename Body>
struct AtSamples : Body {
  SampleGrid grid;

  BR_HD const void* FirstRead(Pixel pixel) const {
    return Body::FirstRead(grid.Locate(pixel) ? pixel : Pixel{});
  }
  BR_HD void operator()(Pixel pixel) const {
    if (grid.Locate(pixel)) Body::operator()(pixel);
  }

#ifndef __CUDA_ARCH__
  void TakePacket(Pixel first) const
    requires requires(const Body& body) { body.TakeSamples(Pixel{}); }
  {
    Pixel sample = first;
    const uint32_t left = grid.LocatePacket(sample) ? Body::TakeSamples(sample) : kAllPacketLanes;
    ForEachBit(left,
               [&](int i) { (*this)({first.view, first.row, first.column + i, first.index + i}); });
  }
#endif
};

template <int kChannels, typename Body>
struct WriteNarrowSample : Body {
  ImageStack stack;
  float* image;

  BR_HD void operator()(Pixel sample) const {
    const Vec4 values = Body::Values(sample, ChannelGroup{0, kChannels});
    if constexpr (kChannels == ChannelGroup::kSize) {
      reinterpret_cast<Vec4*>(image)[sample.index] = values;
    } else {
      StorePixel(stack, sample, kChannels, image, [&](int c) { return values[c]; });
    }
  }
};

// Neighbouring threads take neighbouring channels, and so write whole cache lines.
template <typename Body>
struct WriteChannelGroup {
  Body body;
  int samples_per_view;
  int channels;
  int groups;
  float* image;

  BR_HD void operator()(int view, int thread) const {
    const int nth = thread / groups;
    const Pixel sample{.view = view, .index = view * samples_per_view + nth};
    const ChannelGroup group{(thread - nth * groups) * ChannelGroup::kSize, channels};
    group.StoreAligned(image, sample.index, body.Values(sample, group));
  }
};

}  // namespace sample_grid_internal

// As ParallelForPixels. The body must have FirstRead. If it has TakeSamples(Pixel), a CPU gives
// that the first of kCpuPacketSize samples, and it returns a bit for each that it has left undone.
template <typename Body>
void ParallelForSamples(Device& device, const char* name, const SampleGrid& grid,
                        const Body& body) {
  ParallelForPixels(device, name, grid.stack, sample_grid_internal::AtSamples<Body>{body, grid});
}

// Fills an image of many channels from body.Values(Pixel, ChannelGroup), which gives a Vec4 and may
// read only the pixel's view and index.
template <typename Body>
void WriteChannelGroups(Device& device, const char* name, const ImageStack& samples, int channels,
                        float* image, const Body& body) {
  const int count = samples.height * samples.width;
  const int groups = DivideRoundingUp(channels, ChannelGroup::kSize);
  ParallelForViews(
      device, name, samples.views, count * groups,
      sample_grid_internal::WriteChannelGroup<Body>{body, count, channels, groups, image});
}

// The same for any number of channels. The body must have FirstRead.
template <typename Body>
void WriteSamples(Device& device, const char* name, const ImageStack& samples, int channels,
                  float* image, const Body& body) {
  namespace internal = sample_grid_internal;
  const SampleGrid grid = SampleGrid::Of(samples);
  const auto write = [&]<int kChannels>() {
    ParallelForSamples(device, name, grid,
                       internal::WriteNarrowSample<kChannels, Body>{body, grid.stack, image});
  };
  if (channels == 1) return write.template operator()<1>();
  if (channels == 2) return write.template operator()<2>();
  if (channels == 3) return write.template operator()<3>();
  if (channels == 4) return write.template operator()<4>();
  WriteChannelGroups(device, name, samples, channels, image, body);
}

}  // namespace bitraster

#endif  // CORE_PARALLEL_SAMPLE_GRID_H_
