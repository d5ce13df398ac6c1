// Filtering a variance shadow map, and testing points against it.

#include "core/mesh/texture/texture_filter.h"
#include "core/parallel/loops.h"
#include "core/pbr/lighting/steps.h"
#include "core/pbr/parameters.h"

namespace bitraster {
namespace {

struct BlurAlongAxis {
  int radius;
  bool vertical;
  ImageStack stack;
  const Vec2* from;
  Vec2* to;

  BR_HD void operator()(Pixel pixel) const {
    const int place = vertical ? pixel.row : pixel.column,
              length = vertical ? stack.height : stack.width;
    const int stride = vertical ? stack.width : 1;
    Vec2 total{};
    // Bounds of the form max(-radius, -place) lose a sign in CUDA 12.9's code for sm_90.
    for (int k = 0; k <= 2 * radius; ++k) {
      const int offset = k - radius;
      if (place + offset < 0 || place + offset >= length) continue;
      total = Fma(from[pixel.index + offset * stride], ToFloat(radius + 1) - Abs(ToFloat(offset)),
                  total);
    }
    to[pixel.index] = total * (1 / ToFloat((radius + 1) * (radius + 1)));
  }
};

// It is its own transpose.
class TentBlur : public Operator {
 public:
  TentBlur(std::string image, int radius, bool vertical, std::string output)
      : image_name_(std::move(image)),
        output_name_(std::move(output)),
        radius_(radius),
        vertical_(vertical) {}

  void Declare(Declaration& plan) override {
    image_ = plan.Floats("shadow", image_name_, "B,H,W,2");
    stack_ = plan.Images("shadow");
    output_ = plan.Output("shadow", output_name_, stack_.shape(2), {image_});
  }

  void Forward(Context& context) const override {
    ParallelForPixels(context.device(), "shadow_blur", stack_,
                      BlurAlongAxis{radius_, vertical_, stack_, context.Read<Vec2>(image_),
                                    context.Write<Vec2>(output_)});
  }

  void Backward(Context& context) const override {
    ParallelForPixels(context.device(), "shadow_blur_backward", stack_,
                      BlurAlongAxis{radius_, vertical_, stack_, context.Upstream<Vec2>(output_),
                                    context.WriteGradient<Vec2>(image_)});
  }

 private:
  std::string image_name_, output_name_;
  int radius_;
  bool vertical_;
  ImageStack stack_;
  Ref image_, output_;
};

// Chebyshev's bound on the share of the filtered depths that lie behind a point. It is exact for
// one flat occluder over one flat receiver. Where occluders overlap it lets light through, most of
// which a smoothstep removes, without moving a shadow's edge.
struct Chebyshev {
  float variance;
  float behind;  // How far the point is behind the mean depth.
  float share;

  BR_HD Chebyshev(Vec2 moments, float depth, float bias)
      : variance(Max(Fma(-moments.x, moments.x, moments.y), 0.0f) + bias * bias),
        behind(Max(Min(depth, 0.0f) - moments.x, 0.0f)),
        share(variance / Fma(behind, behind, variance)) {}

  BR_HD float visibility() const { return share * share * Fma(-2, share, 3); }

  // The gradients of the two moments and of the depth.
  BR_HD Vec3 Backward(Vec2 moments, float depth, float d_visibility) const {
    const float d_log = 6 * share * (1 - share) * d_visibility * share / variance;
    const float d_behind = -2 * d_log * share * behind;
    const float d_variance = Fma(-moments.x, moments.x, moments.y) > 0 ? d_log * (1 - share) : 0;
    return {-2 * moments.x * d_variance - d_behind, d_variance, depth < 0 ? d_behind : 0};
  }
};

struct ShadowLookup {
  const Vec4* points;
  PerView<Vec2> moments;
  int size;
  float bias;

  // Any other point is behind the light, or well outside the map.
  BR_HD static bool IsMapped(Vec4 p) { return Max(Abs(p.x), Abs(p.y)) < 2 * p.w; }

