// Blends packed samples. A warp takes a ray, 32 samples at a time; that width decides bits.

#include "absl/strings/str_cat.h"
#include "core/arrays/over.h"
#include "core/numerics/elementary.h"
#include "core/numerics/vector.h"
#include "core/parallel/warps.h"
#include "core/pipeline/context.h"
#include "core/pipeline/declaration.h"
#include "core/volume/settings.h"
#include "core/volume/spare_rows.h"

namespace bitraster {
namespace {

struct Span {
  int first;
  int count;
};

struct Samples {
  int ray_count, row_count, channels;
  float min_transmittance;
  const int32_t* counts;
  const int32_t* offsets;
  const float* densities;
  const float* steps;
  const float* features;
  const float* distances;
  uint32_t* bad_offset;
  uint32_t* bad_count;
  uint32_t* bad_density;
  uint32_t* bad_step;

  BR_HD int64_t EndOf(int ray) const { return ray < 0 ? 0 : int64_t{offsets[ray]} + counts[ray]; }

  // Empty if the ray's numbers are wrong.
  BR_HD Span SpanOf(int ray) const {
    const bool follows = offsets[ray] == EndOf(ray - 1);
    if (follows && EndOf(ray) <= row_count) return {offsets[ray], counts[ray]};
    RaiseAt(follows ? bad_count : bad_offset, ray);
    return {};
  }

  // Calls clear(row) for one extra warp's share of the rows past the last ray's.
  template <typename Clear>
  BR_HD void ForEachSpareRow(int warp, const Clear& clear) const {
    ClearSpareRows(warp, EndOf(ray_count - 1), row_count, clear);
  }

  BR_HD float Thickness(int row) const {
    if (densities[row] < 0) RaiseAt(bad_density, row);
    if (steps[row] < 0) RaiseAt(bad_step, row);
    return Clamp(densities[row] * steps[row], 0.0f, 1e30f);
  }

  // Calls body(lane, row, what reaches it, its thickness) up to the stop, and returns how many rows
  // came before that.
  template <typename Body>
  BR_HD int ForEachVisible(Span span, const Body& body) const {
    float before = 0;
    for (int done = 0; done < span.count; done += kWarpSize) {
      const int left = span.count - done;
      const auto own = MapLanes(
          [&](int lane) { return lane < left ? Thickness(span.first + done + lane) : 0.0f; });
      const PerLane<float> through = RunningSums(own, 1);
      const PerLane<float> earlier = ShiftLanes(through, 1);
      const auto reaching = MapLanes([&](int lane) { return Exp(-(before + earlier[lane])); });
      const uint32_t ended =
          Ballot([&](int lane) { return lane >= left || reaching[lane] < min_transmittance; });
      const int visible = ended == 0 ? kWarpSize : LowestBit(ended);
      ForEachLane([&](int lane) {
        if (lane < visible) body(lane, span.first + done + lane, reaching[lane], own[lane]);
      });
      if (visible < kWarpSize) return done + visible;
      before += Broadcast(through, kWarpSize - 1);
    }
    return span.count;
  }
};

template <typename Clear>
BR_HD void ForEachHiddenRow(Span span, int visible, const Clear& clear) {
  ForEachLane([&](int lane) {
    for (int place = visible + lane; place < span.count; place += kWarpSize)
      clear(span.first + place);
  });
}

struct CompositeRay {
  Samples samples;
  ChannelGroup group;
  float* color;
  float* alpha;
  float* depth;
  float* weights;

