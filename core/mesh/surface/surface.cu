// From face ids to an interpolated image, and back to the attribute and the clip positions.

#include "core/mesh/silhouette/crossings.h"
#include "core/mesh/stages.h"
#include "core/mesh/surface/face_sums.h"
#include "core/mesh/surface/lens_surface.h"
#include "core/mesh/surface/many_channels.h"
#include "core/mesh/surface/surface_image.h"
#include "core/parallel/sample_grid.h"

namespace bitraster {
namespace {

struct SurfaceUpstream {
  SurfaceImage surface;
  Crossings crossings;
  const float* d_image;
  const Vec2* d_derivatives;
  int first = 0;  // Channel.

  CornerTargets Targets(SumSlot attribute_slot, SumSlot clip_slot) const {
    return {CornerTensor::OfClip(surface.mesh, clip_slot),
            surface.attribute.Gradient(attribute_slot, first)};
  }
};

// The columns are x, y and w, and then kCount of the attribute's, from `first`. The positions'
// gradient is linear in the channels, so each such group sends its own share.
template <int kCount, bool kWithDerivatives>
struct SurfaceTerms : SurfaceUpstream {
  static constexpr int kPositions = 3;
  static constexpr int kChannels = kCount;
  static constexpr bool kTakesPackets = true;

  struct Face {
    int index;
    Corners corners;
    Vec3 values[kCount];
  };

  BR_HD int IndexOf(int pixel) const { return pixel * surface.channels() + first; }
  BR_HD bool has_image() const { return !kWithDerivatives || d_image != nullptr; }

  BR_HD void Prefetch(int pixel, int face) const {
    // A GPU's prefetches all reach its L2 cache, where those of one large face would queue up.
    if (Lane::count() == 1) bitraster::Prefetch(&surface.mesh.faces[face]);
    if (has_image()) bitraster::Prefetch(d_image + IndexOf(pixel));
    if (kWithDerivatives) bitraster::Prefetch(d_derivatives + IndexOf(pixel));
  }

  BR_HD Face Load(int view, int index) const {
    const Index3 vertices = surface.mesh.faces[index];
    const CornerRows rows = surface.RowsOf(view, index, vertices, first);
    Face face{index, surface.mesh.CornersAt(view, vertices)};
    BR_UNROLL
    for (int c = 0; c < kCount; ++c) face.values[c] = rows[c];
    return face;
  }

  BR_HD Vec4 UpstreamAt(Pixel pixel) const {
    const auto at = [&](int c) {
      return c < kCount && has_image() ? LoadConstant(d_image + IndexOf(pixel.index) + c) : 0.0f;
    };
    return {at(0), at(1), at(2), at(3)};
  }
  BR_HD uint32_t DirectionsAt(Pixel pixel) const {
    return !kWithDerivatives && crossings.exists() ? crossings.DirectionsAt(pixel) : 0;
  }

  // Of the image before blending.
  BR_HD Vec4 ImageGradient(Pixel pixel) const {
    const Vec4 own = UpstreamAt(pixel);
    const uint32_t directions = DirectionsAt(pixel);
    return directions == 0 ? own
                           : crossings.BlendBackward(d_image, {first, surface.channels()}, pixel,
                                                     directions, own);
  }
#ifndef __CUDA_ARCH__
  BR_INLINE Vector4<FloatPacket> ImageGradient(const PixelPacket& pixels) const {
    uint32_t directions = 0;
    BR_UNROLL
    for (int i = 0; i < kPacketSize; ++i)
      directions |= DirectionsAt({.index = LaneOf(pixels.index, i)});
    if (directions != 0) return BlendedGradient(pixels);
    if constexpr (kCount >= 3 && !kWithDerivatives)
      return LoadVectors<kCount>([&](int i) { return d_image + IndexOf(LaneOf(pixels.index, i)); });
    return AtEach(pixels, [&](Pixel pixel) { return UpstreamAt(pixel); });
  }
  // Few packets touch a silhouette.
  BR_NO_INLINE Vector4<FloatPacket> BlendedGradient(const PixelPacket pixels) const {
    return AtEach(pixels, [&](Pixel pixel) { return ImageGradient(pixel); });
  }
#endif

