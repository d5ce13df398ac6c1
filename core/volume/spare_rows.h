// A list of samples has a fixed number of rows, and those past the last ray's must be zeros. A
// launch that writes the list has extra warps for them, after those of the rays. For .cu files
// only.

#ifndef CORE_VOLUME_SPARE_ROWS_H_
#define CORE_VOLUME_SPARE_ROWS_H_

#include "core/parallel/warps.h"

namespace bitraster {

inline constexpr int kClearingWarpCount = 1024;

// Calls clear(row) for one extra warp's share of the rows in [first, end).
template <typename Clear>
BR_HD void ClearSpareRows(int warp, int64_t first, int64_t end, const Clear& clear) {
  ForEachLane([&](int lane) {
    for (int64_t row = first + int64_t{warp} * kWarpSize + lane; row < end;
         row += kClearingWarpCount * kWarpSize)
      clear(static_cast<int>(row));
  });
}

}  // namespace bitraster

#endif  // CORE_VOLUME_SPARE_ROWS_H_
