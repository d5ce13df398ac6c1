#include "core/numerics/elementary.h"
#include "core/numerics/vector.h"
#include "core/optimize/optimizer.h"
#include "core/parallel/loops.h"
#include "core/parallel/sum.h"

namespace bitraster {
namespace {

using Kind = ParameterGroup::Optimizer;

struct TrackMoments {
  float beta1, beta2;
  const float* gradient;
  const float* old_first;
  const float* old_second;
  float* first;
  float* second;
  uint32_t* largest_second;  // As bits, which order as the floats do. May be null.
  uint32_t* faults;

  BR_HD void operator()(int64_t i) const {
    const float g = gradient[i];
    if (!IsFinite(g)) AtomicOr(faults, kBadGradient);
    first[i] = Fma(beta1, old_first[i], second == nullptr ? g : (1 - beta1) * g);
    if (second == nullptr) return;
    const float square = second[i] = Fma(beta2, old_second[i], (1 - beta2) * g * g);
    if (!IsFinite(square)) AtomicOr(faults, kBadUpdate);
    if (largest_second != nullptr && BitsOf(square) > AtomicLoad(largest_second))
      AtomicMax(largest_second, BitsOf(square));
  }
};

struct Descend {
  float rate;
  float second_scale;  // Corrects the second moment's bias.
  float epsilon;
  float min, max;
  const float* direction;
  const float* second;  // Null for SGD.
  int second_stride;    // 0 where all elements share one.
  const float* old_value;
  float* value;
  uint32_t* faults;

  BR_HD void operator()(int64_t i) const {
    const float divisor =
        second == nullptr ? 1 : Fma(Sqrt(second[i * second_stride]), second_scale, epsilon);
    const float moved = Fma(-rate, direction[i] / divisor, old_value[i]);
    if (!IsFinite(moved)) AtomicOr(faults, kBadUpdate);
    value[i] = Clamp(moved, min, max);
  }
};

struct TrackAndDescend {
  TrackMoments track;
  Descend descend;

  BR_HD void operator()(int64_t i) const {
    track(i);
    descend(i);
  }
};

struct NormalizeQuaternions {
  Vec4* quaternions;
  uint32_t* faults;

  BR_HD void operator()(int64_t i) const {
    const Vec4 q = quaternions[i];
    const float length = Sqrt(Fma(q.x, q.x, Fma(q.y, q.y, Fma(q.z, q.z, q.w * q.w))));
    if (!(length > 0 && IsFinite(length))) AtomicOr(faults, kBadUpdate);
    quaternions[i] = {q.x / length, q.y / length, q.z / length, q.w / length};
  }
};

// 1 - beta^count.
float BiasCorrection(float beta, int64_t count) { return -Expm1(ToFloat(count) * Log(beta)); }

}  // namespace

Optimizer::Optimizer(Device& device, const ParameterGroup& group, const Shape& shape,
                     const TensorMap& inputs)
    : group_(group), shape_(shape) {
  if (group.optimizer != Kind::kLargeSteps) return;
  const auto vertex_count = static_cast<int>(shape[shape.size() - 2]);
  // Each channel of a patch takes a block, and one block keeps a multiprocessor busy.
  const int64_t channels = Max<int64_t>(ElementCount(shape) / Max(vertex_count, 1), 1);
  const auto patch_count =
      static_cast<int>(Max<int64_t>(device.info().processor_count / channels, 1));
  smoother_.emplace(device, inputs.at(group.faces), vertex_count, group.smoothing,
                    device.info().is_gpu ? patch_count : 0);
}

Moments Optimizer::ZeroMoments(Device& device) const {
  const Tensor zeros = FullTensor(device, shape_, 0);
  return {zeros, group_.optimizer == Kind::kSgd ? Tensor{} : zeros};
}

void Optimizer::Update(Device& device, int64_t step, float learning_rate, const Tensor& gradient,
                       Tensor& value, Moments& moments, uint32_t* faults) const {
  const bool is_sgd = group_.optimizer == Kind::kSgd;
  const TensorType type{.shape = shape_};
  const Tensor old_value = std::exchange(value, Tensor(device, type));
  const Moments old =
      std::exchange(moments, {Tensor(device, type), is_sgd ? Tensor{} : Tensor(device, type)});
  TrackMoments track{.beta1 = group_.beta1,
                     .beta2 = group_.beta2,
                     .gradient = gradient.data<float>(),
                     .old_first = old.first.data<float>(),
                     .old_second = old.second.data<float>(),
                     .first = moments.first.data<float>(),
                     .second = moments.second.data<float>(),
                     .faults = faults};
  Descend descend{.rate = learning_rate * group_.schedule.Factor(step) /
                          (is_sgd ? 1 : BiasCorrection(group_.beta1, step + 1)),
                  .second_scale = 1 / Sqrt(BiasCorrection(group_.beta2, step + 1)),
                  .epsilon = group_.epsilon,
                  .min = group_.min,
                  .max = group_.max,
                  .direction = track.first,
                  .second = track.second,
                  .second_stride = 1,
                  .old_value = old_value.data<float>(),
                  .value = value.data<float>(),
                  .faults = faults};

  if (smoother_) {
    // The paper descends on u = M x. A step of u moves x by M^-1 times it, so u need not be kept.
    const Tensor d_u = smoother_->Solve(device, gradient);
    const Buffer<uint32_t> largest = device.AllocateFilled<uint32_t>(1);
    track.gradient = d_u.data<float>();
    track.largest_second = largest.get();
    ParallelFor(device, "optimizer", value.count(), track);
    const Tensor direction = smoother_->Solve(device, moments.first);
    descend.direction = direction.data<float>();
    descend.second = reinterpret_cast<const float*>(largest.get());
    descend.second_stride = 0;
    ParallelFor(device, "optimizer", value.count(), descend);
  } else {
    ParallelFor(device, "optimizer", value.count(), TrackAndDescend{track, descend});
  }
  if (group_.unit_quaternions) {
    ParallelFor(device, "optimizer", value.count() / 4,
                NormalizeQuaternions{value.data<Vec4>(), faults});
  }
}

}  // namespace bitraster