  BR_HD void operator()(int ray) const {
    const auto clear = [&](int row) { weights[row] = 0; };
    if (ray >= samples.ray_count) return samples.ForEachSpareRow(ray - samples.ray_count, clear);
    const Span span = samples.SpanOf(ray);
    PerLane<Vec4> colors{};
    PerLane<Vec2> others{};
    const int visible =
        samples.ForEachVisible(span, [&](int lane, int row, float reaching, float thickness) {
          const float weight = -Expm1(-thickness) * reaching;
          colors[lane] = Fma(group.Load(samples.features, row), weight, colors[lane]);
          others[lane] =
              Fma(Vec2{1, depth == nullptr ? 0 : samples.distances[row]}, weight, others[lane]);
          if (weights != nullptr) weights[row] = weight;
        });
    if (weights != nullptr) ForEachHiddenRow(span, visible, clear);
    Vec4 total{};
    Vec2 other{};
    if (visible > 0) {
      const auto sum = [&](int c) {
        return c < group.count() ? SumOfLanes([&](int lane) { return colors[lane][c]; }) : 0;
      };
      total = {sum(0), sum(1), sum(2), sum(3)};
      other = {SumOfLanes([&](int lane) { return others[lane].x; }),
               SumOfLanes([&](int lane) { return others[lane].y; })};
    }
    OneLane([&] {
      group.Store(color, ray, total);
      if (alpha != nullptr) alpha[ray] = other.x;
      if (depth != nullptr) depth[ray] = other.y;
    });
  }
};

struct CompositeBackward {
  Samples samples;
  const float* d_color;
  const float* d_alpha;
  const float* d_depth;
  const float* d_weights;
  float* d_densities;  // Never null: between the two sweeps it holds what reaches each sample.
  float* d_steps;
  float* d_features;
  float* d_distances;

  BR_HD void Clear(int row) const {
    d_densities[row] = 0;
    if (d_steps != nullptr) d_steps[row] = 0;
    if (d_distances != nullptr) d_distances[row] = 0;
    for (int c = 0; d_features != nullptr && c < samples.channels; ++c)
      d_features[row * samples.channels + c] = 0;
  }

  // Writes the gradients that follow from a sample's weight, and returns that of the weight.
  BR_HD float WeightBackward(int ray, int row, float weight) const {
    float d_weight =
        (d_alpha == nullptr ? 0 : d_alpha[ray]) + (d_weights == nullptr ? 0 : d_weights[row]);
    if (d_depth != nullptr) d_weight = Fma(d_depth[ray], samples.distances[row], d_weight);
    if (d_distances != nullptr) d_distances[row] = d_depth[ray] * weight;
    if (d_color == nullptr) return d_weight;
    ForEachChannel(samples.channels, [&](int c) {
      const float d = d_color[ray * samples.channels + c];
      d_weight = Fma(d, LoadConstant(&samples.features[row * samples.channels + c]), d_weight);
      if (d_features != nullptr) d_features[row * samples.channels + c] = d * weight;
    });
    return d_weight;
  }

  // A sample's thickness adds to its own weight, and takes from all those behind it.
  BR_HD void operator()(int ray) const {
    const auto clear = [&](int row) { Clear(row); };
    if (ray >= samples.ray_count) return samples.ForEachSpareRow(ray - samples.ray_count, clear);
    const Span span = samples.SpanOf(ray);
    const int visible = samples.ForEachVisible(
        span, [&](int, int row, float reaching, float) { d_densities[row] = reaching; });
    ForEachHiddenRow(span, visible, clear);
    float behind = 0;
    for (int done = DivideRoundingUp(visible, kWarpSize) * kWarpSize - kWarpSize; done >= 0;
         done -= kWarpSize) {
      PerLane<float> gains{};
      const auto shares = MapLanes([&](int lane) {
        if (done + lane >= visible) return 0.0f;
        const int row = span.first + done + lane;
        const float weight = -Expm1(-samples.Thickness(row)) * d_densities[row];
        const float d_weight = WeightBackward(ray, row, weight);
        gains[lane] = (d_densities[row] - weight) * d_weight;
        return weight * d_weight;
      });
      const PerLane<float> onward = RunningSums(shares, -1);
      const PerLane<float> later = ShiftLanes(onward, -1);
      ForEachLane([&](int lane) {
        if (done + lane >= visible) return;
        const int row = span.first + done + lane;
        const float d_thickness = gains[lane] - (later[lane] + behind);
        d_densities[row] = d_thickness * samples.steps[row];
        if (d_steps != nullptr) d_steps[row] = d_thickness * samples.densities[row];
      });
      behind += Broadcast(onward, 0);
    }
  }
};

// Its colour has no background.
class CompositeSamples : public Operator {
 public:
  explicit CompositeSamples(CompositeSamplesSettings settings) : settings_(std::move(settings)) {}

