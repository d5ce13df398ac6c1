// One elementwise function as an operator. It also runs those that the planner has fused into it.

#include <algorithm>
#include <optional>

#include "absl/strings/str_cat.h"
#include "core/arrays/elementwise/interpreter.h"
#include "core/arrays/reduce/axis_sums.h"
#include "core/pipeline/context.h"

namespace bitraster {
namespace {

class Elementwise : public Operator {
 public:
  explicit Elementwise(ElementwiseSettings settings)
      : settings_(std::move(settings)), traits_(TraitsOf(settings_.function)) {}

  void Declare(Declaration& plan) override {
    plan.Require(std::ssize(settings_.operands) == traits_.operand_count, "operands",
                 absl::StrCat(traits_.name, " takes ", traits_.operand_count, ", not ",
                              settings_.operands.size()));
    if (plan.cut().exists()) SplitRows(plan);
    std::vector<Ref> sources;
    for (int k = 0; k < traits_.operand_count && plan.ok(); ++k) {
      const auto& [tensor, constant] = settings_.operands[k];
      const std::string field = absl::StrCat("operands[", k, "]");
      plan.Require(!IsNan(constant), field, "the constant is NaN");
      operands_[k] = plan.OptionalFloats(tensor, field);
      const Shape own = plan.shape(operands_[k]);
      const std::optional<Shape> both = BroadcastShapes(shape_, own);
      plan.Require(both.has_value(), field,
                   absl::StrCat(traits_.name, " cannot broadcast ", FormatShape(shape_), " with ",
                                FormatShape(own)));
      shape_ = both.value_or(Shape{});
      if (IsDifferentiable(k)) sources.push_back(operands_[k]);
    }
    output_ = plan.Output(settings_.output, shape_, sources);
    if (!output_.exists()) return;
    plan.IsElementwise();
    if (IsLinear()) plan.IsLinear();
    if (!traits_.nan_cause.empty())
      guard_ = plan.ResultGuard(traits_.name, shape_, absl::StrCat("is NaN: ", traits_.nan_cause));
    for (int k = 0; k < traits_.operand_count; ++k) {
      const Shape own = plan.shape(operands_[k]);
      maps_[k] = IndexMap(shape_, BroadcastStrides(own, shape_.size()));
      is_repeated_[k] = operands_[k].exists() && (ElementCount(own) != ElementCount(shape_) ||
                                                  plan.IsPiece(operands_[k]) != plan.is_piece());
      if (!is_repeated_[k] || !IsDifferentiable(k)) continue;
      plan.Scratch(TensorType{.shape = shape_}.size());
      plan.SumsGradientOf(operands_[k]);
    }
  }

  void Forward(Context& context) const override {
    const ElementwiseProgram program = Assemble(context, Chain(context));
    RunElementwise(context.device(), program, ElementCount(shape_), context.Write(output_),
                   context.guard(0));
  }

  void Backward(Context& context) const override {
    Device& device = context.device();
    const std::vector<const Elementwise*> chain = Chain(context);
    ElementwiseProgram program = Assemble(context, chain);
    std::vector<std::pair<Ref, Tensor>> terms;
    for (size_t i = 0; i < chain.size(); ++i) {
      const Elementwise& step = *chain[i];
      for (int k = 0; k < step.traits_.operand_count; ++k) {
        const Ref ref = step.operands_[k];
        if (!step.IsDifferentiable(k) || !context.HasGradient(ref) ||
            !context.HasGradient(step.output_))
          continue;
        ElementwiseProgram::Operand& operand = program.instructions[i].operands[k];
        const std::optional<float> partial = step.ConstantPartial(k);
        operand.partial = partial.value_or(0);
        operand.partial_slot =
            partial ? ElementwiseProgram::kConstant : static_cast<int8_t>(program.slot_count++);
        if (step.is_repeated_[k]) {
          operand.term = static_cast<int8_t>(terms.size());
          terms.emplace_back(ref, Tensor(device, {.shape = shape_}));
          program.terms[operand.term] = terms.back().second.data<float>();
        } else if (operand.source >= 0 && operand.source < program.input_count) {
          ElementwiseProgram::Input& input = program.inputs[operand.source];
          if (input.gradient != nullptr) continue;
          const Context::RunningGradient running = context.ContinueGradient(ref);
          input.gradient = running.elements;
          input.continues_gradient = !running.is_new;
        }
      }
    }
    DifferentiateElementwise(device, program, ElementCount(shape_), context.Upstream(output_));
    for (const auto& [ref, term] : terms)
      context.AddGradient(ref, SumToShape(device, term, context.shape(ref), context.merges(ref)));
  }

