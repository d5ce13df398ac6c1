// Operators that make poses and intrinsics from the parameters that people think in. They run in
// `core` because a caller's own sine would not give the same bits everywhere.

#include "core/arrays/row_map.h"
#include "core/camera/settings.h"

namespace bitraster {
namespace {

// The world-to-camera matrix of a camera at `eye`, with x right, y down and z forward.
BR_HD void SetCameraPose(Dual* pose, Dual3 eye, Dual3 right, Dual3 forward) {
  const Dual3 down = Cross(forward, right);
  SetMatrixRow(pose, 0, right, -Dot(right, eye));
  SetMatrixRow(pose, 1, down, -Dot(down, eye));
  SetMatrixRow(pose, 2, forward, -Dot(forward, eye));
}

struct LookAtFormula {
  static constexpr int kOutputCount = 12;
  static constexpr const char* kDomain =
      "eye must differ from target, and up must not lie along the line between them";

  BR_HD bool operator()(const RowArguments& arguments, Dual* pose) const {
    const Dual3 eye = arguments.Vector(0);
    const Dual3 forward = Unit(arguments.Vector(1) - eye);
    const Dual3 right = Unit(Cross(forward, arguments.Vector(2)));
    SetCameraPose(pose, eye, right, forward);
    return Dot(right, right).value > 0;
  }
};

struct OrbitFormula {
  static constexpr int kOutputCount = 12;
  static constexpr const char* kDomain = "distance must not be negative";

  BR_HD bool operator()(const RowArguments& arguments, Dual* pose) const {
    const Dual distance = arguments.Scalar(1);
    const DualSinCos azimuth = SinCosDegrees(arguments.Scalar(2));
    const DualSinCos elevation = SinCosDegrees(arguments.Scalar(3));
    const Dual3 back{elevation.cos * azimuth.sin, elevation.sin, elevation.cos * azimuth.cos};
    SetCameraPose(pose, arguments.Vector(0) + back * distance, {azimuth.cos, {}, -azimuth.sin},
                  -back);
    return distance.value >= 0;
  }
};

struct FieldOfViewFormula {
  static constexpr int kOutputCount = 4;
  static constexpr const char* kDomain =
      "degrees must lie between 0 and 180, and height and width must be positive";

  float height;
  float width;

  BR_HD bool operator()(const RowArguments& arguments, Dual* intrinsics) const {
    const Dual degrees = arguments.Scalar(0);
    const DualSinCos half = SinCosDegrees(degrees * 0.5f);
    intrinsics[0] = intrinsics[1] = half.cos / half.sin * (0.5f * height);
    intrinsics[2] = {0.5f * width};
    intrinsics[3] = {0.5f * height};
    return degrees.value > 0 && degrees.value < 180 && height > 0 && width > 0;
  }
};

// Axis `column`, turned by the quaternion (w, v). `factor` is 2 over its squared length.
BR_HD Dual3 TurnAxis(int column, Dual w, Dual3 v, Dual factor) {
  const Dual3 axis{{ToFloat(column == 0)}, {ToFloat(column == 1)}, {ToFloat(column == 2)}};
  const Dual3 turn = Cross(v, axis);
  return axis + (turn * w + Cross(v, turn)) * factor;
}

struct PoseFormula {
  static constexpr int kOutputCount = 12;
  static constexpr const char* kDomain = "rotation must not be the zero quaternion";

  BR_HD bool operator()(const RowArguments& arguments, Dual* matrix) const {
    const Dual w = arguments.Scalar(0);
    const Dual3 v = arguments.Vector(0, 1);
    const Dual norm_squared = Fma(w, w, Dot(v, v));
    const Dual factor = Dual{2} / norm_squared;
    for (int column = 0; column < 3; ++column) {
      const Dual3 image = TurnAxis(column, w, v, factor) * arguments.Scalar(2, column);
      for (int row = 0; row < 3; ++row) matrix[4 * row + column] = image[row];
    }
    for (int row = 0; row < 3; ++row) matrix[4 * row + 3] = arguments.Scalar(1, row);
    return norm_squared.value > 0;
  }
};

struct ExtrinsicsFormula {
  static constexpr int kOutputCount = 12;
  static constexpr const char* kDomain = "rotation_vector must be shorter than 100,000";
  static constexpr float kMaxAngle = 1e5f;

