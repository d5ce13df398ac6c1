// A light as a camera: the sphere that its shadow map spans, and its matrices.

#include "core/arrays/row_map.h"
#include "core/pbr/lighting/steps.h"

namespace bitraster {
namespace {

template <LightRows kRows>
struct LightMatrixFormula {
  static constexpr int kOutputCount = kRows == LightRows::kDepth ? 4 : 16;
  // One matrix checks the bounds, and another the direction.
  static constexpr const char* kDomain =
      kRows == LightRows::kMap ? ": its radius must be positive" : "";

  float cotangent;  // Of a spot light's outer angle. 0 for a directional light.

  // The inputs are the bounds, the light's position or the direction to it, and any target.
  BR_HD bool operator()(const RowArguments& arguments, Dual* matrix) const {
    const bool is_spot = cotangent != 0;
    const Dual3 centre = arguments.Vector(0), source = arguments.Vector(1);
    const Dual3 z = Unit(is_spot ? arguments.Vector(2) - source : -source);
    const Dual inverse_radius = Dual{1} / arguments.Scalar(0, 3);
    const Dual3 depth = z * (inverse_radius * 0.5f);
    const Dual depth_offset = Dual{-0.5f} - Dot(depth, centre);
    if constexpr (kRows == LightRows::kDepth) {
      SetMatrixRow(matrix, 0, depth, depth_offset);
    } else {
      // The map is upright, unless the light shines almost straight up or down.
      constexpr float kSteep = 0.99f;
      const Dual3 x =
          Unit(Cross(z, Abs(z.y.value) < kSteep ? Dual3{{}, {1}, {}} : Dual3{{}, {}, {1}}));
      const Dual scale = is_spot ? Dual{cotangent} : inverse_radius;
      const Dual3 origin = is_spot ? source : centre;
      SetMatrixRow(matrix, 0, x * scale, -Dot(x, origin) * scale);
      SetMatrixRow(matrix, 1, Cross(z, x) * scale, -Dot(Cross(z, x), origin) * scale);
      const bool in_perspective = kRows == LightRows::kClip && is_spot;
      SetMatrixRow(matrix, 2, in_perspective ? Dual3{} : depth,
                   in_perspective ? Dual{-1} : depth_offset);
      SetMatrixRow(matrix, 3, is_spot ? z : Dual3{}, is_spot ? -Dot(z, source) : Dual{1});
    }
    return kRows == LightRows::kMap ? arguments.Scalar(0, 3).value > 0 : Dot(z, z).value > 0;
  }
};

// Each view's greatest x, y and z, then the greatest of their negatives, and then the greatest
// distance from the box's middle. All are OrderedKeys.
struct Extremes {
  static constexpr int kDistance = 6, kCount = 7;

  PerView<Vec3> vertices;
  uint32_t* keys;

  BR_HD float At(int view, int i) const { return FloatFromOrderedKey(keys[view * kCount + i]); }
  BR_HD Vec3 Middle(int view) const {
    return Vec3{At(view, 0), At(view, 1), At(view, 2)} * 0.5f -
           Vec3{At(view, 3), At(view, 4), At(view, 5)} * 0.5f;
  }
  BR_HD void Note(int view, int i, float value) const {
    uint32_t* greatest = &keys[view * kCount + i];
    if (OrderedKey(value) > AtomicLoad(greatest)) AtomicMax(greatest, OrderedKey(value));
  }

  BR_HD Vec4 RoundedSphere(int view) const {
    const float distance = At(view, kDistance);
    if (!IsFinite(distance)) return {0, 0, 0, 1};  // There is no vertex.
    if (!(distance > 0x1p-100f)) return {At(view, 0), At(view, 1), At(view, 2), 1};
    // The centre moves by less than a step, for which the radius makes room.
    constexpr float kStepsInOctave = 16;
    const float step = 1 / (kStepsInOctave * UnitScale(distance));
    const auto rounded = [&](float x) { return RoundHalfEven(x / step) * step; };
    const Vec3 middle = Middle(view);
    return {rounded(middle.x), rounded(middle.y), rounded(middle.z), rounded(distance) + 2 * step};
  }
};

class BoundingSphere : public Operator {
 public:
  BoundingSphere(std::string vertices, std::string output)
      : vertices_name_(std::move(vertices)), output_name_(std::move(output)) {}

