// The kernels that run a chain of elementwise functions, and that differentiate it.
//
// A function's result stays in registers for the next function, and goes to a slot of scratch
// memory only if a later one reads it. The backward kernel runs the chain again, keeps each partial
// derivative that varies in a slot, and then goes through the chain in reverse. A slot that held a
// value then holds that value's gradient. The fewer slots, the more threads fit on a GPU.

#ifndef CORE_ARRAYS_ELEMENTWISE_INTERPRETER_H_
#define CORE_ARRAYS_ELEMENTWISE_INTERPRETER_H_

#include "core/arrays/axes.h"
#include "core/arrays/elementwise/functions.h"
#include "core/pipeline/fusion.h"

namespace bitraster {

struct ElementwiseProgram {
  static constexpr int8_t kNone = -1;
  static constexpr int8_t kConstant = -2;
  static constexpr int8_t kPrevious = -3;

  // Input k is loaded into slot k.
  struct Input {
    const float* elements;
    float* gradient;  // Null if none is wanted, and for an input that is repeated.
    IndexMap map;
    bool continues_gradient;  // Whether `gradient` holds terms to add to.
  };

  struct Operand {
    float constant = 0;           // Its value, if `source` is kConstant.
    float partial = 0;            // Its partial derivative, if `partial_slot` is kConstant.
    int8_t source = kNone;        // A slot, kConstant or kPrevious.
    int8_t partial_slot = kNone;  // A slot or kConstant, if it gets a gradient.
    int8_t term = kNone;          // For a repeated input: which of `terms` takes that gradient.
  };

  struct Instruction {
    ElementwiseFunction function;
    int8_t slot = kNone;  // For its result.
    int guard = kNone;
    Operand operands[kMaxOperands];
  };

  int input_count = 0;
  int instruction_count = 0;
  int value_slot_count = 0;  // The partial derivatives' slots follow these.
  int slot_count = 0;
  Input inputs[kMaxFusedOperands];
  Instruction instructions[kMaxFusedOperands];
  float* terms[kMaxFusedOperands];  // Each has `count` elements, for the caller to sum.
};

// Over `count` elements. `guards` are the run's.
void RunElementwise(Device& device, const ElementwiseProgram& program, int64_t count, float* output,
                    uint32_t* guards);
void DifferentiateElementwise(Device& device, const ElementwiseProgram& program, int64_t count,
                              const float* upstream);

}  // namespace bitraster

#endif  // CORE_ARRAYS_ELEMENTWISE_INTERPRETER_H_
