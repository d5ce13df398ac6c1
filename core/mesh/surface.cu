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

  // Behind the eye, a face has no picture on the screen to be affine in.
  BR_HD bool IsAffine(const Corners& clip) const {
    return kind == SurfaceWeights::kScreenAffine && AllInFront(clip);
  }
  BR_HD Hit HitOf(const Corners& clip, Pixel pixel) const {
    return {IsAffine(clip) ? DivideByW(clip) : clip, mesh.Centre(pixel)};
  }
  BR_HD Vec3 WeightsOf(const Hit& hit) const {
    return kind == SurfaceWeights::kOnRay ? hit.plane_weights() : hit.weights();
  }

  BR_HD int channels() const { return attribute.channels; }
  BR_HD Sample At(Pixel pixel) const {
    const int face = face_id[pixel.index];
    if (face == kNoFace) return {};
    return {attribute.At(pixel.view, face),
            WeightsOf(HitOf(mesh.CornersOf(pixel.view, face), pixel))};
  }
};

template <bool kWithSlopes>
struct WriteSurface {
  SurfaceImage surface;
  float* image;
  Vec2* slopes;

  BR_HD void operator()(Pixel pixel) const {
    const int face = LoadConstant(&surface.face_id[pixel.index]);
    const int first = pixel.index * surface.channels();
    if (face == kNoFace) {
      ForEachChannel(surface.channels(), [&](int c) {
        if (image != nullptr) image[first + c] = 0;
        if constexpr (kWithSlopes) slopes[first + c] = {};
      });
      return;
    }
    const CornerRows corners = surface.attribute.At(pixel.view, face);
    const Hit hit = surface.HitOf(surface.mesh.CornersOf(pixel.view, face), pixel);
    const WeightSlopes weight_slopes = hit.Slopes(surface.mesh.half_pixel);
    ForEachChannel(surface.channels(), [&](int c) {
      const Vec3 values = corners[c];
      if (image != nullptr) image[first + c] = Interpolate(surface.WeightsOf(hit), values);
      if constexpr (kWithSlopes) slopes[first + c] = weight_slopes.Of(values);
    });
  }
};

// The columns are `range` of the attribute's channels, then x, y and w if `clip_slot` is wanted.
template <bool kWithSlopes>
struct SendSurfaceGradients {
  SurfaceImage surface;
  Crossings crossings;
  const float* d_image;
  const Vec2* d_slopes;
  ChannelRange range;
  SumSink sink;
  SumSlot attribute_slot;
  SumSlot clip_slot;

  BR_HD void Terms(Pixel pixel, int face, PixelTerms terms) const {
    const ScreenMesh& mesh = surface.mesh;
    const int channels = surface.channels();
    const uint32_t blended = crossings.exists() ? crossings.DirectionsAt(pixel) : 0;
    const CornerRows corners = surface.attribute.At(pixel.view, face);
    const Corners clip = mesh.CornersOf(pixel.view, face);
    const Hit hit = surface.HitOf(clip, pixel);
    const WeightSlopes weight_slopes = hit.Slopes(mesh.half_pixel);

    WeightGradients d_weights;
    const auto add_channel = [&](int c, float d_value) {
      const Vec3 values = corners[c];
      d_weights.AddValue(values, d_value);
      Vec3 d_values = surface.WeightsOf(hit) * d_value;
      if constexpr (kWithSlopes) {
        const Vec2 d_slope = d_slopes[pixel.index * channels + c];
        d_weights.AddSlope(values, d_slope);
        d_values = d_values + weight_slopes.Backward(d_slope);
      }
      if (range.Holds(c)) terms.Set(c - range.first, d_values);
    };
    if (d_image == nullptr) {
      for (int c = 0; c < channels; ++c) add_channel(c, 0);
    } else if (blended != 0) {
      for (int c = 0; c < channels; ++c)
        add_channel(c, crossings.BlendBackward({d_image, channels}, pixel, blended, c));
    } else {
      ForEachChannel(channels, [&](int c) {
        add_channel(c, LoadConstant(&d_image[pixel.index * channels + c]));
      });
    }

    if (!clip_slot.wanted()) return;
    CornerGradients d = hit.Backward<kWithSlopes>(d_weights, mesh.half_pixel);
    if (surface.IsAffine(clip)) d = DivideByWBackward(clip, d.x, d.y);
    terms.Set(range.count, d.x);
    terms.Set(range.count + 1, d.y);
    terms.Set(range.count + 2, d.w);
  }

  BR_HD void Send(int view, int face, int column, Vec3 totals) const {
    const int coordinate = column - range.count;
    const CornerDestinations destinations =
        coordinate < 0 ? CornerDestinations::OfAttribute(surface.attribute, attribute_slot, view,
                                                         face, range.first + column)
                       : CornerDestinations::OfClip(surface.mesh, clip_slot, view, face,
                                                    coordinate == 2 ? 3 : coordinate);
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
    if (context.Wants(slopes_)) {
      ParallelForPixels(device, "surface", mesh_.stack,
                        WriteSurface<true>{surface, image, context.Write<Vec2>(slopes_)});
    } else if (context.Wants(image_)) {
      ParallelForPixels(device, "surface", mesh_.stack, WriteSurface<false>{surface, image});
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
      if (context.Upstream(slopes_) != nullptr) {
        SendInterior<true>(context, crossings, sink, attribute_slot, clip_slot);
      } else if (context.Upstream(image_) != nullptr) {
        SendInterior<false>(context, crossings, sink, attribute_slot, clip_slot);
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

  template <bool kWithSlopes>
  void SendInterior(const Context& context, const Crossings& crossings, const SumSink& sink,
                    SumSlot attribute_slot, SumSlot clip_slot) const {
    const SurfaceImage surface = Read(context);
    const int channels = attribute_slot.wanted() ? attribute_.channels : 0;
    for (int first = 0; first < channels || clip_slot.wanted(); first += ChannelRange::kMaxCount) {
      const ChannelRange range{first, Min(channels - first, ChannelRange::kMaxCount)};
      SumOverFaces(context.device(), "surface_backward", mesh_.stack, surface.face_id,
                   range.count + (clip_slot.wanted() ? 3 : 0),
                   SendSurfaceGradients<kWithSlopes>{surface, crossings, context.Upstream(image_),
                                                     context.Upstream<Vec2>(slopes_), range, sink,
                                                     attribute_slot, clip_slot});
      clip_slot = {};
    }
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
