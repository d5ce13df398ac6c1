#ifndef CORE_MESH_SELF_CHECK_H_
#define CORE_MESH_SELF_CHECK_H_

#include "core/device/device.h"

namespace bitraster {

// Draws a rectangle whose image and gradients are known, as a job of its own.
absl::Status CheckKnownRender(Device& device);

}  // namespace bitraster

#endif  // CORE_MESH_SELF_CHECK_H_
