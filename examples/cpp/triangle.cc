// Draws a triangle without a server, and prints its area in pixels and that area's gradient.

#include <cstdio>
#include <numeric>

#include "core/base/status_macros.h"
#include "core/mesh/settings.h"
#include "core/pipeline/execution.h"
#include "core/pipeline/transfer.h"

namespace br = bitraster;

namespace {

template <typename T>
absl::StatusOr<br::Tensor> Upload(br::Device& device, br::DType dtype, const br::Shape& shape,
                                  const std::vector<T>& values) {
  const std::string_view bytes(reinterpret_cast<const char*>(values.data()),
                               values.size() * sizeof(T));
  BR_ASSIGN_OR_RETURN(const br::TensorType type, br::CheckBytes(dtype, shape, bytes));
  return br::UploadTensor(device, type, bytes);
}

absl::Status Draw(br::Device& device) {
  // The vertices are in clip space, so the camera needs only a size.
  br::TensorMap inputs;
  BR_ASSIGN_OR_RETURN(inputs["vertices"],
                      Upload<float>(device, br::DType::kFloat32, {3, 4},
                                    {-0.5f, -0.5f, 0, 1, 0.5f, -0.5f, 0, 1, 0, 0.5f, 0, 1}));
  BR_ASSIGN_OR_RETURN(inputs["faces"],
                      Upload<int32_t>(device, br::DType::kInt32, {1, 3}, {0, 1, 2}));
  const br::Camera camera{.height = 400, .width = 400, .projection = br::Projection::kClipSpace};
  std::vector<br::ListedOperator> operators;
  operators.push_back(
      {"render_mesh", br::MakeOperator(br::RenderMeshSettings{
                          .mesh = {.vertices = "vertices", .faces = "faces", .camera = camera},
                          .alpha = "alpha"})});

  // An upstream gradient is all ones by default, so the loss is the sum of alpha: the area.
  const br::Goal goal{
      .outputs = {"alpha"}, .upstream = {{.tensor = "alpha"}}, .gradients = {"vertices"}};
  BR_ASSIGN_OR_RETURN(const auto plan, br::Plan::Create(device, inputs, std::move(operators)));
  BR_ASSIGN_OR_RETURN(const auto program, br::Program::Compile(plan, goal));
  br::Execution execution(device, program, inputs);
  BR_RETURN_IF_ERROR(execution.ReadCounts().status());

  const auto download = [&](const br::Tensor& tensor) {
    return device.DownloadVector(tensor.data<float>(), tensor.count());
  };
  const std::vector<float> alpha = download(execution.outputs().at("alpha"));
  const std::vector<float> gradient = download(execution.gradients().at("vertices"));
  BR_RETURN_IF_ERROR(device.status());
  std::printf("area: %.0f pixels\n", std::accumulate(alpha.begin(), alpha.end(), 0.0));
  std::printf("its derivative by the top vertex's y: %.0f\n", gradient[2 * 4 + 1]);
  return absl::OkStatus();
}

absl::Status Run() {
  BR_ASSIGN_OR_RETURN(const std::unique_ptr<br::Device> device, br::OpenDevice("auto"));
  device->BeginJob();
  const absl::Status drawn = Draw(*device);
  BR_RETURN_IF_ERROR(device->EndJob().status());
  return drawn;
}

}  // namespace

int main() {
  const absl::Status status = Run();
  if (!status.ok()) std::fprintf(stderr, "%s\n", status.ToString().c_str());
  return status.ok() ? 0 : 1;
}
