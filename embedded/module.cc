// bitraster._engine, which _engine.pyi describes. Arrays pass through DLPack, so it needs neither
// PyTorch nor NumPy.

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/unique_ptr.h>
#include <nanobind/stl/vector.h>

#include "embedded/activity.h"
#include "embedded/direct.h"
#include "embedded/interpreter.h"
#include "embedded/pipe.h"
#include "engine/convert/known_fields.h"

namespace bitraster {
namespace {

namespace nb = nanobind;
using Array = nb::ndarray<nb::ro, nb::c_contig>;

absl::StatusOr<std::unique_ptr<Device>> OpenChecked(const std::string& id,
                                                    const DeviceOptions& options) {
  absl::StatusOr<std::unique_ptr<Device>> device = OpenDevice(id, options);
  if (!device.ok() || options.sibling != nullptr) return device;
  const absl::Status status = CheckBeforeUse(**device);
  return status.ok() ? std::move(device) : status;
}

// A Direct, which each array that it gave out keeps alive.
struct DeviceHandle {
  std::shared_ptr<Direct> direct;
  int kind;  // DLPack's.
  int ordinal;

  bool Holds(const Array& array) const {
    return array.device_type() == kind &&
           (kind == nb::device::cpu::value || array.device_id() == ordinal);
  }
};

struct OwnedTensor {
  std::shared_ptr<Direct> direct;
  Tensor tensor;
};

// A pass shares the request, and must not hold on to a Python object.
struct SharedRequest {
  std::shared_ptr<const DirectRequest> request;
};

struct OwnedPass {
  DeviceHandle handle;
  std::shared_ptr<Pass> pass;
};

Tensor Import(const Array& array) {
  constexpr nb::dlpack::dtype kHalf{static_cast<uint8_t>(nb::dlpack::dtype_code::Float), 16, 1};
  const nb::dlpack::dtype known[] = {nb::dtype<float>(), nb::dtype<int32_t>(), kHalf,
                                     nb::dtype<uint8_t>()};
  const auto* found = std::ranges::find(known, array.dtype());
  if (found == std::end(known))
    Raise(absl::InvalidArgumentError("an array must be float32, int32, float16 or uint8"));
  const Shape shape(array.shape_ptr(), array.shape_ptr() + array.ndim());
  Raise(CheckShape(shape));
  return {{static_cast<DType>(found - known), shape},
          Buffer<void>(std::make_shared<Array>(array), const_cast<void*>(array.data()))};
}

Tensor ImportFromHost(const Array& array) {
  if (array.device_type() != nb::device::cpu::value)
    Raise(absl::InvalidArgumentError("the tensors lie on more than one GPU"));
  return Import(array);
}

bool IsReadInPlace(const DeviceHandle& handle, const Array& array) {
  return handle.Holds(array) &&
         (array.dtype() == nb::dtype<float>() || array.dtype() == nb::dtype<int32_t>());
}

// As DLPack capsules, with None for those that are absent.
nb::list Export(const DeviceHandle& handle, const std::vector<Tensor>& tensors) {
  nb::list exported;
  for (const Tensor& tensor : tensors) {
    if (!tensor.exists()) {
      exported.append(nb::none());
      continue;
    }
    const nb::capsule owner(new OwnedTensor{handle.direct, tensor},
                            [](void* held) noexcept { delete static_cast<OwnedTensor*>(held); });
    const std::vector<size_t> shape(tensor.shape().begin(), tensor.shape().end());
    exported.append(nb::ndarray<>(
        tensor.data<void>(), shape.size(), shape.data(), owner, nullptr,
        tensor.type().dtype == DType::kInt32 ? nb::dtype<int32_t>() : nb::dtype<float>(),
        handle.kind, handle.ordinal));
  }
  return exported;
}

DeviceHandle OpenHandle(std::optional<int> ordinal, uintptr_t stream, const DeviceHandle* sibling) {
  const DeviceOptions options{.sibling = sibling == nullptr ? nullptr : &sibling->direct->device(),
                              .stream = std::bit_cast<void*>(stream)};
  const std::string id = ordinal ? "cuda:" + std::to_string(*ordinal) : "cpu";
  return {std::make_shared<Direct>(Unlocked([&] { return OpenChecked(id, options); }),
                                   CheckNotInterrupted),
          ordinal ? nb::device::cuda::value : nb::device::cpu::value, ordinal.value_or(0)};
}

// A DLPack capsule lends its memory until the backward pass; any other array is copied. Returns the
// outputs, the counts, and the pass.
nb::tuple Forward(const DeviceHandle& handle, const SharedRequest& shared, const nb::list& arrays,
                  const std::vector<bool>& wants_gradient) {
  std::vector<Argument> arguments;
  arguments.reserve(arrays.size());
  for (const nb::handle item : arrays) {
    if (nb::isinstance<OwnedTensor>(item)) {
      arguments.push_back(
          {nb::cast<const OwnedTensor&>(item).tensor, Argument::Location::kChecked});
      continue;
    }
    const bool is_lent = PyCapsule_CheckExact(item.ptr());
    const auto array = nb::cast<Array>(item, false);
    const bool wants = wants_gradient.at(arguments.size());
    if (is_lent && IsReadInPlace(handle, array)) {
      arguments.push_back({Import(array), Argument::Location::kDevice, wants});
    } else {
      arguments.push_back({ImportFromHost(array), Argument::Location::kHost, wants});
    }
  }
  OwnedPass held{handle,
                 Unlocked([&] { return handle.direct->Forward(shared.request, arguments); })};
  nb::list counts;
  for (const Count& count : held.pass->counts)
    counts.append(nb::make_tuple(count.operator_index, count.name, count.per_view));
  const nb::list outputs = Export(handle, held.pass->outputs);
  for (Tensor& output : held.pass->outputs) {
    if (!shared.request->is_stage || output.type().dtype != DType::kInt32) output = {};
  }
  return nb::make_tuple(outputs, counts, std::move(held));
}

// A stage's output of indices, for a caller who will never change it.
OwnedTensor TakeIndices(const OwnedPass& held, size_t output) {
  return {held.handle.direct, std::exchange(held.pass->outputs.at(output), {})};
}

nb::bytes Summarize(const OwnedPass& held) {
  const std::string summary =
      Unlocked([&] { return held.handle.direct->Summarize(*held.pass); }).SerializeAsString();
  return nb::bytes(summary.data(), summary.size());
}

nb::list Backward(const OwnedPass& held, const nb::list& arrays) {
  std::vector<Tensor> upstream;
  for (const nb::handle item : arrays) {
    upstream.emplace_back();
    if (item.is_none()) continue;
    const auto array = nb::cast<Array>(item, false);
    if (!IsReadInPlace(held.handle, array))
      Raise(absl::InvalidArgumentError(
          "upstream: a gradient must be float32, on its output's device"));
    upstream.back() = Import(array);
  }
  return Export(held.handle,
                Unlocked([&] { return held.handle.direct->Backward(*held.pass, upstream); }));
}

SharedRequest ParseRequest(const nb::bytes& request, std::vector<std::string> inputs,
                           bool is_stage) {
  DirectRequest parsed{.inputs = std::move(inputs), .is_stage = is_stage};
  if (!parsed.request.ParseFromString({request.c_str(), request.size()}))
    Raise(absl::InvalidArgumentError("the request cannot be parsed"));
  Raise(CheckAllKnown(parsed.request));
  return {std::make_shared<DirectRequest>(std::move(parsed))};
}

std::shared_ptr<Engine> OpenEngine(const std::string& id) {
  std::vector<Siblings> devices(1);
  devices[0].push_back(Unlocked([&] { return OpenChecked(id, {}); }));
  return std::make_shared<Engine>(
      std::move(devices), EngineOptions{.worker = {.profile_every = 0, .shares_device = false}});
}

nb::object Receive(Pipe& pipe) {
  while (!Unlocked([&] { return absl::StatusOr<bool>(pipe.IsReady(absl::Milliseconds(50))); })) {
    if (PyErr_CheckSignals() == 0) continue;
    pipe.Cancel();
    throw nb::python_error();
  }
  const std::optional<std::string> reply = Unlocked([&] { return pipe.Receive(); });
  return reply ? nb::object(nb::bytes(reply->data(), reply->size())) : nb::none();
}

}  // namespace

NB_MODULE(_engine, module) {     // NOLINT(performance-unnecessary-value-param)
  nb::set_leak_warnings(false);  // Tensors may outlive the module.
  Py_AtExit(Activity::StopAll);
  nb::class_<Engine>(module, "Engine").def_static("open", OpenEngine);
  nb::class_<Pipe>(module, "Pipe")
      .def(nb::init<std::shared_ptr<Engine>, std::string>())
      .def("send", [](Pipe& pipe,
                      const nb::bytes& message) { pipe.Send({message.c_str(), message.size()}); })
      .def("end_sending", &Pipe::EndSending)
      .def("cancel", &Pipe::Cancel)
      .def("receive", Receive);
  const nb::class_<OwnedTensor> held(module, "CheckedTensor");
  nb::class_<SharedRequest>(module, "Request").def_static("parse", ParseRequest);
  nb::class_<OwnedPass>(module, "Pass")
      .def("backward", Backward)
      .def("take_indices", TakeIndices)
      .def("summarize", Summarize);
  nb::class_<DeviceHandle>(module, "Device")
      .def_static("open", OpenHandle, nb::arg("ordinal").none(), nb::arg("stream"),
                  nb::arg("sibling").none())
      .def("keep",
           [](const DeviceHandle& handle, const std::string& name, const Array& array) {
             const Tensor on_host = ImportFromHost(array);
             return OwnedTensor{handle.direct,
                                Unlocked([&] { return handle.direct->Keep(name, on_host); })};
           })
      .def("forward", Forward);
}

}  // namespace bitraster
