// Directional, point and spot lights, as KHR_lights_punctual defines them.

#include "absl/strings/str_cat.h"
#include "core/parallel/loops.h"
#include "core/pbr/lighting/brdf.h"

namespace bitraster {
namespace {

// A light's entries in the table. Its source is its position, or the direction towards it.
enum LightEntry : uint8_t { kColor, kSource, kTarget, kLightEntryCount };

struct LightSettings {
  LightKind kind;
  float inverse_range;
  float cone_scale, cone_offset;  // From the cosine at the axis to the square root of the fade.
  const float* visibility;
  float* d_visibility;
};

// One light as a point sees it.
struct Incidence {
  Normalized to_light{};
  Normalized axis{};
  float window = 1;  // The fade towards its range.
  float falloff = 1;
  float cone = 1;

  BR_HD float strength() const { return falloff * (cone * cone); }
};

struct Lights {
  const LightSettings* settings;
  int count;
  ParameterTable table;
  const Vec3* positions;

  BR_HD Vec3 Vector(int light, LightEntry entry, int view) const {
    return table.VectorAt(light * kLightEntryCount + entry, view);
  }
  BR_HD void Send(int light, LightEntry entry, int view, Vec3 terms) const {
    if (table.slots != nullptr) table.Send(light * kLightEntryCount + entry, view, terms);
  }
  BR_HD float Visibility(int light, Pixel pixel) const {
    return settings[light].visibility == nullptr ? 1 : settings[light].visibility[pixel.index];
  }

  BR_HD Incidence At(int light, Pixel pixel) const {
    const LightSettings& own = settings[light];
    const Vec3 source = Vector(light, kSource, pixel.view);
    if (own.kind == LightKind::kDirectional) return {Normalize(source)};
    Incidence in{Normalize(source - positions[pixel.index])};
    const float inverse = in.to_light.inverse_length;
    if (inverse == 0) return in;
    in.window = Max(1 - FourthPower(own.inverse_range / inverse), 0.0f);
    in.falloff = in.window * inverse * inverse;
    if (own.kind == LightKind::kPoint) return in;
    in.axis = Normalize(Vector(light, kTarget, pixel.view) - source);
    in.cone = Clamp(Fma(-Dot(in.axis.unit, in.to_light.unit), own.cone_scale, own.cone_offset),
                    0.0f, 1.0f);
    return in;
  }

  // Sends the gradients of where the light is, and returns that of the point.
  BR_HD Vec3 Backward(int light, int view, const Incidence& in, Vec3 d_l, float d_strength) const {
    const LightSettings& own = settings[light];
    if (own.kind == LightKind::kDirectional) {
      Send(light, kSource, view, in.to_light.Backward(d_l));
      return {};
    }
    const float d_cosine = in.cone < 1 ? 2 * d_strength * in.falloff * in.cone * own.cone_scale : 0;
    const Vec3 d_target = in.axis.Backward(in.to_light.unit * -d_cosine);
    const float inverse = in.to_light.inverse_length;
    const float d_distance =
        d_strength * (in.cone * in.cone) * (2 * in.window - 4) * inverse * inverse * inverse;
    const Vec3 d_offset =
        Fma(in.to_light.unit, d_distance, in.to_light.Backward(Fma(in.axis.unit, -d_cosine, d_l)));
    Send(light, kSource, view, d_offset - d_target);
    Send(light, kTarget, view, d_target);
    return -d_offset;
  }
};

struct FindAimlessLights {
  Lights lights;
  uint32_t* guards;

  BR_HD void operator()(int view, int light) const {
    const LightKind kind = lights.settings[light].kind;
    const Vec3 axis = lights.Vector(light, kTarget, view) - lights.Vector(light, kSource, view);
    if (kind != LightKind::kPoint && IsZero(Normalize(axis).unit)) AtomicStore(&guards[light], 1u);
  }
};

struct LightPixels : SurfaceImages {
  Lights lights;
  Vec3* image;

  BR_HD void operator()(Pixel pixel) const {
    Vec3 color = EmittedAt(pixel);
    if (Reflects(pixel)) {
      const SurfacePoint point = At(pixel);
      for (int light = 0; light < lights.count; ++light) {
        const Incidence in = lights.At(light, pixel);
        if (in.strength() == 0 || !Reflection::IsLit(point, in.to_light.unit)) continue;
        color = Fma(Times(Reflection(point, in.to_light.unit).value(),
                          lights.Vector(light, kColor, pixel.view)),
                    in.strength() * lights.Visibility(light, pixel), color);
      }
    }
    image[pixel.index] = color;
  }
};

struct DifferentiateLitPixels : SurfaceImages {
  Lights lights;
  const Vec3* upstream;
  SurfaceGradients gradients;
  Vec3* d_positions;