  template <typename Pixels>
  BR_HD auto Terms(const Face& face, const Pixels& pixels) const {
    using Real = decltype(ToFloat(pixels.row));
    const ScreenMesh& mesh = surface.mesh;
    const Vector4<Real> d_values = ImageGradient(pixels);
    const BasicHit<Real> hit(Replicate<Real>(surface.weighing()(face.corners)),
                             mesh.Centre(pixels));
    const Vector3<Real> weights = surface.WeightsOf(hit);
    const auto weight_derivatives = hit.ScreenDerivatives(mesh.half_pixel);
    CornerTerms<kPositions + kCount, Real> terms;
    BasicWeightGradients<Real> d_weights;
    BR_UNROLL
    for (int c = 0; c < kCount; ++c) {
      const Vector3<Real> values = Replicate<Real>(face.values[c]);
      d_weights.AddValue(values, d_values[c]);
      terms[kPositions + c] = weights * d_values[c];
      if constexpr (kWithDerivatives) {
        const Vector2<Real> d_derivative =
            AtEach(pixels, [&](Pixel pixel) { return (d_derivatives + IndexOf(pixel.index))[c]; });
        d_weights.AddDerivative(values, d_derivative);
        terms[kPositions + c] = terms[kPositions + c] + weight_derivatives.Backward(d_derivative);
      }
    }
    const auto d = surface.weighing().Backward(
        mesh, pixels.view, face.index,
        hit.template Backward<kWithDerivatives>(d_weights, mesh.half_pixel));
    terms[0] = d.x;
    terms[1] = d.y;
    terms[2] = d.w;
    return terms;
  }
};

// As many as leave a warp's terms in its registers.
constexpr int kChannelsAtOnce = 4;
constexpr int kChannelsWithDerivatives = 2;
// With this many groups, one kernel for all is faster than records for each.
constexpr int kManyGroups = 3;

// Takes kChannels at a time, and then what is left.
template <int kChannels, bool kWithDerivatives>
void SendGroups(FaceSums& faces, const SumSink& sink, SurfaceUpstream upstream,
                SumSlot attribute_slot, SumSlot clip_slot) {
  for (; upstream.first + kChannels <= upstream.surface.channels(); upstream.first += kChannels) {
    faces.Send("surface_backward", sink, upstream.Targets(attribute_slot, clip_slot),
               SurfaceTerms<kChannels, kWithDerivatives>{upstream});
  }
  if constexpr (kChannels > 1)
    SendGroups<kChannels - 1, kWithDerivatives>(faces, sink, upstream, attribute_slot, clip_slot);
}

class Surface : public Operator {
 public:
  Surface(ProjectedMesh mesh, SurfaceSettings settings)
      : projected_(std::move(mesh)), settings_(std::move(settings)) {}

  void Declare(Declaration& plan) override {
    mesh_ = MeshRefs::Declare(plan, projected_);
    face_id_ = DeclareFaceIds(plan, "face_id", settings_.face_id);
    attribute_ = AttributeRefs::Declare(plan, settings_.field, settings_.attribute,
                                        projected_.faces, settings_.same_for_all_faces);
    // A face's own value does not change as the face moves under a pixel.
    const bool moves = settings_.antialias || attribute_.layout != Layout::kFace;
    const std::vector<Ref> sources{attribute_.values, moves ? mesh_.clip : Ref{},
                                   moves ? mesh_.lens.rays : Ref{}};
    Shape shape = mesh_.stack.shape(attribute_.channels);
    image_ = plan.Output("image", settings_.image, settings_.scalar ? mesh_.stack.shape() : shape,
                         sources);
    shape.push_back(2);
    derivatives_ = plan.Output("slopes", settings_.slopes, shape, sources);
    alpha_ = plan.Output("alpha", settings_.alpha, mesh_.stack.shape(), {mesh_.clip});
    if (!settings_.antialias) {
      plan.ReadsGradientOnlyWhereCovered(image_, face_id_);
      plan.ReadsGradientOnlyWhereCovered(derivatives_, face_id_);
    }
    plan.Scratch(mesh_.SumSize() + FaceSums::Size(mesh_.stack) +
                 (settings_.antialias ? FoundCrossings::Size(mesh_) : 0));
    if (settings_.antialias)
      plan.PreparesBeside(face_id_, {mesh_.vertices, mesh_.clip, mesh_.faces},
                          FoundCrossings::TracedSize(mesh_));
  }

  std::any Prepare(const Context& context) const override {
    if (!settings_.antialias) return {};
    return FoundCrossings(context, mesh_, settings_.own_face_only);
  }

  void Forward(Context& context) const override {
    Device& device = context.device();
    const SurfaceImage surface = Read(context);
    float* image = context.Write(image_);
    if (mesh_.lens.exists())
      return ReadThroughLens(context).Write(device, image, context.Write<Vec2>(derivatives_));
    if (!settings_.antialias) return WriteImages(context, image);
    auto found = context.Prepared<FoundCrossings>();
    device.SideBySide([&] { found.Measure(context, mesh_, surface.face_id); },
                      [&] { WriteImages(context, image); });
    if (context.Wants(image_)) Blend(device, found.crossings(), surface, image);
    if (context.Wants(alpha_))
      WriteAlpha(device, found.crossings(), surface.face_id, context.Write(alpha_));
    context.Save(found);
  }