 private:
  bool IsDifferentiable(int k) const {
    return traits_.differentiable.find(static_cast<char>('a' + k)) != std::string_view::npos;
  }

  void SplitRows(Declaration& plan) const {
    size_t rank = 1;
    for (const auto& operand : settings_.operands)
      rank = std::max(rank, plan.WholeShape(operand.tensor).size());
    for (const auto& operand : settings_.operands) plan.SplitsRows(operand.tensor, rank);
  }

  bool IsLinear() const {
    if (settings_.function == ElementwiseFunction::kDivide) return !operands_[1].exists();
    for (int k = 0; k < traits_.operand_count; ++k) {
      if (operands_[k].exists() && !ConstantPartial(k)) return false;
    }
    return true;
  }

  // The derivative by operand k, if it is the same for all elements.
  std::optional<float> ConstantPartial(int k) const {
    switch (settings_.function) {
      case ElementwiseFunction::kCopy:
      case ElementwiseFunction::kAdd:
        return 1;
      case ElementwiseFunction::kSubtract:
        return k == 0 ? 1 : -1;
      case ElementwiseFunction::kNegative:
        return -1;
      case ElementwiseFunction::kMultiply:
        if (!operands_[1 - k].exists()) return settings_.operands[1 - k].constant;
        return std::nullopt;
      default:
        return std::nullopt;
    }
  }

  // It ends with this one.
  std::vector<const Elementwise*> Chain(const Context& context) const {
    std::vector<const Elementwise*> chain;
    for (const Operator* op : context.AbsorbedOperators())
      chain.push_back(static_cast<const Elementwise*>(op));
    chain.push_back(this);
    return chain;
  }

  // The program without its gradients.
  static ElementwiseProgram Assemble(const Context& context,
                                     const std::vector<const Elementwise*>& chain) {
    ElementwiseProgram program{.instruction_count = static_cast<int>(chain.size())};
    const auto producer_of = [&](Ref ref) {
      const auto writes = [&](const Elementwise* step) { return step->output_.id == ref.id; };
      return std::ranges::find_if(chain, writes) - chain.begin();
    };
    std::vector<int> slots;  // The id of the tensor in each.
    for (const Elementwise* step : chain) {
      for (int k = 0; k < step->traits_.operand_count; ++k) {
        const Ref ref = step->operands_[k];
        if (!ref.exists() || producer_of(ref) < std::ssize(chain) ||
            std::ranges::count(slots, ref.id) > 0)
          continue;
        program.inputs[program.input_count++] = {.elements = context.Read(ref),
                                                 .map = step->maps_[k]};
        slots.push_back(ref.id);
      }
    }
    for (int i = 0; i < program.instruction_count; ++i) {
      const Elementwise& step = *chain[i];
      ElementwiseProgram::Instruction& instruction = program.instructions[i];
      instruction = {.function = step.settings_.function, .guard = step.guard_};
      for (int k = 0; k < step.traits_.operand_count; ++k) {
        const Ref ref = step.operands_[k];
        ElementwiseProgram::Operand& operand = instruction.operands[k];
        if (!ref.exists()) {
          operand = {.constant = step.settings_.operands[k].constant,
                     .source = ElementwiseProgram::kConstant};
        } else if (producer_of(ref) == i - 1) {
          operand.source = ElementwiseProgram::kPrevious;
        } else {
          operand.source = static_cast<int8_t>(std::ranges::find(slots, ref.id) - slots.begin());
          if (operand.source < std::ssize(slots)) continue;
          program.instructions[producer_of(ref)].slot = operand.source;
          slots.push_back(ref.id);
        }
      }
    }
    program.slot_count = program.value_slot_count = static_cast<int>(slots.size());
    return program;
  }

  ElementwiseSettings settings_;
  const FunctionTraits& traits_;
  Shape shape_;
  Ref operands_[kMaxOperands];
  IndexMap maps_[kMaxOperands];
  bool is_repeated_[kMaxOperands] = {};
  Ref output_;
  int guard_ = ElementwiseProgram::kNone;
};

}  // namespace

OperatorPtr MakeOperator(const ElementwiseSettings& settings) {
  return std::make_unique<Elementwise>(settings);
}

}  // namespace bitraster
