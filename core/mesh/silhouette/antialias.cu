// Antialiasing of images that were shaded elsewhere.

#include "core/mesh/silhouette/crossings.h"
#include "core/mesh/silhouette/silhouette_stage.h"
#include "core/mesh/stages.h"

namespace bitraster {
namespace {

struct UnblendPixel {
  Crossings crossings;
  StoredImage upstream;
  float* gradient;

  BR_HD void operator()(Pixel pixel, uint32_t directions) const {
    for (ChannelGroup group{0, upstream.channels()}; group.count() > 0;
         group.first += ChannelGroup::kSize) {
      group.Store(gradient, pixel.index,
                  crossings.BlendBackward(upstream.values, group, pixel, directions,
                                          group.Load(upstream.values, pixel.index)));
    }
  }
};

struct CopyPixel {
  StoredImage from;
  float* to;

  BR_HD void operator()(Pixel pixel, uint32_t /*directions*/) const {
    ForEachChannel(from.channels(), [&](int c) {
      to[pixel.index * from.channels() + c] = LoadConstant(from.At(pixel) + c);
    });
  }
};

struct CopyCovered {
  const int32_t* face_id;
  CopyPixel copy;

  BR_HD const void* FirstRead(Pixel pixel) const { return &face_id[pixel.index]; }

  BR_HD void operator()(Pixel pixel) const {
    if (face_id[pixel.index] != kNoFace) copy(pixel, 0);
  }
};

template <typename Image>
struct SendCurvedEdgeGradient {
  Crossings crossings;
  ScreenMesh mesh;
  LensOptics lens;
  Image image;
  const float* upstream;
  SumSink sink;
  MeshSlots slots;

  BR_HD void operator()(int item, int /*part*/, Lane /*lane*/) const {
    crossings.WithPair(item, [&](const PixelPair& pair, Crossings::Crossing crossing) {
      if (crossing.half_edge < 0) return;
      const EdgeEndGradients d = EdgeEndGradients::Of(mesh, image, upstream, pair, crossing, lens);
      const int from = crossing.half_edge % 3;
      const auto corner = [&](int k) {
        return k == from ? d.terms[0] : (k == NextCorner(from) ? d.terms[1] : Vec3{});
      };
      const Vec3 a = corner(0), b = corner(1), c = corner(2);
      lens.Send(mesh, sink, slots, pair.first, crossing.half_edge / 3,
                {{a.x, b.x, c.x}, {a.y, b.y, c.y}, {a.z, b.z, c.z}}, /*reaches_jacobian=*/true);
    });
  }
};

struct Unblended {
  FoundCrossings found;
  std::vector<Tensor> images;  // At least at the pixels of crossed pairs.
};

class Antialias : public Operator {
 public:
  Antialias(ProjectedMesh mesh, SilhouetteStage settings)
      : projected_(std::move(mesh)), settings_(std::move(settings)) {}

  void Declare(Declaration& plan) override {
    refs_ = SilhouetteStageRefs::Declare(plan, projected_, settings_);
    plan.Scratch(FoundCrossings::Size(refs_.mesh));
    plan.PreparesBeside(refs_.face_id, {refs_.mesh.vertices, refs_.mesh.clip, refs_.mesh.faces},
                        FoundCrossings::TracedSize(refs_.mesh));
  }

  std::any Prepare(const Context& context) const override {
    return FoundCrossings(context, refs_.mesh, settings_.own_face_only);
  }

  void Forward(Context& context) const override {
    Device& device = context.device();
    const auto* face_id = context.Read<int32_t>(refs_.face_id);
    auto found = context.Prepared<FoundCrossings>();
    found.Measure(context, refs_.mesh, face_id);
    std::vector<Tensor> originals;
    for (const auto& [input, output, channels] : refs_.images) {
      const bool in_place = context.MayOverwrite(input);
      Tensor& original = originals.emplace_back(context.tensor(input));
      if (!context.Wants(output)) continue;
      float* blended = in_place ? original.data<float>() : context.Write(output);
      if (in_place) {  // Then only the few pixels that change need a copy.
        context.Set(output, std::exchange(original, Tensor(device, original.type())));
        ForEachBlendedPixel(device, "antialias_keep", found.crossings(),
                            CopyPixel{{blended, channels}, original.data<float>()});
      } else {
        device.Copy(blended, original.data<float>(), original.type().size());
      }
      Blend(device, found.crossings(), StoredImage{original.data<float>(), channels}, blended);
    }
    if (context.Wants(refs_.alpha))
      WriteAlpha(device, found.crossings(), face_id, context.Write(refs_.alpha));
    context.Save(Unblended{found, std::move(originals)});
  }

  void Backward(Context& context) const override {
    Device& device = context.device();
    const auto& saved = context.Saved<Unblended>();
    const Crossings& crossings = saved.found.crossings();
    for (const auto& [input, output, channels] : refs_.images) {
      if (context.Upstream(output) == nullptr || !context.WantsGradient(input)) continue;
      float* gradient = context.WriteGradient(input);
      if (context.IsGradientReadOnlyWhereCovered(input, refs_.face_id)) {
        ParallelForPixels(device, "copy", refs_.mesh.stack,
                          CopyCovered{context.Read<int32_t>(refs_.face_id),
                                      {{context.Upstream(output), channels}, gradient}});
      } else {
        device.Copy(gradient, context.Upstream(output), context.tensor(input).type().size());
      }
      ForEachBlendedPixel(device, "antialias_backward", crossings,
                          UnblendPixel{crossings, {context.Upstream(output), channels}, gradient});
    }

    const ScreenMesh mesh = refs_.mesh.Read(context);
    Sum sum(device);
    const MeshSlots slots = refs_.mesh.ReserveGradients(context, sum);
    const LensOptics lens{refs_.mesh.lens.Read(context)};
    sum.Run([&](const SumSink& sink) {
      const auto send = [&]<typename Image>(const Image& image, const float* upstream) {
        if (upstream == nullptr) return;
        if (!lens.map.exists())
          return SendEdgeGradients(device, crossings, mesh, image, upstream, sink, slots.clip);
        ParallelForQueue<Team::kThread>(
            device, "antialias_edges_backward", crossings.queue_size, 1,
            SendCurvedEdgeGradient<Image>{crossings, mesh, lens, image, upstream, sink, slots});
      };
      for (size_t i = 0; i < saved.images.size(); ++i) {
        send(StoredImage{saved.images[i].data<float>(), refs_.images[i].channels},
             context.Upstream(refs_.images[i].output));
      }
      send(CoverageImage{context.Read<int32_t>(refs_.face_id)}, context.Upstream(refs_.alpha));
    });
    refs_.mesh.AddGradients(context, sum, slots);
  }

 private:
  ProjectedMesh projected_;
  SilhouetteStage settings_;
  SilhouetteStageRefs refs_;
};

}  // namespace

OperatorPtr MakeAntialias(ProjectedMesh mesh, SilhouetteStage settings) {
  return std::make_unique<Antialias>(std::move(mesh), std::move(settings));
}

}  // namespace bitraster
