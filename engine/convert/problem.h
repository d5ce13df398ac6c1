// From the API's description of a fit to that of `core`.

#ifndef ENGINE_CONVERT_PROBLEM_H_
#define ENGINE_CONVERT_PROBLEM_H_

#include "bitraster/v1/fit.pb.h"
#include "core/optimize/fit_state.h"
#include "engine/inputs.h"

namespace bitraster {

Problem ConvertProblem(const v1::Problem& problem);

Placement PlacementOf(const v1::Problem& problem);

// Digests of all but the tensors. Checkpoints hold them, so they must never change: Protobuf writes
// these messages in field order, and leaves out fields that are not set.
ProblemIdentity IdentifyProblem(const v1::Problem& problem);

}  // namespace bitraster

#endif  // ENGINE_CONVERT_PROBLEM_H_
