// The many small tensors of a list of materials or lights, which kernels find through a table. For
// .cu files only.

#ifndef CORE_PBR_PARAMETERS_H_
#define CORE_PBR_PARAMETERS_H_

#include <vector>

#include "core/numerics/vector.h"
#include "core/pipeline/context.h"
#include "core/pipeline/declaration.h"

namespace bitraster {

// Channel by channel.
BR_HD Vec3 Times(Vec3 a, Vec3 b) { return {a.x * b.x, a.y * b.y, a.z * b.z}; }
BR_HD Vec3 Grey(float value) { return {value, value, value}; }
BR_HD bool IsZero(Vec3 a) { return a.x == 0 && a.y == 0 && a.z == 0; }

// Writes an element of a tensor, if that is wanted.
template <typename T>
BR_HD void StoreIfWanted(T* tensor, int index, T value) {
  if (tensor != nullptr) tensor[index] = value;
}

// The gradient of Clamp(x, low, high). At a bound it passes, so that a fit can leave the bound.
BR_HD float ClampBackward(float x, float low, float high, float d_clamped) {
  return x >= low && x <= high ? d_clamped : 0;
}

struct Parameter {
  const float* values;
  float fallback;  // For each element from `count` on.
  int16_t view_stride;
  int16_t count;
};

struct ParameterTable {
  const Parameter* entries;
  // Only in a pass that sums their gradients.
  const SumSlot* slots = nullptr;
  SumSink sink;

  BR_HD float At(int entry, int view, int i = 0) const {
    const Parameter& own = entries[entry];
    return i < own.count ? own.values[view * own.view_stride + i] : own.fallback;
  }
  BR_HD Vec3 VectorAt(int entry, int view) const {
    return {At(entry, view, 0), At(entry, view, 1), At(entry, view, 2)};
  }

  BR_HD void Send(int entry, int view, float term, int i = 0) const {
    if (slots != nullptr && slots[entry].wanted() && i < entries[entry].count)
      sink.AddShared(slots[entry], view * entries[entry].view_stride + i, term);
  }
  BR_HD void Send(int entry, int view, Vec3 terms) const {
    BR_NO_UNROLL
    for (int i = 0; i < 3; ++i) Send(entry, view, terms[i], i);
  }
};

// Those tensors as the inputs of one operator.
class Parameters {
 public:
  // Adds the next entry, whose tensor need not exist. Each view has `count` elements of it.
  Ref Add(Declaration& plan, Ref tensor, int64_t count, float fallback = 0) {
    plan.SumsGradientOf(tensor);
    plan.Scratch(sizeof(Parameter) + sizeof(SumSlot) + Sum::kAlignment * Sum::kSizePerElement);
    refs_.push_back(tensor);
    entries_.push_back({nullptr, fallback, static_cast<int16_t>(tensor.view_stride),
                        static_cast<int16_t>(tensor.exists() ? count : 0)});
    return tensor;
  }
  void AddFlag(Declaration& plan, bool flag) { Add(plan, {}, 0, flag ? 1 : 0); }

  const std::vector<Ref>& refs() const { return refs_; }

  Buffer<Parameter> Upload(const Context& context) const {
    std::vector<Parameter> entries = entries_;
    for (size_t i = 0; i < entries.size(); ++i) entries[i].values = context.Read(refs_[i]);
    return context.device().AllocateCopy(entries);
  }

  // Calls launch(ParameterTable) twice, or once if no gradient of theirs is wanted.
  template <typename Launch>
  void Differentiate(Context& context, const Launch& launch) const {
    const Buffer<Parameter> entries = Upload(context);
    Sum sum(context.device());
    std::vector<SumSlot> slots;
    slots.reserve(refs_.size());
    for (const Ref ref : refs_) slots.push_back(context.ReserveGradient(sum, ref));
    if (sum.empty()) {
      launch(ParameterTable{entries.get()});
    } else {
      const Buffer<SumSlot> table = context.device().AllocateCopy(slots);
      sum.Run(
          [&](const SumSink& sink) { launch(ParameterTable{entries.get(), table.get(), sink}); });
    }
    for (size_t i = 0; i < refs_.size(); ++i) context.AddGradient(refs_[i], sum, slots[i]);
  }

 private:
  std::vector<Ref> refs_;
  std::vector<Parameter> entries_;
};

}  // namespace bitraster

#endif  // CORE_PBR_PARAMETERS_H_
