#include "core/mesh/silhouette/crossings.h"
#include "core/mesh/stages.h"
#include "core/parallel/dealing.h"

namespace bitraster {
namespace {

// An edge that crosses more lines of pixels than this gets warps of its own.
constexpr int kMaxLinesOfShortEdge = 64;
constexpr int kWarpsForLongEdge = 8;
// Past this many, the queue is full and warps keep their long edges.
constexpr uint32_t kLongEdgeCapacity = 1 << 16;

// With more pairs than that, looking at every one costs little more than a queue.
constexpr int kPixelsPerQueuedPair = 8;

struct LongEdge {
  int view;
  int half_edge;
};

// Flags every pair that an edge may cross. It errs on the side of more.
class EdgeTracer {
 public:
  EdgeTracer() = default;
  BR_HD EdgeTracer(const ScreenMesh& mesh, int view, int half_edge)
      : edge_(EdgeOf(mesh, view, half_edge)),
        view_(view),
        axis_(edge_.CrossedAxis(mesh.half_size)) {
    const int lines = axis_ == 0 ? mesh.stack.height : mesh.stack.width;
    if (edge_.from.w > 0 && edge_.to.w > 0) {
      const float a = Component(mesh.ToPixels(XY(DivideByW(edge_.from))), 1 - axis_);
      const float b = Component(mesh.ToPixels(XY(DivideByW(edge_.to))), 1 - axis_);
      first_line_ = Max(ToInt(Ceil(Min(a, b) - kMargin)), 0);
      end_line_ = Min(ToInt(Floor(Max(a, b) + kMargin)) + 1, lines);
    } else if (edge_.from.w > 0 || edge_.to.w > 0) {
      end_line_ = lines;
    }
  }

  BR_HD int line_count() const { return Max(end_line_ - first_line_, 0); }

  BR_HD void Trace(const ScreenMesh& mesh, const Crossings& crossings, int nth_line) const {
    const int pair_count = (axis_ == 0 ? mesh.stack.width : mesh.stack.height) - 1;
    const int line = first_line_ + nth_line;
    const Vec2 start = axis_ == 0 ? mesh.Centre(line, 0) : mesh.Centre(0, line);
    const ScreenEdge::Meeting meeting = edge_.Meet(start, axis_);
    if (!meeting.exists) return;
    const float position = meeting.distance * Component(mesh.half_size, axis_);
    const int last = Min(ToInt(Floor(position + Silhouettes::kSlack + kMargin)), pair_count - 1);
    for (int i = Max(ToInt(Floor(position - Silhouettes::kSlack - kMargin)), 0); i <= last; ++i) {
      const Pixel pixel =
          Pixel::At(mesh.stack, view_, axis_ == 0 ? line : i, axis_ == 0 ? i : line);
      crossings.SetFlags(pixel, 1u << (Crossings::kFirstTracedBit + axis_));
    }
  }

 private:
  static constexpr float kMargin = 1.0f / 32;  // In pixels, for rounding.

  ScreenEdge edge_{};
  int view_ = 0;
  int axis_ = 0;
  int first_line_ = 0;
  int end_line_ = 0;
};

// A warp deals out its faces' few silhouette edges, and then the lines that those cross.
struct TraceShortEdges {
  Silhouettes silhouettes;
  Crossings crossings;
  LongEdge* long_edges;
  uint32_t* long_edge_count;
  InterruptCheck interrupt;

  struct FaceEdges {
    int face;
    uint32_t corners;  // A bit for each half-edge.
  };

  static constexpr size_t kSharedSize = kDealingSize<FaceEdges> + kDealingSize<EdgeTracer>;

  BR_HD FaceEdges SilhouettesOf(int view, int face) const {
    uint32_t corners = 0;
    BR_UNROLL
    for (int k = 0; k < 3; ++k) {
      const int half_edge = 3 * face + k;
      const bool is_own = silhouettes.adjacency.Of(view, half_edge).half_edge() <= half_edge;
      if (is_own && silhouettes.FaceBeyond(view, half_edge) == kNoFace) corners |= 1u << k;
    }
    return {face, corners};
  }

  BR_HD bool Queue(LongEdge edge) const {
    if (AtomicLoad(long_edge_count) >= kLongEdgeCapacity) return false;
    const uint32_t slot = ClaimSlots(long_edge_count);
    if (slot < kLongEdgeCapacity) long_edges[slot] = edge;
    return slot < kLongEdgeCapacity;
  }

