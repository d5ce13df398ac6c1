// Losses on arrays, element by element.

#include "absl/strings/str_cat.h"
#include "core/losses/ratio_loss.h"
#include "core/losses/settings.h"
#include "core/numerics/vector.h"

namespace bitraster {
namespace {

BR_HD float Sign(float x) { return x > 0 ? 1.0f : (x < 0 ? -1.0f : 0.0f); }

// A Measure gives one element's Ratio from its value and its target, and the gradients of both.
struct Difference {
  Penalty penalty;
  float delta;
  bool is_depth;

  BR_HD bool Counts(float value, float target) const {
    return !is_depth || (value > 0 && target > 0);
  }

  BR_HD Ratio Term(float value, float target, float weight) const {
    if (!Counts(value, target)) return {};
    const float size = Abs(value - target);
    float cost = penalty == Penalty::kL2 ? size * size : size;
    if (penalty == Penalty::kHuber) {
      cost = size < delta ? 0.5f * size * size : delta * (size - 0.5f * delta);
    }
    return {weight == 0 ? 0 : weight * cost, is_depth ? weight : 1};
  }

  BR_HD Vec2 Backward(float value, float target, Ratio d) const {
    if (!Counts(value, target)) return {};
    const float difference = value - target;
    float derivative = penalty == Penalty::kL2 ? 2 * difference : Sign(difference);
    if (penalty == Penalty::kHuber) derivative = Clamp(difference, -delta, delta);
    return {derivative * d.numerator, -derivative * d.numerator};
  }
};

// 1 - intersection / union is what the union has beyond the intersection, over the union.
struct Iou {
  BR_HD static Ratio Term(float value, float target, float weight) {
    const float either = Fma(value, 1 - target, target);
    return {weight * Fma(-value, target, either), weight * either};
  }

  BR_HD static Vec2 Backward(float value, float target, Ratio d) {
    const auto derivative = [&](float other) {
      return Fma(1 - 2 * other, d.numerator, (1 - other) * d.denominator);
    };
    return {derivative(target), derivative(value)};
  }
};

template <typename Measure>
struct Compare {
  static constexpr int kRunLength = 32;

  Measure measure;
  PerView<float> values, target, mask;
  int elements_per_weight;
  float* d_values = nullptr;
  float* d_target = nullptr;

  struct Element {
    int i;
    float value, target, weight;
  };

  bool IsMean() const
    requires std::is_same_v<Measure, Difference>
  {
    return !measure.is_depth;
  }

  BR_HD Element Load(int item, int i) const {
    return {i, LoadConstant(values[item] + i), LoadConstant(target[item] + i),
            mask.exists() ? LoadConstant(mask[item] + i / elements_per_weight) : 1};
  }
  BR_HD Ratio Term(int /*item*/, Element e) const {
    return measure.Term(e.value, e.target, e.weight);
  }
  BR_HD void Backward(int item, Element e, Ratio d_term) const {
    const Vec2 d = measure.Backward(e.value, e.target, d_term) * e.weight;
    if (d_values != nullptr) d_values[item * values.view_stride + e.i] = d.x;
    if (d_target != nullptr) d_target[item * values.view_stride + e.i] = d.y;
  }
};

template <typename Measure>
class ComparisonLoss : public RatioLoss<Compare<Measure>> {
 public:
  ComparisonLoss(Measure measure, Comparison names, LossOutputs outputs)
      : measure_(measure), names_(std::move(names)), outputs_(std::move(outputs)) {}

  void Declare(Declaration& plan) override {
    if (plan.SplitsRows(names_.values)) {
      plan.SplitsRows(names_.target);
      plan.SplitsRows(names_.mask);
    }
    values_ = plan.Floats(names_.values);
    target_ = plan.Floats(names_.target);
    mask_ = plan.OptionalFloats(names_.mask);
    if (!plan.ok()) return;
    const Shape shape = plan.shape(values_);
    const Shape item(shape.begin() + 1, shape.end());
    values_.view_stride = ElementCount(item);

    // Whether `ref` holds a `slice` for each item, or one for all.
    const auto fits = [&](Ref& ref, const Shape& slice) {
      const Shape own = plan.shape(ref);
      ref.view_stride = own[0] == 1 ? 0 : ElementCount(slice);
      return (own[0] == 1 || own[0] == shape[0]) && Shape(own.begin() + 1, own.end()) == slice;
    };
    const auto mismatch = [&](Ref ref) {
      return absl::StrCat("has shape ", FormatShape(plan.shape(ref)), ", but the values have ",
                          FormatShape(shape));
    };
    plan.Require(fits(target_, item), "target", mismatch(target_));
    if (mask_.exists() && !fits(mask_, item)) {
      plan.Require(!item.empty() && fits(mask_, {item.begin(), item.end() - 1}), "mask",
                   mismatch(mask_));
      elements_per_weight_ = static_cast<int>(shape.back());
    }
    const bool target_is_shared = plan.WholeShape(names_.target) != plan.WholeShape(names_.values);
    this->DeclareOutputs(plan, outputs_, shape[0], ElementCount(item),
                         {values_, target_is_shared ? Ref{} : target_});
  }

