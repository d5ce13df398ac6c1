// Sorts primitives by element, and then along a Hilbert curve through their middles. For .cu files
// only.

#ifndef CORE_DISTANCE_CURVE_H_
#define CORE_DISTANCE_CURVE_H_

#include "core/distance/primitives.h"

namespace bitraster {

// The indices in that order. The curve runs through a grid of 8192 cells a side over each element,
// so one far outlier can leave all the rest in one cell. With `refines`, each crowded cell gets a
// grid of its own, again and again until none is left; that waits for the device.
Buffer<int32_t> SortAlongCurve(Device& device, const PrimitiveList& primitives, bool refines);

}  // namespace bitraster

#endif  // CORE_DISTANCE_CURVE_H_
