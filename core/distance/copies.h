// Finds the primitives that repeat an earlier one of their element, bit for bit. A repeated target
// can never win a search, and a repeated query has its original's answer. For .cu files only.

#ifndef CORE_DISTANCE_COPIES_H_
#define CORE_DISTANCE_COPIES_H_

#include "core/distance/primitives.h"

namespace bitraster {

// Bytes that FindOriginals takes for each primitive, its result included.
inline constexpr int64_t kOriginalsSizePerPrimitive = 20;

// For each primitive, the lowest index that has the same corners: its own, unless it is a copy. A
// hash collision may leave a copy with its own index, which costs only time.
Buffer<int32_t> FindOriginals(Device& device, const PrimitiveList& primitives);

}  // namespace bitraster

#endif  // CORE_DISTANCE_COPIES_H_
