// The counts and the errors that the pieces of a job raise, as those of the whole job.

#ifndef CORE_PIECES_PIECE_COUNTS_H_
#define CORE_PIECES_PIECE_COUNTS_H_

#include "core/pieces/piece_merges.h"
#include "core/pipeline/execution.h"

namespace bitraster {

// Every number merges by its maximum, so a piece may be noted any number of times, and a run that
// left a step out does no harm.
class PieceCounts {
 public:
  // `program` is that of any piece.
  PieceCounts(std::shared_ptr<const Program> program, int64_t piece_count);

  // Waits for the device.
  void Note(const Piece& piece, Execution& run);
  void NoteOverflow() { numbers_.back() = 1; }

  // As Execution::ReadCounts. `peers` may be null.
  absl::StatusOr<std::vector<Count>> Finish(Device& device, Peers* peers);

 private:
  // How many numbers each of the tally's counters has.
  int64_t LengthOf(const Plan::Tally& tally) const;

  std::shared_ptr<const Program> program_;
  int64_t piece_count_;
  // For each guard, INT64_MAX less the first element that raised it, or 0. Then each tally's
  // counters, and last the overflow.
  std::vector<int64_t> numbers_;
};

}  // namespace bitraster

#endif  // CORE_PIECES_PIECE_COUNTS_H_
