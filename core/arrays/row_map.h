// Operators that apply one small formula to each row of their inputs, such as a pose for each view.
// The formula is written once, on dual numbers, which gives its gradient too. For .cu files only.

#ifndef CORE_ARRAYS_ROW_MAP_H_
#define CORE_ARRAYS_ROW_MAP_H_

#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "core/numerics/dual.h"
#include "core/parallel/loops.h"
#include "core/pipeline/context.h"
#include "core/pipeline/declaration.h"
#include "core/pipeline/shared_gradient.h"

namespace bitraster {

// A tensor of shape [..., row]. Inputs have the same leading axes, or a single row that all share.
struct RowInput {
  // For a setting whose shape in the proto is any leading axes and then numbers.
  static RowInput Of(const TensorName<Role::kFloatInput>& name, std::vector<float> fallback = {}) {
    return {std::string(name.field), name, FixedAxesOf(name.pattern), std::move(fallback)};
  }

  std::string field;
  std::string name;
  Shape row;
  std::vector<float> fallback;  // The row for an empty name. Without one the input is required.
};

struct RowOutput {
  static RowOutput Of(const TensorName<Role::kFloatOutput>& name) {
    return {std::string(name.field), name, FixedAxesOf(name.pattern)};
  }

  std::string field;
  std::string name;
  Shape row;
  std::string subject;  // If not empty, it starts the error for inputs outside the domain.
};

// The inputs of one row, as a formula sees them. One element at most has a derivative, of 1.
class RowArguments {
 public:
  static constexpr int kMaxInputs = 4;
  static constexpr int kMaxRowSize = 16;

  struct Source {
    const float* data;
    int stride;
    float fallback[kMaxRowSize];
  };

  BR_HD Dual Scalar(int input, int element = 0) const {
    const Source& source = sources[input];
    return {source.data == nullptr ? source.fallback[element]
                                   : source.data[row * source.stride + element],
            input == varied_input && element == varied_element ? 1.0f : 0.0f};
  }
  BR_HD Dual3 Vector(int input, int first = 0) const {
    return {Scalar(input, first), Scalar(input, first + 1), Scalar(input, first + 2)};
  }

  Source sources[kMaxInputs] = {};
  int64_t row = 0;
  int varied_input = -1;
  int varied_element = -1;
};

// A Formula has:
//   static constexpr int kOutputCount;
//   static constexpr const char* kDomain;  // The error for inputs outside its domain.
//   BR_HD bool operator()(const RowArguments&, Dual* outputs) const;  // False outside it.
template <typename Formula>
class RowMap : public Operator {
 public:
  RowMap(Formula formula, std::vector<RowInput> inputs, RowOutput output)
      : formula_(formula), inputs_(std::move(inputs)), output_(std::move(output)) {}

  void Declare(Declaration& plan) override {
    Shape leading;
    for (const RowInput& input : inputs_) {
      const std::string pattern = absl::StrCat("*,", absl::StrJoin(input.row, ","));
      plan.SplitsRows(input.name, input.row.size() + 1);
      refs_.push_back(input.fallback.empty()
                          ? plan.Floats(input.field, input.name, pattern)
                          : plan.OptionalFloats(input.field, input.name, pattern));
      if (!refs_.back().exists()) continue;
      Shape own = plan.shape(refs_.back());
      own.resize(own.size() - input.row.size());
      const bool shared = ElementCount(own) == 1;
      plan.Require(shared || ElementCount(leading) == 1 || own == leading, input.field,
                   absl::StrCat("has leading axes ", FormatShape(own), ", but another input has ",
                                FormatShape(leading)));
      // A piece of one view has one row, too.
      const bool follows_piece = plan.is_piece() && !plan.IsPiece(refs_.back());
      if (!shared || plan.IsPiece(refs_.back()) ||
          (!follows_piece && ElementCount(leading) == 1 && own.size() > leading.size()))
        leading = own;
      refs_.back().view_stride = shared ? 0 : ElementCount(input.row);
    }
    DeclareOutput(plan, std::move(leading));
  }

  void Forward(Context& context) const override {
    ParallelFor(
        context.device(), "row_map", row_count_,
        Evaluate{formula_, Arguments(context), context.Write(result_), context.guard(guard_)});
  }

