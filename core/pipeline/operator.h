// The contract that every operator meets. Validation, memory estimates, liveness, gradient routing
// and the RPCs are all written once, against it.

#ifndef CORE_PIPELINE_OPERATOR_H_
#define CORE_PIPELINE_OPERATOR_H_

#include <any>
#include <cstdint>
#include <functional>
#include <memory>
#include <string>

namespace bitraster {

class Context;
class Declaration;

// An operator's handle on a tensor of the plan.
struct Ref {
  int id = -1;
  int64_t view_stride = 0;  // Elements from one view's slice to the next; 0 if views share one.
  int role = -1;            // Which of the operator's inputs it is. One tensor may fill several.

  bool exists() const { return id >= 0; }
};

// One step from named tensors to named tensors. It belongs to one plan, which may run many times.
class Operator {
 public:
  virtual ~Operator() = default;

  // Called once, first: checks the settings, and names the inputs, the outputs and the scratch
  // memory. It may add other operators to run before this one.
  virtual void Declare(Declaration& plan) = 0;

  // Queues a first part of Forward's work, and returns what Context::Prepared then gives Forward.
  // It may run before earlier steps: see Declaration::PreparesBeside.
  virtual std::any Prepare(const Context& /*context*/) const { return {}; }

  // Queues the work for the outputs that are wanted. Errors are latched by the device.
  virtual void Forward(Context& /*context*/) const {}

  // Turns the gradients of outputs into gradients of inputs. Called only after Forward, and only if
  // a wanted gradient depends on an output that has one.
  virtual void Backward(Context& /*context*/) const {}
};

using OperatorPtr = std::unique_ptr<Operator>;

// An operator that only adds others.
inline OperatorPtr MakeComposition(std::function<void(Declaration&)> declare) {
  struct Composition : Operator {
    void Declare(Declaration& plan) override { declare(plan); }
    std::function<void(Declaration&)> declare;
  };
  auto composition = std::make_unique<Composition>();
  composition->declare = std::move(declare);
  return composition;
}

}  // namespace bitraster

#endif  // CORE_PIPELINE_OPERATOR_H_
