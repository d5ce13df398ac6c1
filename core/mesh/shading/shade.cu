// Lighting for each pixel: ambient, Lambert and Blinn-Phong from directional lights, and Lambert
// from an environment in spherical harmonics (Ramamoorthi and Hanrahan 2001).

#include <algorithm>

#include "core/mesh/screen_mesh.h"
#include "core/numerics/elementary.h"
#include "core/parallel/loops.h"

namespace bitraster {
namespace {

constexpr int kMaxHarmonics = 9;

struct Harmonic {
  float value;
  Vec3 gradient;
};

// The real harmonic k = l (l + 1) + m at a unit normal, times its band's share of a cosine lobe.
BR_HD Harmonic DiffuseHarmonic(int k, Vec3 n) {
  constexpr float kConstant = 0.282094792f;
  constexpr float kLinear = 0.488602512f * 2 / 3;
  constexpr float kProduct = 1.092548431f / 4;
  constexpr float kZonal = 0.315391565f / 4;
  switch (k) {
    case 0:
      return {kConstant, {}};
    case 1:
      return {kLinear * n.y, {0, kLinear, 0}};
    case 2:
      return {kLinear * n.z, {0, 0, kLinear}};
    case 3:
      return {kLinear * n.x, {kLinear, 0, 0}};
    case 4:
      return {kProduct * n.x * n.y, Vec3{n.y, n.x, 0} * kProduct};
    case 5:
      return {kProduct * n.y * n.z, Vec3{0, n.z, n.y} * kProduct};
    case 6:
      return {kZonal * Fma(3 * n.z, n.z, -1), {0, 0, 6 * kZonal * n.z}};
    case 7:
      return {kProduct * n.x * n.z, Vec3{n.z, 0, n.x} * kProduct};
    default:
      return {0.5f * kProduct * (n.x - n.y) * (n.x + n.y), Vec3{n.x, -n.y, 0} * kProduct};
  }
}

enum Parameter : uint8_t {
  kAmbient,
  kDirections,
  kColors,
  kSpecular,
  kShininess,
  kHarmonics,
  kParameterCount
};

struct Scene {
  const float* albedo;
  const Vec3* normal;
  const Vec3* to_eye;
  PerView<float> parameters[kParameterCount];
  int channels;
  int light_count;
  int harmonic_count;
  bool two_sided;
  InterruptCheck interrupt;

  // 0 for a parameter that is not given.
  BR_HD float Value(Parameter p, int view, int i) const {
    return parameters[p].exists() ? parameters[p][view][i] : 0;
  }
};

// One pixel's geometry.
struct Point {
  // What one directional light gives there, before colours.
  struct Lit {
    Normalized light;
    Normalized half;
    float diffuse;
    float half_cosine;
    float highlight;
  };

  BR_HD Point(const Scene& scene, Pixel pixel)
      : view(pixel.view),
        normal(Normalize(scene.normal[pixel.index])),
        eye(scene.to_eye == nullptr ? Normalized{} : Normalize(scene.to_eye[pixel.index])),
        side(scene.two_sided && Dot(normal.unit, eye.unit) < 0 ? -1.0f : 1.0f),
        n(normal.unit * side) {}

  BR_HD Lit LitBy(const Scene& scene, int light) const {
    Lit lit{.light = Normalize(
                reinterpret_cast<const Vec3*>(scene.parameters[kDirections][view])[light])};
    lit.diffuse = Max(Dot(n, lit.light.unit), 0.0f);
    if (lit.diffuse == 0 || !scene.parameters[kSpecular].exists()) return lit;
    lit.half = Normalize(lit.light.unit + eye.unit);
    lit.half_cosine = Dot(n, lit.half.unit);
    if (lit.half_cosine > 0)
      lit.highlight = Pow(lit.half_cosine, *scene.parameters[kShininess][view]);
    return lit;
  }

  int view;
  Normalized normal;
  Normalized eye;
  float side;
  Vec3 n;
};

struct ShadePixels {
  Scene scene;
  float* image;

