#include "core/arrays/constant.h"
#include "core/parallel/loops.h"
#include "core/pipeline/context.h"
#include "core/pipeline/declaration.h"

namespace bitraster {
namespace {

class Constant : public Operator {
 public:
  struct Values {
    float elements[16];
  };

  Constant(std::string name, Shape shape, Values values)
      : name_(std::move(name)), shape_(std::move(shape)), values_(values) {}

  void Declare(Declaration& plan) override { output_ = plan.Output("constant", name_, shape_, {}); }

  void Forward(Context& context) const override {
    float* output = context.Write(output_);
    const Values values = values_;
    ParallelFor(context.device(), "constant", ElementCount(shape_),
                [=] BR_LAMBDA(int64_t i) { output[i] = values.elements[i]; });
  }

 private:
  std::string name_;
  Shape shape_;
  Values values_;
  Ref output_;
};

}  // namespace

std::string AddConstant(Declaration& plan, const Shape& shape, const std::vector<float>& values) {
  Constant::Values packed{};
  std::copy(values.begin(), values.end(), packed.elements);
  std::string name = plan.Temporary("constant");
  plan.Add(std::make_unique<Constant>(name, shape, packed));
  return name;
}

}  // namespace bitraster
