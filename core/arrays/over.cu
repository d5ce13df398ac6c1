#include <algorithm>

#include "absl/strings/str_cat.h"
#include "core/arrays/over.h"
#include "core/arrays/settings.h"
#include "core/parallel/loops.h"
#include "core/pipeline/context.h"
#include "core/pipeline/declaration.h"

namespace bitraster {
namespace {

struct Layers {
  const float* alpha;
  const float* background;
  int channels;
  int background_count;

  BR_HD int BackgroundIndex(int64_t i) const { return static_cast<int>(i) % background_count; }
  BR_HD float Transparency(int64_t i) const { return 1 - alpha[static_cast<int>(i) / channels]; }
};

struct Blend {
  Layers layers;
  const float* image;
  float* output;

  BR_HD void operator()(int64_t i) const {
    output[i] = Fma(layers.Transparency(i), layers.background[layers.BackgroundIndex(i)], image[i]);
  }
};

struct AlphaGradient {
  Layers layers;
  const float* upstream;
  float* d_alpha;

  BR_HD void operator()(int64_t pixel) const {
    float total = 0;
    for (int64_t i = pixel * layers.channels; i < (pixel + 1) * layers.channels; ++i)
      total = Fma(-upstream[i], layers.background[layers.BackgroundIndex(i)], total);
    d_alpha[pixel] = total;
  }
};

struct BackgroundGradient {
  Layers layers;
  const float* upstream;
  SumSink sink;
  SumSlot slot;

  BR_HD void operator()(int64_t i) const {
    sink.AddShared(slot, layers.BackgroundIndex(i), upstream[i] * layers.Transparency(i));
  }
};

class Over : public Operator {
 public:
  explicit Over(OverSettings settings) : settings_(std::move(settings)) {}

  void Declare(Declaration& plan) override {
    if (plan.SplitsRows(settings_.image, 2)) {
      plan.SplitsRows(settings_.alpha);
      plan.SplitsRows(settings_.background, plan.WholeShape(settings_.image).size());
    }
    image_ = plan.Floats(settings_.image);
    alpha_ = plan.Floats(settings_.alpha);
    background_ = plan.Floats(settings_.background);
    if (!plan.ok()) return;
    const Shape shape = plan.shape(image_);
    Shape back = plan.shape(background_);
    if (back.size() == shape.size() && back.size() > 1 && back[0] == 1) back.erase(back.begin());
    plan.Require(
        back.size() <= shape.size() && std::equal(back.rbegin(), back.rend(), shape.rbegin()),
        "background", absl::StrCat("must have the last axes of the image, ", FormatShape(shape)));
    output_ = plan.Output(settings_.output, {image_, alpha_, background_});
    plan.Scratch(Sum::kSizePerElement * ElementCount(back));
  }

  void Forward(Context& context) const override {
    ParallelFor(context.device(), "over", context.tensor(image_).count(),
                Blend{Read(context), context.Read(image_), context.Write(output_)});
  }

  void Backward(Context& context) const override {
    Device& device = context.device();
    const float* upstream = context.Upstream(output_);
    if (context.WantsGradient(image_)) context.AddGradient(image_, context.UpstreamTensor(output_));
    if (context.WantsGradient(alpha_)) {
      ParallelFor(device, "over_backward", context.tensor(alpha_).count(),
                  AlphaGradient{Read(context), upstream, context.WriteGradient(alpha_)});
    }
    Sum sum(device);
    const SumSlot slot = context.ReserveGradient(sum, background_);
    sum.Run([&](const SumSink& sink) {
      ParallelFor(device, "over_backward", context.tensor(image_).count(),
                  BackgroundGradient{Read(context), upstream, sink, slot});
    });
    context.AddGradient(background_, sum, slot);
  }

 private:
  Layers Read(const Context& context) const {
    return {context.Read(alpha_), context.Read(background_),
            static_cast<int>(context.shape(image_).back()),
            static_cast<int>(context.tensor(background_).count())};
  }

  OverSettings settings_;
  Ref image_, alpha_, background_, output_;
};

}  // namespace

OperatorPtr MakeOperator(const OverSettings& settings) { return std::make_unique<Over>(settings); }

void AddWithBackground(
    Declaration& plan, const std::string& background, const std::string& color,
    const std::string& alpha,
    const std::function<void(const std::string&, const std::string&)>& add_renderer) {
  if (background.empty() || color.empty()) return add_renderer(color, alpha);
  OverSettings over{plan.Temporary("premultiplied"),
                    alpha.empty() ? plan.Temporary("alpha") : alpha, background, color};
  add_renderer(over.image, over.alpha);
  plan.Add(MakeOperator(over));
}

}  // namespace bitraster
