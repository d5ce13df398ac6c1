// The operators whose output is its input seen through other strides: Reshape, Transpose, Slice and
// Broadcast. One that leaves the elements in their order copies nothing.

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "core/arrays/reduce/axis_sums.h"
#include "core/arrays/settings.h"
#include "core/parallel/loops.h"
#include "core/pipeline/context.h"

namespace bitraster {
namespace {

struct View {
  Shape shape, strides;
  int64_t start = 0;

  void AddAxis(int64_t size, int64_t stride) {
    shape.push_back(size);
    strides.push_back(stride);
  }
};

View ViewOf(Declaration& plan, const ReshapeSettings& settings, const Shape& from) {
  plan.Require(settings.kept_axes <= std::ssize(from), "kept_axes",
               absl::StrCat("is more than shape ", FormatShape(from), " has"));
  if (!plan.ok()) return {};
  const Shape rest(from.begin() + settings.kept_axes, from.end());
  Shape sizes = settings.shape;
  const auto unknown = std::ranges::find(sizes, -1);
  if (unknown != sizes.end()) *unknown = 1;
  const bool is_valid =
      CheckShape(sizes).ok() && (unknown == sizes.end() || ElementCount(sizes) > 0);
  if (is_valid && unknown != sizes.end()) *unknown = ElementCount(rest) / ElementCount(sizes);
  plan.Require(
      is_valid && ElementCount(sizes) == ElementCount(rest), "shape",
      absl::StrCat("cannot reshape ", FormatShape(rest), " to ", FormatShape(settings.shape)));
  if (!plan.ok()) return {};
  sizes.insert(sizes.begin(), from.begin(), from.begin() + settings.kept_axes);
  return {sizes, StridesOf(sizes)};
}

View ViewOf(Declaration& plan, const TransposeSettings& settings, const Shape& from) {
  const Shape strides = StridesOf(from);
  AxisSet is_listed(from.size());
  View view;
  for (const int64_t given : settings.axes) {
    const int axis = DeclareAxis(plan, "axes", given, from);
    if (!plan.ok()) return {};
    is_listed[axis] = true;
    view.AddAxis(from[axis], strides[axis]);
  }
  plan.Require(settings.axes.size() == from.size() && Select(from, is_listed, false).empty(),
               "axes", absl::StrCat("must list each axis of shape ", FormatShape(from), " once"));
  return view;
}

// As Python's slice.indices does.
void AddRange(const SliceAxis& range, int64_t size, int64_t stride, View& view) {
  const int64_t low = range.step > 0 ? 0 : -1, high = low + size;
  const auto place = [&](const std::optional<int64_t>& given, int64_t otherwise) {
    return given ? std::clamp(*given < 0 ? *given + size : *given, low, high) : otherwise;
  };
  const int64_t start = place(range.start, range.step > 0 ? low : high);
  const int64_t stop = place(range.stop, range.step > 0 ? high : low);
  const int64_t span = Max<int64_t>(range.step > 0 ? stop - start : start - stop, 0);
  view.AddAxis(DivideRoundingUp(span, std::abs(range.step)), range.step * stride);
  if (span > 0) view.start += start * stride;
}

View ViewOf(Declaration& plan, const SliceSettings& settings, const Shape& from) {
  const Shape strides = StridesOf(from);
  View view;
  size_t axis = 0;
  for (const SliceAxis& part : settings.axes) {
    const bool has_range = part.start || part.stop || part.step != 1;
    plan.Require(int{has_range} + int{part.index.has_value()} + int{part.is_new} <= 1, "axes",
                 "each is a range, an index or a new axis, and not two of those");
    plan.Require(part.step != 0, "axes", "a step is 0");
    plan.Require(part.is_new || axis < from.size(), "axes",
                 absl::StrCat("are too many for shape ", FormatShape(from)));
    if (!plan.ok()) return {};
    if (part.is_new) {
      view.AddAxis(1, 0);
      continue;
    }
    if (const int64_t index = part.index.value_or(0); part.index) {
      plan.Require(index >= -from[axis] && index < from[axis], "axes",
                   absl::StrCat("index ", index, " is outside axis ", axis, " of shape ",
                                FormatShape(from)));
      if (plan.ok()) view.start += (index < 0 ? index + from[axis] : index) * strides[axis];
    } else {
      AddRange(part, from[axis], strides[axis], view);
    }
    ++axis;
  }
  for (; axis < from.size(); ++axis) view.AddAxis(from[axis], strides[axis]);
  return view;
}

View ViewOf(Declaration& plan, const BroadcastSettings& settings, const Shape& from) {
  Shape shape = settings.shape;
  for (size_t k = 1; k <= Min(shape.size(), from.size()); ++k) {
    if (shape[shape.size() - k] == -1) shape[shape.size() - k] = from[from.size() - k];
  }
  plan.Require(BroadcastShapes(shape, from) == shape, "shape",
               absl::StrCat("cannot broadcast ", FormatShape(from), " to ", FormatShape(shape)));
  return plan.ok() ? View{shape, BroadcastStrides(from, shape.size())} : View{};
}

// Each of these arranges for a piece to be given its own rows, if the view keeps them apart, and
// returns the settings for those rows.
ReshapeSettings ForPiece(Declaration& plan, ReshapeSettings settings, const Shape& from) {
  Shape& sizes = settings.shape;
  if (settings.kept_axes == 0 && plan.cut().Divides(from) && !sizes.empty()) {
    const Shape rest(sizes.begin() + 1, sizes.end());
    const bool is_implied = sizes[0] == -1 && CheckShape(rest).ok() &&
                            ElementCount(rest) * from[0] == ElementCount(from);
    if (sizes[0] == from[0] || is_implied) {
      sizes = rest;
      settings.kept_axes = 1;
    }
  }
  if (settings.kept_axes > 0) plan.SplitsRows(settings.values);
  return settings;
}

TransposeSettings ForPiece(Declaration& plan, TransposeSettings settings, const Shape& from) {
  if (!settings.axes.empty() && (settings.axes[0] == 0 || settings.axes[0] == -std::ssize(from)))
    plan.SplitsRows(settings.values);
  return settings;
}

SliceSettings ForPiece(Declaration& plan, SliceSettings settings, const Shape& /*from*/) {
  const SliceAxis first = settings.axes.empty() ? SliceAxis{} : settings.axes[0];
  if (first.start.value_or(0) == 0 && !first.stop && first.step == 1 && !first.index &&
      !first.is_new)
    plan.SplitsRows(settings.values);
  return settings;
}

BroadcastSettings ForPiece(Declaration& plan, BroadcastSettings settings, const Shape& from) {
  if (settings.shape.size() == from.size()) plan.SplitsRows(settings.values);
  settings.shape = plan.MakesRows(settings.shape);
  return settings;
}

struct ReadView {
  const float* viewed;
  float* packed;
  IndexMap map;

