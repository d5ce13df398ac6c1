#ifndef CORE_PARALLEL_SELF_CHECK_H_
#define CORE_PARALLEL_SELF_CHECK_H_

#include "core/device/device.h"

namespace bitraster {

// Runs the device's loop, arithmetic, scan, sort and sum on problems with known answers, as a job
// of its own. A build or a driver that silently computes nothing fails here, not in a user's image.
absl::Status CheckKnownAnswers(Device& device);

// The error for a wrong answer from `what`. It names the device and the architectures built.
absl::Status WrongAnswerError(const Device& device, std::string_view what);

}  // namespace bitraster

#endif  // CORE_PARALLEL_SELF_CHECK_H_
