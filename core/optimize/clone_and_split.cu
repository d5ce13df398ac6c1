// The adaptive density control of Kerbl et al. 2023.

#include "core/numerics/quaternion.h"
#include "core/numerics/random.h"
#include "core/optimize/densification.h"
#include "core/parallel/packing.h"
#include "core/parallel/sum.h"

namespace bitraster {
namespace {

constexpr float kLogShrinkage = 0.47000363f;  // A child is 1.6 times smaller than its parent.

// For each Gaussian, x sums the lengths of its gradients, and y counts the views that drew it.
struct AddScreenGradients {
  int views, count;
  Vec2 scale;
  const Vec2* gradients;
  const int32_t* radii;
  const Vec2* old_statistics;
  Vec2* statistics;

  BR_HD void operator()(int64_t i) const {
    const auto term = [&](int view) {
      const int64_t splat = int64_t{view} * count + i;
      const Vec2 d{gradients[splat].x * scale.x, gradients[splat].y * scale.y};
      return radii[2 * splat] > 0 ? std::array{Sqrt(Dot(d, d)), 1.0f} : std::array{0.0f, 0.0f};
    };
    float sums[2];
    SumEachInAnyOrder(views, term, sums);
    statistics[i] = Vec2{sums[0], sums[1]} + (old_statistics ? old_statistics[i] : Vec2{});
  }
};

// The new rows come in this order.
enum Offspring : uint8_t { kItself, kClone, kFirstChild, kSecondChild, kOffspringCount };

struct CountOffspring {
  int count;
  const Vec2* statistics;  // Null if none may be added.
  const Vec3* log_scales;
  const float* logits;
  float threshold, log_split_scale, log_max_scale, least_logit;

  BR_HD int operator()(int64_t candidate) const {
    const auto kind = static_cast<int>(candidate / count);
    const int64_t i = candidate % count;
    const float size = Max(log_scales[i].x, Max(log_scales[i].y, log_scales[i].z));
    const bool grows = statistics && statistics[i].x > threshold * Max(statistics[i].y, 1.0f);
    const bool splits = grows && size > log_split_scale;
    if (logits[i] < least_logit || (splits ? size - kLogShrinkage : size) > log_max_scale) return 0;
    return kind == kItself ? !splits : (kind == kClone ? grows && !splits : splits);
  }
};

struct ListOffspring {
  int count;
  const int64_t* offsets;
  int32_t *sources, *moment_sources;

  BR_HD void operator()(int64_t candidate) const {
    const int64_t row = offsets[candidate];
    if (offsets[candidate + 1] == row) return;
    sources[row] = static_cast<int>(candidate % count);
    moment_sources[row] = candidate < count ? sources[row] : -1;
  }
};

// Each child is a sample of its parent.
struct PlaceChildren {
  const int64_t* first_child;
  uint64_t seed, step;
  const float* rotations;
  Vec3 *means, *log_scales;

  BR_HD void operator()(int64_t row) const {
    if (row < *first_child) return;
    const auto along = [&](int k) {
      return Exp(log_scales[row][k]) * RandomNormal(seed, step, 3 * row + k);
    };
    means[row] =
        means[row] + UnitQuaternion::Of(rotations + 4 * row).Rotate({along(0), along(1), along(2)});
    log_scales[row] = log_scales[row] - Vec3{kLogShrinkage, kLogShrinkage, kLogShrinkage};
  }
};

struct CapLogits {
  float cap;
  float* logits;

  BR_HD void operator()(int64_t i) const { logits[i] = Min(logits[i], cap); }
};

void ResetOpacities(Device& device, const Densification& settings, FitState& state) {
  const Tensor& logits = state.tensors.at(settings.logit_opacities);
  ParallelFor(device, "densify", logits.count(),
              CapLogits{Logit(2 * settings.min_opacity), logits.data<float>()});
  Moments& moments = state.moments.at(settings.logit_opacities);
  const Tensor zeros = FullTensor(device, logits.shape(), 0);
  moments = {zeros, moments.second.exists() ? zeros : Tensor()};
}

}  // namespace

void TrackScreenGradients(Device& device, const Densification& settings, const Tensor& gradient,
                          const Tensor& radii, FitState& state) {
  const auto views = static_cast<int>(radii.shape()[0]), count = static_cast<int>(radii.shape()[1]);
  const Tensor old = std::exchange(state.statistics, Tensor(device, {.shape = {count, 2}}));
  // A loss is a mean over the views, and the threshold is for images that span 2 by 2.
  const Vec2 size{ToFloat(settings.width), ToFloat(settings.height)};
  ParallelFor(
      device, "densify", count,
      AddScreenGradients{views, count, size * (0.5f * ToFloat(views)), gradient.data<Vec2>(),
                         radii.data<int32_t>(), old.data<Vec2>(), state.statistics.data<Vec2>()},
      views);
}

void CloneAndSplit(Device& device, const Densification& settings, FitState& state) {
  const auto step = static_cast<uint64_t>(state.step);
  const auto count = static_cast<int>(state.tensors.at(settings.means).shape()[0]);
  const Tensor statistics = std::exchange(state.statistics, {});
  CountOffspring offspring{
      count,
      statistics.data<Vec2>(),
      state.tensors.at(settings.log_scales).data<Vec3>(),
      state.tensors.at(settings.logit_opacities).data<float>(),
      settings.threshold,
      Log(settings.split_scale),
      settings.max_scale > 0 && step > settings.reset_every ? Log(settings.max_scale) : Infinity(),
      Logit(settings.min_opacity)};
  const int64_t candidates = int64_t{kOffspringCount} * count;
  Packing packing = Packing::Of(device, "densify", candidates, offspring);
  int total = packing.Total(device, "Gaussians");
  if (total > settings.max_count) {
    offspring.statistics = nullptr;
    packing = Packing::Of(device, "densify", candidates, offspring);
    total = packing.Total(device, "Gaussians");
  }

  const Buffer<int32_t> sources = device.Allocate<int32_t>(total);
  const Buffer<int32_t> moment_sources = device.Allocate<int32_t>(total);
  ParallelFor(device, "densify", candidates,
              ListOffspring{count, packing.offsets(), sources.get(), moment_sources.get()});
  TakeRows(device, settings, total, sources.get(), moment_sources.get(), state);
  if (!device.ok()) return;
  ParallelFor(device, "densify", total,
              PlaceChildren{packing.offsets() + int64_t{kFirstChild} * count,
                            SeedOf(settings, DensificationStream::kSplit), step,
                            state.tensors.at(settings.rotations).data<float>(),
                            state.tensors.at(settings.means).data<Vec3>(),
                            state.tensors.at(settings.log_scales).data<Vec3>()});
  const int64_t views = state.tensors.at(settings.probe).shape()[0];
  state.Resize(settings.probe, FullTensor(device, {views, total, 2}, 0));
  if (settings.reset_every > 0 && step % settings.reset_every < settings.every)
    ResetOpacities(device, settings, state);
}

}  // namespace bitraster
