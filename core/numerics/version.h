#ifndef CORE_NUMERICS_VERSION_H_
#define CORE_NUMERICS_VERSION_H_

#include <cstdint>

namespace bitraster {

// Names one mapping from requests to bits. It rises whenever a released result would change.
inline constexpr uint32_t kNumericsVersion = 1;

}  // namespace bitraster

#endif  // CORE_NUMERICS_VERSION_H_
