// Runs a task several times, and finds the first tensor that differs between runs.

#ifndef ENGINE_DETERMINISM_H_
#define ENGINE_DETERMINISM_H_

#include "engine/task.h"

namespace bitraster {

inline constexpr uint32_t kMaxCheckedRuns = 1000;

// Each run has its own launch shape. One more is on `cpu`, unless it is null.
absl::Status CheckDeterminism(const Call& call, const Task& task, Inputs& inputs, uint32_t runs,
                              Worker& worker, Worker* cpu, v1::CheckDeterminismResponse& response);

}  // namespace bitraster

#endif  // ENGINE_DETERMINISM_H_
