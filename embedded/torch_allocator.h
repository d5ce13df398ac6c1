// PyTorch's caching allocator, through its stable C interface. The functions come as addresses at
// run time, so the extension does not link against PyTorch. They need no interpreter lock.

#ifndef EMBEDDED_TORCH_ALLOCATOR_H_
#define EMBEDDED_TORCH_ALLOCATOR_H_

#include <cstdint>

#include "core/device/device.h"

namespace bitraster {

struct TorchFunctions {
  uintptr_t empty_strided;         // aoti_torch_empty_strided
  uintptr_t get_data_ptr;          // aoti_torch_get_data_ptr
  uintptr_t delete_tensor_object;  // aoti_torch_delete_tensor_object
  int32_t dtype;                   // aoti_torch_dtype_uint8()
  int32_t device_type;             // aoti_torch_device_type_cuda(), or the same for the CPU
};

// Its memory belongs to the calling thread's current stream on that device.
Allocator MakeTorchAllocator(const TorchFunctions& functions, int device_index);

}  // namespace bitraster

#endif  // EMBEDDED_TORCH_ALLOCATOR_H_
