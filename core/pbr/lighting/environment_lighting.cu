// Light from a prefiltered environment: two samples for the specular term, and one for the diffuse.

#include "core/mesh/texture/texture_filter.h"
#include "core/parallel/combining_sums.h"
#include "core/pbr/lighting/split_sum.h"

namespace bitraster {
namespace {

// A bilinear sample of one level.
class CubeSample {
 public:
  // A direction that is zero, or not finite, sees nothing.
  BR_HD CubeSample(PrefilteredLevels levels, int level, Vec3 direction)
      : exists_(LargestMagnitude(direction) > 0x1p-60f && IsFinite(Total(direction))),
        ray_{exists_ ? direction : Vec3{0, 0, 1}},
        at_(ray_.ToFootprint()),
        taps_(at_, levels.Side(level), levels.Side(level), /*nearest=*/false,
              Borders(Boundary::kCube, Boundary::kCube)),
        first_(levels.FirstTexel(level)) {}

  BR_HD int Texel(int tap) const { return first_ + taps_.texels[tap]; }
  BR_HD float Weight(int tap) const { return exists_ ? taps_.weights[tap] : 0; }

  BR_HD Vec3 Of(const Vec3* texels) const {
    Vec3 value{};
    BR_UNROLL
    for (int i = 0; i < Taps::kCount; ++i) value = Fma(texels[Texel(i)], Weight(i), value);
    return value;
  }

  // The gradient of the direction.
  BR_HD Vec3 Backward(const Vec3* texels, Vec3 d_value) const {
    Footprint d;
    BR_UNROLL
    for (int i = 0; i < Taps::kCount; ++i)
      d.uv = Fma(taps_.weight_derivatives[i], Dot(d_value, texels[Texel(i)]), d.uv);
    return exists_ ? ray_.Backward(at_, d).direction : Vec3{};
  }

 private:
  bool exists_;
  CubeRay ray_;
  Footprint at_;
  Taps taps_;
  int first_;
};

struct Surroundings : SurfaceImages {
  // The first two samples are the specular term's.
  static constexpr int kDiffuse = 2, kSampleCount = 3;

  PerView<Vec3> texels;
  PrefilteredLevels levels;
  PerView<Vec3> rotation;  // By rows.
  const float* occlusion;
  const Vec2* albedo_table;
  bool multiple_scattering;

  BR_HD float OcclusionAt(Pixel pixel) const {
    return occlusion == nullptr ? 1 : occlusion[pixel.index];
  }

  BR_HD CubeSample Sample(int k, int view, const SurfacePoint& point,
                          const SpecularLookup& lookup) const {
    Vec3 d = k == kDiffuse ? point.n : lookup.direction();
    if (rotation.exists())
      d = {Dot(rotation[view][0], d), Dot(rotation[view][1], d), Dot(rotation[view][2], d)};
    return {levels, k == kDiffuse ? levels.last() : lookup.level() + k, d};
  }

  // What the pixel returns of a sample's light, before occlusion.
  BR_HD static Vec3 Share(int k, const SpecularLookup& lookup, const Reflectances& reflectances) {
    if (k == kDiffuse) return reflectances.diffuse();
    return reflectances.specular() * (k == 0 ? 1 - lookup.blend() : lookup.blend());
  }
};

struct ReflectSurroundings : Surroundings {
  Vec3* image;

  BR_HD void operator()(Pixel pixel) const {
    Vec3 color = EmittedAt(pixel);
    if (Reflects(pixel)) {
      const SurfacePoint point = At(pixel);
      const SpecularLookup lookup(point, levels);
      const Reflectances reflectances(point, albedo_table, multiple_scattering);
      BR_NO_UNROLL
      for (int k = 0; k < kSampleCount; ++k) {
        color = Fma(Times(Sample(k, pixel.view, point, lookup).Of(texels[pixel.view]),
                          Share(k, lookup, reflectances)),
                    OcclusionAt(pixel), color);
      }
    }
    image[pixel.index] = color;
  }
};

// Everything but the texels.
struct DifferentiateReflections : Surroundings {
  const Vec3* upstream;
  SurfaceGradients gradients;
  float* d_occlusion;
  SumSink sink;
  SumSlot rotation_slot;

