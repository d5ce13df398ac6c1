// 2-D convolution. An element of the output, or of the image's gradient, is one chain of fused
// multiply-adds over the taps and then the channels. The weights' gradient has such a chain for
// each run of places in one row, and sums those in any order.

#include "absl/strings/str_cat.h"
#include "core/arrays/reduce/axis_sums.h"
#include "core/arrays/windows/window.h"
#include "core/parallel/loops.h"
#include "core/pipeline/context.h"

namespace bitraster {
namespace {

constexpr int64_t kMaxWeightCount = 1 << 20;
constexpr int kPlacesPerRun = 512;  // It decides bits.

struct Convolution {
  Windows windows;
  int channels, outputs;              // C and O.
  int group_channels, group_outputs;  // The same within one group.
  InterruptCheck interrupt;

  BR_HD int tap_count() const { return windows.rows.taps * windows.columns.taps; }
  BR_HD int runs_per_row() const { return (windows.columns.places - 1) / kPlacesPerRun + 1; }
  BR_HD bool Stops(int terms) const { return terms > kFewWindowTerms && interrupt.Requested(); }
};

struct ConvolveImage {
  Convolution c;
  const float* image;
  const float* weights;
  float* output;

  BR_HD void operator()(int64_t i) const {
    if (c.Stops(c.tap_count() * c.group_channels)) return;
    const auto place =
        ImageElement::At(i, c.windows.rows.places, c.windows.columns.places, c.outputs);
    const int first_channel = place.channel / c.group_outputs * c.group_channels;
    float total = 0;
    c.windows.ForEachPixel(place, [&](int tap, int pixel) {
      for (int k = 0; k < c.group_channels; ++k) {
        total = Fma(image[pixel * c.channels + first_channel + k],
                    weights[(tap * c.group_channels + k) * c.outputs + place.channel], total);
      }
    });
    output[i] = total;
  }
};

struct ConvolveImageGradient {
  Convolution c;
  const float* upstream;
  const float* weights;
  float* gradient;

  BR_HD void operator()(int64_t i) const {
    if (c.Stops(c.tap_count() * c.group_outputs)) return;
    const auto pixel = ImageElement::At(i, c.windows.rows.size, c.windows.columns.size, c.channels);
    const int first_output = pixel.channel / c.group_channels * c.group_outputs;
    const int own = pixel.channel % c.group_channels;
    float total = 0;
    c.windows.ForEachPlace(pixel, [&](int tap, int place) {
      for (int o = first_output; o < first_output + c.group_outputs; ++o) {
        total = Fma(upstream[place * c.outputs + o],
                    weights[(tap * c.group_channels + own) * c.outputs + o], total);
      }
    });
    gradient[i] = total;
  }
};

// One weight's share from one run.
struct ConvolveWeightGradient {
  Convolution c;
  const float* image;
  const float* upstream;
  int first_run;
  float* partials;

  BR_HD void operator()(int64_t i) const {
    const WindowAxis& rows = c.windows.rows;
    const WindowAxis& columns = c.windows.columns;
    if (c.Stops(columns.places)) return;
    // The partial sums are [runs * taps of the rows, taps of the columns, C / groups, O].
    const auto weight = ImageElement::At(i, columns.taps, c.group_channels, c.outputs);
    const int run = first_run + weight.item / rows.taps;
    const int line = run / c.runs_per_row();
    const int row = rows.PixelAt(line % rows.places, weight.item % rows.taps);
    const int channel = weight.channel / c.group_outputs * c.group_channels + weight.column;
    const int first = run % c.runs_per_row() * kPlacesPerRun;
    const int end = row < 0 ? 0 : first + Min(columns.places - first, kPlacesPerRun);
    float total = 0;
    for (int place = first; place < end; ++place) {
      const int column = columns.PixelAt(place, weight.row);
      if (column < 0) continue;
      total =
          Fma(image[c.windows.PixelIndex(line / rows.places, row, column) * c.channels + channel],
              upstream[(line * columns.places + place) * c.outputs + weight.channel], total);
    }
    partials[i] = total;
  }
};

class Convolve : public Operator {
 public:
  explicit Convolve(ConvolveSettings settings) : settings_(std::move(settings)) {}

  void Declare(Declaration& plan) override {
    if (settings_.image != settings_.weights) plan.SplitsRows(settings_.image, 4);
    image_ = plan.Floats(settings_.image);
    weights_ = plan.Floats(settings_.weights);
    if (!plan.ok()) return;
    const Shape image = plan.shape(image_), weights = plan.shape(weights_);
    const int64_t groups = settings_.groups, outputs = weights[3];
    plan.Require(
        groups > 0 && weights[2] * groups == image.back() && outputs % groups == 0, "weights",
        absl::StrCat("shape ", FormatShape(weights), " does not fit ", image.back(),
                     " channels in ", groups, " groups: expected [rows, columns, C / groups, O]"));
    plan.Require(ElementCount(weights) > 0, "weights", "is empty");
    plan.Require(ElementCount(weights) <= kMaxWeightCount, "weights",
                 "exceed the limit of 2^20 elements", absl::StatusCode::kResourceExhausted);
    const Windows windows = Windows::Declare(
        plan, image, settings_.window,
        {weights[0], weights[1], settings_.row_dilation, settings_.column_dilation});
    const Shape shape = windows.OutputShape(image, outputs);
    output_ = plan.Output(settings_.output, shape, {image_, weights_});
    if (!output_.exists()) return;
    sizes_ = {windows, static_cast<int>(image.back()), static_cast<int>(outputs),
              static_cast<int>(weights[2]), static_cast<int>(outputs / groups)};
    partials_ = {1, ElementCount({shape.begin(), shape.end() - 2}) * sizes_.runs_per_row(),
                 ElementCount(weights)};
    plan.Scratch(partials_.scratch_size());
  }

  void Forward(Context& context) const override {
    const Convolution c = Read(context);
    ParallelFor(
        context.device(), "convolve", ElementCount(context.shape(output_)),
        ConvolveImage{c, context.Read(image_), context.Read(weights_), context.Write(output_)},
        int64_t{c.tap_count()} * c.group_channels);
  }

  void Backward(Context& context) const override {
    Device& device = context.device();
    const Convolution c = Read(context);
    const float* upstream = context.Upstream(output_);
    if (context.WantsGradient(image_)) {
      ParallelFor(
          device, "convolve_backward", context.tensor(image_).count(),
          ConvolveImageGradient{c, upstream, context.Read(weights_), context.WriteGradient(image_)},
          int64_t{c.tap_count()} * c.group_outputs);
    }
    if (!context.WantsGradient(weights_)) return;
    const auto make = [&](int first, int count, float* partials) {
      ParallelFor(device, "convolve_backward", count * partials_.size,
                  ConvolveWeightGradient{c, context.Read(image_), upstream, first, partials},
                  Min(c.windows.columns.places, kPlacesPerRun));
    };
    context.AddGradient(
        weights_, partials_.Total(device, context.shape(weights_), make, context.merges(weights_)));
  }

 private:
  Convolution Read(const Context& context) const {
    Convolution convolution = sizes_;
    convolution.interrupt = context.device().interrupt_check();
    return convolution;
  }

  ConvolveSettings settings_;
  Convolution sizes_{};
  PartialSums partials_{};
  Ref image_, weights_, output_;
};

}  // namespace

OperatorPtr MakeOperator(const ConvolveSettings& settings) {
  return std::make_unique<Convolve>(settings);
}

}  // namespace bitraster
