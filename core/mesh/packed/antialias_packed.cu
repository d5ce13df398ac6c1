// Antialiasing over a packed raster. Each pixel gathers from its four pairs as it is copied.

#include "core/mesh/packed/guarded_faces.h"
#include "core/mesh/packed/packed_crossings.h"
#include "core/mesh/surface/corner_sums.h"
#include "core/parallel/row_sends.h"
#include "core/parallel/sample_grid.h"

namespace bitraster {

namespace {

struct BlendedValues {
  PackedCrossings found;
  const float* image;
  int channels;

  BR_HD const void* FirstRead(Pixel pixel) const {
    Prefetch(&found.crossed[pixel.index]);
    return image + pixel.index * channels;
  }

  BR_HD Vec4 Values(Pixel pixel, ChannelGroup group) const {
    const Vec4 own = group.LoadAligned(image, pixel.index);
    Vec4 blended = own;
    found.crossings.ForEachNeighbour(
        pixel, found.DirectionsAt(pixel), [&](Pixel neighbour, float reach) {
          if (!(reach < 0)) return;
          const Vec4 other = group.LoadAligned(image, neighbour.index);
          blended = Fma(Vec4{own.x - other.x, own.y - other.y, own.z - other.z, own.w - other.w},
                        reach, blended);
        });
    return blended;
  }
};

struct UnblendedGradients {
  PackedCrossings found;
  const float* upstream;
  int channels;

  BR_HD const void* FirstRead(Pixel pixel) const {
    Prefetch(&found.crossed[pixel.index]);
    return upstream + pixel.index * channels;
  }

  BR_HD Vec4 Values(Pixel pixel, ChannelGroup group) const {
    const Vec4 own = group.LoadAligned(upstream, pixel.index);
    return found.crossings.BlendBackward(upstream, group, pixel, found.DirectionsAt(pixel), own);
  }
};

// Each warp takes 32 pairs of the list at a time.
struct SendMovingPairs {
  using Sender = RowSender<2, 3>;

  PackedCrossings found;
  ScreenMesh mesh;
  StoredImage image;
  const float* upstream;
  SumSink sink;
  SumSlot slot;
  int warp_count;

  BR_HD void Stage(int number, Sender::Entry& entry) const {
    const Crossings::Crossing crossing = found.crossings.of_pair[number];
    entry = {};
    // The caller may have changed the faces since the forward pass.
    if (!AllBelow(mesh.faces[crossing.half_edge / 3], mesh.vertex_count)) return;
    const PixelPair pair =
        PixelPair::From(mesh.stack, Pixel::At(mesh.stack, number / 2), number % 2);
    const EdgeEndGradients d = EdgeEndGradients::Of(mesh, image, upstream, pair, crossing);
    BR_UNROLL
    for (int end = 0; end < 2; ++end) {
      entry.firsts[end] = mesh.GradientIndex(pair.first.view, d.vertices[end]);
      BR_UNROLL
      for (int c = 0; c < 3; ++c) entry.terms[end][c] = d.terms[end][c];
    }
  }

  BR_HD void operator()(int warp) const {
    const auto total = static_cast<int>(*found.moving_count);
    for (int first = warp * kWarpSize; first < total; first += warp_count * kWarpSize) {
      const int count = Min(total - first, +kWarpSize);
      ForEachLane([&](int lane) {
        if (lane < count) Stage(found.moving[first + lane], Sender::Stage(lane));
      });
      Sender::Send(sink, slot, count, [](int c) { return CornerTargets::Coordinate(c, 3); });
    }
  }
};

class AntialiasPacked : public Operator {
 public:
  explicit AntialiasPacked(AntialiasPackedSettings settings) : settings_(std::move(settings)) {}

  void Declare(Declaration& plan) override {
    packed_ = plan.Floats(settings_.packed);
    stack_ = plan.Images("packed");
    image_ = plan.Floats(settings_.image);
    mesh_ = PackedMeshRefs::Declare(plan, settings_.positions, settings_.faces,
                                    settings_.skip_bad_faces);
    channels_ = plan.size('C');
    RequireFaceCount(plan, plan.size('F'), stack_.views);
    output_ = plan.Output(settings_.output, {image_, mesh_.rows});
    plan.Scratch(FoundPackedCrossings::Size(stack_, plan.size('F')));
  }

  void Forward(Context& context) const override {
    const ScreenMesh mesh = mesh_.ReadMesh(context, stack_);
    context.device().Fail(CheckFaceCount(mesh.face_count, stack_.views));
    const FoundPackedCrossings found(context.device(), mesh, context.Read<Vec4>(packed_),
                                     context.WantsGradient(mesh_.rows));
    WriteSamples(context.device(), "antialias_blend", stack_, channels_, context.Write(output_),
                 BlendedValues{found.get(), context.Read(image_), channels_});
    context.Save(found);
  }

  void Backward(Context& context) const override {
    Device& device = context.device();
    const PackedCrossings& found = context.Saved<FoundPackedCrossings>().get();
    const float* upstream = context.Upstream(output_);
    if (float* gradient = context.WriteGradient(image_)) {
      WriteSamples(device, "antialias_backward", stack_, channels_, gradient,
                   UnblendedGradients{found, upstream, channels_});
    }

    // Enough to fill the device, unless the image is too small to keep them busy.
    constexpr int kWarpsPerProcessor = 32;
    const int warp_count = Min(device.info().processor_count * kWarpsPerProcessor,
                               DivideRoundingUp(stack_.pixel_count(), 2 * kWarpSize));
    Sum sum(device);
    const SumSlot slot = context.ReserveGradient(sum, mesh_.rows);
    sum.Run([&](const SumSink& sink) {
      ParallelForWarps(device, "antialias_edges_backward", warp_count,
                       SendMovingPairs{found,
                                       mesh_.ReadMesh(context, stack_),
                                       {context.Read(image_), channels_},
                                       upstream,
                                       sink,
                                       slot,
                                       warp_count},
                       SendMovingPairs::Sender::kSharedSizePerLane);
    });
    context.AddGradient(mesh_.rows, sum, slot);
  }

 private:
  AntialiasPackedSettings settings_;
  ImageStack stack_;
  int channels_ = 0;
  PackedMeshRefs mesh_;
  Ref packed_, image_, output_;
};

}  // namespace

OperatorPtr MakeOperator(const AntialiasPackedSettings& settings) {
  return std::make_unique<AntialiasPacked>(settings);
}

}  // namespace bitraster