  void Declare(Declaration& plan) override {
    vertices_ = plan.Floats("vertices", vertices_name_, "B?,V,3");
    views_ = plan.ViewCount();
    vertex_count_ = plan.size('V');
    output_ = plan.Output("bounds", output_name_, {views_, 4}, {});
    plan.Scratch(int64_t{sizeof(uint32_t)} * Extremes::kCount * views_);
  }

  void Forward(Context& context) const override {
    Device& device = context.device();
    const Buffer<uint32_t> keys =
        device.AllocateFilled<uint32_t>(int64_t{Extremes::kCount} * views_);
    const Extremes extremes{context.ReadPerView<Vec3>(vertices_), keys.get()};
    ParallelForViews(device, "bounding_box", views_, vertex_count_,
                     [=] BR_LAMBDA(int view, int vertex) {
                       const Vec3 p = extremes.vertices[view][vertex];
                       for (int k = 0; k < 6; ++k) extremes.Note(view, k, k < 3 ? p[k] : -p[k - 3]);
                     });
    ParallelForViews(
        device, "bounding_sphere", views_, vertex_count_, [=] BR_LAMBDA(int view, int vertex) {
          const Vec3 offset = extremes.vertices[view][vertex] - extremes.Middle(view);
          extremes.Note(view, Extremes::kDistance, Dot(offset, Normalize(offset).unit));
        });
    Vec4* spheres = context.Write<Vec4>(output_);
    ParallelFor(device, "round_sphere", views_, [=] BR_LAMBDA(int64_t view) {
      spheres[view] = extremes.RoundedSphere(static_cast<int>(view));
    });
  }

 private:
  std::string vertices_name_, output_name_;
  Ref vertices_, output_;
  int views_ = 0, vertex_count_ = 0;
};

}  // namespace

std::string AddLightMatrix(Declaration& plan, const std::string& field, const Light& light,
                           const std::string& bounds, LightRows rows) {
  std::vector<RowInput> inputs{{field + ".shadow.bounds", bounds, {4}}};
  float cotangent = 0;
  if (light.kind == LightKind::kSpot) {
    inputs.push_back({field + ".position", light.position, {3}});
    inputs.push_back({field + ".target", light.target, {3}});
    const SinCos angle = SinCosDegrees(light.outer_angle);
    cotangent = angle.cos / angle.sin;
  } else {
    inputs.push_back({field + ".to_light", light.to_light, {3}});
  }
  std::string matrix = plan.Temporary("light_matrix");
  const char* aimless = light.kind == LightKind::kSpot ? kAimlessSpot : kAimlessSun;
  const std::string subject = field + (rows == LightRows::kMap ? ".shadow.bounds" : aimless);
  const auto add = [&]<typename Formula>(Formula formula) {
    plan.Add(MakeRowMap(formula, inputs, {field, matrix, {Formula::kOutputCount / 4, 4}, subject}));
  };
  if (rows == LightRows::kClip) add(LightMatrixFormula<LightRows::kClip>{cotangent});
  if (rows == LightRows::kMap) add(LightMatrixFormula<LightRows::kMap>{cotangent});
  if (rows == LightRows::kDepth) add(LightMatrixFormula<LightRows::kDepth>{cotangent});
  return matrix;
}

OperatorPtr MakeBoundingSphere(std::string vertices, std::string output) {
  return std::make_unique<BoundingSphere>(std::move(vertices), std::move(output));
}

}  // namespace bitraster
