// How an operator declares its inputs, its outputs and its memory while a plan is made.

#ifndef CORE_PIPELINE_DECLARATION_H_
#define CORE_PIPELINE_DECLARATION_H_

#include <set>
#include <string>
#include <vector>

#include "core/device/image_stack.h"
#include "core/pipeline/plan.h"
#include "core/pipeline/shape_pattern.h"
#include "core/pipeline/tensor_field.h"

namespace bitraster {

// A name that a caller chose must be short, not empty, and not start with '#'.
absl::Status CheckTensorName(std::string_view name);

// The first error is latched. After it inputs do not exist and sizes are 1, so an operator can
// declare everything without checking.
//
// Shapes are patterns such as "B?,V,3" (see shape_pattern.h). A setting that is a TensorField
// brings its field's name and its pattern from the proto. The overloads that spell them out are for
// the steps inside an operator, and for shapes that depend on other settings.
//
// In a plan for a piece (see Cut), an input whose pattern gives it the job's views as B has only
// the piece's rows, and so have the step's outputs. Other inputs are whole, unless SplitsRows names
// them. The gradients of those must go through a Sum, as Context::ReserveGradient arranges.
class Declaration {
 public:
  // What one listed operator shares with the operators that it adds.
  struct Listing {
    Plan& plan;
    Device& device;
    const TensorMap& inputs;
    int index;
    std::string label;
    absl::Status status;
    std::set<std::string, std::less<>> temporaries;
  };

  explicit Declaration(Listing& listing) : listing_(listing) {}

  bool ok() const { return listing_.status.ok(); }
  void Require(bool condition, std::string_view field, std::string_view message,
               absl::StatusCode code = absl::StatusCode::kInvalidArgument);

  // `field` is the setting that holds the tensor's `name`.
  Ref Floats(std::string_view field, std::string_view name, std::string_view pattern);
  // The same, but an empty name gives a Ref that does not exist.
  Ref OptionalFloats(std::string_view field, std::string_view name, std::string_view pattern);
  // An int32 tensor whose values lie in [lowest, limit).
  Ref Indices(std::string_view field, std::string_view name, std::string_view pattern, int lowest,
              int64_t limit);

  // `parent` is the setting that holds the field, if that is not the operator itself.
  Ref Floats(const TensorName<Role::kFloatInput>& name, std::string_view parent = {}) {
    return Floats(FieldPath(parent, name.field), name, name.pattern);
  }
  Ref OptionalFloats(const TensorName<Role::kFloatInput>& name, std::string_view parent = {}) {
    return name.empty() ? Ref{} : Floats(name, parent);
  }
  Ref Indices(const TensorName<Role::kIndexInput>& name, int lowest, int64_t limit) {
    return Indices(name.field, name, name.pattern, lowest, limit);
  }

  // For an operator that is safe on any index.
  Ref AnyIndices(const TensorName<Role::kIndexInput>& name) {
    return Input(name.field, name, DType::kInt32, name.pattern);
  }
  // Bounds on the values of such an input.
  IndexRange range(Ref indices) const;

  void Bind(char letter, int64_t size) { bindings_.sizes.Set(letter, size); }
  void Unbind(char letter) { bindings_.sizes.Set(letter, std::nullopt); }
  int size(char letter) const;
  // The size of B, and of B, H and W, checked against their limits. Call these after the
  // inputs that may set them.
  int ViewCount();
  ImageStack Images(std::string_view field);
  // The same for an operator that is free of the limit on a side, as SampleGrid makes it.
  ImageStack Samples(std::string_view field);
  // Whether any input so far has its optional leading axis.
  bool batched() const { return bindings_.is_batched; }
  // Empty if the tensor does not exist.
  Shape shape(Ref ref) const;
  // Its shape in the uncut job, before it is taken as an input.
  Shape WholeShape(std::string_view name) const;

  // Promises that the step treats each index of an input's first axis by itself, if it has at least
  // `min_rank` axes, and that the outputs have that first axis too. Call it before taking the
  // input. It is true if the step is therefore given only the piece's rows.
  bool SplitsRows(std::string_view name, size_t min_rank = 1);
  // The same for a step whose output has a first axis that no input has. It returns the shape to
  // declare.
  Shape MakesRows(Shape whole);
  // Exempts an output, which the step must then compute through Context::merges.
  void SharesOutput(Ref output) { shared_outputs_.push_back(output.id); }
  // Whether the step so far, or an input, has only the piece's rows.
  bool is_piece() const { return step_.is_piece; }
  bool IsPiece(Ref input) const { return input.exists() && listing_.plan.slots[input.id].is_piece; }
  const Cut& cut() const { return listing_.plan.cut; }
  // The uncut job's count of something that this step has equally many of for each view.
  int64_t WholeCount(int64_t own) const {
    return is_piece() ? own / cut().piece_views * cut().views : own;
  }

