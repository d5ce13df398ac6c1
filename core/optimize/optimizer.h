// One parameter's update: SGD with momentum, Adam (Kingma and Ba 2015), or Large Steps with its
// uniform Adam (Nicolet et al. 2021).

#ifndef CORE_OPTIMIZE_OPTIMIZER_H_
#define CORE_OPTIMIZE_OPTIMIZER_H_

#include <optional>

#include "core/optimize/problem.h"
#include "core/optimize/smoother.h"

namespace bitraster {

// Running means of a parameter's gradient, and of its square. SGD has no second.
struct Moments {
  Tensor first;
  Tensor second;
};

// Bits that an update sets if something is NaN or infinite.
inline constexpr uint32_t kBadGradient = 1;
inline constexpr uint32_t kBadUpdate = 2;

class Optimizer {
 public:
  // `group` and `inputs` have been checked. It may wait for the device.
  Optimizer(Device& device, const ParameterGroup& group, const Shape& shape,
            const TensorMap& inputs);

  Moments ZeroMoments(Device& device) const;
  int64_t held_size() const { return smoother_ ? smoother_->held_size() : 0; }  // In bytes.

  // Replaces `value` and `moments` with new tensors; the old ones do not change. `step` steps have
  // been taken. `faults` is on the device.
  void Update(Device& device, int64_t step, float learning_rate, const Tensor& gradient,
              Tensor& value, Moments& moments, uint32_t* faults) const;

 private:
  ParameterGroup group_;
  Shape shape_;
  std::optional<Smoother> smoother_;
};

}  // namespace bitraster

#endif  // CORE_OPTIMIZE_OPTIMIZER_H_
