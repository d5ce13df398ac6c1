// The checkpoint file: a step and named byte strings. docs/checkpoints.md gives the format.

#ifndef CORE_OPTIMIZE_CHECKPOINT_H_
#define CORE_OPTIMIZE_CHECKPOINT_H_

#include <map>
#include <string>

#include "absl/status/statusor.h"

namespace bitraster {

// Format 2 adds tensors whose shapes have changed, and the statistics of densification. A
// checkpoint with neither is still written in format 1, so that earlier servers can resume it.
inline constexpr uint32_t kCheckpointFormat = 2;

struct Checkpoint {
  // INVALID_ARGUMENT says whether `bytes` are no checkpoint, truncated, damaged or newer.
  static absl::StatusOr<Checkpoint> Decode(std::string_view bytes);
  std::string Encode() const;

  int64_t step = 0;
  std::map<std::string, std::string> entries;
  uint32_t format = 1;
};

}  // namespace bitraster

#endif  // CORE_OPTIMIZE_CHECKPOINT_H_
