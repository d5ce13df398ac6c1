#include "core/arrays/elementwise/interpreter.h"
#include "core/parallel/packs.h"
#include "core/pipeline/counters.h"

namespace bitraster {
namespace {

using Operand = ElementwiseProgram::Operand;
using Instruction = ElementwiseProgram::Instruction;
constexpr int8_t kNone = ElementwiseProgram::kNone;

// Each operand takes at most a slot for its value and one for its partial derivative.
static_assert(2 * kMaxFusedOperands <= kMaxScratchPacks);

BR_HD Pack FilledPack(float value) {
  return Pack::Of([&](int /*j*/) { return value; });
}

// Adding it to any float gives that float, a zero of either sign included.
BR_HD Pack NoTerms() { return FilledPack(-0.0f); }

BR_HD Pack AddPacks(const Pack& a, const Pack& b) {
  return Pack::Of([&](int j) { return a[j] + b[j]; });
}

BR_HD bool HasNan(const Pack& pack) {
  bool found = false;
  Pack::ForEach([&](int j) { found |= IsNan(pack[j]); });
  return found;
}

BR_HD void LoadInputs(const ElementwiseProgram& program, const PackThread& thread) {
  for (int k = 0; k < program.input_count; ++k) {
    const ElementwiseProgram::Input& input = program.inputs[k];
    if (input.map.is_identity()) {
      thread.WriteScratch(k, thread.Load(input.elements));
    } else if (input.map.is_constant()) {
      thread.WriteScratch(k, FilledPack(*input.elements));
    } else {
      thread.WriteScratch(
          k, Pack::Of([&](int j) { return input.elements[input.map(thread.Element(j))]; }));
    }
  }
}

BR_HD Pack ReadSlot(const PackThread& thread, int8_t slot, float constant) {
  return slot == ElementwiseProgram::kConstant ? FilledPack(constant) : thread.ReadScratch(slot);
}

// What a thread keeps in registers as it goes through a chain.
struct Registers {
  Pack operands[kMaxOperands] = {};  // Those that a function does not take are left as they were.
  Pack result = {};

  // Calls use(operand, partial derivative) for each of the function's operands.
  template <typename Use>
  BR_HD void Execute(const PackThread& thread, const Instruction& instruction, const Use& use) {
    BR_UNROLL
    for (int k = 0; k < kMaxOperands; ++k) {
      const Operand& operand = instruction.operands[k];
      if (k > 0 && operand.source == kNone) break;
      operands[k] = operand.source == ElementwiseProgram::kPrevious
                        ? result
                        : ReadSlot(thread, operand.source, operand.constant);
    }
    WithFormula(instruction.function, [&]<int kCount>(OperandCount<kCount>, const auto& formula) {
      Pack partials[kMaxOperands];
      Pack::ForEach([&](int j) {
        const FunctionResult element = formula(operands[0][j], operands[1][j], operands[2][j]);
        result[j] = element.value;
        partials[0][j] = element.d_a;
        partials[1][j] = element.d_b;
        partials[2][j] = element.d_c;
      });
      BR_UNROLL
      for (int k = 0; k < kCount; ++k) use(instruction.operands[k], partials[k]);
    });
    if (instruction.slot != kNone) thread.WriteScratch(instruction.slot, result);
  }
};

struct EvaluateChain {
  ElementwiseProgram program;
  float* output;
  uint32_t* guards;

  // A NaN that an operand brought is left for whatever made it to report.
  BR_HD void BlameNans(const PackThread& thread, const Instruction& instruction,
                       const Registers& registers) const {
    int first = INT32_MAX;
    Pack::ForEach([&](int j) {
      bool is_new = IsNan(registers.result[j]);
      BR_UNROLL
      for (int k = 0; k < kMaxOperands; ++k)
        is_new &= instruction.operands[k].source == kNone || !IsNan(registers.operands[k][j]);
      first = is_new ? Min(first, thread.Element(j)) : first;
    });
    if (first != INT32_MAX) RaiseAt(guards + instruction.guard, first);
  }

