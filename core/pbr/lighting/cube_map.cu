// Resamples an environment as a cube map. Each texel is the mean of a grid of bilinear samples that
// is finer than the source, so that a small sun is neither missed nor counted twice.

#include "core/mesh/texture/texture_filter.h"
#include "core/numerics/transcendental.h"
#include "core/parallel/loops.h"
#include "core/pbr/lighting/steps.h"

namespace bitraster {
namespace {

struct Resampling {
  int height, width;  // Of the source.
  Borders borders;
  int size;
  int grid;  // Samples along each axis of a texel.

  BR_HD int texel_count() const { return 6 * size * size; }

  BR_HD Footprint SourceOf(int side, Vec2 uv) const {
    if (borders.is_cube()) return {side, uv};
    const Vec3 d = CubeSide{side}.ToWorld(Vec3{2 * uv.x - 1, 2 * uv.y - 1, 1});
    return {
        0,
        {Fma(Atan2(d.z, d.x), 0.5f / kPi, 0.5f), Atan2(Sqrt(Fma(d.x, d.x, d.z * d.z)), d.y) / kPi}};
  }

  // Calls body(source texel, weight) for each tap of each sample.
  template <typename Body>
  BR_HD void ForEachTap(int texel, const Body& body) const {
    const int column = texel % size, row = texel / size % size, side = texel / size / size;
    const float spacing = 1 / ToFloat(size * grid), share = 1 / ToFloat(grid * grid);
    for (int i = 0; i < grid * grid; ++i) {
      const Vec2 uv{ToFloat(column * grid + i % grid) + 0.5f,
                    ToFloat(row * grid + i / grid) + 0.5f};
      const Taps taps(SourceOf(side, uv * spacing), height, width, /*nearest=*/false, borders);
      BR_UNROLL
      for (int k = 0; k < Taps::kCount; ++k) body(taps.texels[k], taps.weights[k] * share);
    }
  }
};

struct WriteCubeTexels : Resampling {
  PerView<Vec3> source;
  Vec3* cube;

  BR_HD void operator()(int view, int texel) const {
    // A texel may have a million taps, too many for a float's sum.
    Vector3<double> total{};
    ForEachTap(texel, [&](int from, float weight) {
      const Vec3 term = source[view][from] * weight;
      total = total + Vector3<double>{term.x, term.y, term.z};
    });
    cube[view * texel_count() + texel] = {static_cast<float>(total.x), static_cast<float>(total.y),
                                          static_cast<float>(total.z)};
  }
};

struct SendCubeTexels : Resampling {
  const Vec3* upstream;
  int64_t view_stride;
  SumSink sink;
  SumSlot slot;

  BR_HD void operator()(int view, int texel) const {
    const Vec3 d = upstream[view * texel_count() + texel];
    ForEachTap(texel, [&](int from, float weight) {
      const int64_t first = view * view_stride + 3 * int64_t{from};
      sink.AddSeveral<3>(slot, {first, first + 1, first + 2},
                         {d.x * weight, d.y * weight, d.z * weight});
    });
  }
};

class CubeMap : public Operator {
 public:
  CubeMap(std::string texels, bool is_cube, int size, std::string output)
      : texels_name_(std::move(texels)),
        output_name_(std::move(output)),
        is_cube_(is_cube),
        size_(size) {}

  void Declare(Declaration& plan) override {
    texels_ = plan.Floats("texels", texels_name_, is_cube_ ? "B?,6,Y,X,3" : "B?,Y,X,3");
    views_ = plan.ViewCount();
    const int height = plan.size('Y'), width = plan.size('X');
    // About two samples for each source texel, along each axis, at the centre of a side.
    const float source_size =
        is_cube_ ? ToFloat(width) : Sqrt(2 * ToFloat(height) * ToFloat(width)) / kPi;
    resampling_ = {height, width,
                   is_cube_ ? Borders(Boundary::kCube, Boundary::kCube)
                            : Borders(Boundary::kWrap, Boundary::kClamp),
                   size_, ToInt(Ceil((is_cube_ ? 1.0f : 2.0f) * source_size / ToFloat(size_)))};
    Shape shape{6, size_, size_, 3};
    if (plan.batched()) shape.insert(shape.begin(), views_);
    output_ = plan.Output("texels", output_name_, shape, {texels_});
    plan.SumsGradientOf(texels_);
  }

  void Forward(Context& context) const override {
    ParallelForViews(context.device(), "cube_map", views_, resampling_.texel_count(),
                     WriteCubeTexels{resampling_, context.ReadPerView<Vec3>(texels_),
                                     context.Write<Vec3>(output_)},
                     Weight());
  }

  void Backward(Context& context) const override {
    Sum sum(context.device());
    const SumSlot slot = context.ReserveGradient(sum, texels_);
    sum.Run([&](const SumSink& sink) {
      ParallelForViews(context.device(), "cube_map_backward", views_, resampling_.texel_count(),
                       SendCubeTexels{resampling_, context.Upstream<Vec3>(output_),
                                      texels_.view_stride, sink, slot},
                       Weight());
    });
    context.AddGradient(texels_, sum, slot);
  }

 private:
  int Weight() const { return Min(4 * resampling_.grid * resampling_.grid, 2048); }

  std::string texels_name_, output_name_;
  bool is_cube_;
  int size_;
  Resampling resampling_{};
  Ref texels_, output_;
  int views_ = 0;
};

}  // namespace

OperatorPtr MakeCubeMap(std::string texels, bool is_cube, int size, std::string output) {
  return std::make_unique<CubeMap>(std::move(texels), is_cube, size, std::move(output));
}

}  // namespace bitraster
