// Filling a GPU's memory with a kernel, which unlike cudaMemset can overlap its neighbours.

#ifndef CORE_DEVICE_FILL_H_
#define CORE_DEVICE_FILL_H_

#include "core/device/device.h"

namespace bitraster {

// Does nothing, and returns false, unless the memory is aligned and holds whole words.
bool FillWithKernel(Device& device, void* to, uint8_t byte, int64_t size);

}  // namespace bitraster

#endif  // CORE_DEVICE_FILL_H_
