// Passes whose inputs are all PyTorch tensors that the engine can read in place.
//
// A training step makes many such calls, and their kernels are short. So the host's time counts,
// and this does what Python would take longer for. It uses the tensors' Python methods, and so
// serves any version of PyTorch.

#ifndef EMBEDDED_TENSOR_PASS_H_
#define EMBEDDED_TENSOR_PASS_H_

#include <nanobind/nanobind.h>

#include <memory>
#include <vector>

#include "embedded/handles.h"

namespace bitraster {

// A request on one device. Its methods, and those of TensorPass, need the interpreter's lock. Both
// are hidden, as the nanobind types that they hold are.
class [[gnu::visibility("hidden")]] TensorProgram {
 public:
  // `device` is PyTorch's name for that of `handle`.
  TensorProgram(const DeviceHandle& handle, const SharedRequest& request,
                std::vector<bool> hold_indices, nanobind::object device);

  // Returns a TensorPass followed by the leaves, made contiguous. If one is no tensor, or is not of
  // the type and on the device that the engine reads, it returns None.
  nanobind::object Prepare(const nanobind::list& leaves, Checks checks) const;

 private:
  friend class TensorPass;

  nanobind::object Allocate(const TensorType& type) const;
  nanobind::object Contiguous(nanobind::handle tensor) const;
  void* Address(nanobind::handle tensor) const;

  const std::shared_ptr<Direct> direct_;
  const std::shared_ptr<const DirectRequest> source_;
  const std::vector<bool> hold_indices_;
  const nanobind::object device_;
  // Looked up once.
  nanobind::object tensor_class_, float32_, int32_, empty_, empty_like_, empty_keywords_;
  nanobind::object shape_name_, dtype_name_, device_name_, contiguous_name_, data_ptr_name_;
};

// One forward pass of a TensorProgram, and any number of backward passes.
class [[gnu::visibility("hidden")]] TensorPass : public OwnedPass {
 public:
  TensorPass(const TensorProgram& program, DirectLayout layout, Checks checks);

  // Takes the tensors from Prepare, and a flag for each. Returns the outputs.
  nanobind::tuple Forward(const nanobind::tuple& tensors, const nanobind::tuple& wants_gradient);

  // `saved` has those tensors and, unless the request is a stage, the outputs. If any has moved, or
  // a backward pass has run before, the forward pass runs again. Returns a gradient or None for
  // each tensor.
  nanobind::list Backward(const nanobind::tuple& saved, const nanobind::tuple& upstream);

 private:
  std::vector<Argument> ArgumentsOf(const nanobind::tuple& tensors) const;
  bool CanResume(const nanobind::tuple& saved) const;

  const TensorProgram* program_;
  nanobind::object program_owner_;
  DirectLayout layout_;
  Checks checks_;
  std::vector<bool> wants_gradient_;
  std::vector<void*> saved_addresses_;  // Empty once a backward pass has freed the recording.
};

}  // namespace bitraster

#endif  // EMBEDDED_TENSOR_PASS_H_
