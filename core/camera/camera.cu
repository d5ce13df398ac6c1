#include "core/arrays/constant.h"
#include "core/arrays/row_map.h"
#include "core/camera/camera.h"
#include "core/camera/lens.h"
#include "core/camera/transform.h"

namespace bitraster {
namespace {

struct ClipMatrixFormula {
  static constexpr int kOutputCount = 16;
  static constexpr const char* kDomain = kBadLens;

  Vec2 size;
  bool orthographic;

  BR_HD bool operator()(const RowArguments& arguments, Dual* matrix) const {
    const Dual half[2] = {{0.5f * size.x}, {0.5f * size.y}};
    const Dual focal[2] = {arguments.Scalar(1, 0) / half[0], arguments.Scalar(1, 1) / half[1]};
    const Dual shift[2] = {(arguments.Scalar(1, 2) - half[0]) / half[0],
                           (arguments.Scalar(1, 3) - half[1]) / half[1]};
    BR_UNROLL
    for (int column = 0; column < 4; ++column) {
      const Dual depth = arguments.Scalar(0, 8 + column);
      const Dual one{ToFloat(column == 3)};
      const Dual w = orthographic ? one : depth;
      matrix[column] = Fma(focal[0], arguments.Scalar(0, column), shift[0] * w);
      matrix[4 + column] = Fma(focal[1], arguments.Scalar(0, 4 + column), shift[1] * w);
      matrix[8 + column] = orthographic ? depth : -one;
      matrix[12 + column] = w;
    }
    return arguments.Scalar(1, 0).value > 0 && arguments.Scalar(1, 1).value > 0;
  }
};

// For a distorting lens. The lens is an input only so that each of its views gets a matrix.
struct CameraSpaceFormula {
  static constexpr int kOutputCount = 16;
  static constexpr const char* kDomain = "";

  BR_HD bool operator()(const RowArguments& arguments, Dual* matrix) const {
    SetMatrixRow(matrix, 0, arguments.Vector(0, 0), arguments.Scalar(0, 3));
    SetMatrixRow(matrix, 1, arguments.Vector(0, 4), arguments.Scalar(0, 7));
    SetMatrixRow(matrix, 2, {}, {-1});
    SetMatrixRow(matrix, 3, arguments.Vector(0, 8), arguments.Scalar(0, 11));
    return true;
  }
};

struct DepthRowFormula {
  static constexpr int kOutputCount = 4;
  static constexpr const char* kDomain = "";

  BR_HD bool operator()(const RowArguments& arguments, Dual* row) const {
    SetMatrixRow(row, 0, arguments.Vector(0, 8), arguments.Scalar(0, 11));
    return true;
  }
};

// Maps a point to eye - point, or for an orthographic camera to the direction that it looks from.
struct ToEyeFormula {
  static constexpr int kOutputCount = 12;
  static constexpr const char* kDomain = "camera.pose: the rotation has no inverse";

  bool orthographic;