 protected:
  Compare<Measure> Read(const Context& context) const override {
    return {measure_, context.ReadPerView(values_), context.ReadPerView(target_),
            context.ReadPerView(mask_), elements_per_weight_};
  }
  void AttachGradients(Context& context, Compare<Measure>& formula) const override {
    formula.d_values = context.WriteGradient(values_);
    formula.d_target = context.WriteGradient(target_);
  }

 private:
  Measure measure_;
  Comparison names_;
  LossOutputs outputs_;
  Ref values_, target_, mask_;
  int elements_per_weight_ = 1;
};

struct Variation {
  static constexpr int kRunLength = 8;

  PerView<float> image;
  int height, width, channels;
  float* d_image = nullptr;

  BR_HD static int Load(int /*item*/, int i) { return i; }

  // Calls body(difference) for the neighbours that lie `step` to the right and below.
  template <typename Body>
  BR_HD void ForEachNeighbour(int item, int i, int step, const Body& body) const {
    const int column = i / channels % width + step;
    const int row = i / channels / width + step;
    const float* own = image[item] + i;
    if (column >= 0 && column < width) body(*own - own[step * channels]);
    if (row >= 0 && row < height) body(*own - own[step * width * channels]);
  }

  BR_HD Ratio Term(int item, int i) const {
    float total = 0;
    ForEachNeighbour(item, i, 1, [&](float difference) { total += Abs(difference); });
    return {total, 1};
  }
  BR_HD void Backward(int item, int i, Ratio d_term) const {
    float signs = 0;
    for (int step = -1; step <= 1; step += 2) {
      ForEachNeighbour(item, i, step, [&](float difference) { signs += Sign(difference); });
    }
    d_image[item * image.view_stride + i] = signs * d_term.numerator;
  }
};

class TotalVariationLoss : public RatioLoss<Variation> {
 public:
  explicit TotalVariationLoss(TotalVariationLossSettings settings)
      : settings_(std::move(settings)) {}

  void Declare(Declaration& plan) override {
    if (plan.WholeShape(settings_.image).size() == 4) plan.SplitsRows(settings_.image);
    image_ = plan.Floats(settings_.image);
    if (!plan.ok()) return;
    const Shape shape = plan.shape(image_);
    sizes_ = {.height = plan.size('H'), .width = plan.size('W'), .channels = plan.size('C')};
    image_.view_stride = int64_t{sizes_.height} * sizes_.width * sizes_.channels;
    DeclareOutputs(plan, LossOutputs::Of(settings_), ElementCount({shape.begin(), shape.end() - 3}),
                   image_.view_stride, {image_});
  }

 protected:
  Variation Read(const Context& context) const override {
    return {context.ReadPerView(image_), sizes_.height, sizes_.width, sizes_.channels};
  }
  void AttachGradients(Context& context, Variation& formula) const override {
    formula.d_image = context.WriteGradient(image_);
  }

 private:
  TotalVariationLossSettings settings_;
  Variation sizes_{};
  Ref image_;
};

template <typename Settings>
OperatorPtr MakeDifferenceLoss(const Settings& settings, bool is_depth) {
  return MakeComposition([=](Declaration& plan) {
    plan.Require(settings.delta > 0 && IsFinite(settings.delta), "delta",
                 "must be positive and finite");
    plan.Add(std::make_unique<ComparisonLoss<Difference>>(
        Difference{settings.penalty, settings.delta, is_depth}, settings.comparison,
        LossOutputs::Of(settings)));
  });
}

}  // namespace

OperatorPtr MakeOperator(const DifferenceLossSettings& settings) {
  return MakeDifferenceLoss(settings, /*is_depth=*/false);
}

OperatorPtr MakeOperator(const DepthLossSettings& settings) {
  return MakeDifferenceLoss(settings, /*is_depth=*/true);
}

OperatorPtr MakeOperator(const IouLossSettings& settings) {
  return std::make_unique<ComparisonLoss<Iou>>(Iou{}, settings.comparison,
                                               LossOutputs::Of(settings));
}

OperatorPtr MakeOperator(const TotalVariationLossSettings& settings) {
  return std::make_unique<TotalVariationLoss>(settings);
}

}  // namespace bitraster