  BR_HD void operator()(int64_t i) const { packed[i] = viewed[map(static_cast<int>(i))]; }
};

struct WriteView {
  const float* packed;
  float* viewed;
  IndexMap map;

  BR_HD void operator()(int64_t i) const { viewed[map(static_cast<int>(i))] = packed[i]; }
};

class ViewOperator : public Operator {
 public:
  using Viewer = std::function<View(Declaration&, Ref& values)>;

  template <typename Settings>
  explicit ViewOperator(const Settings& settings)
      : output_name_(settings.output),
        viewer_([settings](Declaration& plan, Ref& values) {
          const Settings own = ForPiece(plan, settings, plan.WholeShape(settings.values));
          values = plan.Floats(settings.values);
          return ViewOf(plan, own, plan.shape(values));
        }),
        is_broadcast_(std::is_same_v<Settings, BroadcastSettings>) {}

  void Declare(Declaration& plan) override {
    const View view = viewer_(plan, values_);
    output_ = plan.Output(output_name_, view.shape, {values_});
    if (!output_.exists()) return;
    map_ = IndexMap(view.shape, view.strides);
    const int64_t count = ElementCount(view.shape);
    start_ = count > 0 ? view.start : 0;
    has_every_element_ = count == ElementCount(plan.shape(values_));
    keeps_order_ = has_every_element_ && (count <= 1 || map_.is_identity());
    if (is_broadcast_) plan.SumsGradientOf(values_);
  }

  void Forward(Context& context) const override {
    const Shape& shape = context.shape(output_);
    if (keeps_order_) return context.Set(output_, context.tensor(values_).Reshaped(shape));
    ParallelFor(context.device(), "view", ElementCount(shape),
                ReadView{context.Read(values_) + start_, context.Write(output_), map_});
  }

  void Backward(Context& context) const override {
    Device& device = context.device();
    const Tensor& upstream = context.UpstreamTensor(output_);
    const Shape& shape = context.shape(values_);
    if (keeps_order_ || is_broadcast_)
      return context.AddGradient(values_,
                                 SumToShape(device, upstream, shape, context.merges(values_)));
    float* gradient = context.WriteGradient(values_);
    if (!device.ok()) return;
    if (!has_every_element_) device.Fill(gradient, 0, TensorType{.shape = shape}.size());
    ParallelFor(device, "view_backward", upstream.count(),
                WriteView{upstream.data<float>(), gradient + start_, map_});
  }

 private:
  TensorName<Role::kFloatOutput> output_name_;
  Viewer viewer_;
  bool is_broadcast_;
  Ref values_, output_;
  IndexMap map_;
  int64_t start_ = 0;
  bool has_every_element_ = false;
  bool keeps_order_ = false;
};

}  // namespace

OperatorPtr MakeOperator(const ReshapeSettings& settings) {
  return std::make_unique<ViewOperator>(settings);
}
OperatorPtr MakeOperator(const TransposeSettings& settings) {
  return std::make_unique<ViewOperator>(settings);
}
OperatorPtr MakeOperator(const SliceSettings& settings) {
  return std::make_unique<ViewOperator>(settings);
}
OperatorPtr MakeOperator(const BroadcastSettings& settings) {
  return std::make_unique<ViewOperator>(settings);
}

}  // namespace bitraster