  // Takes the gradient of a turned direction back to `direction` and to the rotation.
  BR_HD Vec3 Unturn(int view, Vec3 direction, Vec3 d) const {
    if (!rotation.exists()) return d;
    BR_NO_UNROLL
    for (int i = 0; i < 9 && rotation_slot.wanted(); ++i)
      sink.AddShared(rotation_slot, 3 * view * rotation.view_stride + i,
                     d[i / 3] * direction[i % 3]);
    return Fma(rotation[view][0], d.x, Fma(rotation[view][1], d.y, rotation[view][2] * d.z));
  }

  BR_HD void operator()(Pixel pixel) const {
    if (!Reflects(pixel)) {
      StoreIfWanted(d_occlusion, pixel.index, 0.0f);
      return gradients.StoreZeros(pixel);
    }
    const SurfacePoint point = At(pixel);
    const SpecularLookup lookup(point, levels);
    const Reflectances reflectances(point, albedo_table, multiple_scattering);
    const Vec3 d_color = upstream[pixel.index] * OcclusionAt(pixel);
    Vector3<Vec3> light{}, d_directions{};  // Of the three samples.
    BR_NO_UNROLL
    for (int k = 0; k < kSampleCount; ++k) {
      const CubeSample sample = Sample(k, pixel.view, point, lookup);
      light = {light.y, light.z, sample.Of(texels[pixel.view])};
      d_directions = {
          d_directions.y, d_directions.z,
          sample.Backward(texels[pixel.view], Times(d_color, Share(k, lookup, reflectances)))};
    }
    const Vec3 specular = Fma(light.y - light.x, lookup.blend(), light.x);
    SurfacePoint d{.n = Unturn(pixel.view, point.n, d_directions.z)};
    lookup.Backward(Unturn(pixel.view, lookup.direction(), d_directions.x + d_directions.y),
                    Dot(Times(d_color, reflectances.specular()), light.y - light.x), d);
    reflectances.Backward(Times(d_color, specular), Times(d_color, light.z), d);
    gradients.Store(*this, pixel, d);
    StoreIfWanted(d_occlusion, pixel.index,
                  Dot(upstream[pixel.index], Times(specular, reflectances.specular()) +
                                                 Times(light.z, reflectances.diffuse())));
  }
};

// A row's key counts texels through all views.
struct EnvironmentTexels {
  static constexpr int kWidth = 3;
  static constexpr bool kHasTags = false;
  static constexpr int kLog2Entries = 10;

  SumSlot slot;

  static constexpr int LaneOfColumn(int column) { return column; }
  BR_HD ColumnTarget TargetOf(int column) const { return {slot.first + column, kWidth, false}; }
};

struct SendEnvironmentGradients : Surroundings {
  static constexpr int kMaxRegisters = 80;

  const Vec3* upstream;

  BR_HD bool Sends(Pixel pixel) const { return Reflects(pixel) && !IsZero(upstream[pixel.index]); }

  BR_HD void operator()(Pixel pixel, bool sends,
                        const CombiningSink<EnvironmentTexels>& sink) const {
    const SurfacePoint point = sends ? At(pixel) : SurfacePoint{};
    const Vec3 d_color = sends ? upstream[pixel.index] * OcclusionAt(pixel) : Vec3{};
    const SpecularLookup lookup(point, levels);
    const Reflectances reflectances(point, albedo_table, multiple_scattering);
    BR_NO_UNROLL
    for (int k = 0; k < kSampleCount; ++k) {
      const CubeSample sample = Sample(k, pixel.view, point, lookup);
      const Vec3 d_light = Times(d_color, Share(k, lookup, reflectances));
      BR_UNROLL
      for (int i = 0; i < Taps::kCount; ++i) {
        const Vec3 terms = d_light * sample.Weight(i);
        sink.Add({static_cast<uint32_t>(pixel.view * texels.view_stride + sample.Texel(i)),
                  0,
                  {terms.x, terms.y, terms.z}},
                 sends && !IsZero(terms));
      }
    }
  }
};

class EnvironmentLighting : public Operator {
 public:
  explicit EnvironmentLighting(ShadePbrSettings settings)
      : settings_(std::move(settings)),
        environment_(settings_.environment.value_or(Environment{})) {}