  BR_HD Taps TapsAt(Vec4 p) const {
    return {{.uv = Fma(Vec2{p.x / p.w, p.y / p.w}, 0.5f, {0.5f, 0.5f})},
            size,
            size,
            /*nearest=*/false,
            Borders(Boundary::kZero, Boundary::kZero)};
  }
  BR_HD Vec2 MomentsAt(int view, const Taps& taps) const {
    Vec2 total{};
    BR_UNROLL
    for (int i = 0; i < Taps::kCount; ++i)
      total = Fma(moments[view][taps.texels[i]], taps.weights[i], total);
    return total;
  }
};

struct TestShadows : ShadowLookup {
  float* visibility;

  BR_HD void operator()(Pixel pixel) const {
    const Vec4 p = points[pixel.index];
    visibility[pixel.index] =
        IsMapped(p) ? Chebyshev(MomentsAt(pixel.view, TapsAt(p)), p.z, bias).visibility() : 1;
  }
};

struct DifferentiateShadows : ShadowLookup {
  const float* upstream;
  Vec4* d_points;
  SumSink sink;
  SumSlot slot;

  BR_HD void operator()(Pixel pixel) const {
    const Vec4 p = points[pixel.index];
    if (!IsMapped(p) || upstream[pixel.index] == 0) return StoreIfWanted(d_points, pixel.index, {});
    const Taps taps = TapsAt(p);
    const Vec2 mean = MomentsAt(pixel.view, taps);
    const Vec3 d = Chebyshev(mean, p.z, bias).Backward(mean, p.z, upstream[pixel.index]);
    Vec2 d_uv{};
    BR_UNROLL
    for (int i = 0; i < Taps::kCount; ++i) {
      d_uv = Fma(taps.weight_derivatives[i], Dot({d.x, d.y}, moments[pixel.view][taps.texels[i]]),
                 d_uv);
      const int64_t first = 2 * (pixel.view * moments.view_stride + taps.texels[i]);
      if (slot.wanted())
        sink.AddSeveral<2>(slot, {first, first + 1},
                           {d.x * taps.weights[i], d.y * taps.weights[i]});
    }
    const Vec2 d_xy = d_uv * (0.5f / p.w);
    StoreIfWanted(d_points, pixel.index, {d_xy.x, d_xy.y, d.z, -Dot(d_xy, XY(p)) / p.w});
  }
};

class ShadowTest : public Operator {
 public:
  ShadowTest(std::string points, std::string moments, float bias, std::string output)
      : points_name_(std::move(points)),
        moments_name_(std::move(moments)),
        output_name_(std::move(output)),
        bias_(bias) {}

  void Declare(Declaration& plan) override {
    points_ = plan.Floats("position", points_name_, "B,H,W,4");
    stack_ = plan.Images("position");
    moments_ = plan.Floats("shadow", moments_name_, "B?,N,N,2");
    size_ = plan.size('N');
    output_ = plan.Output("visibility", output_name_, stack_.shape(), {points_, moments_});
    plan.SumsGradientOf(moments_);
  }

  void Forward(Context& context) const override {
    ParallelForPixels(context.device(), "shadow", stack_,
                      TestShadows{Read(context), context.Write(output_)});
  }

  void Backward(Context& context) const override {
    Sum sum(context.device());
    DifferentiateShadows kernel{Read(context),
                                context.Upstream(output_),
                                context.WriteGradient<Vec4>(points_),
                                {},
                                context.ReserveGradient(sum, moments_)};
    const auto launch = [&](const SumSink& sink) {
      kernel.sink = sink;
      ParallelForPixels(context.device(), "shadow_backward", stack_, kernel);
    };
    if (sum.empty()) launch({});
    sum.Run(launch);
    context.AddGradient(moments_, sum, kernel.slot);
  }

 private:
  ShadowLookup Read(const Context& context) const {
    return {context.Read<Vec4>(points_), context.ReadPerView<Vec2>(moments_), size_, bias_};
  }

  std::string points_name_, moments_name_, output_name_;
  float bias_;
  ImageStack stack_;
  int size_ = 0;
  Ref points_, moments_, output_;
};

}  // namespace

OperatorPtr MakeTentBlur(std::string image, int radius, bool vertical, std::string output) {
  return std::make_unique<TentBlur>(std::move(image), radius, vertical, std::move(output));
}

OperatorPtr MakeShadowTest(std::string points, std::string moments, float bias,
                           std::string output) {
  return std::make_unique<ShadowTest>(std::move(points), std::move(moments), bias,
                                      std::move(output));
}

}  // namespace bitraster