  // A float32 output, whose gradient reaches `sources`. An empty name declares nothing.
  Ref Output(std::string_view field, std::string_view name, const Shape& shape,
             const std::vector<Ref>& sources);
  // An int32 output with values in [lowest, limit).
  Ref IndexOutput(std::string_view field, std::string_view name, const Shape& shape, int lowest,
                  int64_t limit);

  // In the shape that the proto gives it, with the sizes that the inputs have bound.
  Ref Output(const TensorName<Role::kFloatOutput>& name, const std::vector<Ref>& sources) {
    return Output(name, Expand(name.field, name.pattern), sources);
  }
  Ref Output(const TensorName<Role::kFloatOutput>& name, const Shape& shape,
             const std::vector<Ref>& sources) {
    return Output(name.field, name, shape, sources);
  }
  Ref IndexOutput(const TensorName<Role::kIndexOutput>& name, const Shape& shape, int lowest,
                  int64_t limit) {
    return IndexOutput(name.field, name, shape, lowest, limit);
  }

  // One whose values may be anything. They are checked on the device for each step that reads them.
  Ref UncheckedIndexOutput(const TensorName<Role::kIndexOutput>& name, const Shape& shape) {
    return AddOutput(name.field, name, {DType::kInt32, shape, IndexRange::Unchecked()});
  }

  // Promises that let other steps skip the pixels where `face_id` is negative: this step reads an
  // input, or the gradient of an output, only at the other pixels. See
  // Context::IsReadOnlyWhereCovered.
  void ReadsOnlyWhereCovered(Ref input, Ref face_id);
  void ReadsGradientOnlyWhereCovered(Ref output, Ref face_id);

  // Promises that Prepare reads only `inputs`. If they are ready by then, a GPU runs it beside the
  // step that writes `face_id`, which leaves its memory mostly idle. `size` is the part of the
  // step's scratch memory that Prepare takes.
  void PreparesBeside(Ref face_id, const std::vector<Ref>& inputs, int64_t size);

  // Promises that this step takes an input's number of rows, its last axis but one, from the tensor
  // as it runs, and checks its own limits then. One plan then serves a mesh that gains and loses
  // vertices and faces in every step.
  void TakesAnyRowCount(Ref input) {
    if (input.exists()) step_.resizable_inputs.push_back(input.id);
  }

  // Promises that this step has one output, each of whose elements depends only on that element of
  // its broadcast inputs. It must then do the work of Context::AbsorbedOperators too, which are of
  // its own class.
  void IsElementwise() { step_.is_elementwise = true; }

  // Promises that the gradients of this step's inputs do not depend on their values.
  void IsLinear() { step_.is_linear = true; }

  // Bytes beyond the outputs and the gradients, at most.
  void Scratch(int64_t size) { step_.scratch_size += size; }

  // Backward sums this input's gradient through a Sum, whose memory counts if that gradient is
  // wanted.
  void SumsGradientOf(Ref input) {
    if (input.exists()) step_.summed_inputs.push_back(input.id);
  }

  // Counts for each view that the reply reports. Context::counters takes the result. Without a
  // number of views, they are counts for the whole job.
  int Tally(std::vector<std::string> names, std::optional<int> view_count);
  // An error that kernels may raise. Context::guard takes the result.
  int Guard(absl::StatusCode code, std::string_view message);
  // The same for INVALID_ARGUMENT about one element of an input, which RaiseAt names.
  int ElementGuard(std::string_view field, Ref input, std::string_view complaint);

  // The same about one element of anything that has this shape, such as a result.
  int ElementGuard(std::string_view subject, const Shape& shape, absl::StatusCode code,
                   std::string_view complaint);
  int ResultGuard(std::string_view subject, const Shape& shape, std::string_view complaint) {
    return ElementGuard(subject, shape, absl::StatusCode::kOutOfRange, complaint);
  }

  // A fresh name for a tensor between added operators.
  std::string Temporary(std::string_view hint);
  // Declares `op`, to run before the operator that is being declared.
  void Add(OperatorPtr op);

 private:
  Ref Input(std::string_view field, std::string_view name, DType dtype, std::string_view pattern);
  bool TakesPiece(int id, std::string_view name, std::string_view pattern);
  // The id of the tensor as the piece's rows, or whole.
  int InForm(std::string_view field, int id, bool is_piece);
  void MarkPieceOutputs();
  // Makes the last input read a copy whose values are known to lie in [lowest, limit).
  Ref CheckOnDevice(std::string_view field, Ref indices, int lowest, int64_t limit);
  Shape Expand(std::string_view field, std::string_view pattern);
  static std::string FieldPath(std::string_view parent, std::string_view field);
  Ref AddOutput(std::string_view field, std::string_view name, const TensorType& type);
  bool MayName(std::string_view name) const;

  Listing& listing_;
  Plan::Step step_;
  ShapeBindings bindings_;
  bool counts_ = false;
  std::vector<int> tallies_;
  std::vector<std::string> split_names_;
  std::vector<int> shared_outputs_;
};

}  // namespace bitraster

#endif  // CORE_PIPELINE_DECLARATION_H_