  BR_HD void operator()(Pixel pixel) const {
    const int channels = scene.channels;
    const Point point(scene, pixel);
    const auto value = [&](Parameter p, int i) { return scene.Value(p, pixel.view, i); };
    const float* albedo = scene.albedo + pixel.index * channels;
    float* color = image + pixel.index * channels;
    for (int c = 0; c < channels; ++c) {
      float light = value(kAmbient, c);
      for (int k = 0; k < scene.harmonic_count; ++k) {
        light = Fma(DiffuseHarmonic(k, point.n).value, value(kHarmonics, k * channels + c), light);
      }
      color[c] = albedo[c] * light;
    }
    for (int light = 0; light < scene.light_count; ++light) {
      if (scene.interrupt.RequestedAt<64>(light)) return;
      const Point::Lit lit = point.LitBy(scene, light);
      for (int c = 0; c < channels; ++c) {
        const float reflected = Fma(albedo[c], lit.diffuse, value(kSpecular, c) * lit.highlight);
        color[c] = Fma(value(kColors, light * channels + c), reflected, color[c]);
      }
    }
  }
};

struct ShadeBackward {
  Scene scene;
  const float* upstream;
  float* d_albedo;
  Vec3* d_normal;
  Vec3* d_to_eye;
  SumSlot slots[kParameterCount];
  SumSink sink;

  BR_HD void operator()(Pixel pixel) const {
    const int channels = scene.channels;
    const Point point(scene, pixel);
    const auto value = [&](Parameter p, int i) { return scene.Value(p, pixel.view, i); };
    const auto send = [&](Parameter p, int i, float term) {
      if (slots[p].wanted())
        sink.AddShared(slots[p], pixel.view * scene.parameters[p].view_stride + i, term);
    };
    const int first = pixel.index * channels;
    const float* albedo = scene.albedo + first;
    const float* d_color = upstream + first;

    Vec3 d_n{};
    Vec3 d_eye{};
    for (int c = 0; c < channels; ++c) {
      const float d_light = d_color[c] * albedo[c];
      float light = value(kAmbient, c);
      send(kAmbient, c, d_light);
      for (int k = 0; k < scene.harmonic_count; ++k) {
        const Harmonic harmonic = DiffuseHarmonic(k, point.n);
        light = Fma(harmonic.value, value(kHarmonics, k * channels + c), light);
        d_n = Fma(harmonic.gradient, d_light * value(kHarmonics, k * channels + c), d_n);
        send(kHarmonics, k * channels + c, d_light * harmonic.value);
      }
      if (d_albedo != nullptr) d_albedo[first + c] = d_color[c] * light;
    }
    for (int light = 0; light < scene.light_count; ++light) {
      if (scene.interrupt.RequestedAt<64>(light)) return;
      const Point::Lit lit = point.LitBy(scene, light);
      if (lit.diffuse == 0) continue;
      float d_diffuse = 0;
      float d_highlight = 0;
      for (int c = 0; c < channels; ++c) {
        const float d_reflected = d_color[c] * value(kColors, light * channels + c);
        d_diffuse = Fma(d_reflected, albedo[c], d_diffuse);
        d_highlight = Fma(d_reflected, value(kSpecular, c), d_highlight);
        if (d_albedo != nullptr)
          d_albedo[first + c] = Fma(d_reflected, lit.diffuse, d_albedo[first + c]);
        send(kColors, light * channels + c,
             d_color[c] * Fma(albedo[c], lit.diffuse, value(kSpecular, c) * lit.highlight));
        send(kSpecular, c, d_reflected * lit.highlight);
      }
      d_n = Fma(lit.light.unit, d_diffuse, d_n);
      Vec3 d_light = point.n * d_diffuse;
      if (lit.highlight > 0) {
        const float d_cosine = d_highlight * value(kShininess, 0) * lit.highlight / lit.half_cosine;
        const Vec3 d_sum = lit.half.Backward(point.n * d_cosine);
        d_n = Fma(lit.half.unit, d_cosine, d_n);
        d_light = d_light + d_sum;
        d_eye = d_eye + d_sum;
        send(kShininess, 0, d_highlight * lit.highlight * Log(lit.half_cosine));
      }
      for (int k = 0; k < 3; ++k) send(kDirections, 3 * light + k, lit.light.Backward(d_light)[k]);
    }
    if (d_normal != nullptr) d_normal[pixel.index] = point.normal.Backward(d_n * point.side);
    if (d_to_eye != nullptr) d_to_eye[pixel.index] = point.eye.Backward(d_eye);
  }
};

class Shade : public Operator {
 public:
  explicit Shade(ShadeSettings settings) : settings_(std::move(settings)) {}

