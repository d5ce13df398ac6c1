// Adds, moves and removes Gaussians as a fit runs. fit.proto describes both strategies.

#ifndef CORE_OPTIMIZE_DENSIFICATION_H_
#define CORE_OPTIMIZE_DENSIFICATION_H_

#include "core/optimize/fit_state.h"

namespace bitraster {

// Keep each kind of random number apart from the others that come from the same seed.
enum class DensificationStream : uint8_t { kSplit, kRelocate, kAppend, kNoise };
uint64_t SeedOf(const Densification& settings, DensificationStream stream);

// Gives every tensor of the Gaussians `count` rows, each a copy of the row that `sources` names.
// Their moments follow `moment_sources`, in which -1 gives zeros. Until the state is copied, the
// caller may still change the new tensors.
void TakeRows(Device& device, const Densification& settings, int count, const int32_t* sources,
              const int32_t* moment_sources, FitState& state);

// The two parts of each strategy. The first follows every step's update, and may write in place to
// the parameters that it has just made. The second follows a step that is due.

void TrackScreenGradients(Device& device, const Densification& settings, const Tensor& gradient,
                          const Tensor& radii, FitState& state);
// Waits for the device.
void CloneAndSplit(Device& device, const Densification& settings, FitState& state);

// `rate` is that of the means in this step.
void AddLangevinNoise(Device& device, const Densification& settings, float rate,
                      const FitState& state, uint32_t* faults);
void RelocateAndGrow(Device& device, const Densification& settings, FitState& state);

}  // namespace bitraster

#endif  // CORE_OPTIMIZE_DENSIFICATION_H_