  void Backward(Context& context) const override {
    for (int input = 0; input < std::ssize(refs_); ++input) {
      const Ref ref = refs_[input];
      if (!context.WantsGradient(ref)) continue;
      Differentiate kernel{formula_,
                           Arguments(context),
                           input,
                           static_cast<int>(ElementCount(inputs_[input].row)),
                           ref.view_stride == 0 ? static_cast<int>(row_count_) : 1,
                           context.Upstream(result_)};
      if (context.merges(ref) != nullptr) {
        SumSharedGradient(context, ref, kernel.rows_sharing, SharedTerm{kernel});
        continue;
      }
      kernel.gradient = context.WriteGradient(ref);
      ParallelFor(context.device(), "row_map_backward", context.tensor(ref).count(), kernel);
    }
  }

  struct Evaluate {
    Formula formula;
    RowArguments arguments;
    float* results;
    uint32_t* guard;

    BR_HD void operator()(int64_t row) const {
      RowArguments own = arguments;
      own.row = row;
      Dual outputs[Formula::kOutputCount];
      if (!formula(own, outputs)) AtomicStore(guard, 1u);
      for (int i = 0; i < Formula::kOutputCount; ++i) {
        results[row * Formula::kOutputCount + i] = outputs[i].value;
      }
    }
  };

  struct Differentiate {
    Formula formula;
    RowArguments arguments;
    int input;
    int row_size;
    int rows_sharing;
    const float* upstream;
    float* gradient;

    BR_HD float Term(int64_t row, int element) const {
      RowArguments own = arguments;
      own.row = row;
      own.varied_input = input;
      own.varied_element = element;
      Dual outputs[Formula::kOutputCount];
      formula(own, outputs);
      float term = 0;
      for (int i = 0; i < Formula::kOutputCount; ++i) {
        term = Fma(outputs[i].derivative, upstream[row * Formula::kOutputCount + i], term);
      }
      return term;
    }

    BR_HD void operator()(int64_t i) const {
      const auto element = static_cast<int>(i % row_size);
      gradient[i] = rows_sharing == 1
                        ? Term(i / row_size, element)
                        : SumInAnyOrder(rows_sharing, [&](int row) { return Term(row, element); });
    }
  };

  struct SharedTerm {
    Differentiate rows;

    BR_HD float operator()(int64_t element, int row) const {
      return rows.Term(row, static_cast<int>(element));
    }
  };

 protected:
  // For a subclass that declares its inputs itself. Each has a view for a row.
  void AddInput(Ref input) { refs_.push_back(input); }

  void DeclareOutput(Declaration& plan, Shape leading) {
    row_count_ = ElementCount(leading);
    leading.insert(leading.end(), output_.row.begin(), output_.row.end());
    result_ = plan.Output(output_.field, output_.name, leading, refs_);
    guard_ = plan.Guard(absl::StatusCode::kInvalidArgument, output_.subject + Formula::kDomain);
  }

 private:
  RowArguments Arguments(const Context& context) const {
    RowArguments arguments;
    for (size_t i = 0; i < refs_.size(); ++i) {
      RowArguments::Source& source = arguments.sources[i];
      source.data = context.Read(refs_[i]);
      source.stride = static_cast<int>(refs_[i].view_stride);
      std::copy(inputs_[i].fallback.begin(), inputs_[i].fallback.end(), source.fallback);
    }
    return arguments;
  }

  Formula formula_;
  std::vector<RowInput> inputs_;
  RowOutput output_;
  std::vector<Ref> refs_;
  Ref result_;
  int64_t row_count_ = 0;
  int guard_ = 0;
};

template <typename Formula>
OperatorPtr MakeRowMap(Formula formula, std::vector<RowInput> inputs, RowOutput output) {
  return std::make_unique<RowMap<Formula>>(formula, std::move(inputs), std::move(output));
}

// Writes one row of a matrix that has four columns.
BR_HD void SetMatrixRow(Dual* matrix, int row, Dual3 linear, Dual offset) {
  for (int column = 0; column < 3; ++column) matrix[4 * row + column] = linear[column];
  matrix[4 * row + 3] = offset;
}

}  // namespace bitraster

#endif  // CORE_ARRAYS_ROW_MAP_H_