  BR_HD void operator()(Pixel pixel) const {
    if (!Reflects(pixel)) {
      for (int light = 0; light < lights.count; ++light)
        StoreIfWanted(lights.settings[light].d_visibility, pixel.index, 0.0f);
      StoreIfWanted(d_positions, pixel.index, {});
      return gradients.StoreZeros(pixel);
    }
    const SurfacePoint point = At(pixel);
    const Vec3 d_color = upstream[pixel.index];
    SurfacePoint d{};
    Vec3 d_position{};
    for (int light = 0; light < lights.count; ++light) {
      const Incidence in = lights.At(light, pixel);
      float d_visibility = 0;
      if (in.strength() != 0 && Reflection::IsLit(point, in.to_light.unit)) {
        const Reflection reflection(point, in.to_light.unit);
        const Vec3 color = lights.Vector(light, kColor, pixel.view);
        const float visibility = lights.Visibility(light, pixel);
        const Vec3 d_radiance = Times(d_color, reflection.value());
        const Vec3 d_l =
            reflection.Backward(Times(d_color, color) * (in.strength() * visibility), d);
        lights.Send(light, kColor, pixel.view, d_radiance * (in.strength() * visibility));
        d_visibility = Dot(d_radiance, color) * in.strength();
        d_position = d_position + lights.Backward(light, pixel.view, in, d_l,
                                                  Dot(d_radiance, color) * visibility);
      }
      StoreIfWanted(lights.settings[light].d_visibility, pixel.index, d_visibility);
    }
    StoreIfWanted(d_positions, pixel.index, d_position);
    gradients.Store(*this, pixel, d);
  }
};

class DirectLighting : public Operator {
 public:
  explicit DirectLighting(ShadePbrSettings settings) : settings_(std::move(settings)) {}

  void Declare(Declaration& plan) override {
    surface_ = SurfaceRefs::Declare(plan, settings_);
    for (const Light& light : settings_.lights) {
      const bool is_distant = light.kind == LightKind::kDirectional;
      if (!is_distant && !position_.exists()) position_ = plan.Floats(settings_.position);
      table_.Add(plan, plan.Floats(light.color), 3);
      table_.Add(plan, is_distant ? plan.Floats(light.to_light) : plan.Floats(light.position), 3);
      table_.Add(plan, plan.OptionalFloats(light.target), 3);
      const int guard = plan.Guard(absl::StatusCode::kInvalidArgument,
                                   absl::StrCat("lights[", visibilities_.size(), "]",
                                                is_distant ? kAimlessSun : kAimlessSpot));
      if (visibilities_.empty()) first_guard_ = guard;
      visibilities_.push_back(plan.OptionalFloats(light.visibility));
    }
    std::vector<Ref> sources = table_.refs();
    sources.insert(sources.end(), visibilities_.begin(), visibilities_.end());
    sources.push_back(position_);
    image_ = plan.Output(settings_.image, surface_.Sources(std::move(sources)));
    // After an environment, the properties' gradients exist twice, and then one of their sums.
    constexpr int64_t kSizeOfSecondGradients = sizeof(SurfacePoint) + sizeof(Vec3);
    if (settings_.environment) plan.Scratch(kSizeOfSecondGradients * surface_.stack.pixel_count());
    plan.Scratch(std::ssize(visibilities_) * int64_t{sizeof(LightSettings)});
  }

  void Forward(Context& context) const override {
    Device& device = context.device();
    const Buffer<LightSettings> settings = device.AllocateCopy(ReadSettings(context));
    const Buffer<Parameter> table = table_.Upload(context);
    const Lights lights = Read(context, settings.get(), {table.get()});
    ParallelForViews(device, "check_lights", surface_.stack.views, lights.count,
                     FindAimlessLights{lights, context.guard(first_guard_)});
    ParallelForPixels(device, "lights", surface_.stack,
                      LightPixels{surface_.Read(context), lights, context.Write<Vec3>(image_)});
  }

  void Backward(Context& context) const override {
    std::vector<LightSettings> rows = ReadSettings(context);
    for (size_t i = 0; i < rows.size(); ++i)
      rows[i].d_visibility = context.WriteGradient(visibilities_[i]);
    const Buffer<LightSettings> settings = context.device().AllocateCopy(rows);
    DifferentiateLitPixels kernel{surface_.Read(context),
                                  {},
                                  context.Upstream<Vec3>(image_),
                                  surface_.WriteGradients(context, image_),
                                  context.WriteGradient<Vec3>(position_)};
    table_.Differentiate(context, [&](const ParameterTable& table) {
      kernel.lights = Read(context, settings.get(), table);
      ParallelForPixels(context.device(), "lights_backward", surface_.stack, kernel);
    });
  }

 private:
  std::vector<LightSettings> ReadSettings(const Context& context) const {
    constexpr float kLeastFade = 0.001f;  // As the extension says.
    std::vector<LightSettings> rows;
    for (const Light& light : settings_.lights) {
      const float outer = SinCosDegrees(light.outer_angle).cos;
      const float scale = 1 / Max(SinCosDegrees(light.inner_angle).cos - outer, kLeastFade);
      rows.push_back({light.kind, light.range == 0 ? 0 : 1 / light.range, scale, -outer * scale,
                      context.Read(visibilities_[rows.size()])});
    }
    return rows;
  }

  Lights Read(const Context& context, const LightSettings* settings,
              const ParameterTable& table) const {
    return {settings, static_cast<int>(visibilities_.size()), table, context.Read<Vec3>(position_)};
  }

  ShadePbrSettings settings_;
  SurfaceRefs surface_;
  Parameters table_;
  std::vector<Ref> visibilities_;
  Ref position_, image_;
  int first_guard_ = 0;  // Each light has one.
};

}  // namespace

OperatorPtr MakeDirectLighting(ShadePbrSettings settings) {
  return std::make_unique<DirectLighting>(std::move(settings));
}

}  // namespace bitraster
