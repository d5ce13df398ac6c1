// Antialiasing (Laine et al. 2020): where a silhouette crosses between two pixel centres, the pixel
// that it cuts takes a share of its neighbour's colour. For .cu files only.
//
// Few pairs are crossed, so they are found from the edges and kept in a queue. Each pixel gathers
// from its four pairs in a fixed order, which makes the queue's order irrelevant.

#ifndef CORE_MESH_SILHOUETTE_CROSSINGS_H_
#define CORE_MESH_SILHOUETTE_CROSSINGS_H_

#include <optional>

#include "core/mesh/silhouette/silhouettes.h"
#include "core/parallel/loops.h"

namespace bitraster {

// The images below have channels(), and At(Pixel), which gives something to index by channel.
// Fetch(index) is a hint that At will be called.
struct StoredImage {
  const float* values;
  int channel_count;

  BR_HD int channels() const { return channel_count; }
  BR_HD void Fetch(int pixel) const { Prefetch(values + pixel * channel_count); }
  BR_HD const float* At(Pixel pixel) const { return values + pixel.index * channel_count; }
};

struct CoverageImage {
  struct Sample {
    bool covered;

    BR_HD float operator[](int /*channel*/) const { return covered ? 1.0f : 0.0f; }
  };

  const int32_t* face_id;

  BR_HD static int channels() { return 1; }
  BR_HD void Fetch(int pixel) const { Prefetch(&face_id[pixel]); }
  BR_HD Sample At(Pixel pixel) const { return {face_id[pixel.index] != kNoFace}; }
};

// A pair's number is twice its first pixel's index, plus its axis. A direction is an axis, plus 2
// for the way back: right, down, left, up.
struct Crossings {
  static constexpr uint32_t kDirectionBits = 0xf;
  static constexpr int kFirstTracedBit = 4;  // And one more for the second axis.

  struct alignas(8) Crossing {
    float offset;       // From the pair's middle to the edge, in pixels, within [-1/2, 1/2].
    int32_t half_edge;  // -1 if moving it changes nothing.

    // `position` is from the pair's first centre towards its second, in pixels.
    BR_HD static Crossing At(float position, int half_edge) {
      return {Clamp(position, 0.0f, 1.0f) - 0.5f, position >= 0 && position <= 1 ? half_edge : -1};
    }
  };

  ImageStack stack;
  int capacity = 0;
  // A byte for each pixel: its crossed directions, and its traced pairs.
  uint32_t* flags = nullptr;
  Crossing* of_pair = nullptr;  // Written only for traced pairs.
  int32_t* queue = nullptr;
  // If the traced pairs exceed `capacity`, this counts at least all pairs, and they are the items.
  uint32_t* queue_size = nullptr;

  BR_HD bool exists() const { return flags != nullptr; }

  BR_HD void SetFlags(Pixel pixel, uint32_t bits) const {
    AtomicOr(&flags[pixel.index / 4], bits << 8 * (pixel.index % 4));
  }
  BR_HD const uint8_t& FlagsAt(Pixel pixel) const {
    return reinterpret_cast<const uint8_t*>(flags)[pixel.index];
  }
  BR_HD uint32_t DirectionsAt(Pixel pixel) const { return FlagsAt(pixel) & kDirectionBits; }
  // Calls body(PixelPair, Crossing&) if an item of the queue is a traced pair.
  template <typename Body>
  BR_HD void WithPair(int item, const Body& body) const {
    const bool is_queued = *queue_size <= static_cast<uint32_t>(capacity);
    const int pair = is_queued ? queue[item] : item;
    if (pair / 2 >= stack.pixel_count()) return;
    const Pixel first = Pixel::At(stack, pair / 2);
    if (!is_queued && (AtomicLoad(&FlagsAt(first)) >> (kFirstTracedBit + pair % 2) & 1) == 0)
      return;
    body(PixelPair::From(stack, first, pair % 2), of_pair[pair]);
  }

  // Traced pairs lie far apart in memory, and a CPU takes them one by one. This fetches what it
  // will need for a later item, and calls fetch(index) with both pixels of that pair.
  template <typename Fetch>
  BR_HD void LookAhead([[maybe_unused]] int item, [[maybe_unused]] const Fetch& fetch) const {
#ifndef __CUDA_ARCH__
    constexpr uint32_t kDistance = 6;
    if (*queue_size > static_cast<uint32_t>(capacity) || item + kDistance >= *queue_size) return;
    const int pair = queue[item + kDistance], first = pair / 2;
    Prefetch(&of_pair[pair]);
    Prefetch(&flags[first / 4]);
    fetch(first);
    fetch(first + (pair % 2 == 0 ? 1 : stack.width));
#endif
  }