  BR_HD void operator()(const PackThread& thread) const {
    LoadInputs(program, thread);
    Registers registers;
    for (int i = 0; i < program.instruction_count; ++i) {
      const Instruction& instruction = program.instructions[i];
      registers.Execute(thread, instruction,
                        [](const Operand& /*operand*/, const Pack& /*partial*/) {});
      if (instruction.guard != kNone && HasNan(registers.result))
        BlameNans(thread, instruction, registers);
    }
    thread.Store(output, registers.result);
  }
};

struct DifferentiateChain {
  ElementwiseProgram program;
  const float* upstream;

  // A zero wins over an infinity or a NaN, so that `where` can hide a point without a derivative.
  BR_HD static Pack ChainRule(const Pack& gradient, const Pack& partial) {
    const Pack term = Pack::Of([&](int j) { return gradient[j] * partial[j]; });
    if (!HasNan(term)) return term;
    return Pack::Of([&](int j) {
      return IsNan(term[j]) && (gradient[j] == 0 || partial[j] == 0) ? 0 : term[j];
    });
  }

  BR_HD void RecordPartials(const PackThread& thread) const {
    LoadInputs(program, thread);
    Registers registers;
    for (int i = 0; i < program.instruction_count; ++i) {
      registers.Execute(thread, program.instructions[i],
                        [&](const Operand& operand, const Pack& partial) {
                          if (operand.partial_slot >= 0)
                            thread.WriteScratch(operand.partial_slot, partial);
                        });
    }
  }

  // Sends the gradient of one result on to its operands, and returns what the result before it
  // gets.
  BR_HD Pack SendBack(const PackThread& thread, int i, const Pack& gradient) const {
    const int8_t slot = i > 0 ? program.instructions[i - 1].slot : kNone;
    Pack d_previous = slot == kNone ? NoTerms() : thread.ReadScratch(slot);
    BR_UNROLL
    for (const Operand& operand : program.instructions[i].operands) {
      if (operand.partial_slot == kNone) continue;
      const Pack term =
          ChainRule(gradient, ReadSlot(thread, operand.partial_slot, operand.partial));
      if (operand.source == ElementwiseProgram::kPrevious) {
        d_previous = AddPacks(d_previous, term);
      } else if (operand.term != kNone) {
        thread.Store(program.terms[operand.term], term);
      } else {
        thread.WriteScratch(operand.source, AddPacks(thread.ReadScratch(operand.source), term));
      }
    }
    return d_previous;
  }

  BR_HD void operator()(const PackThread& thread) const {
    Pack gradient = thread.Load(upstream);
    RecordPartials(thread);
    for (int k = 0; k < program.value_slot_count; ++k) {
      const bool continues = k < program.input_count && program.inputs[k].continues_gradient;
      thread.WriteScratch(k, continues ? thread.Load(program.inputs[k].gradient) : NoTerms());
    }
    for (int i = program.instruction_count - 1; i >= 0; --i)
      gradient = SendBack(thread, i, gradient);
    for (int k = 0; k < program.input_count; ++k) {
      float* total = program.inputs[k].gradient;
      if (total != nullptr) thread.Store(total, thread.ReadScratch(k));
    }
  }
};

}  // namespace

void RunElementwise(Device& device, const ElementwiseProgram& program, int64_t count, float* output,
                    uint32_t* guards) {
  ParallelForPacks(device, "elementwise", count, program.slot_count,
                   EvaluateChain{program, output, guards});
}

void DifferentiateElementwise(Device& device, const ElementwiseProgram& program, int64_t count,
                              const float* upstream) {
  ParallelForPacks(device, "elementwise_backward", count, program.slot_count,
                   DifferentiateChain{program, upstream});
}

}  // namespace bitraster
