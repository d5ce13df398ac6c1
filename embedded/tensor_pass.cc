#include "embedded/tensor_pass.h"

#include <array>
#include <utility>

#include "absl/container/inlined_vector.h"
#include "embedded/interpreter.h"

namespace bitraster {
namespace {

namespace nb = nanobind;

nb::object Own(PyObject* result) {
  if (result == nullptr) throw nb::python_error();
  return nb::steal(result);
}

nb::object Intern(const char* name) { return Own(PyUnicode_InternFromString(name)); }

nb::object CallMethod(nb::handle self, nb::handle name) {
  PyObject* argument = self.ptr();
  return Own(PyObject_VectorcallMethod(name.ptr(), &argument, 1, nullptr));
}

nb::tuple NewTuple(size_t size) {
  return nb::borrow<nb::tuple>(Own(PyTuple_New(static_cast<Py_ssize_t>(size))));
}

void SetItem(const nb::tuple& tuple, size_t index, nb::object item) {
  PyTuple_SetItem(tuple.ptr(), static_cast<Py_ssize_t>(index), item.release().ptr());
}

}  // namespace

TensorProgram::TensorProgram(const DeviceHandle& handle, const SharedRequest& request,
                             std::vector<bool> hold_indices, nb::object device)
    : direct_(handle.direct),
      source_(request.request),
      hold_indices_(std::move(hold_indices)),
      device_(std::move(device)),
      empty_keywords_(nb::make_tuple(Intern("size"), Intern("dtype"), Intern("device"))),
      shape_name_(Intern("shape")),
      dtype_name_(Intern("dtype")),
      device_name_(Intern("device")),
      contiguous_name_(Intern("contiguous")),
      data_ptr_name_(Intern("data_ptr")) {
  const nb::module_ torch = nb::module_::import_("torch");
  tensor_class_ = torch.attr("Tensor");
  float32_ = torch.attr("float32");
  int32_ = torch.attr("int32");
  empty_ = torch.attr("empty");
  empty_like_ = torch.attr("empty_like");
}

nb::object TensorProgram::Prepare(const nb::list& leaves, Checks checks) const {
  std::vector<TensorType> types(leaves.size());
  for (size_t i = 0; i < types.size(); ++i) {
    const nb::object leaf = leaves[i];
    const bool holds_indices = hold_indices_.at(i);
    if (!nb::isinstance(leaf, tensor_class_) ||
        !nb::getattr(leaf, dtype_name_).is(holds_indices ? int32_ : float32_) ||
        !nb::getattr(leaf, device_name_).equal(device_))
      return nb::none();
    const auto shape = nb::borrow<nb::tuple>(nb::getattr(leaf, shape_name_));
    types[i].dtype = holds_indices ? DType::kInt32 : DType::kFloat32;
    types[i].shape.reserve(shape.size());
    for (const nb::handle size : shape) types[i].shape.push_back(nb::cast<int64_t>(size));
  }
  absl::StatusOr<DirectLayout> layout = direct_->LayOut(source_, std::move(types));
  Raise(layout.status());

  nb::tuple prepared = NewTuple(1 + leaves.size());
  SetItem(prepared, 0, nb::cast(TensorPass(*this, *std::move(layout), checks)));
  for (size_t i = 0; i < leaves.size(); ++i) SetItem(prepared, 1 + i, Contiguous(leaves[i]));
  return prepared;
}

nb::object TensorProgram::Allocate(const TensorType& type) const {
  const nb::tuple size = NewTuple(type.shape.size());
  for (size_t i = 0; i < type.shape.size(); ++i) SetItem(size, i, nb::int_(type.shape[i]));
  // A size that is passed by position takes PyTorch twice as long to parse.
  const nb::handle dtype = type.dtype == DType::kInt32 ? int32_ : float32_;
  const std::array keywords = {size.ptr(), dtype.ptr(), device_.ptr()};
  return Own(PyObject_Vectorcall(empty_.ptr(), keywords.data(), 0, empty_keywords_.ptr()));
}

nb::object TensorProgram::Contiguous(nb::handle tensor) const {
  return CallMethod(tensor, contiguous_name_);
}

void* TensorProgram::Address(nb::handle tensor) const {
  return AddressOf(CallMethod(tensor, data_ptr_name_));
}

TensorPass::TensorPass(const TensorProgram& program, DirectLayout layout, Checks checks)
    : OwnedPass{program.direct_, nullptr},
      program_(&program),
      program_owner_(nb::find(program)),
      layout_(std::move(layout)),
      checks_(checks) {}

nb::tuple TensorPass::Forward(const nb::tuple& tensors, const nb::tuple& wants_gradient) {
  const std::vector<Argument> arguments = ArgumentsOf(tensors);
  for (const nb::handle wants : wants_gradient) wants_gradient_.push_back(wants.is(Py_True));
  std::vector<void*> addresses(layout_.outputs().size());
  nb::tuple outputs = NewTuple(addresses.size());
  for (size_t i = 0; i < addresses.size(); ++i) {
    nb::object output = program_->Allocate(layout_.outputs()[i]);
    addresses[i] = program_->Address(output);
    SetItem(outputs, i, std::move(output));
  }
  pass = Unlocked(
      [&] { return direct->Forward(layout_, arguments, wants_gradient_, addresses, checks_); });

  saved_addresses_.reserve(arguments.size() + addresses.size());
  for (const Argument& argument : arguments)
    saved_addresses_.push_back(argument.tensor.data<void>());
  if (!layout_.source().is_stage)
    saved_addresses_.insert(saved_addresses_.end(), addresses.begin(), addresses.end());
  return outputs;
}

nb::list TensorPass::Backward(const nb::tuple& saved, const nb::tuple& upstream) {
  const size_t count = layout_.inputs.size();
  Direct::BackwardCall call{.forward = CanResume(saved) ? pass->execution.get() : nullptr,
                            .gradients = std::vector<std::optional<void*>>(count),
                            .checks = checks_,
                            .forgets_forward = true};
  saved_addresses_.clear();  // The recording's memory is freed now, as autograd's own is.
  nb::tuple tensors = saved;
  if (call.forward == nullptr) {
    tensors = NewTuple(count);
    for (size_t i = 0; i < count; ++i) SetItem(tensors, i, program_->Contiguous(saved[i]));
    call.arguments = ArgumentsOf(tensors);
  }
  absl::InlinedVector<nb::object, 4> contiguous_upstream;
  for (const nb::handle given : upstream) {
    if (!given.is_none()) contiguous_upstream.push_back(program_->Contiguous(given));
    call.upstream.push_back(given.is_none() ? nullptr
                                            : program_->Address(contiguous_upstream.back()));
  }
  nb::list gradients;
  for (size_t i = 0; i < count; ++i) {
    const nb::object gradient =
        wants_gradient_.at(i) ? program_->empty_like_(tensors[i]) : nb::none();
    if (wants_gradient_[i]) call.gradients[i] = program_->Address(gradient);
    gradients.append(gradient);
  }
  const std::vector<bool> exists = Unlocked([&] { return direct->Backward(layout_, call); });
  for (size_t i = 0; i < count; ++i) {
    if (wants_gradient_[i] && !exists[i]) gradients[i] = nb::none();
  }
  return gradients;
}

std::vector<Argument> TensorPass::ArgumentsOf(const nb::tuple& tensors) const {
  std::vector<Argument> arguments;
  arguments.reserve(layout_.inputs.size());
  for (const nb::handle tensor : tensors) {
    arguments.push_back({Borrow(layout_.inputs.at(arguments.size()), program_->Address(tensor)),
                         Argument::Location::kDevice});
  }
  return arguments;
}

// The recording points into the saved tensors, which checkpointing or a hook may have moved.
bool TensorPass::CanResume(const nb::tuple& saved) const {
  if (saved.size() != saved_addresses_.size()) return false;
  for (size_t i = 0; i < saved_addresses_.size(); ++i) {
    if (program_->Address(saved[i]) != saved_addresses_[i]) return false;
  }
  return true;
}

}  // namespace bitraster