  // Calls body(neighbour, reach) for each of `directions`. The pixel's colour reaches that far into
  // its neighbour, or if `reach` is negative, the neighbour's into it.
  template <typename Body>
  BR_HD void ForEachNeighbour(Pixel pixel, uint32_t directions, const Body& body) const {
    for (; directions != 0; directions &= directions - 1) {
      const int axis = LowestBit(directions) % 2;
      const int step = LowestBit(directions) < 2 ? 1 : -1;
      const Pixel neighbour{pixel.view, pixel.row + step * axis, pixel.column + step * (1 - axis),
                            pixel.index + step * (axis == 0 ? 1 : stack.width)};
      body(neighbour, step > 0 ? of_pair[2 * pixel.index + axis].offset
                               : -of_pair[2 * neighbour.index + axis].offset);
    }
  }

  // The gradient of a pixel's colour before blending. `own` is its upstream gradient.
  BR_HD Vec4 BlendBackward(const float* upstream, ChannelGroup group, Pixel pixel,
                           uint32_t directions, Vec4 own) const {
    Vec4 gradient = own;
    ForEachNeighbour(pixel, directions, [&](Pixel neighbour, float reach) {
      const Vec4 other = group.Load(upstream, neighbour.index);
      gradient = Fma(reach < 0 ? own : other, reach, gradient);
    });
    return gradient;
  }
};

// Owns what Crossings points to.
class FoundCrossings {
 public:
  // In bytes, after Measure and before it.
  static int64_t Size(const MeshRefs& mesh);
  static int64_t TracedSize(const MeshRefs& mesh);

  // Finds the pairs that edges may cross, which takes no face ids.
  FoundCrossings(const Context& context, const MeshRefs& mesh, bool own_face_only);
  // Finds the crossings among them. Call it once, before anything reads crossings().
  void Measure(const Context& context, const MeshRefs& mesh, const int32_t* face_id);

  const Crossings& crossings() const { return crossings_; }

 private:
  std::optional<FoundSilhouettes> silhouettes_;  // Until Measure.
  Buffer<uint32_t> flags_;
  Buffer<Crossings::Crossing> of_pair_;
  Buffer<int32_t> queue_;
  Crossings crossings_;
};

// The gradient of the edge that crosses a pair: x, y and w, for each of its two ends.
struct EdgeEndGradients {
  int vertices[2];
  Vec3 terms[2];

  template <typename Image, typename Optics = PinholeOptics>
  BR_HD static EdgeEndGradients Of(const ScreenMesh& mesh, const Image& image,
                                   const float* upstream, const PixelPair& pair,
                                   Crossings::Crossing crossing, const Optics& optics = {}) {
    const Pixel cut = crossing.offset < 0 ? pair.first : pair.second;
    const auto first = image.At(pair.first);
    const auto second = image.At(pair.second);
    float d_offset = 0;
    ForEachChannel(image.channels(), [&](int c) {
      const float d = upstream[cut.index * image.channels() + c];
      const float step = first[c] - second[c];
      if (d != 0) d_offset = Fma(d, step, d_offset);  // A NaN that the loss ignores stays out.
    });

    // Moving an end moves the meeting point by that end's weight, and the edge slides along itself
    // for free.
    const ScreenEdge edge = EdgeOf(mesh, optics, pair.first, crossing.half_edge);
    const Vec2 centre = mesh.Centre(pair.first);
    const ScreenEdge::Meeting meeting = edge.Meet(centre, pair.axis);
    const Vec2 point =
        centre + (pair.axis == 0 ? Vec2{meeting.distance, 0} : Vec2{0, meeting.distance});
    const Vec2 normal = Perpendicular(FromRay(edge.to, point) - FromRay(edge.from, point));
    const Vec2 d_point = normal * (d_offset * Component(mesh.half_size, pair.axis) / meeting.w /
                                   Component(normal, pair.axis));
    const Index3 face = mesh.faces[crossing.half_edge / 3];
    const Vec2 d_from = d_point * meeting.from_weight;
    const Vec2 d_to = d_point - d_from;
    return {{face[crossing.half_edge % 3], face[NextCorner(crossing.half_edge % 3)]},
            {{d_from.x, d_from.y, -Dot(d_from, point)}, {d_to.x, d_to.y, -Dot(d_to, point)}}};
  }
};

namespace crossings_internal {

// Calls body(Pixel, directions) once for each pixel of a crossed pair.
template <typename Body>
struct VisitPixels {
  Crossings crossings;
  Body body;