  void Declare(Declaration& plan) override {
    const CompositeSamplesSettings& s = settings_;
    densities_ = plan.Floats(s.densities);
    steps_ = plan.Floats(s.steps);
    features_ = plan.OptionalFloats(s.features);
    distances_ = plan.OptionalFloats(s.distances);
    const int rows = plan.size('M');
    counts_ = plan.Indices("counts", s.counts, "*", 0, rows + int64_t{1});
    offsets_ = plan.Indices("offsets", s.offsets, "*", 0, rows + int64_t{1});
    Shape shape = plan.shape(counts_);
    plan.Require(plan.shape(offsets_) == shape, "offsets",
                 absl::StrCat("must have the shape of the counts, ", FormatShape(shape)));
    plan.Require(features_.exists() || s.color.empty(), "features", "are required for a colour");
    plan.Require(distances_.exists() || s.depth.empty(), "distances", "are required for a depth");
    plan.Require(s.min_transmittance >= 0 && s.min_transmittance <= 1, "min_transmittance",
                 "must lie in [0, 1]");
    plan.Require(Max<int64_t>(rows, ElementCount(shape)) <= kMaxElementCount - kClearingWarpCount,
                 "densities", "exceed the limit of 2^31 - 1025",
                 absl::StatusCode::kResourceExhausted);
    sizes_ = {static_cast<int>(ElementCount(shape)), rows, features_.exists() ? plan.size('C') : 0,
              s.min_transmittance};
    alpha_ = plan.Output(s.alpha, shape, {densities_, steps_});
    depth_ = plan.Output(s.depth, shape, {densities_, steps_, distances_});
    weights_ = plan.Output(s.weights, {rows}, {densities_, steps_});
    shape.push_back(sizes_.channels);
    color_ = plan.Output(s.color, shape, {densities_, steps_, features_});
    first_guard_ = plan.ElementGuard("offsets", offsets_, "is not the sum of the counts before it");
    plan.ElementGuard("counts", counts_, "runs past the last sample");
    plan.ElementGuard("densities", densities_, "is negative");
    plan.ElementGuard("steps", steps_, "is negative");
  }

  void Forward(Context& context) const override {
    CompositeRay blend{Read(context),         {0, context.Wants(color_) ? sizes_.channels : 0},
                       context.Write(color_), context.Write(alpha_),
                       context.Write(depth_), context.Write(weights_)};
    do {
      ParallelForWarps(context.device(), "composite_samples",
                       sizes_.ray_count + (blend.weights == nullptr ? 0 : kClearingWarpCount),
                       blend);
      blend = {blend.samples,
               {blend.group.first + ChannelGroup::kSize, blend.group.channels},
               blend.color};
    } while (blend.group.count() > 0);
  }

  void Backward(Context& context) const override {
    const Buffer<float> spare =
        context.device().Allocate<float>(context.WantsGradient(densities_) ? 0 : sizes_.row_count);
    float* d_densities =
        context.WantsGradient(densities_) ? context.WriteGradient(densities_) : spare.get();
    ParallelForWarps(
        context.device(), "composite_samples_backward", sizes_.ray_count + kClearingWarpCount,
        CompositeBackward{Read(context), context.Upstream(color_), context.Upstream(alpha_),
                          context.Upstream(depth_), context.Upstream(weights_), d_densities,
                          context.WriteGradient(steps_), context.WriteGradient(features_),
                          context.WriteGradient(distances_)});
  }

 private:
  Samples Read(const Context& context) const {
    return {sizes_.ray_count,
            sizes_.row_count,
            sizes_.channels,
            sizes_.min_transmittance,
            context.Read<int32_t>(counts_),
            context.Read<int32_t>(offsets_),
            context.Read(densities_),
            context.Read(steps_),
            context.Read(features_),
            context.Read(distances_),
            context.guard(first_guard_),
            context.guard(first_guard_ + 1),
            context.guard(first_guard_ + 2),
            context.guard(first_guard_ + 3)};
  }

  CompositeSamplesSettings settings_;
  Samples sizes_{};
  Ref counts_, offsets_, densities_, steps_, features_, distances_, color_, alpha_, depth_,
      weights_;
  int first_guard_ = 0;
};

}  // namespace

OperatorPtr MakeOperator(const CompositeSamplesSettings& settings) {
  return MakeComposition([settings](Declaration& plan) {
    AddWithBackground(plan, settings.background, settings.color, settings.alpha,
                      [&](const auto& color, const auto& alpha) {
                        CompositeSamplesSettings blend = settings;
                        blend.color = color;
                        blend.alpha = alpha;
                        plan.Add(std::make_unique<CompositeSamples>(std::move(blend)));
                      });
  });
}

}  // namespace bitraster
