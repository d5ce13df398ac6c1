// Brings a job's inputs to the device that runs a piece, in the forms that the piece's plan reads.

#ifndef CORE_PIECES_PIECE_INPUTS_H_
#define CORE_PIECES_PIECE_INPUTS_H_

#include "core/pipeline/program.h"

namespace bitraster {

// For one device. It keeps its last copy of each input, so a fit's constants are copied once.
class PieceInputs {
 public:
  // `inputs` lie on the host or on `home`, whose work on them is finished if it is another device.
  TensorMap Stage(Device& device, const Device& home, const Program& program,
                  const TensorMap& inputs, int64_t first_view);

 private:
  struct Copy {
    Tensor source;
    int64_t first = 0;
    Tensor tensor;
  };

  std::map<std::string, Copy, std::less<>> copies_;
};

// For a job that is not cut: its inputs, with those that it needs from the host uploaded.
TensorMap StageWhole(Device& device, const Program& program, TensorMap inputs);

}  // namespace bitraster

#endif  // CORE_PIECES_PIECE_INPUTS_H_
