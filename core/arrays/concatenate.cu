// Joins tensors along an axis.

#include "absl/strings/str_cat.h"
#include "core/arrays/settings.h"
#include "core/parallel/loops.h"
#include "core/pipeline/context.h"
#include "core/pipeline/declaration.h"
#include "core/pipeline/shared_gradient.h"

namespace bitraster {
namespace {

// Where a part lies in the output. A slice is what one index of the axes before `axis` selects.
struct Placement {
  int64_t part_slice_size;
  int64_t part_stride;  // 0 if every slice of the output takes the same values.
  int64_t output_slice_size;
  int64_t first;
  int copies;
  int slices;

  BR_HD int64_t OutputIndex(int64_t slice, int64_t within) const {
    return slice * output_slice_size + first + within;
  }
};

// What one use of a part's element sends back to it.
struct PartTerm {
  Placement at;
  const float* upstream;

  BR_HD float operator()(int64_t i, int use) const {
    return upstream[at.OutputIndex(i / at.part_slice_size + use / at.copies,
                                   use % at.copies * at.part_slice_size + i % at.part_slice_size)];
  }
};

class Concatenate : public Operator {
 public:
  explicit Concatenate(ConcatenateSettings settings) : settings_(std::move(settings)) {}

  void Declare(Declaration& plan) override {
    plan.Require(!settings_.parts.empty(), "parts", "is empty");
    plan.Require(settings_.axis < 0 && settings_.axis >= -kMaxRank, "axis",
                 "counts from the end: -1 is the last axis");
    Shape leading;
    Shape trailing;
    int64_t length = 0;
    for (const auto& [name, copies] : settings_.parts) {
      const std::string field = absl::StrCat("parts[", parts_.size(), "]");
      if (plan.ok()) plan.SplitsRows(name, 1 - settings_.axis);
      parts_.push_back(plan.Floats(field, name, "*"));
      const Shape shape = plan.shape(parts_.back());
      const int64_t axis = std::ssize(shape) + settings_.axis;
      plan.Require(axis >= 0, field, absl::StrCat(FormatShape(shape), " has too few axes"));
      plan.Require(copies > 0 && copies <= kMaxElementCount && length <= kMaxElementCount, field,
                   "has too many copies");
      if (!plan.ok()) return;
      const Shape before(shape.begin(), shape.begin() + axis);
      const Shape after(shape.begin() + axis + 1, shape.end());
      if (parts_.size() == 1) trailing = after;
      if (leading.empty()) leading = before;
      plan.Require(after == trailing && (before.empty() || before == leading), field,
                   absl::StrCat(FormatShape(shape), " does not fit the parts before it"));
      const int64_t size = shape[axis] * ElementCount(after);
      placements_.push_back({.part_slice_size = size,
                             .part_stride = before.empty() ? 0 : size,
                             .first = length,
                             .copies = static_cast<int>(copies)});
      length += shape[axis] * copies;
    }
    Shape shape = leading;
    shape.push_back(length);
    shape.insert(shape.end(), trailing.begin(), trailing.end());
    output_ = plan.Output(settings_.output, shape, parts_);
    if (!output_.exists()) return;
    for (Placement& placement : placements_) {
      placement.first *= ElementCount(trailing);
      placement.output_slice_size = length * ElementCount(trailing);
      placement.slices = static_cast<int>(ElementCount(leading));
    }
  }

  void Forward(Context& context) const override {
    float* output = context.Write(output_);
    for (size_t k = 0; k < parts_.size(); ++k) {
      const Placement at = placements_[k];
      const float* part = context.Read(parts_[k]);
      const int64_t span = at.part_slice_size * at.copies;
      ParallelFor(context.device(), "concatenate", span * at.slices, [=] BR_LAMBDA(int64_t i) {
        const int64_t slice = i / span;
        output[at.OutputIndex(slice, i % span)] =
            part[slice * at.part_stride + i % at.part_slice_size];
      });
    }
  }

  void Backward(Context& context) const override {
    const float* upstream = context.Upstream(output_);
    for (size_t k = 0; k < parts_.size(); ++k) {
      if (!context.WantsGradient(parts_[k])) continue;
      const Placement at = placements_[k];
      const int uses = at.copies * (at.part_stride == 0 ? at.slices : 1);
      const PartTerm term{at, upstream};
      if (context.merges(parts_[k]) != nullptr) {
        SumSharedGradient(context, parts_[k], uses, term);
        continue;
      }
      float* gradient = context.WriteGradient(parts_[k]);
      ParallelFor(context.device(), "concatenate_backward", context.tensor(parts_[k]).count(),
                  [=] BR_LAMBDA(int64_t i) {
                    gradient[i] = SumInAnyOrder(uses, [&](int use) { return term(i, use); });
                  });
    }
  }

 private:
  ConcatenateSettings settings_;
  std::vector<Ref> parts_;
  std::vector<Placement> placements_;
  Ref output_;
};

}  // namespace

OperatorPtr MakeOperator(const ConcatenateSettings& settings) {
  return std::make_unique<Concatenate>(settings);
}

}  // namespace bitraster
