// Gives a material's map the channels that its role needs, as linear values.

#include "core/numerics/elementary.h"
#include "core/parallel/loops.h"
#include "core/pbr/materials/steps.h"

namespace bitraster {
namespace {

// IEC 61966-2-1.
struct DecodedSrgb {
  float value;
  float derivative;

  BR_HD static DecodedSrgb Of(float display) {
    if (display <= 0.04045f) return {display / 12.92f, 1 / 12.92f};
    const float value = Pow((display + 0.055f) / 1.055f, 2.4f);
    return {value, 2.4f * value / (display + 0.055f)};
  }
};

struct Conversion {
  static constexpr int kAlpha = 3;

  const float* texels;
  int from, to;  // Channels.
  bool srgb;

  // The channel that a converted one comes from. It is -1 for an alpha that the map lacks.
  BR_HD int SourceOf(int channel) const {
    if (channel == kAlpha) return from % 2 == 0 ? from - 1 : -1;
    return from < 3 ? 0 : channel;
  }
  BR_HD DecodedSrgb At(int64_t texel, int channel) const {
    const int source = SourceOf(channel);
    const float value = source < 0 ? 1 : texels[texel * from + source];
    return srgb && channel != kAlpha ? DecodedSrgb::Of(value) : DecodedSrgb{value, 1};
  }
};

class ConvertTexels : public Operator {
 public:
  ConvertTexels(std::string texels, int channels, bool srgb, std::string output)
      : texels_name_(std::move(texels)),
        output_name_(std::move(output)),
        sizes_{.to = channels, .srgb = srgb} {}

  void Declare(Declaration& plan) override {
    plan.SplitsRows(texels_name_, 4);
    texels_ = plan.Floats("texels", texels_name_, "*,C");
    if (!plan.ok()) return;
    sizes_.from = plan.size('C');
    Shape shape = plan.shape(texels_);
    shape.back() = sizes_.to;
    output_ = plan.Output("texels", output_name_, shape, {texels_});
  }

  void Forward(Context& context) const override {
    const Conversion in = Read(context);
    float* output = context.Write(output_);
    ParallelFor(context.device(), "convert_texels", context.tensor(texels_).count() / in.from,
                [=] BR_LAMBDA(int64_t texel) {
                  for (int c = 0; c < in.to; ++c) output[texel * in.to + c] = in.At(texel, c).value;
                });
  }

  void Backward(Context& context) const override {
    const Conversion in = Read(context);
    const float* upstream = context.Upstream(output_);
    float* gradient = context.WriteGradient(texels_);
    ParallelFor(context.device(), "convert_texels_backward", context.tensor(texels_).count(),
                [=] BR_LAMBDA(int64_t i) {
                  const int64_t texel = i / in.from;
                  float total = 0;
                  for (int c = 0; c < in.to; ++c) {
                    if (in.SourceOf(c) == i % in.from)
                      total = Fma(upstream[texel * in.to + c], in.At(texel, c).derivative, total);
                  }
                  gradient[i] = total;
                });
  }

 private:
  Conversion Read(const Context& context) const {
    return {context.Read(texels_), sizes_.from, sizes_.to, sizes_.srgb};
  }

  std::string texels_name_, output_name_;
  Conversion sizes_;
  Ref texels_, output_;
};

}  // namespace

OperatorPtr MakeConvertTexels(std::string texels, int channels, bool srgb, std::string output) {
  return std::make_unique<ConvertTexels>(std::move(texels), channels, srgb, std::move(output));
}

}  // namespace bitraster
