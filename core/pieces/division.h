// The choice of whether to cut a job, along which axis, and into pieces of what size.

#ifndef CORE_PIECES_DIVISION_H_
#define CORE_PIECES_DIVISION_H_

#include "core/pieces/resources.h"
#include "core/pipeline/program.h"

namespace bitraster {

struct Division {
  // Bytes of the device's memory that the job can have, beyond its inputs that lie there.
  struct Room {
    // `reserved` more bytes may be needed beside the pieces.
    static Room Of(const Device& device, int64_t held, int64_t reserved = 0);

    int64_t whole;   // An uncut job is tried if its estimate is within this.
    int64_t pieces;  // Pieces are sized to this.
  };

  // A job that fits nowhere gets the division that comes closest, and an obstacle. Errors are those
  // of planning and compiling.
  static absl::StatusOr<Division> Choose(const TensorMap& inputs, const Goal& goal, Room room,
                                         const Resources& resources);

  // Resets the usage of `resources` for a job with this division.
  void NoteIn(const Resources& resources) const;

  const Plan& plan() const { return *program->plan; }
  bool is_cut() const { return plan().cut.exists(); }

  std::shared_ptr<const Program> program;  // Of the whole job, or of the largest piece.
  int64_t memory_estimate = 0;             // With the inputs that must be brought to the device.
  int device_count = 1;                    // How many are worth using.
  std::string obstacle;                    // As in Usage.
};

}  // namespace bitraster

#endif  // CORE_PIECES_DIVISION_H_
