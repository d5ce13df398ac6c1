// What Python holds of the engine. Whatever has a device's memory keeps its Direct alive.

#ifndef EMBEDDED_HANDLES_H_
#define EMBEDDED_HANDLES_H_

#include <nanobind/nanobind.h>

#include <bit>
#include <memory>

#include "embedded/direct.h"

namespace bitraster {

struct DeviceHandle {
  std::shared_ptr<Direct> direct;
};

struct OwnedTensor {
  std::shared_ptr<Direct> direct;
  Tensor tensor;
};

struct OwnedPass {
  std::shared_ptr<Direct> direct;
  std::shared_ptr<Pass> pass;
};

// A pass shares the request, and must not hold on to a Python object.
struct SharedRequest {
  std::shared_ptr<const DirectRequest> request;
};

inline void* AddressOf(nanobind::handle number) {
  return std::bit_cast<void*>(nanobind::cast<uintptr_t>(number));
}

}  // namespace bitraster

#endif  // EMBEDDED_HANDLES_H_
