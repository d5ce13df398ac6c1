// From a packed raster to an interpolated image.

#include "core/mesh/packed/tile_sums.h"
#include "core/mesh/raster/packed_pixel.h"
#include "core/parallel/sample_grid.h"

namespace bitraster {

namespace {

struct PackedSurface {
  const Vec4* packed;
  const Vec4* packed_slopes;
  PerView<float> values;
  GuardedFaces faces;
  int channels;

  // A group of channels at each corner.
  struct CornerValues {
    Vector3<Vec4> corners;

    BR_HD Vec3 operator[](int c) const { return {corners.x[c], corners.y[c], corners.z[c]}; }
  };

  BR_HD const void* FirstRead(Pixel pixel) const { return &packed[pixel.index]; }
  BR_HD int FaceAt(Pixel pixel) const {
    return UnpackFace(packed[pixel.index].w, faces.face_count);
  }

  BR_HD static Vec3 WeightsOf(Vec4 own) { return {own.x, own.y, 1 - own.x - own.y}; }
  BR_HD WeightDerivatives DerivativesAt(Pixel pixel) const {
    const Vec4 s = packed_slopes[pixel.index];
    return {{s.x, s.y}, {s.z, s.w}};
  }
  BR_HD CornerValues Load(int view, Index3 rows, ChannelGroup group) const {
    return {{group.LoadAligned(values[view], rows.x), group.LoadAligned(values[view], rows.y),
             group.LoadAligned(values[view], rows.z)}};
  }
};

struct InterpolatedValues : PackedSurface {
  BR_HD Vec4 Values(Pixel pixel, ChannelGroup group) const {
    const Vec4 own = packed[pixel.index];
    Index3 rows;
    if (!faces.Find(UnpackFace(own.w, faces.face_count), rows)) return {};
    const CornerValues corners = Load(pixel.view, rows, group);
    const auto at = [&](int c) {
      const float value = Interpolate(WeightsOf(own), corners[c]);
      // That takes differences, which would turn an infinite corner into NaN.
      return IsFinite(value) ? value : Dot(WeightsOf(own), corners[c]);
    };
    return {at(0), at(1), at(2), at(3)};
  }
};

// Four of these channels are the two derivatives of two of the attribute's.
struct InterpolatedDerivatives : PackedSurface {
  BR_HD Vec4 Values(Pixel pixel, ChannelGroup group) const {
    Index3 rows;
    if (!faces.Find(FaceAt(pixel), rows)) return {};
    const WeightDerivatives derivatives = DerivativesAt(pixel);
    const int count = group.channels / 2;
    const auto at = [&](int c) {
      const float* first = values[pixel.view] + c;
      return c < count ? derivatives.Of(
                             {first[rows.x * count], first[rows.y * count], first[rows.z * count]})
                       : Vec2{};
    };
    const Vec2 a = at(group.first / 2), b = at(group.first / 2 + 1);
    return {a.x, a.y, b.x, b.y};
  }
};

// kChannels is the number of channels, or 0 for any.
template <int kChannels>
struct PackedBackward : PackedSurface {
  const float* d_image;
  const Vec2* d_derivatives;

  BR_HD int channel_count() const { return kChannels == 0 ? channels : kChannels; }
  BR_HD Vec4 ImageGradient(Pixel pixel, ChannelGroup group) const {
    return d_image == nullptr ? Vec4{} : group.LoadAligned(d_image, pixel.index);
  }
  BR_HD Vec2 DerivativeGradient(Pixel pixel, int channel) const {
    return d_derivatives[pixel.index * channel_count() + channel];
  }
};

template <int kChannels>
struct WritePackedGradients : PackedBackward<kChannels> {
  Vec4* d_packed;
  Vec4* d_packed_slopes;

  BR_HD void operator()(Pixel pixel) const {
    Index3 rows;
    const bool has_face = this->faces.Find(this->FaceAt(pixel), rows);
    Visit(pixel, has_face, rows);
  }

  BR_HD bool is_wanted() const { return d_packed != nullptr || d_packed_slopes != nullptr; }

  BR_HD void Visit(Pixel pixel, bool has_face, Index3 rows) const {
    if (!is_wanted()) return;
    WeightGradients d;
    for (ChannelGroup group{0, this->channel_count()}; has_face && group.count() > 0;
         group.first += ChannelGroup::kSize) {
      const auto corners = this->Load(pixel.view, rows, group);
      const Vec4 d_values = this->ImageGradient(pixel, group);
      BR_UNROLL
      for (int c = 0; c < ChannelGroup::kSize; ++c) {
        if (c >= group.count()) continue;
        if (this->d_image != nullptr) d.AddValue(corners[c], d_values[c]);
        if (this->d_derivatives != nullptr)
          d.AddDerivative(corners[c], this->DerivativeGradient(pixel, group.first + c));
      }
    }
    const auto& [first, second] = d.derivatives;
    PackedPixel{{d.weights.x, d.weights.y}, {first.x, first.y, second.x, second.y}}.Store(
        pixel, d_packed, d_packed_slopes);
  }
};

// The kernel that sums these terms also writes the raster's gradients, from the same inputs.
template <int kChannels>
struct ValueTerms : WritePackedGradients<kChannels> {
  static constexpr int kColumns = kChannels == 0 ? ChannelGroup::kSize : kChannels;

