// From the gradients of the splats' colours to those of their harmonics.

#include "core/gaussians/passes.h"

namespace bitraster {
namespace {

// A thread for each coefficient's channels, so that neighbours write neighbouring memory.
struct DifferentiateCoefficient {
  GaussianScene scene;
  const float* d_colors;
  float* d_harmonics;

  BR_HD Vec4 Term(int view, int gaussian, int k, ChannelGroup group) const {
    const Vec4 d = group.Load(d_colors, view * scene.count + gaussian);
    if (IsZero(d) || k >= (scene.degree + 1) * (scene.degree + 1)) return {};
    float harmonic = 0;
    ForEachHarmonic(scene.degree, scene.DirectionTo(view, gaussian).unit,
                    [&](int other, float value) { harmonic = other == k ? value : harmonic; });
    return d * harmonic;
  }

  BR_HD void operator()(int own_view, int i) const {
    const int gaussian = i / scene.harmonic_count, k = i % scene.harmonic_count;
    const int views = scene.harmonics.view_stride == 0 ? scene.stack.views : 1;
    float* own = d_harmonics + own_view * scene.harmonics.view_stride;
    for (int g = 0; g < scene.GroupsNeeded(/*with_depth=*/false); ++g) {
      const auto term = [&](int view) {
        return Term(own_view + view, gaussian, k, scene.Group(g));
      };
      if (views == 1) {
        scene.Group(g).Store(own, i, term(0));
        continue;
      }
      float sums[ChannelGroup::kSize];
      SumEachInAnyOrder(views, term, sums);
      scene.Group(g).Store(own, i, {sums[0], sums[1], sums[2], sums[3]});
    }
  }
};

// The same terms, for harmonics that the pieces of a job share. A CPU's thread takes all of a
// Gaussian's coefficients, and so evaluates its harmonics once for each view.
struct SendCoefficients {
  DifferentiateCoefficient coefficients;
  SumSlot slot;
  SumSink sink;

  BR_HD void Send(int i, ChannelGroup group, Vec4 terms) const {
    for (int c = 0; c < group.count(); ++c)
      sink.Add(slot, int64_t{i} * group.channels + group.first + c, terms[c]);
  }

  BR_HD void operator()(int64_t thread) const {
    const GaussianScene& scene = coefficients.scene;
    const auto i = static_cast<int>(thread);
    const int gaussian = i / scene.harmonic_count, k = i % scene.harmonic_count;
    if (Lane::count() == 1 && k != 0) return;
    for (int g = 0; g < scene.GroupsNeeded(/*with_depth=*/false); ++g) {
      const ChannelGroup group = scene.Group(g);
      for (int view = 0; view < scene.stack.views; ++view) {
        if constexpr (Lane::count() > 1) {
          Send(i, group, coefficients.Term(view, gaussian, k, group));
        } else if (const Vec4 d = group.Load(coefficients.d_colors, view * scene.count + gaussian);
                   !IsZero(d)) {
          ForEachHarmonic(scene.degree, scene.DirectionTo(view, gaussian).unit,
                          [&](int other, float value) { Send(i + other, group, d * value); });
        }
      }
    }
  }
};

// The same for the usual case, in a quarter of the instructions: three channels, which no views
// share, and coefficients that come in fours.
struct DifferentiateFourCoefficients {
  GaussianScene scene;
  const Vec3* d_colors;
  Vec4* d_harmonics;

  BR_HD void operator()(int view, int i) const {
    const int fours = scene.harmonic_count / 4, gaussian = i / fours, four = i % fours;
    const Vec3 d = d_colors[view * scene.count + gaussian];
    Vec3 terms[4] = {};
    if (d.x != 0 || d.y != 0 || d.z != 0) {
      ForEachHarmonic(scene.degree, scene.DirectionTo(view, gaussian).unit,
                      [&](int k, float value) {
                        if (k / 4 == four) terms[k % 4] = d * value;
                      });
    }
    Vec4* own = d_harmonics + 3 * (int64_t{view} * scene.count * fours + i);
    own[0] = {terms[0].x, terms[0].y, terms[0].z, terms[1].x};
    own[1] = {terms[1].y, terms[1].z, terms[2].x, terms[2].y};
    own[2] = {terms[2].z, terms[3].x, terms[3].y, terms[3].z};
  }
};

}  // namespace

void SendHarmonics(Device& device, const GaussianScene& scene, const float* d_colors, SumSlot slot,
                   const SumSink& sink) {
  ParallelFor(device, "gaussians_harmonics_backward", int64_t{scene.count} * scene.harmonic_count,
              SendCoefficients{{scene, d_colors}, slot, sink}, scene.stack.views);
}

void DifferentiateHarmonics(Device& device, const GaussianScene& scene, const float* d_colors,
                            float* d_harmonics) {
  const bool is_shared = scene.harmonics.view_stride == 0 && scene.stack.views > 1;
  if (!is_shared && scene.channels == 3 && scene.harmonic_count % 4 == 0) {
    return ParallelForViews(
        device, "gaussians_harmonics_backward", scene.stack.views,
        scene.count * (scene.harmonic_count / 4),
        DifferentiateFourCoefficients{scene, reinterpret_cast<const Vec3*>(d_colors),
                                      reinterpret_cast<Vec4*>(d_harmonics)});
  }
  ParallelForViews(device, "gaussians_harmonics_backward",
                   scene.harmonics.view_stride == 0 ? 1 : scene.stack.views,
                   scene.count * scene.harmonic_count,
                   DifferentiateCoefficient{scene, d_colors, d_harmonics}, scene.stack.views);
}

}  // namespace bitraster
