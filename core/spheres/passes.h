// The passes over the spheres' bins. For .cu files only.

#ifndef CORE_SPHERES_PASSES_H_
#define CORE_SPHERES_PASSES_H_

#include "core/parallel/sum.h"
#include "core/spheres/bins.h"

namespace bitraster {

// What blending leaves for each pixel.
struct alignas(16) Softmax {
  float top;    // The largest exponent, by which the weights were lowered.
  float total;  // Of the weights, the background's included.
  float alpha;
  float depth;
};

// A scene, and what the first pass found. Every pointer is to the device.
struct SphereFrame {
  SphereScene scene;
  BinLists lists;
  Softmax* softmax;
  int32_t* stops;  // For each pixel: the entry of its bin that it stopped before.
  uint32_t*
      bin_stops;  // For each bin: how many of its entries any pixel took. They start as zeros.
  float* color;   // Premultiplied. Null if it is not wanted.
};

struct BlendOutputs {
  float* alpha;
  float* depth;
  float* left_out;
};

// The first pass. It fills in `frame`.
void BlendSpheres(Device& device, const SphereFrame& frame, float background_depth, float cutoff,
                  BlendOutputs outputs, Counters counters);

// Writes each pixel's count of hits, and the ids of its `nearest` ones. Either may be null.
void FindNearestSpheres(Device& device, const SphereFrame& frame, int nearest, int32_t* ids,
                        int32_t* hit_counts, Counters counters);

// Adds each disc's count of pixels to `counts`. Waits for the device.
void CountSpherePixels(Device& device, const SphereFrame& frame, int32_t* counts);

struct SphereUpstream {
  const float* color;
  const float* alpha;
  const float* depth;
  const int32_t* divisors;  // For each disc, or null.
};

struct SphereSlots {
  SumSlot centres, radii, opacities, features, intrinsics, rays;
};

// Runs `sum`. Waits for the device.
void SumSphereGradients(Device& device, const SphereFrame& frame, SphereUpstream upstream,
                        SphereSlots slots, Sum& sum);

// Each disc's features in `group`.
Buffer<Vec4> GatherFeatures(Device& device, const SphereScene& scene, ChannelGroup group);

}  // namespace bitraster

#endif  // CORE_SPHERES_PASSES_H_
