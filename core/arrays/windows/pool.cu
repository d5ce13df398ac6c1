// The mean or the maximum of each window. Every sum is in reading order of the taps.

#include "core/arrays/windows/window.h"
#include "core/numerics/transcendental.h"
#include "core/parallel/loops.h"
#include "core/pipeline/context.h"

namespace bitraster {
namespace {

constexpr int64_t kMaxPoolTaps = 1 << 16;

struct Pooling {
  Windows windows;
  int channels;
  InterruptCheck interrupt;

  BR_HD int tap_count() const { return windows.rows.taps * windows.columns.taps; }
  BR_HD bool Stops() const { return tap_count() > kFewWindowTerms && interrupt.Requested(); }
};

struct PoolImage {
  Pooling p;
  const float* image;
  float* output;
  int32_t* winners;  // The tap of each maximum. Null for means.

  BR_HD void operator()(int64_t i) const {
    if (p.Stops()) return;
    const auto place =
        ImageElement::At(i, p.windows.rows.places, p.windows.columns.places, p.channels);
    float result = 0;
    int winner = -1;
    p.windows.ForEachPixel(place, [&](int tap, int pixel) {
      const float value = image[pixel * p.channels + place.channel];
      if (winners == nullptr) {
        result += value;
      } else if (winner < 0 || value > result || IsNan(value)) {
        result = value;
        winner = tap;
      }
    });
    output[i] = winners == nullptr ? result / ToFloat(p.tap_count()) : result;
    if (winners != nullptr) winners[i] = winner;
  }
};

struct PoolGradient {
  Pooling p;
  const float* upstream;
  const int32_t* winners;
  float* gradient;

  BR_HD void operator()(int64_t i) const {
    if (p.Stops()) return;
    const auto pixel = ImageElement::At(i, p.windows.rows.size, p.windows.columns.size, p.channels);
    float total = 0;
    p.windows.ForEachPlace(pixel, [&](int tap, int place) {
      const int element = place * p.channels + pixel.channel;
      if (winners == nullptr || winners[element] == tap) total += upstream[element];
    });
    gradient[i] = winners == nullptr ? total / ToFloat(p.tap_count()) : total;
  }
};

class Pool : public Operator {
 public:
  explicit Pool(PoolSettings settings) : settings_(std::move(settings)) {}

  void Declare(Declaration& plan) override {
    plan.SplitsRows(settings_.image, 4);
    image_ = plan.Floats(settings_.image);
    if (!plan.ok()) return;
    const Shape image = plan.shape(image_);
    const SlidingWindow& window = settings_.window;
    const int64_t rows = settings_.rows, columns = settings_.columns;
    plan.Require(rows <= kMaxPoolTaps && rows * columns <= kMaxPoolTaps, "rows",
                 "the window exceeds the limit of 2^16 pixels",
                 absl::StatusCode::kResourceExhausted);
    // These put a pixel under every place.
    plan.Require(2 * window.row_padding <= rows && 2 * window.column_padding <= columns, "window",
                 "the padding must be at most half of its size");
    plan.Require(image.end()[-3] > 0 && image.end()[-2] > 0, "image", "has no pixels");
    sizes_ = {Windows::Declare(plan, image, window, {rows, columns}),
              static_cast<int>(image.back())};
    output_ =
        plan.Output(settings_.output, sizes_.windows.OutputShape(image, image.back()), {image_});
    if (is_max()) plan.Scratch(TensorType{.shape = plan.shape(output_)}.size());
  }

  void Forward(Context& context) const override {
    Device& device = context.device();
    const int64_t count = ElementCount(context.shape(output_));
    const Buffer<int32_t> winners = is_max() ? device.Allocate<int32_t>(count) : nullptr;
    ParallelFor(
        device, "pool", count,
        PoolImage{Read(device), context.Read(image_), context.Write(output_), winners.get()},
        sizes_.tap_count());
    context.Save(winners);
  }

  void Backward(Context& context) const override {
    Device& device = context.device();
    ParallelFor(device, "pool_backward", context.tensor(image_).count(),
                PoolGradient{Read(device), context.Upstream(output_),
                             context.Saved<Buffer<int32_t>>().get(), context.WriteGradient(image_)},
                sizes_.tap_count());
  }

 private:
  bool is_max() const { return settings_.pooling == PoolPooling::kMax; }
  Pooling Read(Device& device) const {
    return {sizes_.windows, sizes_.channels, device.interrupt_check()};
  }

  PoolSettings settings_;
  Pooling sizes_{};
  Ref image_, output_;
};

}  // namespace

OperatorPtr MakeOperator(const PoolSettings& settings) { return std::make_unique<Pool>(settings); }

}  // namespace bitraster
