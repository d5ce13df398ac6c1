// Interpolation with weights that the caller supplies as images.

#include "core/mesh/stages.h"
#include "core/mesh/surface/attribute.h"
#include "core/mesh/surface/barycentrics.h"
#include "core/mesh/surface/face_sums.h"

namespace bitraster {
namespace {

struct Operands {
  AttributeView attribute;
  const int32_t* face_id;
  const Vec3* weights;
  const Vector3<Vec2>* weight_derivatives;

  // The third weight is taken to be what the first two leave.
  BR_HD Vec3 Weights(int pixel) const {
    const Vec3 b = weights[pixel];
    return {b.x, b.y, 1 - b.x - b.y};
  }
  BR_HD WeightDerivatives ScreenDerivatives(int pixel) const {
    return {weight_derivatives[pixel].x, weight_derivatives[pixel].y};
  }
};

struct WriteInterpolated {
  Operands in;
  float* image;
  Vec2* derivatives;

  BR_HD void operator()(Pixel pixel) const {
    const int face = in.face_id[pixel.index];
    const CornerRows corners = face == kNoFace ? CornerRows{} : in.attribute.At(pixel.view, face);
    ForEachChannel(in.attribute.channels, [&](int c) {
      const int i = pixel.index * in.attribute.channels + c;
      if (image != nullptr)
        image[i] = face == kNoFace ? 0 : Interpolate(in.Weights(pixel.index), corners[c]);
      if (derivatives != nullptr)
        derivatives[i] =
            face == kNoFace ? Vec2{} : in.ScreenDerivatives(pixel.index).Of(corners[c]);
    });
  }
};

struct Upstream {
  const float* image;
  const Vec2* derivatives;
};

struct WriteWeightGradients {
  Operands in;
  Upstream upstream;
  Vec3* d_weights;
  Vector3<Vec2>* d_weight_derivatives;

  BR_HD void operator()(Pixel pixel) const {
    WeightGradients d;
    if (const int face = in.face_id[pixel.index]; face != kNoFace) {
      const CornerRows corners = in.attribute.At(pixel.view, face);
      ForEachChannel(in.attribute.channels, [&](int c) {
        const int i = pixel.index * in.attribute.channels + c;
        if (upstream.image != nullptr) d.AddValue(corners[c], upstream.image[i]);
        if (upstream.derivatives != nullptr) d.AddDerivative(corners[c], upstream.derivatives[i]);
      });
    }
    if (d_weights != nullptr) d_weights[pixel.index] = {d.weights.x, d.weights.y, 0};
    if (d_weight_derivatives != nullptr)
      d_weight_derivatives[pixel.index] = {d.derivatives.first, d.derivatives.second, {}};
  }
};

struct AttributeTerms {
  static constexpr int kPositions = 0;
  static constexpr int kChannels = ChannelGroup::kSize;

  Operands in;
  Upstream upstream;
  ChannelGroup group;

  BR_HD void Prefetch(int pixel, int /*face*/) const { bitraster::Prefetch(&in.weights[pixel]); }
  BR_HD static int Load(int /*view*/, int face) { return face; }

  BR_HD CornerTerms<kChannels> Terms(int /*face*/, Pixel pixel) const {
    const Vec4 d_image = group.Load(upstream.image, pixel.index);
    CornerTerms<kChannels> terms;
    BR_UNROLL
    for (int c = 0; c < kChannels; ++c) {
      terms[c] = c < group.count() ? in.Weights(pixel.index) * d_image[c] : Vec3{};
      if (upstream.derivatives == nullptr || c >= group.count()) continue;
      terms[c] =
          terms[c] +
          in.ScreenDerivatives(pixel.index)
              .Backward(upstream.derivatives[pixel.index * group.channels + group.first + c]);
    }
    return terms;
  }
};

class InterpolateImage : public Operator {
 public:
  explicit InterpolateImage(InterpolateSettings settings) : settings_(std::move(settings)) {}

  void Declare(Declaration& plan) override {
    weights_ = plan.Floats(settings_.barycentrics);
    stack_ = plan.Images("barycentrics");
    plan.Require(settings_.slopes.empty() || !settings_.barycentric_slopes.empty(), "slopes",
                 "needs barycentric_slopes");
    weight_derivatives_ = plan.OptionalFloats(settings_.barycentric_slopes);
    attribute_ = AttributeRefs::Declare(plan, "attribute", settings_.attribute, settings_.faces);
    face_id_ = DeclareFaceIds(plan, "face_id", settings_.face_id);
    plan.Scratch(FaceSums::Size(stack_));
    Shape shape = stack_.shape(attribute_.channels);
    image_ = plan.Output(settings_.image, shape, {attribute_.values, weights_});
    shape.push_back(2);
    derivatives_ = plan.Output(settings_.slopes, shape, {attribute_.values, weight_derivatives_});
  }

  void Forward(Context& context) const override {
    ParallelForPixels(
        context.device(), "interpolate", stack_,
        WriteInterpolated{Read(context), context.Write(image_), context.Write<Vec2>(derivatives_)});
  }

  void Backward(Context& context) const override {
    Device& device = context.device();
    const Operands in = Read(context);
    const Upstream upstream{context.Upstream(image_), context.Upstream<Vec2>(derivatives_)};
    auto* d_weights = context.WriteGradient<Vec3>(weights_);
    auto* d_weight_derivatives = context.WriteGradient<Vector3<Vec2>>(weight_derivatives_);
    if (d_weights != nullptr || d_weight_derivatives != nullptr) {
      ParallelForPixels(device, "interpolate_weights_backward", stack_,
                        WriteWeightGradients{in, upstream, d_weights, d_weight_derivatives});
    }
    Sum sum(device);
    const SumSlot slot = context.ReserveGradient(sum, attribute_.values);
    FaceSums faces(device, stack_, in.face_id,
                   DivideRoundingUp(attribute_.channels, ChannelGroup::kSize));
    sum.Run([&](const SumSink& sink) {
      for (ChannelGroup group{0, attribute_.channels}; group.count() > 0;
           group.first += ChannelGroup::kSize) {
        faces.Send("interpolate_backward", sink,
                   {.attribute = in.attribute.Gradient(slot, group.first)},
                   AttributeTerms{in, upstream, group});
      }
    });
    context.AddGradient(attribute_.values, sum, slot);
  }

 private:
  Operands Read(const Context& context) const {
    return {attribute_.Read(context), context.Read<int32_t>(face_id_), context.Read<Vec3>(weights_),
            context.Read<Vector3<Vec2>>(weight_derivatives_)};
  }

  InterpolateSettings settings_;
  ImageStack stack_;
  AttributeRefs attribute_;
  Ref face_id_, weights_, weight_derivatives_, image_, derivatives_;
};

}  // namespace

OperatorPtr MakeOperator(const InterpolateSettings& settings) {
  if (!settings.mesh) return std::make_unique<InterpolateImage>(settings);
  return MakeComposition([view = *settings.mesh, settings](Declaration& plan) {
    plan.Require(settings.faces.empty() && settings.barycentrics.empty() &&
                     settings.barycentric_slopes.empty(),
                 "mesh", "takes the place of faces, barycentrics and barycentric_slopes");
    plan.Add(MakeSurface(ProjectedMesh::Add(plan, view), {.face_id = settings.face_id,
                                                          .field = "attribute",
                                                          .attribute = settings.attribute,
                                                          .image = settings.image,
                                                          .slopes = settings.slopes}));
  });
}

}  // namespace bitraster