  BR_HD int column_count() const { return this->channel_count(); }
  BR_HD int FirstElement(int view, int row) const {
    return view * static_cast<int>(this->values.view_stride) + row * column_count();
  }
  BR_HD static int Offset(int column) { return column; }

  BR_HD CornerTerms<kColumns> Terms(Index3 /*rows*/, Pixel pixel, int first) const {
    const ChannelGroup group{kChannels == 0 ? first : 0, column_count()};
    const Vec4 d_values = this->ImageGradient(pixel, group);
    const Vec3 weights = PackedSurface::WeightsOf(this->packed[pixel.index]);
    CornerTerms<kColumns> terms{};
    BR_UNROLL
    for (int c = 0; c < kColumns; ++c) {
      if (c >= group.count()) continue;
      terms[c] = weights * d_values[c];
      if (this->d_derivatives == nullptr) continue;
      terms[c] = terms[c] + this->DerivativesAt(pixel).Backward(
                                this->DerivativeGradient(pixel, group.first + c));
    }
    return terms;
  }
};

class InterpolatePacked : public Operator {
 public:
  explicit InterpolatePacked(InterpolatePackedSettings settings) : settings_(std::move(settings)) {}

  void Declare(Declaration& plan) override {
    packed_ = plan.Floats(settings_.packed);
    stack_ = plan.Samples("packed");
    plan.Require(settings_.slopes.empty() || !settings_.packed_slopes.empty(), "slopes",
                 "needs packed_slopes");
    packed_slopes_ = plan.OptionalFloats(settings_.packed_slopes);
    mesh_ =
        PackedMeshRefs::Declare(plan, settings_.values, settings_.faces, settings_.skip_bad_faces);
    channels_ = plan.size('C');
    plan.Bind('D', int64_t{2} * channels_);
    image_ = plan.Output(settings_.image, {mesh_.rows, packed_});
    derivatives_ = plan.Output(settings_.slopes, {mesh_.rows, packed_slopes_});
  }

  void Forward(Context& context) const override {
    const PackedSurface surface = Read(context);
    if (context.Wants(image_)) {
      WriteSamples(context.device(), "interpolate", stack_, surface.channels, context.Write(image_),
                   InterpolatedValues{surface});
    }
    if (context.Wants(derivatives_)) {
      WriteSamples(context.device(), "interpolate", stack_, 2 * surface.channels,
                   context.Write(derivatives_), InterpolatedDerivatives{surface});
    }
  }

  void Backward(Context& context) const override {
    if (channels_ == 1) return BackwardWith<1>(context);
    if (channels_ == 2) return BackwardWith<2>(context);
    if (channels_ == 3) return BackwardWith<3>(context);
    if (channels_ == 4) return BackwardWith<4>(context);
    BackwardWith<0>(context);
  }

 private:
  template <int kChannels>
  void BackwardWith(Context& context) const {
    Device& device = context.device();
    const WritePackedGradients<kChannels> operands{
        {Read(context), context.Upstream(image_), context.Upstream<Vec2>(derivatives_)},
        context.WriteGradient<Vec4>(packed_),
        context.WriteGradient<Vec4>(packed_slopes_)};
    Sum sum(device);
    const SumSlot slot = context.ReserveGradient(sum, mesh_.rows);
    if (sum.empty() && operands.is_wanted())
      ParallelForSamples(device, "interpolate_weights_backward", SampleGrid::Of(stack_), operands);
    SumTilesIntoCorners(device, "interpolate_backward", stack_, operands.faces, sum, slot,
                        ValueTerms<kChannels>{operands});
    context.AddGradient(mesh_.rows, sum, slot);
  }

  PackedSurface Read(const Context& context) const {
    return {context.Read<Vec4>(packed_), context.Read<Vec4>(packed_slopes_),
            mesh_.ReadRows<float>(context), mesh_.ReadFaces(context), channels_};
  }

  InterpolatePackedSettings settings_;
  ImageStack stack_;
  int channels_ = 0;
  PackedMeshRefs mesh_;
  Ref packed_, packed_slopes_, image_, derivatives_;
};

}  // namespace

OperatorPtr MakeOperator(const InterpolatePackedSettings& settings) {
  return std::make_unique<InterpolatePacked>(settings);
}

}  // namespace bitraster