  BR_HD bool operator()(const RowArguments& arguments, Dual* matrix) const {
    const Dual3 x = arguments.Vector(0, 0);
    const Dual3 y = arguments.Vector(0, 4);
    const Dual3 z = arguments.Vector(0, 8);
    const Dual determinant = Dot(x, Cross(y, z));
    // Cramer's rule, times -determinant.
    const Dual3 scaled = orthographic ? Cross(x, y)
                                      : Cross(y, z) * arguments.Scalar(0, 3) +
                                            Cross(z, x) * arguments.Scalar(0, 7) +
                                            Cross(x, y) * arguments.Scalar(0, 11);
    for (int row = 0; row < 3; ++row) {
      SetMatrixRow(matrix, row, {}, -scaled[row] / determinant);
      if (!orthographic) matrix[5 * row] = {-1};
    }
    return determinant.value != 0;
  }
};

template <typename Formula>
std::string AddMatrix(Declaration& plan, const Camera& camera, Formula formula, bool with_lens) {
  std::vector<RowInput> inputs{{"camera.pose", AddPose(plan, camera), {plan.size('R'), 4}}};
  if (with_lens) inputs.push_back({"camera.intrinsics", camera.intrinsics, {4}});
  if (with_lens && !camera.distortion.empty() && plan.ok())
    inputs.push_back(
        {"camera.distortion", camera.distortion, {plan.WholeShape(camera.distortion).back()}});
  std::string matrix = plan.Temporary("matrix");
  plan.Add(
      MakeRowMap(formula, std::move(inputs), {"camera", matrix, {Formula::kOutputCount / 4, 4}}));
  return matrix;
}

std::string AddProduct(Declaration& plan, const std::string& matrix, const std::string& points) {
  std::string product = plan.Temporary("projected");
  plan.Add(MakeProjection({.points = points, .matrix = matrix, .output = product}));
  return product;
}

ImageStack DeclareSize(Declaration& plan, const Camera& camera) {
  plan.Bind('H', camera.height);
  plan.Bind('W', camera.width);
  return plan.Images("camera");
}

}  // namespace

DepthRange DepthRangeOf(const Camera& camera) {
  const float near = camera.near, far = camera.far;
  if (camera.projection == Projection::kClipSpace) return {-1, 1};
  if (camera.projection == Projection::kOrthographic) return {near, far == 0 ? kMaxFloat : far};
  return {near == 0 ? -kMaxFloat : Max(-1 / near, -kMaxFloat), far == 0 ? 0 : -1 / far};
}

ImageStack DeclareCamera(Declaration& plan, const Camera& camera, std::string_view points_field,
                         const std::string& points) {
  const bool in_clip_space = camera.projection == Projection::kClipSpace;
  plan.Floats(points_field, points, in_clip_space ? "B?,V,4" : "B?,V,3");
  if (!in_clip_space) return DeclarePosedCamera(plan, camera);
  plan.Require(
      camera.pose.empty() && camera.intrinsics.empty() && camera.near == 0 && camera.far == 0,
      "camera", "a clip-space camera has no pose, intrinsics, near or far");
  DeclareDistortion(plan, camera);
  return DeclareSize(plan, camera);
}

ImageStack DeclarePosedCamera(Declaration& plan, const Camera& camera) {
  plan.Require(camera.projection != Projection::kClipSpace, "camera.projection",
               "only meshes can be drawn from clip space");
  plan.Require(!camera.y_down, "camera.y_down", "goes only with clip space");
  plan.Floats(camera.intrinsics, "camera");
  DeclareDistortion(plan, camera);
  if (camera.pose.empty()) plan.Bind('R', 3);
  plan.OptionalFloats("camera.pose", camera.pose, "B?,R,4");
  plan.Require(plan.size('R') == 3 || plan.size('R') == 4, "camera.pose", "must have 3 or 4 rows");
  plan.Require(
      IsFinite(camera.near) && (camera.near >= 0 || camera.projection == Projection::kOrthographic),
      "camera.near", "must be finite, and in perspective not negative");
  plan.Require(camera.far == 0 || (IsFinite(camera.far) && camera.far > camera.near), "camera.far",
               "must be finite and beyond near, or 0 for no far plane");
  return DeclareSize(plan, camera);
}

Ref DeclareDistortion(Declaration& plan, const Camera& camera) {
  const Ref ref = plan.OptionalFloats("camera.distortion", camera.distortion, "B?,_");
  if (!ref.exists()) return ref;
  const int64_t count = plan.shape(ref).back();
  if (camera.projection == Projection::kFisheye) {
    plan.Require(count == 4, "camera.distortion", "a fisheye has 4 coefficients: k1, k2, k3, k4");
    return ref;
  }
  plan.Require(camera.projection == Projection::kPerspective, "camera.distortion",
               "goes only with a perspective or a fisheye projection");
  plan.Require(
      count == 4 || count == 5 || count == 8, "camera.distortion",
      "its last axis must have 4, 5 or 8 coefficients: k1, k2, p1, p2, then k3, then k4, k5, k6");
  return ref;
}

std::string AddPose(Declaration& plan, const Camera& camera) {
  if (!camera.pose.empty()) return camera.pose;
  return AddConstant(plan, {3, 4}, {1, 0, 0, 0, 0, 1, 0, 0, 0, 0, 1, 0});
}

std::string AddEyeMatrix(Declaration& plan, const Camera& camera) {
  return AddMatrix(plan, camera, ToEyeFormula{/*orthographic=*/false}, false);
}

std::string AddClipPositions(Declaration& plan, const Camera& camera, const std::string& points) {
  if (camera.projection == Projection::kClipSpace) {
    const float y = camera.y_down ? 1 : -1;
    return AddProduct(
        plan, AddConstant(plan, {4, 4}, {1, 0, 0, 0, 0, y, 0, 0, 0, 0, 1, 0, 0, 0, 0, 1}), points);
  }
  if (BendsLines(camera))
    return AddProduct(plan, AddMatrix(plan, camera, CameraSpaceFormula{}, true), points);
  const ClipMatrixFormula formula{{ToFloat(camera.width), ToFloat(camera.height)},
                                  camera.projection == Projection::kOrthographic};
  return AddProduct(plan, AddMatrix(plan, camera, formula, true), points);
}

std::string AddDepths(Declaration& plan, const Camera& camera, const std::string& points) {
  return AddProduct(plan,
                    camera.projection == Projection::kClipSpace
                        ? AddConstant(plan, {1, 4}, {0, 0, 0, 1})
                        : AddMatrix(plan, camera, DepthRowFormula{}, false),
                    points);
}

std::string AddVectorsToEye(Declaration& plan, const Camera& camera, const std::string& points) {
  const ToEyeFormula formula{camera.projection == Projection::kOrthographic};
  return AddProduct(plan, AddMatrix(plan, camera, formula, false), points);
}

}  // namespace bitraster
