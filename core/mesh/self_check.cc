#include "core/mesh/self_check.h"

#include <numeric>

#include "core/base/status_macros.h"
#include "core/mesh/settings.h"
#include "core/parallel/self_check.h"
#include "core/pipeline/execution.h"
#include "core/pipeline/transfer.h"

namespace bitraster {
namespace {

template <typename T>
Tensor Upload(Device& device, DType dtype, const Shape& shape, const std::vector<T>& values) {
  const std::string_view bytes(reinterpret_cast<const char*>(values.data()),
                               values.size() * sizeof(T));
  return UploadTensor(device, *CheckBytes(dtype, shape, bytes), bytes);
}

std::vector<float> Download(Device& device, const Tensor& tensor) {
  return device.DownloadVector(tensor.data<float>(), tensor.count());
}

// In an image of 16 by 16, the rectangle covers 8 rows, from column 4 to 12.25.
absl::StatusOr<bool> RenderIsRight(Device& device) {
  constexpr float kRight = 0.53125f;
  constexpr float kHeight = 8;
  constexpr float kArea = kHeight * 8.25f;
  const TensorMap inputs{
      {"vertices", Upload<float>(device, DType::kFloat32, {4, 4},
                                 {-0.5f, -0.5f, 0, 1, kRight, -0.5f, 0, 1, kRight, 0.5f, 0, 1,
                                  -0.5f, 0.5f, 0, 1})},
      {"faces", Upload<int32_t>(device, DType::kInt32, {2, 3}, {0, 1, 2, 0, 2, 3})},
      {"ones", Upload<float>(device, DType::kFloat32, {4, 1}, {1, 1, 1, 1})}};
  std::vector<ListedOperator> operators;
  operators.push_back(
      {"render_mesh", MakeOperator(RenderMeshSettings{
                          .mesh = {"vertices", "faces", {16, 16, Projection::kClipSpace}},
                          .attributes = {"ones"},
                          .color = "color"})});
  BR_ASSIGN_OR_RETURN(const auto plan, Plan::Create(device, inputs, std::move(operators)));
  BR_ASSIGN_OR_RETURN(const auto program,
                      Program::Compile(plan, {.outputs = {"color"},
                                              .upstream = {{"color"}},
                                              .gradients = {"ones", "vertices"}}));
  Execution run(device, program, inputs);
  BR_RETURN_IF_ERROR(device.status());

  const auto is_near = [](float value, float expected) { return Abs(value - expected) < 1e-3f; };
  const auto total = [&](const Tensor& tensor) {
    const std::vector<float> values = Download(device, tensor);
    return std::accumulate(values.begin(), values.end(), 0.0f);
  };
  const std::vector<float> d_vertices = Download(device, run.gradients().at("vertices"));
  constexpr float kPixelsPerUnit = 8;
  return is_near(total(run.outputs().at("color")), kArea) &&
         is_near(total(run.gradients().at("ones")), kArea) &&
         is_near(d_vertices[4] + d_vertices[8], kHeight * kPixelsPerUnit);
}

}  // namespace

absl::Status CheckKnownRender(Device& device) {
  device.BeginJob();
  const absl::StatusOr<bool> right = RenderIsRight(device);
  BR_RETURN_IF_ERROR(device.EndJob().status());
  BR_RETURN_IF_ERROR(right.status());
  return *right ? absl::OkStatus() : WrongAnswerError(device, "render");
}

}  // namespace bitraster
