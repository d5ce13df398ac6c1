// What all code on triangle meshes shares.

#ifndef CORE_GEOMETRY_TRIANGLES_H_
#define CORE_GEOMETRY_TRIANGLES_H_

#include <cstdint>

#include "core/numerics/host_device.h"

namespace bitraster {

// Leaves room in an int32 for a half-edge and a flag.
inline constexpr int64_t kMaxFaceCount = int64_t{1} << 28;

BR_HD int NextCorner(int k) { return k == 2 ? 0 : k + 1; }

}  // namespace bitraster

#endif  // CORE_GEOMETRY_TRIANGLES_H_
