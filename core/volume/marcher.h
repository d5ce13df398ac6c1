// The points at which a ray is sampled. For .cu files only.
//
// A step is t times the growth, kept between a least and a greatest length. So the steps are equal,
// then geometric, and then equal again, and point k has a closed form that lanes can take at once.

#ifndef CORE_VOLUME_MARCHER_H_
#define CORE_VOLUME_MARCHER_H_

#include "core/numerics/elementary.h"
#include "core/numerics/hash.h"
#include "core/volume/rays.h"

namespace bitraster {

enum RayCounter : uint8_t { kRaysWithSamples, kRaysMissed, kRaysAtMaxSteps, kRaysNotServed };

struct StepRule {
  float least, greatest;
  float growth;
  float log_ratio;  // log(1 + growth).

  BR_HD float StepAt(float t) const { return Clamp(t * growth, least, greatest); }
};

struct RayPoint {
  float t;
  float step;
  Vec3 position;
};

class Course {
 public:
  BR_HD Course(const Ray& ray, float jitter, const StepRule& rule, float bound)
      : ray_(ray),
        rule_(rule),
        bound_(bound),
        start_(Fma(jitter, rule.StepAt(ray.near), ray.near)) {
    if (rule.growth == 0 || !(start_ < ray.far)) return;
    equal_count_ = Clamp(Ceil((rule.least / rule.growth - start_) / rule.least), 0.0f, kNever);
    geometric_start_ = Fma(equal_count_, rule.least, start_);
    geometric_count_ = Clamp(
        Ceil(Log(rule.greatest / (rule.growth * geometric_start_)) / rule.log_ratio), 0.0f, kNever);
  }

  BR_HD const Ray& ray() const { return ray_; }
  BR_HD float start() const { return start_; }

  BR_HD RayPoint At(int index) const {
    const float k = ToFloat(index);
    float t = Fma(k, rule_.least, start_);
    if (k > equal_count_) {
      const float grown = Min(k - equal_count_, geometric_count_);
      t = Fma(k - equal_count_ - grown, rule_.greatest,
              geometric_start_ * Exp(grown * rule_.log_ratio));
    }
    return AtDistance(t);
  }

  // Its step and each of its coordinates are monotonic in t.
  BR_HD RayPoint AtDistance(float t) const {
    const Vec3 p = Fma(ray_.direction, t, ray_.origin);
    return {
        t,
        rule_.StepAt(t),
        {Clamp(p.x, -bound_, bound_), Clamp(p.y, -bound_, bound_), Clamp(p.z, -bound_, bound_)}};
  }

 private:
  static constexpr float kNever = 0x1p24f;

  Ray ray_;
  StepRule rule_;
  float bound_;
  float start_;
  float equal_count_ = kNever;
  float geometric_start_ = 0;
  float geometric_count_ = 0;
};

// For kernels.
struct Marcher {
  RayList rays;
  StepRule rule;
  Occupancy occupancy;
  int max_steps;   // Samples on one ray.
  int max_points;  // Enough to cross the cube. It ends a ray from so far away that t cannot grow.
  const float* jitter;
  bool has_seed;
  uint64_t seed, fit_step;
  int64_t first_ray;  // The index of ray 0 in the whole job.
  uint32_t* bad_jitter;
  InterruptCheck interrupt;

  BR_HD Course CourseOf(int ray) const {
    float offset = has_seed ? RandomUniform(seed, fit_step, first_ray + ray) : 0;
    if (jitter != nullptr) {
      offset = Clamp(jitter[ray], 0.0f, 1.0f);
      if (offset != jitter[ray]) RaiseAt(bad_jitter, ray);
    }
    return {rays.At(ray), offset, rule, rays.cube.bound};
  }

  BR_HD bool IsSample(const Course& course, const RayPoint& point) const {
    return point.t < course.ray().far &&
           occupancy.Contains(point.position, point.step, rays.cube.bound);
  }
};

// The gradients of a ray, from those of its points. The distances along it are held fixed.
struct RayGradient {
  Vec3 origin, direction;

  BR_HD void Add(float t, Vec3 d_position) {
    origin = origin + d_position;
    direction = Fma(d_position, t, direction);
  }
};

// An operator's handle on a Marching.
struct MarchingRefs {
  static MarchingRefs Declare(Declaration& plan, const Rays& rays, const Cube& cube,
                              const Marching& marching);

  Marcher Read(const Context& context) const;

  RayRefs rays;
  Ref occupancy, jitter;
  Marcher settings{};  // Without its pointers.
  int guard = 0;
};

}  // namespace bitraster

#endif  // CORE_VOLUME_MARCHER_H_