  void Declare(Declaration& plan) override {
    const Lighting& lighting = settings_.lighting;
    albedo_ = plan.Floats(settings_.albedo);
    stack_ = plan.Images("albedo");
    normal_ = plan.Floats(settings_.normal);
    const bool shiny = !lighting.specular.empty();
    if (shiny || lighting.two_sided) to_eye_ = plan.Floats(settings_.to_eye);

    parameters_[kAmbient] = plan.OptionalFloats(lighting.ambient, "lighting");
    if (shiny || !lighting.directions.empty() || !lighting.colors.empty()) {
      parameters_[kDirections] = plan.Floats(lighting.directions, "lighting");
      parameters_[kColors] = plan.Floats(lighting.colors, "lighting");
      sizes_.light_count = plan.size('L');
    }
    if (shiny || !lighting.shininess.empty()) {
      parameters_[kSpecular] = plan.Floats(lighting.specular, "lighting");
      parameters_[kShininess] = plan.Floats(lighting.shininess, "lighting");
    }
    if (!lighting.harmonics.empty()) {
      parameters_[kHarmonics] = plan.Floats(lighting.harmonics, "lighting");
      const int count = sizes_.harmonic_count = plan.size('K');
      plan.Require(count == 1 || count == 4 || count == kMaxHarmonics, "lighting.harmonics",
                   "must have 1, 4 or 9 coefficients");
    }
    sizes_.channels = plan.size('C');
    sizes_.two_sided = lighting.two_sided;
    plan.Require(int64_t{sizes_.light_count} * stack_.pixel_count() <= kMaxSumTerms,
                 "lighting.directions", "lights times pixels exceed the limit of 2^31",
                 absl::StatusCode::kResourceExhausted);

    for (const Ref parameter : parameters_) plan.SumsGradientOf(parameter);
    std::vector<Ref> sources(std::begin(parameters_), std::end(parameters_));
    plan.Require(std::ranges::any_of(sources, &Ref::exists), "lighting", "has no light");
    sources.insert(sources.end(), {albedo_, normal_, shiny ? to_eye_ : Ref{}});
    image_ = plan.Output(settings_.image, sources);
  }

  void Forward(Context& context) const override {
    ParallelForPixels(context.device(), "shade", stack_,
                      ShadePixels{Read(context), context.Write(image_)});
  }

  void Backward(Context& context) const override {
    ShadeBackward kernel{Read(context), context.Upstream(image_), context.WriteGradient(albedo_),
                         context.WriteGradient<Vec3>(normal_),
                         context.WriteGradient<Vec3>(to_eye_)};
    Sum sum(context.device());
    for (int p = 0; p < kParameterCount; ++p)
      kernel.slots[p] = context.ReserveGradient(sum, parameters_[p]);
    const auto launch = [&](const SumSink& sink) {
      kernel.sink = sink;
      ParallelForPixels(context.device(), "shade_backward", stack_, kernel);
    };
    if (sum.empty()) launch({});
    sum.Run(launch);
    for (int p = 0; p < kParameterCount; ++p)
      context.AddGradient(parameters_[p], sum, kernel.slots[p]);
  }

 private:
  Scene Read(const Context& context) const {
    Scene scene = sizes_;
    scene.interrupt = context.device().interrupt_check();
    scene.albedo = context.Read(albedo_);
    scene.normal = context.Read<Vec3>(normal_);
    scene.to_eye = context.Read<Vec3>(to_eye_);
    for (int p = 0; p < kParameterCount; ++p)
      scene.parameters[p] = context.ReadPerView(parameters_[p]);
    return scene;
  }

  ShadeSettings settings_;
  ImageStack stack_;
  Scene sizes_{};
  Ref albedo_, normal_, to_eye_, image_;
  Ref parameters_[kParameterCount];
};

}  // namespace

OperatorPtr MakeOperator(const ShadeSettings& settings) {
  return std::make_unique<Shade>(settings);
}

}  // namespace bitraster
