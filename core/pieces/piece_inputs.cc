#include "core/pieces/piece_inputs.h"

#include "core/pieces/host_tensors.h"

namespace bitraster {

TensorMap PieceInputs::Stage(Device& device, const Device& home, const Program& program,
                             const TensorMap& inputs, int64_t first_view) {
  const Plan& plan = *program.plan;
  TensorMap staged;
  for (const auto& [name, source] : inputs) {
    const int id = plan.ids.at(name);
    const Plan::Slot& slot = plan.slots[id];
    if (!program.needed[id]) continue;
    if (!slot.is_piece && source.host_rows() == nullptr && &device == &home) {
      staged[name] = source;
      continue;
    }
    const int64_t first = slot.is_piece ? first_view : 0;
    Copy& copy = copies_[name];
    if (!copy.source.IsSameAs(source) || copy.first != first ||
        copy.tensor.shape() != slot.type.shape) {
      copy = {};  // Its memory is freed first.
      if (source.host_rows() != nullptr) {
        copy = {source, first, UploadRows(device, source, first, slot.type.shape[0])};
      } else {
        copy = {source, first, Tensor(device, slot.type)};
        const char* from = source.data<char>() + (first == 0 ? 0 : first * slot.type.row_size());
        device.CopyFrom(home, copy.tensor.data<void>(), from, slot.type.size());
      }
    }
    staged[name] = copy.tensor;
  }
  return staged;
}

TensorMap StageWhole(Device& device, const Program& program, TensorMap inputs) {
  for (auto& [name, tensor] : inputs) {
    if (tensor.host_rows() != nullptr && program.needed[program.plan->ids.at(name)])
      tensor = OnDevice(device, tensor);
  }
  return inputs;
}

}  // namespace bitraster