  BR_HD void operator()(int view, int face) const {
    const ScreenMesh& mesh = silhouettes.mesh;
    const FaceEdges own = face < mesh.face_count ? SilhouettesOf(view, face) : FaceEdges{};
    DealParts(own, PopCount(own.corners), [&](FaceEdges edges, int nth, bool is_edge) {
      EdgeTracer tracer;
      if (is_edge) {
        for (; nth > 0; --nth) edges.corners &= edges.corners - 1;
        const int half_edge = 3 * edges.face + LowestBit(edges.corners);
        tracer = EdgeTracer(mesh, view, half_edge);
        if (tracer.line_count() > kMaxLinesOfShortEdge &&
            (Queue({view, half_edge}) || interrupt.Requested()))
          tracer = {};
      }
      DealParts<kDealingSize<FaceEdges>>(tracer, tracer.line_count(),
                                         [&](const EdgeTracer& edge, int line, bool is_line) {
                                           if (is_line) edge.Trace(mesh, crossings, line);
                                         });
    });
  }
};

struct TraceLongEdges {
  Silhouettes silhouettes;
  Crossings crossings;
  const LongEdge* long_edges;

  BR_HD void operator()(int item, int part, Lane lane) const {
    if (static_cast<uint32_t>(item) >= kLongEdgeCapacity) return;
    const EdgeTracer tracer(silhouettes.mesh, long_edges[item].view, long_edges[item].half_edge);
    for (int line = part * Lane::count() + lane.index; line < tracer.line_count();
         line += kWarpsForLongEdge * Lane::count()) {
      tracer.Trace(silhouettes.mesh, crossings, line);
    }
  }
};

// A thread takes a run of flags, which are nearly all zero.
struct QueueTracedPairs {
  static constexpr int kWords = 8;

  Crossings crossings;

  static int64_t RunCount(const ImageStack& stack) {
    return DivideRoundingUp<int64_t>(stack.pixel_count(), int64_t{sizeof(uint32_t)} * kWords);
  }
  void Run(Device& device) const {
    ParallelFor(device, "antialias_queue", RunCount(crossings.stack), *this);
  }

  BR_HD void operator()(int64_t run) const {
    struct alignas(16) Words {
      uint32_t words[kWords];
    };
    constexpr uint32_t kTraced = 0x03030303u << Crossings::kFirstTracedBit;
    const Words flags = reinterpret_cast<const Words*>(crossings.flags)[run];
    uint32_t count = 0;
    for (const uint32_t word : flags.words) count += PopCount(word & kTraced);
    if (count == 0) return;
    uint32_t slot = ClaimSlots<7>(crossings.queue_size, count);
    if (slot + count > static_cast<uint32_t>(crossings.capacity))
      return AtomicMax(crossings.queue_size,
                       2 * static_cast<uint32_t>(crossings.stack.pixel_count()));
    BR_UNROLL
    for (int i = 0; i < kWords; ++i) {
      for (uint32_t bits = flags.words[i] & kTraced; bits != 0; bits &= bits - 1) {
        const int pixel = 4 * (static_cast<int>(run) * kWords + i) + LowestBit(bits) / 8;
        crossings.queue[slot++] = 2 * pixel + LowestBit(bits) % 2;
      }
    }
  }
};

// Returns whether a silhouette crosses the pair, and then flags both of its pixels.
template <typename Optics>
BR_HD bool MeasurePair(const Silhouettes& silhouettes, const Optics& optics,
                       const Crossings& crossings, const PixelPair& pair,
                       Crossings::Crossing& crossing) {
  const ScreenMesh& mesh = silhouettes.mesh;
  crossing = {0, -1};
  if (silhouettes.face_id[pair.first.index] == silhouettes.face_id[pair.second.index] ||
      !optics.Sees(pair.first) || !optics.Sees(pair.second)) {
    return false;
  }
  const Silhouettes::Found found = silhouettes.Between(pair, optics);
  if (!found.exists() ||
      EdgeOf(mesh, optics, pair.first, found.half_edge).CrossedAxis(mesh.half_size) != pair.axis) {
    return false;
  }
  crossing = Crossings::Crossing::At(found.position, found.half_edge);
  crossings.SetFlags(pair.first, 1u << pair.axis);
  crossings.SetFlags(pair.second, 4u << pair.axis);
  return true;
}

struct MeasurePairs {
  Silhouettes silhouettes;
  Crossings crossings;