  void Backward(Context& context) const override {
    if (mesh_.lens.exists()) return BackwardThroughLens(context);
    Device& device = context.device();
    const SurfaceImage surface = Read(context);
    const Crossings crossings =
        settings_.antialias ? context.Saved<FoundCrossings>().crossings() : Crossings{};
    Sum sum(device);
    const SumSlot attribute_slot = context.ReserveGradient(sum, attribute_.values);
    const SumSlot clip_slot = context.ReserveGradient(sum, mesh_.clip);
    const int group_size =
        context.Upstream(derivatives_) != nullptr ? kChannelsWithDerivatives : kChannelsAtOnce;
    const int group_count = DivideRoundingUp(attribute_.channels, group_size);
    FaceSums faces(device, mesh_.stack, surface.face_id, group_count);
    const auto send_interior = [&](const SumSink& sink) {
      const SurfaceUpstream upstream{surface, crossings, context.Upstream(image_),
                                     context.Upstream<Vec2>(derivatives_)};
      if (upstream.d_derivatives != nullptr) {
        SendGroups<kChannelsWithDerivatives, true>(faces, sink, upstream, attribute_slot,
                                                   clip_slot);
      } else if (upstream.d_image != nullptr) {
        SurfaceUpstream rest = upstream;
        if (const int whole_groups = attribute_.channels / kChannelsAtOnce;
            whole_groups >= kManyGroups) {
          SendManyChannels(device, "surface_backward", mesh_.stack, surface.face_id, sink,
                           upstream.Targets(attribute_slot, clip_slot),
                           SurfaceTerms<kChannelsAtOnce, false>{upstream}, whole_groups);
          rest.first = whole_groups * kChannelsAtOnce;
        }
        SendGroups<kChannelsAtOnce, false>(faces, sink, rest, attribute_slot, clip_slot);
      }
    };
    const auto send_edges = [&](const SumSink& sink) {
      if (!settings_.antialias || !clip_slot.wanted()) return;
      SendEdgeGradients(device, crossings, surface.mesh, surface, context.Upstream(image_), sink,
                        clip_slot);
      SendEdgeGradients(device, crossings, surface.mesh, CoverageImage{surface.face_id},
                        context.Upstream(alpha_), sink, clip_slot);
    };
    sum.Run([&](const SumSink& sink) {
      const auto edges = [&] { send_edges(sink); };
      const auto interior = [&] { send_interior(sink); };
      // In the second pass, the records' kernel would wait for the edges' if that started first.
      sink.is_first_pass() ? device.SideBySide(edges, interior)
                           : device.SideBySide(interior, edges);
    });
    context.AddGradient(attribute_.values, sum, attribute_slot);
    context.AddGradient(mesh_.clip, sum, clip_slot);
  }

 private:
  void WriteImages(Context& context, float* image) const {
    Device& device = context.device();
    const SurfaceImage surface = Read(context);
    const bool covered_only = context.IsReadOnlyWhereCovered(image_, face_id_) &&
                              context.IsReadOnlyWhereCovered(derivatives_, face_id_) &&
                              !settings_.antialias;
    if (context.Wants(derivatives_)) {
      WithChannelCount<2>(attribute_.channels, [&]<int kChannels>() {
        ParallelForPixels(device, "surface", mesh_.stack,
                          WriteSurface<kChannels, true>{
                              surface, image, context.Write<Vec2>(derivatives_), covered_only});
      });
    } else if (context.Wants(image_) && device.info().is_gpu &&
               attribute_.channels > ChannelGroup::kSize) {
      WriteChannelGroups(device, "surface", mesh_.stack, attribute_.channels, image,
                         SurfaceGroups{surface});
    } else if (context.Wants(image_)) {
      WithChannelCount<3>(attribute_.channels, [&]<int kChannels>() {
        ParallelForPixels(device, "surface", mesh_.stack,
                          WriteSurface<kChannels, false>{surface, image, nullptr, covered_only});
      });
    }
  }

  void BackwardThroughLens(Context& context) const {
    Sum sum(context.device());
    const SumSlot attribute_slot = context.ReserveGradient(sum, attribute_.values);
    const MeshSlots slots = mesh_.ReserveGradients(context, sum);
    sum.Run([&](const SumSink& sink) {
      ReadThroughLens(context).SendGradients(context.device(), context.Upstream(image_),
                                             context.Upstream<Vec2>(derivatives_), sink, slots,
                                             attribute_slot);
    });
    context.AddGradient(attribute_.values, sum, attribute_slot);
    mesh_.AddGradients(context, sum, slots);
  }

  LensSurface ReadThroughLens(const Context& context) const {
    return {mesh_.Read(context),
            {mesh_.lens.Read(context)},
            attribute_.Read(context),
            context.Read<int32_t>(face_id_),
            settings_.weights};
  }

  SurfaceImage Read(const Context& context) const {
    return {mesh_.Read(context), attribute_.Read(context), context.Read<int32_t>(face_id_),
            settings_.weights};
  }

  ProjectedMesh projected_;
  SurfaceSettings settings_;
  MeshRefs mesh_;
  AttributeRefs attribute_;
  Ref face_id_, image_, derivatives_, alpha_;
};

}  // namespace

OperatorPtr MakeSurface(ProjectedMesh mesh, SurfaceSettings settings) {
  return std::make_unique<Surface>(std::move(mesh), std::move(settings));
}

}  // namespace bitraster