  void Declare(Declaration& plan) override {
    surface_ = SurfaceRefs::Declare(plan, settings_);
    occlusion_ = plan.OptionalFloats(settings_.occlusion);
    texels_ = plan.Floats("environment.prefiltered", environment_.prefiltered, "B?,T,3");
    const std::optional<PrefilteredLevels> levels =
        PrefilteredLevels::WithTexelCount(plan.size('T'));
    plan.Require(levels.has_value(), "environment.prefiltered",
                 "does not have a number of rows that prefilter_environment gives");
    levels_ = levels.value_or(PrefilteredLevels{});
    rotation_ = plan.OptionalFloats(environment_.rotation, "environment");
    image_ = plan.Output(settings_.image, surface_.Sources({occlusion_, texels_, rotation_}));
    plan.SumsGradientOf(texels_);
    plan.SumsGradientOf(rotation_);
    plan.Scratch(int64_t{sizeof(Vec2)} * kAlbedoTableSide * kAlbedoTableSide);
  }

  void Forward(Context& context) const override {
    const Buffer<Vec2> table = context.device().AllocateCopy(AlbedoTable());
    ParallelForPixels(context.device(), "environment", surface_.stack,
                      ReflectSurroundings{Read(context, table.get()), context.Write<Vec3>(image_)});
    context.Save(table);
  }

  void Backward(Context& context) const override {
    const Surroundings surroundings = Read(context, context.Saved<Buffer<Vec2>>().get());
    context.device().SideBySide([&] { DifferentiateTexels(context, surroundings); },
                                [&] { DifferentiateSurface(context, surroundings); });
  }

 private:
  void DifferentiateTexels(Context& context, const Surroundings& surroundings) const {
    Sum sum(context.device());
    const SumSlot slot = context.ReserveGradient(sum, texels_);
    sum.Run([&](const SumSink& sink) {
      SumOverTiles(context.device(), "environment_texels_backward", surface_.stack,
                   CombiningSink(sink, EnvironmentTexels{slot}),
                   SendEnvironmentGradients{surroundings, context.Upstream<Vec3>(image_)});
    });
    context.AddGradient(texels_, sum, slot);
  }

  void DifferentiateSurface(Context& context, const Surroundings& surroundings) const {
    Sum sum(context.device());
    DifferentiateReflections kernel{surroundings,
                                    context.Upstream<Vec3>(image_),
                                    surface_.WriteGradients(context, image_),
                                    context.WriteGradient(occlusion_),
                                    {},
                                    context.ReserveGradient(sum, rotation_)};
    const auto launch = [&](const SumSink& sink) {
      kernel.sink = sink;
      ParallelForPixels(context.device(), "environment_backward", surface_.stack, kernel);
    };
    if (sum.empty()) launch({});
    sum.Run(launch);
    context.AddGradient(rotation_, sum, kernel.rotation_slot);
  }

  Surroundings Read(const Context& context, const Vec2* table) const {
    return {surface_.Read(context),
            context.ReadPerView<Vec3>(texels_),
            levels_,
            context.ReadPerView<Vec3>(rotation_),
            context.Read(occlusion_),
            table,
            environment_.multiple_scattering};
  }

  ShadePbrSettings settings_;
  Environment environment_;
  SurfaceRefs surface_;
  PrefilteredLevels levels_{};
  Ref occlusion_, texels_, rotation_, image_;
};

}  // namespace

OperatorPtr MakeEnvironmentLighting(ShadePbrSettings settings) {
  return std::make_unique<EnvironmentLighting>(std::move(settings));
}

}  // namespace bitraster