  BR_HD void operator()(int item, int /*part*/, Lane /*lane*/) const {
    crossings.LookAhead(item, [&](int pixel) { Prefetch(&silhouettes.face_id[pixel]); });
    crossings.WithPair(item, [&](const PixelPair& pair, Crossings::Crossing& crossing) {
      MeasurePair(silhouettes, PinholeOptics{}, crossings, pair, crossing);
    });
  }
};

// A lens bends edges, which are then not traced. Every pair is measured, and the crossed ones are
// flagged as if they had been traced.
struct MeasureAllPairs {
  Silhouettes silhouettes;
  LensOptics lens;
  Crossings crossings;

  BR_HD void operator()(Pixel pixel) const {
    BR_NO_UNROLL
    for (int axis = 0; axis < 2; ++axis) {
      const PixelPair pair = PixelPair::From(crossings.stack, pixel, axis);
      if (pair.second.row == crossings.stack.height || pair.second.column == crossings.stack.width)
        continue;
      Crossings::Crossing crossing;
      if (!MeasurePair(silhouettes, lens, crossings, pair, crossing)) continue;
      crossings.of_pair[2 * pixel.index + axis] = crossing;
      crossings.SetFlags(pixel, 1u << (Crossings::kFirstTracedBit + axis));
    }
  }
};

}  // namespace

int64_t FoundCrossings::Size(const MeshRefs& mesh) {
  return TracedSize(mesh) + int64_t{2 * sizeof(Crossings::Crossing)} * mesh.stack.pixel_count();
}

int64_t FoundCrossings::TracedSize(const MeshRefs& mesh) {
  constexpr int64_t kSizePerPixel = 2;  // Its flags, and its share of the queue.
  return FoundSilhouettes::Size(mesh) + kSizePerPixel * mesh.stack.pixel_count() +
         int64_t{kLongEdgeCapacity * sizeof(LongEdge)};
}

FoundCrossings::FoundCrossings(const Context& context, const MeshRefs& mesh, bool own_face_only) {
  Device& device = context.device();
  const int64_t flag_words = QueueTracedPairs::RunCount(mesh.stack) * QueueTracedPairs::kWords;
  flags_ = device.AllocateFilled<uint32_t>(flag_words + 2);  // And the sizes of two queues.
  const int capacity = mesh.stack.pixel_count() / kPixelsPerQueuedPair;
  queue_ = device.Allocate<int32_t>(capacity);
  const Buffer<LongEdge> long_edges = device.Allocate<LongEdge>(kLongEdgeCapacity);
  const Silhouettes& silhouettes =
      silhouettes_.emplace(context, mesh, /*face_id=*/nullptr, own_face_only).get();
  if (!device.ok()) return;
  crossings_ = {mesh.stack, capacity,     flags_.get(),
                nullptr,    queue_.get(), flags_.get() + flag_words};
  if (mesh.lens.exists()) return;

  uint32_t* long_edge_count = crossings_.queue_size + 1;
  ParallelForViews(device, "antialias_trace", mesh.stack.views,
                   DivideRoundingUp(mesh.face_count, kWarpSize) * kWarpSize,
                   TraceShortEdges{silhouettes, crossings_, long_edges.get(), long_edge_count,
                                   device.interrupt_check()},
                   /*weight=*/1, TraceShortEdges::kSharedSize);
  ParallelForQueue<Team::kWarp>(device, "antialias_trace_long", long_edge_count, kWarpsForLongEdge,
                                TraceLongEdges{silhouettes, crossings_, long_edges.get()});
  QueueTracedPairs{crossings_}.Run(device);
}

void FoundCrossings::Measure(const Context& context, const MeshRefs& mesh, const int32_t* face_id) {
  Device& device = context.device();
  of_pair_ = device.Allocate<Crossings::Crossing>(int64_t{2} * mesh.stack.pixel_count());
  if (!silhouettes_ || !device.ok()) return;
  crossings_.of_pair = of_pair_.get();
  Silhouettes silhouettes = silhouettes_->get();
  silhouettes.face_id = face_id;
  if (mesh.lens.exists()) {
    ParallelForPixels(device, "antialias_measure", mesh.stack,
                      MeasureAllPairs{silhouettes, {mesh.lens.Read(context)}, crossings_});
    QueueTracedPairs{crossings_}.Run(device);
  } else {
    ParallelForQueue<Team::kThread>(device, "antialias_measure", crossings_.queue_size, 1,
                                    MeasurePairs{silhouettes, crossings_});
  }
  silhouettes_.reset();
}

void WriteAlpha(Device& device, const Crossings& crossings, const int32_t* face_id, float* alpha) {
  WriteCoverage(device, face_id, crossings.stack.pixel_count(), alpha);
  Blend(device, crossings, CoverageImage{face_id}, alpha);
}

}  // namespace bitraster