  bool has_matrix;

  BR_HD bool operator()(const RowArguments& arguments, Dual* pose) const {
    for (int row = 0; row < 3; ++row)
      SetMatrixRow(pose, row, has_matrix ? arguments.Vector(0, 3 * row) : Dual3{},
                   arguments.Scalar(2, row));
    if (has_matrix) return true;

    const Dual3 vector = arguments.Vector(1);
    const Dual square = Dot(vector, vector) * 0.25f;  // Of half the angle.
    if (!(square.value < 0.25f * kMaxAngle * kMaxAngle)) return false;
    Dual cosine, sinc;
    if (square.value < 1.0f / 16) {  // The angle has no derivative at 0, but these series have.
      cosine = Fma(Fma(Fma({-1.0f / 720}, square, {1.0f / 24}), square, {-0.5f}), square, {1});
      sinc = Fma(Fma(Fma({-1.0f / 5040}, square, {1.0f / 120}), square, {-1.0f / 6}), square, {1});
    } else {
      const Dual half_angle = Sqrt(square);
      const DualSinCos half = SinCosDegrees(half_angle * (180.0f / kPi));
      cosine = half.cos;
      sinc = half.sin / half_angle;
    }
    for (int column = 0; column < 3; ++column) {
      const Dual3 image = TurnAxis(column, cosine, vector * (sinc * 0.5f), {2});
      for (int row = 0; row < 3; ++row) pose[4 * row + column] = image[row];
    }
    return true;
  }
};

// A vector may be a row or a column, so its leading axes are not all views.
class Extrinsics final : public RowMap<ExtrinsicsFormula> {
 public:
  explicit Extrinsics(const ExtrinsicsSettings& settings)
      : RowMap({!settings.rotation_matrix.empty()}, {{.row = {3, 3}}, {.row = {3}}, {.row = {3}}},
               {std::string(settings.pose.field), settings.pose, {3, 4}}),
        settings_(settings) {}

  void Declare(Declaration& plan) override {
    plan.Require(settings_.rotation_matrix.empty() != settings_.rotation_vector.empty(),
                 "rotation_matrix", "give either this or rotation_vector");
    AddInput(plan.OptionalFloats(settings_.rotation_matrix));
    AddInput(plan.OptionalFloats(settings_.rotation_vector));
    AddInput(plan.Floats(settings_.translation));
    const int views = plan.ViewCount();
    DeclareOutput(plan, plan.batched() ? Shape{views} : Shape{});
  }

 private:
  ExtrinsicsSettings settings_;
};

}  // namespace

OperatorPtr MakeOperator(const ExtrinsicsSettings& settings) {
  return std::make_unique<Extrinsics>(settings);
}

OperatorPtr MakeOperator(const LookAtSettings& settings) {
  return MakeRowMap(LookAtFormula{},
                    {RowInput::Of(settings.eye), RowInput::Of(settings.target, {0, 0, 0}),
                     RowInput::Of(settings.up, {0, 1, 0})},
                    RowOutput::Of(settings.pose));
}

OperatorPtr MakeOperator(const OrbitSettings& settings) {
  return MakeRowMap(OrbitFormula{},
                    {RowInput::Of(settings.target, {0, 0, 0}), RowInput::Of(settings.distance),
                     RowInput::Of(settings.azimuth, {0}), RowInput::Of(settings.elevation, {0})},
                    RowOutput::Of(settings.pose));
}

OperatorPtr MakeOperator(const FieldOfViewSettings& settings) {
  return MakeRowMap(FieldOfViewFormula{ToFloat(settings.height), ToFloat(settings.width)},
                    {RowInput::Of(settings.degrees)}, RowOutput::Of(settings.intrinsics));
}

OperatorPtr MakeOperator(const PoseSettings& settings) {
  return MakeRowMap(
      PoseFormula{},
      {RowInput::Of(settings.rotation, {1, 0, 0, 0}), RowInput::Of(settings.translation, {0, 0, 0}),
       RowInput::Of(settings.scale, {1, 1, 1})},
      RowOutput::Of(settings.matrix));
}

}  // namespace bitraster
