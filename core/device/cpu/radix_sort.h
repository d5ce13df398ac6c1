// The CPU's Device::SortPairs: a radix sort from the lowest digit, on the device's threads.

#ifndef CORE_DEVICE_CPU_RADIX_SORT_H_
#define CORE_DEVICE_CPU_RADIX_SORT_H_

#include "core/device/device.h"

namespace bitraster {

struct UnsortedPairs {
  const uint64_t* keys;
  const int32_t* values;
};

struct SortedPairs {
  uint64_t* keys;
  int32_t* values;
};

void RadixSort(Device& device, UnsortedPairs from, SortedPairs to, int64_t count, int key_bits);

}  // namespace bitraster

#endif  // CORE_DEVICE_CPU_RADIX_SORT_H_
