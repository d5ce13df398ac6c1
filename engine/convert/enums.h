// From the enums of the API to those of `core`.

#ifndef ENGINE_CONVERT_ENUMS_H_
#define ENGINE_CONVERT_ENUMS_H_

#include <algorithm>

namespace bitraster {

// The enums of `core` list the API's values in order, without UNSPECIFIED, which means the first.
template <typename Enum>
Enum FromEnum(int value) {
  return static_cast<Enum>(std::max(value - 1, 0));
}

}  // namespace bitraster

#endif  // ENGINE_CONVERT_ENUMS_H_