  BR_HD void operator()(int item, int end, Lane /*lane*/) const {
    if (end == 0)
      crossings.LookAhead(item, [&](int pixel) {
        if constexpr (requires { body.Fetch(pixel); }) body.Fetch(pixel);
      });
    crossings.WithPair(item, [&](const PixelPair& pair, const Crossings::Crossing& /*crossing*/) {
      const Pixel pixel = end == 0 ? pair.first : pair.second;
      const uint32_t directions = crossings.DirectionsAt(pixel);
      if (directions != 0 && LowestBit(directions) == pair.axis + 2 * end) body(pixel, directions);
    });
  }
};

template <typename Image>
struct BlendPixel {
  Crossings crossings;
  Image image;
  float* output;

  BR_HD void Fetch(int pixel) const {
    image.Fetch(pixel);
    Prefetch(output + pixel * image.channels());
  }

  BR_HD void operator()(Pixel pixel, uint32_t directions) const {
    const auto own = image.At(pixel);
    float* blended = output + pixel.index * image.channels();
    crossings.ForEachNeighbour(pixel, directions, [&](Pixel neighbour, float reach) {
      if (!(reach < 0)) return;
      const auto other = image.At(neighbour);
      ForEachChannel(image.channels(),
                     [&](int c) { blended[c] = Fma(reach, own[c] - other[c], blended[c]); });
    });
  }
};

template <typename Image>
struct SendEdgeGradient {
  Crossings crossings;
  ScreenMesh mesh;
  Image image;
  const float* upstream;
  SumSink sink;
  SumSlot slot;

  BR_HD void operator()(int item, int /*part*/, Lane /*lane*/) const {
    crossings.LookAhead(item, [&](int pixel) {
      image.Fetch(pixel);
      Prefetch(upstream + pixel * image.channels());
    });
    crossings.WithPair(item, [&](const PixelPair& pair, Crossings::Crossing crossing) {
      if (crossing.half_edge >= 0) Send(pair, crossing);
    });
  }

  BR_HD void Send(const PixelPair& pair, Crossings::Crossing crossing) const {
    const EdgeEndGradients d = EdgeEndGradients::Of(mesh, image, upstream, pair, crossing);
    BR_UNROLL
    for (int end = 0; end < 2; ++end) {
      mesh.SendGradient(sink, slot, pair.first.view, d.vertices[end],
                        {d.terms[end].x, d.terms[end].y}, d.terms[end].z);
    }
  }
};

}  // namespace crossings_internal

template <typename Body>
void ForEachBlendedPixel(Device& device, const char* name, const Crossings& crossings,
                         const Body& body) {
  ParallelForQueue<Team::kThread>(device, name, crossings.queue_size, 2,
                                  crossings_internal::VisitPixels<Body>{crossings, body});
}

// Antialiases `output`, which holds a copy of `image`.
template <typename Image>
void Blend(Device& device, const Crossings& crossings, const Image& image, float* output) {
  ForEachBlendedPixel(device, "antialias_blend", crossings,
                      crossings_internal::BlendPixel<Image>{crossings, image, output});
}

// Antialiased coverage.
void WriteAlpha(Device& device, const Crossings& crossings, const int32_t* face_id, float* alpha);

// Sends the gradient of the blended `image`, if there is one, to the silhouettes' clip positions.
template <typename Image>
void SendEdgeGradients(Device& device, const Crossings& crossings, const ScreenMesh& mesh,
                       const Image& image, const float* upstream, const SumSink& sink,
                       SumSlot slot) {
  if (upstream == nullptr) return;
  ParallelForQueue<Team::kThread>(
      device, "antialias_edges_backward", crossings.queue_size, 1,
      crossings_internal::SendEdgeGradient<Image>{crossings, mesh, image, upstream, sink, slot});
}

}  // namespace bitraster

#endif  // CORE_MESH_SILHOUETTE_CROSSINGS_H_
