// From face ids to an interpolated image, and back to the attribute and the clip positions.

#include "core/mesh/attribute.h"
#include "core/mesh/barycentrics.h"
#include "core/mesh/crossings.h"
#include "core/mesh/stages.h"

namespace bitraster {
namespace {

// The image before antialiasing, computed wherever it is needed.
struct SurfaceImage {
  struct Sample {
    CornerRows corners;
    Vec3 weights;

    BR_HD float operator[](int channel) const {
      return corners.rows.x == nullptr ? 0 : Interpolate(weights, corners[channel]);
    }
  };

  ScreenMesh mesh;
  AttributeView attribute;
  const int32_t* face_id;
  SurfaceWeights kind;

  BR_HD Weighing weighing() const { return {kind == SurfaceWeights::kScreenAffine}; }
  BR_HD Hit HitOf(int face, Pixel pixel) const {
    return {weighing()(mesh.CornersOf(pixel.view, face)), mesh.Centre(pixel)};
  }
  BR_HD Vec3 WeightsOf(const Hit& hit) const {
    return kind == SurfaceWeights::kOnRay ? hit.plane_weights() : hit.weights();
  }

  BR_HD int channels() const { return attribute.channels; }
  BR_HD Sample At(Pixel pixel) const {
    const int face = face_id[pixel.index];
    if (face == kNoFace) return {};
    return {attribute.At(pixel.view, face), WeightsOf(HitOf(face, pixel))};
  }
};

template <bool kWithSlopes>
struct WriteSurface {
  SurfaceImage surface;
  float* image;
  Vec2* slopes;
  bool covered_only;

  BR_HD const void* FirstRead(Pixel pixel) const { return &surface.face_id[pixel.index]; }

  BR_HD void operator()(Pixel pixel) const {
    const int face = LoadConstant(&surface.face_id[pixel.index]);
    const int channels = surface.channels();
    if (face == kNoFace && covered_only && channels == 2) return;  // StorePixel allows it for two.
    CornerRows corners{};
    Vec3 weights{};
    WeightSlopes weight_slopes{};
    if (face != kNoFace) {
      corners = surface.attribute.At(pixel.view, face);
      const Hit hit = surface.HitOf(face, pixel);
      weights = surface.WeightsOf(hit);
      if constexpr (kWithSlopes) weight_slopes = hit.Slopes(surface.mesh.half_pixel);
    }
    const auto values = [&](int c) { return face == kNoFace ? Vec3{} : corners[c]; };
    if (image != nullptr) {
      StorePixel(surface.mesh.stack, pixel, channels, image,
                 [&](int c) { return Interpolate(weights, values(c)); });
    }
    if constexpr (kWithSlopes) {
      if (channels == 2) {
        const Vec2 u = weight_slopes.Of(values(0)), v = weight_slopes.Of(values(1));
        reinterpret_cast<Vec4*>(slopes)[pixel.index] = {u.x, u.y, v.x, v.y};
      } else {
        ForEachChannel(channels, [&](int c) {
          slopes[pixel.index * channels + c] = weight_slopes.Of(values(c));
        });
      }
    }
  }
};

// The columns are x, y and w, and then up to kChannels of the attribute's. The positions' gradient
// is linear in the channels, so each such group sends its own share.
template <int kChannels, bool kWithSlopes>
struct SendSurfaceGradients {
  static constexpr int kColumns = 3 + kChannels;

  SurfaceImage surface;
  Crossings crossings;
  const float* d_image;
  const Vec2* d_slopes;
  ChannelGroup group;
  SumSink sink;
  SumSlot attribute_slot;
  SumSlot clip_slot;

  struct Upstream {
    Vec4 image;
    Vec2 slopes[kChannels];
    uint32_t blended;
  };

  BR_HD Upstream Read(Pixel pixel) const {
    Upstream upstream{.image = group.Load(d_image, pixel.index),
                      .blended = crossings.exists() ? crossings.DirectionsAt(pixel) : 0};
    BR_UNROLL
    for (int c = 0; c < kChannels; ++c) {
      if (kWithSlopes && c < group.count())
        upstream.slopes[c] = d_slopes[pixel.index * group.channels + group.first + c];
    }
    return upstream;
  }

  BR_HD Columns<kColumns> Sum(int face, const PixelGroup& pixels) const {
    const ScreenMesh& mesh = surface.mesh;
    const int view = pixels.corner.view;
    const Columns<kChannels> values = surface.attribute.At(view, face).Load<kChannels>(group);
    const Corners corners = surface.weighing()(mesh.CornersOf(view, face));
    CornerGradients d_corners{};
    Columns<kColumns> sums{};
    pixels.ForEach([&](Pixel pixel) { return Read(pixel); },
                   [&](Pixel pixel, Upstream d) {
                     if (d.blended != 0)
                       d.image = crossings.BlendBackward(d_image, group, pixel, d.blended, d.image);
                     const Hit hit(corners, mesh.Centre(pixel));
                     const Vec3 weights = surface.WeightsOf(hit);
                     const WeightSlopes weight_slopes = hit.Slopes(mesh.half_pixel);
                     WeightGradients d_weights;
                     BR_UNROLL
                     for (int c = 0; c < kChannels; ++c) {
                       d_weights.AddValue(values[c], d.image[c]);
                       sums[3 + c] = Fma(weights, d.image[c], sums[3 + c]);
                       if constexpr (kWithSlopes) {
                         d_weights.AddSlope(values[c], d.slopes[c]);
                         sums[3 + c] = sums[3 + c] + weight_slopes.Backward(d.slopes[c]);
                       }
                     }
                     hit.Backward<kWithSlopes>(d_weights, mesh.half_pixel, d_corners);
                   });
    d_corners = surface.weighing().Backward(mesh, view, face, d_corners);
    sums[0] = d_corners.x;
    sums[1] = d_corners.y;
    sums[2] = d_corners.w;
    return sums;
  }

