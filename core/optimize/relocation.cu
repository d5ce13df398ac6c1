// Gaussians as the samples of a Markov chain (Kheradmand et al. 2024).

#include "core/numerics/quaternion.h"
#include "core/numerics/random.h"
#include "core/numerics/transcendental.h"
#include "core/optimize/densification.h"
#include "core/parallel/packing.h"

namespace bitraster {
namespace {

// More copies of one Gaussian count as this many, which bounds the terms of a sum that cancels.
constexpr int kMaxCopies = 51;
// The logit of 1 - 2^-23, the highest opacity that a copy may have.
constexpr float kMaxLogit = 15.942385f;
// How sharply the noise ends above the least opacity.
constexpr float kGateSharpness = 100;

BR_HD float Sigmoid(float x) { return 1 / (1 + Exp(-x)); }

struct AddNoise {
  uint64_t seed, step;
  float strength, min_opacity;
  const float *rotations, *logits;
  const Vec3* log_scales;
  Vec3* means;
  uint32_t* faults;

  BR_HD void operator()(int64_t i) const {
    const float gate = Sigmoid(kGateSharpness * (min_opacity - Sigmoid(logits[i])));
    // Turning a standard normal vector leaves it one, so R^T is left out.
    const auto along = [&](int k) {
      return Exp(2 * log_scales[i][k]) * RandomNormal(seed, step, 3 * i + k);
    };
    const Vec3 move = UnitQuaternion::Of(rotations + 4 * i).Rotate({along(0), along(1), along(2)});
    means[i] = Fma(move, strength * gate, means[i]);
    if (!IsFinite(Total(means[i]))) AtomicOr(faults, kBadUpdate);
  }
};

// Integers, so that their running sums are exact.
struct WeighByOpacity {
  const float* logits;
  float dead_logit;

  BR_HD int64_t operator()(int64_t i) const {
    return logits[i] <= dead_logit ? 0 : ToInt(Ceil(Sigmoid(logits[i]) * 0x1p24f));
  }
};

// Each row that is dead or new draws a source, unless none is alive.
struct DrawSources {
  int count;
  bool replaces_dead;
  const int64_t* offsets;
  uint64_t seed, step;
  int32_t *sources, *draws;

  BR_HD void operator()(int64_t row) const {
    sources[row] = static_cast<int>(row % count);
    const bool is_kept = row < count && (!replaces_dead || offsets[row + 1] > offsets[row]);
    if (is_kept || offsets[count] == 0) return;
    const auto point = static_cast<int64_t>(RandomBits(seed, step, row) % offsets[count]);
    sources[row] = FirstWhere(count, [&](int i) { return offsets[i + 1] > point; });
    AtomicAdd(&draws[sources[row]], 1);
  }
};

struct ChooseMoments {
  int count;
  bool replaces_dead;
  const int32_t* draws;
  int32_t* moment_sources;

  BR_HD void operator()(int64_t row) const {
    const bool restarts = row >= count || (replaces_dead && draws[row] > 0);
    moment_sources[row] = restarts ? -1 : static_cast<int>(row);
  }
};

// Makes n copies together look as their source did.
struct ShareAmongCopies {
  const int32_t *sources, *draws;
  float least_logit;
  float* logits;
  Vec3* log_scales;

  BR_HD void operator()(int64_t row) const {
    const int copies = Min(draws[sources[row]] + 1, kMaxCopies);
    if (copies == 1) return;
    const float logit = Min(logits[row], kMaxLogit);
    const float log_clearness = -Log1p(Exp(logit)) / ToFloat(copies);
    const float opacity = -Expm1(log_clearness);
    // The sum of C(n, k) (-1)^(k + 1) o^k / sqrt(k), whose terms may be 10^6 times its size.
    double term = -1, area = 0;
    for (int k = 1; k <= copies; ++k) {
      term *= -static_cast<double>(opacity) * (copies - k + 1) / k;
      area += term / sqrt(static_cast<double>(k));
    }
    const float change = Log(Sigmoid(logit) / static_cast<float>(area));
    log_scales[row] = log_scales[row] + Vec3{change, change, change};
    logits[row] = Clamp(Log(opacity) - log_clearness, least_logit, kMaxLogit);
  }
};

// Replaces the dead rows if `total` is their present count, and otherwise appends rows.
void DrawCopies(Device& device, const Densification& settings, int total, FitState& state) {
  const Tensor logits = state.tensors.at(settings.logit_opacities);
  const auto count = static_cast<int>(logits.count());
  const bool replaces_dead = total == count;
  const float least_logit = Logit(settings.min_opacity);
  const Packing weights =
      Packing::Of(device, "densify", count,
                  WeighByOpacity{logits.data<float>(), replaces_dead ? least_logit : -kMaxFloat});
  const Buffer<int32_t> draws = device.AllocateFilled<int32_t>(count);
  const Buffer<int32_t> sources = device.Allocate<int32_t>(total);
  const Buffer<int32_t> moment_sources = device.Allocate<int32_t>(total);
  const uint64_t seed = SeedOf(
      settings, replaces_dead ? DensificationStream::kRelocate : DensificationStream::kAppend);
  ParallelFor(device, "densify", total,
              DrawSources{count, replaces_dead, weights.offsets(), seed,
                          static_cast<uint64_t>(state.step), sources.get(), draws.get()});
  ParallelFor(device, "densify", total,
              ChooseMoments{count, replaces_dead, draws.get(), moment_sources.get()});
  TakeRows(device, settings, total, sources.get(), moment_sources.get(), state);
  ParallelFor(device, "densify", total,
              ShareAmongCopies{sources.get(), draws.get(), least_logit,
                               state.tensors.at(settings.logit_opacities).data<float>(),
                               state.tensors.at(settings.log_scales).data<Vec3>()});
}

}  // namespace

void AddLangevinNoise(Device& device, const Densification& settings, float rate,
                      const FitState& state, uint32_t* faults) {
  const Tensor& logits = state.tensors.at(settings.logit_opacities);
  constexpr int kWeight = 8;
  ParallelFor(device, "densify", logits.count(),
              AddNoise{SeedOf(settings, DensificationStream::kNoise),
                       static_cast<uint64_t>(state.step), settings.noise * rate,
                       settings.min_opacity, state.tensors.at(settings.rotations).data<float>(),
                       logits.data<float>(), state.tensors.at(settings.log_scales).data<Vec3>(),
                       state.tensors.at(settings.means).data<Vec3>(), faults},
              kWeight);
}

void RelocateAndGrow(Device& device, const Densification& settings, FitState& state) {
  const int64_t count = state.tensors.at(settings.means).shape()[0];
  DrawCopies(device, settings, static_cast<int>(count), state);
  const auto added = static_cast<int64_t>(static_cast<double>(count) * settings.growth);
  const int64_t total = Min(count + added, settings.max_count);
  if (total > count) DrawCopies(device, settings, static_cast<int>(total), state);
}

}  // namespace bitraster
