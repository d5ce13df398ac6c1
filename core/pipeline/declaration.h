// What an operator says about itself while a plan is made.

#ifndef CORE_PIPELINE_DECLARATION_H_
#define CORE_PIPELINE_DECLARATION_H_

#include <map>
#include <set>
#include <string>
#include <vector>

#include "core/device/image_stack.h"
#include "core/pipeline/plan.h"

namespace bitraster {

// A name that a caller chose must be short, not empty, and not start with '#'.
absl::Status CheckTensorName(std::string_view name);

// The first error is latched. After it inputs do not exist and sizes are 1, so an operator can
// declare everything without checking.
//
// Shapes are patterns such as "B?,V,3". A letter must have one size throughout the operator, and
// "_" has any size. A leading "B?" may be absent or 1, to share the tensor between views. A leading
// "*" stands for any number of axes.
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

  void Bind(char letter, int64_t size) { sizes_[letter] = size; }
  int size(char letter) const;
  // The size of B, and of B, H and W, checked against their limits. Call these after the
  // inputs that may set them.
  int ViewCount();
  ImageStack Images(std::string_view field);
  // Whether any input so far has its optional leading axis.
  bool batched() const { return batched_; }
  // Empty if the tensor does not exist.
  Shape shape(Ref ref) const;
  Shape shape(std::string_view name) const;

  // A float32 output, whose gradient reaches `sources`. An empty name declares nothing.
  Ref Output(std::string_view field, std::string_view name, const Shape& shape,
             const std::vector<Ref>& sources);
  // An int32 output with values in [lowest, limit).
  Ref IndexOutput(std::string_view field, std::string_view name, const Shape& shape, int lowest,
                  int64_t limit);

  // Bytes beyond the outputs and the gradients, at most.
  void Scratch(int64_t size) { step_.scratch_size += size; }

  // Counts for each view that the reply reports. Context::counters takes the result. Call it
  // after the last Add.
  int Tally(std::vector<std::string> names, int views);
  // An error that kernels may raise. Context::guard takes the result.
  int Guard(absl::StatusCode code, std::string_view message);
  // The same for INVALID_ARGUMENT about one element of an input, which RaiseAt names.
  int ElementGuard(std::string_view field, Ref input, std::string_view complaint);

  // A fresh name for a tensor between added operators.
  std::string Temporary(std::string_view hint);
  // Declares `op`, to run before the operator that is being declared.
  void Add(OperatorPtr op);

 private:
  Ref Input(std::string_view field, std::string_view name, DType dtype, std::string_view pattern);
  bool Match(const Shape& shape, std::string_view pattern, Ref& ref);
  Ref AddOutput(std::string_view field, std::string_view name, const TensorType& type);
  bool MayName(std::string_view name) const;

  Listing& listing_;
  Plan::Step step_;
  std::map<char, int64_t> sizes_;
  bool batched_ = false;
  bool counts_ = false;
};

}  // namespace bitraster

#endif  // CORE_PIPELINE_DECLARATION_H_
