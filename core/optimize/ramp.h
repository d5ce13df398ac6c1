// A number that changes with the step of a fit. The proto file documents each setting.

#ifndef CORE_OPTIMIZE_RAMP_H_
#define CORE_OPTIMIZE_RAMP_H_

#include "core/optimize/problem.h"
#include "core/pipeline/operator.h"

namespace bitraster {

struct RampSettings {
  float start = 0;
  float end = 0;
  uint64_t steps = 0;
  RateSchedule::Decay curve = RateSchedule::Decay::kExponential;
  std::string output;
};

OperatorPtr MakeOperator(RampSettings settings);

}  // namespace bitraster

#endif  // CORE_OPTIMIZE_RAMP_H_