  BR_HD void Send(int view, int face, int column, Vec3 totals) const {
    const CornerDestinations destinations =
        column < 3 ? CornerDestinations::OfClip(surface.mesh, clip_slot, view, face,
                                                column == 2 ? 3 : column)
                   : CornerDestinations::OfAttribute(surface.attribute, attribute_slot, view, face,
                                                     group.first + column - 3);
    destinations.Send(sink, totals);
  }
};

class Surface : public Operator {
 public:
  Surface(ProjectedMesh mesh, SurfaceSettings settings)
      : projected_(std::move(mesh)), settings_(std::move(settings)) {}

  void Declare(Declaration& plan) override {
    mesh_ = MeshRefs::Declare(plan, projected_);
    face_id_ = DeclareFaceIds(plan, "face_id", settings_.face_id);
    attribute_ =
        AttributeRefs::Declare(plan, settings_.field, settings_.attribute, projected_.faces);
    // A face's own value does not change as the face moves under a pixel.
    const bool moves = settings_.antialias || attribute_.layout != Attribute::Layout::kFace;
    const std::vector<Ref> sources{attribute_.values, moves ? mesh_.clip : Ref{}};
    Shape shape = mesh_.stack.shape(attribute_.channels);
    image_ = plan.Output("image", settings_.image, settings_.scalar ? mesh_.stack.shape() : shape,
                         sources);
    shape.push_back(2);
    slopes_ = plan.Output("slopes", settings_.slopes, shape, sources);
    alpha_ = plan.Output("alpha", settings_.alpha, mesh_.stack.shape(), {mesh_.clip});
    plan.Scratch(mesh_.SumSize() + (settings_.antialias ? FoundCrossings::Size(mesh_) : 0));
  }

  void Forward(Context& context) const override {
    Device& device = context.device();
    const SurfaceImage surface = Read(context);
    float* image = context.Write(image_);
    const bool covered_only = settings_.covered_only && !context.is_observed();
    if (context.Wants(slopes_)) {
      ParallelForPixels(
          device, "surface", mesh_.stack,
          WriteSurface<true>{surface, image, context.Write<Vec2>(slopes_), covered_only});
    } else if (context.Wants(image_)) {
      ParallelForPixels(device, "surface", mesh_.stack,
                        WriteSurface<false>{surface, image, nullptr, covered_only});
    }
    if (!settings_.antialias) return;
    const FoundCrossings found(context, mesh_, surface.face_id, settings_.own_face_only);
    if (context.Wants(image_)) Blend(device, found.crossings(), surface, image);
    if (context.Wants(alpha_))
      WriteAlpha(device, found.crossings(), surface.face_id, context.Write(alpha_));
    context.Save(found);
  }

  void Backward(Context& context) const override {
    Device& device = context.device();
    const SurfaceImage surface = Read(context);
    const Crossings crossings =
        settings_.antialias ? context.Saved<FoundCrossings>().crossings() : Crossings{};
    Sum sum(device);
    const SumSlot attribute_slot = context.ReserveGradient(sum, attribute_.values);
    const SumSlot clip_slot = context.ReserveGradient(sum, mesh_.clip);
    sum.Run([&](const SumSink& sink) {
      for (ChannelGroup group{0, attribute_.channels}; group.count() > 0;) {
        const auto send = [&]<int kChannels, bool kWithSlopes>() {
          const int channels = attribute_slot.wanted() ? Min(group.count(), kChannels) : 0;
          SumOverFaces(
              device, "surface_backward", mesh_.stack, surface.face_id,
              {clip_slot.wanted() ? 0 : 3, 3 + channels},
              SendSurfaceGradients<kChannels, kWithSlopes>{
                  surface, crossings, context.Upstream(image_), context.Upstream<Vec2>(slopes_),
                  group, sink, attribute_slot, clip_slot});
          group.first += kChannels;
        };
        if (context.Upstream(slopes_) != nullptr) {
          send.template operator()<2, true>();
        } else if (context.Upstream(image_) == nullptr) {
          break;
        } else if (group.count() == 4) {
          send.template operator()<4, false>();
        } else {
          send.template operator()<3, false>();
        }
      }
      if (!settings_.antialias || !clip_slot.wanted()) return;
      SendEdgeGradients(device, crossings, surface.mesh, surface, context.Upstream(image_), sink,
                        clip_slot);
      SendEdgeGradients(device, crossings, surface.mesh, CoverageImage{surface.face_id},
                        context.Upstream(alpha_), sink, clip_slot);
    });
    context.AddGradient(attribute_.values, sum, attribute_slot);
    context.AddGradient(mesh_.clip, sum, clip_slot);
  }

 private:
  SurfaceImage Read(const Context& context) const {
    return {mesh_.Read(context), attribute_.Read(context), context.Read<int32_t>(face_id_),
            settings_.weights};
  }

  ProjectedMesh projected_;
  SurfaceSettings settings_;
  MeshRefs mesh_;
  AttributeRefs attribute_;
  Ref face_id_, image_, slopes_, alpha_;
};

}  // namespace

OperatorPtr MakeSurface(ProjectedMesh mesh, SurfaceSettings settings) {
  return std::make_unique<Surface>(std::move(mesh), std::move(settings));
}

}  // namespace bitraster
