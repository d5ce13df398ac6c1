// Runs a job that was cut between views, with the bits of the uncut job.
//
// Every piece runs the whole program: the steps that treat views apart on its own views, and the
// rest in full. Pieces on different devices run side by side, and wait for each other at each
// merge. Pieces on one device take turns until all merges are complete, which for most gradients
// takes two rounds.

#ifndef CORE_PIECES_JOB_H_
#define CORE_PIECES_JOB_H_

#include <deque>

#include "core/pieces/division.h"
#include "core/pieces/piece_inputs.h"
#include "core/pipeline/execution.h"

namespace bitraster {

// Takes the results that have a row for each view, so that they need not be joined on the device.
class RowSink {
 public:
  virtual ~RowSink() = default;

  // Called for each of them before the job runs. An error stops it.
  virtual absl::Status Expect(const std::string& name, bool is_gradient,
                              const TensorType& whole) = 0;
  // Called once for each row, from the thread of the device that has it.
  virtual void Take(Device& device, const std::string& name, bool is_gradient, int64_t first,
                    const Tensor& rows) = 0;
};

struct PieceOptions {
  std::optional<int64_t> fit_step;
  // Ranks stop unless they have the same.
  uint64_t state_fingerprint = 0;
  RowSink* sink = nullptr;
  // If set, copies of inputs are kept here for the next job, one entry for each device.
  std::deque<PieceInputs>* kept_inputs = nullptr;
};

struct JobResults {
  TensorMap outputs, gradients;
  std::vector<Count> counts;
};

// `division` is cut, and is for inputs of these types. Waits for the device. An error that a kernel
// raises is returned and leaves the device as it was, and other errors are latched by it too.
absl::StatusOr<JobResults> RunInPieces(Device& device, const Division& division,
                                       const TensorMap& inputs, const Goal& goal,
                                       const Resources& resources, const PieceOptions& options);

}  // namespace bitraster

#endif  // CORE_PIECES_JOB_H_
