#include "absl/strings/str_cat.h"
#include "core/parallel/loops.h"
#include "core/pipeline/context.h"
#include "core/pipeline/declaration.h"
#include "core/pipeline/index_check.h"

namespace bitraster {

namespace {

struct ReplaceBadIndices {
  const int32_t* indices;
  int32_t* checked;
  int lowest;
  int64_t limit;
  uint32_t* guard;

  BR_HD void operator()(int64_t i) const {
    const int32_t index = indices[i];
    const bool is_valid = index >= lowest && index < limit;
    checked[i] = is_valid ? index : lowest;
    if (!is_valid) RaiseAt(guard, i);
  }
};

class IndexCheck : public Operator {
 public:
  explicit IndexCheck(IndexCheckSettings settings) : settings_(std::move(settings)) {}

  void Declare(Declaration& plan) override {
    const auto& [field, indices, output, lowest, limit] = settings_;
    plan.SplitsRows(indices);
    indices_ = plan.AnyIndices({{indices}, field, "*"});
    output_ = plan.IndexOutput(field, output, plan.shape(indices_), lowest, limit);
    guard_ =
        plan.ElementGuard(field, indices_, absl::StrCat("is outside [", lowest, ", ", limit, ")"));
  }

  void Forward(Context& context) const override {
    ParallelFor(context.device(), "check_indices", context.tensor(indices_).count(),
                ReplaceBadIndices{context.Read<int32_t>(indices_), context.Write<int32_t>(output_),
                                  settings_.lowest, settings_.limit, context.guard(guard_)});
  }

 private:
  IndexCheckSettings settings_;
  Ref indices_, output_;
  int guard_ = 0;
};

}  // namespace

OperatorPtr MakeIndexCheck(IndexCheckSettings settings) {
  return std::make_unique<IndexCheck>(std::move(settings));
}

}  // namespace bitraster
