// bitraster._engine, which _engine.pyi describes. Tensors pass as addresses, and arrays through
// DLPack, so it needs neither PyTorch nor NumPy.

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/unique_ptr.h>
#include <nanobind/stl/vector.h>

#include "embedded/activity.h"
#include "embedded/direct.h"
#include "embedded/handles.h"
#include "embedded/interpreter.h"
#include "embedded/pipe.h"
#include "embedded/tensor_pass.h"
#include "embedded/torch_allocator.h"
#include "engine/convert/known_fields.h"

namespace bitraster {
namespace {

namespace nb = nanobind;
using Array = nb::ndarray<nb::ro, nb::c_contig, nb::device::cpu>;

absl::StatusOr<std::unique_ptr<Device>> OpenChecked(const std::string& id,
                                                    const DeviceOptions& options) {
  absl::StatusOr<std::unique_ptr<Device>> device = OpenDevice(id, options);
  if (!device.ok() || options.sibling != nullptr) return device;
  const absl::Status status = CheckBeforeUse(**device);
  return status.ok() ? std::move(device) : status;
}

Tensor ImportFromHost(const Array& array) {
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

std::vector<void*> AddressesOf(const nb::list& numbers) {
  std::vector<void*> addresses;
  addresses.reserve(numbers.size());
  for (const nb::handle number : numbers) addresses.push_back(AddressOf(number));
  return addresses;
}

std::vector<Argument> ArgumentsOf(const DirectLayout& layout, const nb::list& items) {
  std::vector<Argument> arguments;
  arguments.reserve(items.size());
  for (const nb::handle item : items) {
    if (PyLong_CheckExact(item.ptr())) {
      arguments.push_back({Borrow(layout.inputs.at(arguments.size()), AddressOf(item)),
                           Argument::Location::kDevice});
    } else if (nb::isinstance<OwnedTensor>(item)) {
      arguments.push_back(
          {nb::cast<const OwnedTensor&>(item).tensor, Argument::Location::kChecked});
    } else {
      arguments.push_back(
          {ImportFromHost(nb::cast<Array>(item, false)), Argument::Location::kHost});
    }
    if (arguments.back().tensor.shape() != layout.inputs.at(arguments.size() - 1).shape)
      Raise(absl::InvalidArgumentError("an array has changed its shape"));
  }
  return arguments;
}

using TorchAddresses = std::tuple<uintptr_t, uintptr_t, uintptr_t, int32_t, int32_t>;

DeviceHandle OpenHandle(std::optional<int> ordinal, uintptr_t stream, const DeviceHandle* sibling,
                        std::optional<TorchAddresses> torch) {
  const DeviceOptions options{.sibling = sibling == nullptr ? nullptr : &sibling->direct->device(),
                              .stream = std::bit_cast<void*>(stream)};
  const auto open = [&] {
    if (!ordinal) return OpenChecked("cpu", options);
    absl::StatusOr<std::unique_ptr<Device>> device;
    RunBesideCapture([&] { device = OpenChecked("cuda:" + std::to_string(*ordinal), options); });
    return device;
  };
  Allocator allocator;
  if (torch)
    allocator =
        MakeTorchAllocator(std::make_from_tuple<TorchFunctions>(*torch), ordinal.value_or(0));
  return {std::make_shared<Direct>(Unlocked(open), CheckNotInterrupted, std::move(allocator))};
}

DirectLayout LayOut(const DeviceHandle& handle, const SharedRequest& shared,
                    std::vector<Shape> shapes, const std::vector<bool>& hold_indices) {
  std::vector<TensorType> types(shapes.size());
  for (size_t i = 0; i < types.size(); ++i)
    types[i] = {hold_indices.at(i) ? DType::kInt32 : DType::kFloat32, std::move(shapes[i])};
  absl::StatusOr<DirectLayout> layout = handle.direct->LayOut(shared.request, std::move(types));
  Raise(layout.status());
  return *std::move(layout);
}

nb::list DescribeOutputs(const DirectLayout& layout) {
  nb::list outputs;
  for (const TensorType& type : layout.outputs())
    outputs.append(nb::make_tuple(nb::tuple(nb::cast(type.shape)), type.dtype == DType::kInt32));
  return outputs;
}

OwnedPass Forward(const DeviceHandle& handle, const DirectLayout& layout, const nb::list& items,
                  const std::vector<bool>& wants_gradient, const nb::list& outputs, Checks checks) {
  const std::vector<Argument> arguments = ArgumentsOf(layout, items);
  const std::vector<void*> addresses = AddressesOf(outputs);
  return {handle.direct, Unlocked([&] {
            return handle.direct->Forward(layout, arguments, wants_gradient, addresses, checks);
          })};
}

std::vector<bool> Backward(const DeviceHandle& handle, const DirectLayout& layout,
                           const OwnedPass* held, const nb::list& items, const nb::list& upstream,
                           const nb::list& gradients, Checks checks) {
  Direct::BackwardCall call{.forward = held == nullptr ? nullptr : held->pass->execution.get(),
                            .arguments = ArgumentsOf(layout, items),
                            .upstream = AddressesOf(upstream),
                            .checks = checks,
                            .forgets_forward = false};
  for (const nb::handle item : gradients)
    call.gradients.push_back(item.is_none() ? std::nullopt : std::optional(AddressOf(item)));
  return Unlocked([&] { return handle.direct->Backward(layout, call); });
}

nb::list CountsOf(const OwnedPass& held) {
  nb::list counts;
  for (const Count& count : held.pass->counts.value_or(std::vector<Count>()))
    counts.append(nb::make_tuple(count.operator_index, count.name, count.per_view));
  return counts;
}

nb::bytes Summarize(const OwnedPass& held) {
  const std::string summary =
      Unlocked([&] { return held.direct->Summarize(*held.pass); }).SerializeAsString();
  return nb::bytes(summary.data(), summary.size());
}

SharedRequest ParseRequest(const nb::bytes& request, std::vector<std::string> inputs,
                           bool is_stage) {
  DirectRequest parsed{.inputs = std::move(inputs), .is_stage = is_stage};
  if (!parsed.request.ParseFromString({request.c_str(), request.size()}))
    Raise(absl::InvalidArgumentError("the request cannot be parsed"));
  Raise(CheckAllKnown(parsed.request));
  return {std::make_shared<DirectRequest>(std::move(parsed))};
}

std::shared_ptr<Engine> OpenEngine(const std::string& id, int threads, int64_t memory_limit) {
  std::vector<Siblings> devices(1);
  devices[0].push_back(Unlocked(
      [&] { return OpenChecked(id, {.thread_count = threads, .memory_limit = memory_limit}); }));
  return std::make_shared<Engine>(
      std::move(devices), EngineOptions{.worker = {.profile_every = 0, .shares_device = false}});
}

// The engine comes first, so that it outlives the memory of its device.
struct OwnedRequest {
  std::shared_ptr<Engine> engine;
  std::shared_ptr<RankRequest> request;
};

// The array keeps the memory alive, so a collective that is given up cannot write to freed memory.
nb::ndarray<nb::array_api> ExportElements(const OwnedRequest& owned) {
  const RankRequest& request = *owned.request;
  const nb::capsule owner(new OwnedRequest(owned),
                          [](void* held) noexcept { delete static_cast<OwnedRequest*>(held); });
  const int64_t size = request.reduction ? ElementSize(*request.reduction) : 1;
  const nb::dlpack::dtype dtype =
      size == 1 ? nb::dtype<uint8_t>() : (size == 4 ? nb::dtype<int32_t>() : nb::dtype<int64_t>());
  return {request.memory.get(),
          {static_cast<size_t>(request.count)},
          owner,
          {},
          dtype,
          request.ordinal ? nb::device::cuda::value : nb::device::cpu::value,
          request.ordinal.value_or(0)};
}

void Answer(const OwnedRequest& owned, const std::string& error) {
  if (owned.request->answered.HasBeenNotified()) return;
  if (!error.empty()) owned.request->status = absl::AbortedError(error);
  owned.request->answered.Notify();
}

nb::object Receive(Pipe& pipe) {
  while (!Unlocked([&] { return absl::StatusOr<bool>(pipe.IsReady(absl::Milliseconds(50))); })) {
    if (PyErr_CheckSignals() == 0) continue;
    pipe.Cancel();
    throw nb::python_error();
  }
  if (std::shared_ptr<RankRequest> request = pipe.TakeRequest())
    return nb::cast(OwnedRequest{pipe.engine(), std::move(request)});
  const std::optional<std::string> reply = Unlocked([&] { return pipe.Receive(); });
  return reply ? nb::object(nb::bytes(reply->data(), reply->size())) : nb::none();
}

}  // namespace

NB_MODULE(_engine, module) {     // NOLINT(performance-unnecessary-value-param)
  nb::set_leak_warnings(false);  // Tensors may outlive the module.
  Py_AtExit(Activity::StopAll);
  nb::class_<Engine>(module, "Engine").def_static("open", OpenEngine);
  nb::class_<PythonRanks>(module, "Ranks").def(nb::init<int, int, std::vector<std::string>>());
  nb::class_<OwnedRequest>(module, "RankRequest")
      .def_prop_ro("is_max",
                   [](const OwnedRequest& owned) {
                     return owned.request->reduction == Reduction::kMaxOfUint8 ||
                            owned.request->reduction == Reduction::kMaxOfInt64;
                   })
      .def_prop_ro("tensor", [](const OwnedRequest& owned) { return owned.request->tensor; })
      .def_prop_ro("rows", [](const OwnedRequest& owned) { return owned.request->rows; })
      .def("elements", ExportElements)
      .def("answer", Answer);
  nb::class_<Pipe>(module, "Pipe")
      .def(nb::init<std::shared_ptr<Engine>, std::string, std::shared_ptr<PythonRanks>>(),
           nb::arg(), nb::arg(), nb::arg().none())
      .def("send", [](Pipe& pipe,
                      const nb::bytes& message) { pipe.Send({message.c_str(), message.size()}); })
      .def("end_sending", &Pipe::EndSending)
      .def("cancel", &Pipe::Cancel)
      .def("receive", Receive);
  const nb::class_<OwnedTensor> held(module, "CheckedTensor");
  nb::class_<SharedRequest>(module, "Request").def_static("parse", ParseRequest);
  nb::enum_<Checks>(module, "Checks")
      .value("IMMEDIATE", Checks::kImmediate)
      .value("DEFERRED", Checks::kDeferred)
      .value("INDICES_ONLY", Checks::kIndicesOnly);
  nb::class_<DirectLayout>(module, "Layout").def("outputs", DescribeOutputs);
  nb::class_<OwnedPass>(module, "Pass").def("counts", CountsOf).def("summarize", Summarize);
  nb::class_<TensorPass, OwnedPass>(module, "TensorPass")
      .def("forward", &TensorPass::Forward)
      .def("backward", &TensorPass::Backward);
  nb::class_<TensorProgram>(module, "TensorProgram")
      .def(nb::init<const DeviceHandle&, const SharedRequest&, std::vector<bool>, nb::object>())
      .def("prepare", &TensorProgram::Prepare);
  nb::class_<DeviceHandle>(module, "Device")
      .def_static("open", OpenHandle, nb::arg("ordinal").none(), nb::arg("stream"),
                  nb::arg("sibling").none(), nb::arg("allocator").none())
      .def("keep",
           [](const DeviceHandle& handle, const std::string& name, const Array& array) {
             const Tensor on_host = ImportFromHost(array);
             return OwnedTensor{handle.direct,
                                Unlocked([&] { return handle.direct->Keep(name, on_host); })};
           })
      .def("lay_out", LayOut)
      .def("forward", Forward)
      .def("backward", Backward, nb::arg(), nb::arg().none(), nb::arg(), nb::arg(), nb::arg(),
           nb::arg())
      .def("raise_deferred_error", [](const DeviceHandle& handle) {
        RunUnlocked([&] { return handle.direct->TakeDeferredError(); });
      });
}

}  // namespace bitraster
