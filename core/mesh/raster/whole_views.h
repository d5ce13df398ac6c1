// The depth test on a CPU whose threads each take whole views. No other thread then touches a
// view's keys, so they are tested a packet at a time, and without atomics.

#ifndef CORE_MESH_RASTER_WHOLE_VIEWS_H_
#define CORE_MESH_RASTER_WHOLE_VIEWS_H_

#include "core/mesh/raster/depth_test.h"

namespace bitraster {

// Whether DrawWholeViews can run `test`, and is faster than sharing out the faces.
bool SuitsWholeViews(const DeviceInfo& info, const DepthTest& test);

// Writes every pixel's key.
void DrawWholeViews(Device& device, const DepthTest& test, uint64_t* keys);

}  // namespace bitraster

#endif  // CORE_MESH_RASTER_WHOLE_VIEWS_H_
