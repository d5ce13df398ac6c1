#include "embedded/torch_allocator.h"

#include <bit>
#include <utility>

namespace bitraster {

Allocator MakeTorchAllocator(const TorchFunctions& functions, int device_index) {
  // Each returns 0 if it succeeds.
  using Empty =
      int32_t (*)(int64_t rank, const int64_t* sizes, const int64_t* strides, int32_t dtype,
                  int32_t device_type, int32_t device_index, void** tensor);
  using GetData = int32_t (*)(void* tensor, void** data);
  using Delete = int32_t (*)(void* tensor);
  return [functions, device_index](int64_t size) -> Buffer<void> {
    const int64_t stride = 1;
    void* tensor = nullptr;
    if (std::bit_cast<Empty>(functions.empty_strided)(1, &size, &stride, functions.dtype,
                                                      functions.device_type, device_index, &tensor))
      return nullptr;
    Buffer<void> owner(tensor, std::bit_cast<Delete>(functions.delete_tensor_object));
    void* data = nullptr;
    if (std::bit_cast<GetData>(functions.get_data_ptr)(tensor, &data)) return nullptr;
    return {std::move(owner), data};
  };
}

}  // namespace bitraster
