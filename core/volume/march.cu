// Samples packed by ray: a warp counts a ray's samples, a scan places them, and a warp writes them.

#include "core/parallel/packing.h"
#include "core/parallel/warps.h"
#include "core/volume/coarse_occupancy.h"
#include "core/volume/marcher.h"
#include "core/volume/spare_rows.h"

namespace bitraster {
namespace {

// A warp takes a stretch of 32 points at a time, and first chooses among a group of 32 stretches.
constexpr int kPointsInGroup = kWarpSize * kWarpSize;

struct SampleWalk {
  Marcher marcher;
  CoarseOccupancy coarse;

  struct Found {
    int count = 0;
    uint32_t first_stretches = 0;  // Those of the first group that hold samples.
  };

  // Calls body(place on the ray, point) for each of at most `limit` samples. `first_stretches` may
  // point to those of an earlier walk.
  template <typename Body>
  BR_HD Found Run(const Course& course, int limit, const uint32_t* first_stretches,
                  const Body& body) const {
    Found found;
    for (int group = 0; group == 0 || !marcher.interrupt.RequestedInWarp();
         group += kPointsInGroup) {
      const auto starts = MapLanes([&](int lane) { return course.At(group + lane * kWarpSize).t; });
      const uint32_t ended = Ballot([&](int lane) {
        return group + lane * kWarpSize >= marcher.max_points || !(starts[lane] < course.ray().far);
      });
      const uint32_t before_end = ~ended & (ended - 1);
      uint32_t stretches =
          group == 0 && first_stretches != nullptr ? *first_stretches : Ballot([&](int lane) {
            return HasLane(before_end, lane) &&
                   coarse.MayHoldSamples(course, starts[lane],
                                         course.At(group + (lane + 1) * kWarpSize - 1).t);
          });
      for (; stretches != 0 && found.count < limit; stretches &= stretches - 1) {
        const int first = group + LowestBit(stretches) * kWarpSize;
        const auto points = MapLanes([&](int lane) { return course.At(first + lane); });
        const uint32_t samples =
            Ballot([&](int lane) { return marcher.IsSample(course, points[lane]); });
        if (samples == 0) continue;
        ForEachLane([&](int lane) {
          const int place = found.count + CountLanesBefore(samples, lane);
          if (HasLane(samples, lane) && place < limit) body(place, points[lane]);
        });
        found.count = Min(found.count + PopCount(samples), limit);
        if (group == 0) found.first_stretches |= 1u << LowestBit(stretches);
      }
      if (ended != 0 || found.count >= limit) break;
    }
    return found;
  }
};

struct CountSamples {
  SampleWalk walk;
  int64_t* counts;
  uint32_t* first_stretches;

  BR_HD void operator()(int ray) const {
    const SampleWalk::Found found = walk.Run(walk.marcher.CourseOf(ray), walk.marcher.max_steps,
                                             nullptr, [](int, const RayPoint&) {});
    OneLane([&] {
      counts[ray] = found.count;
      first_stretches[ray] = found.first_stretches;
    });
  }
};

// The rays that are served are those before the first that does not fit.
struct Budget {
  const int64_t* offsets;  // As if there were none.
  int ray_count;
  int max_samples;

  BR_HD bool Serves(int ray) const { return offsets[ray + 1] <= max_samples; }
  BR_HD int CountOf(int ray) const {
    return Serves(ray) ? static_cast<int>(offsets[ray + 1] - offsets[ray]) : 0;
  }
  BR_HD int Total() const {
    const bool all = offsets[ray_count] <= max_samples;
    return static_cast<int>(
        offsets[all ? ray_count : FirstWhere(ray_count, [&](int ray) { return !Serves(ray); })]);
  }
};

struct DescribeRay {
  Marcher marcher;
  Budget budget;
  int32_t* needed;
  int32_t* served;
  int32_t* counts;
  int32_t* offsets;
  float* starts;
  bool has_budget;
  uint32_t* over_budget;  // Null where that is no error.
  Counters counters;

  BR_HD void operator()(int64_t index) const {
    const auto ray = static_cast<int>(index);
    const auto count = static_cast<int32_t>(budget.offsets[ray + 1] - budget.offsets[ray]);
    const Course course = marcher.CourseOf(ray);
    if (needed != nullptr) needed[ray] = count;
    if (served != nullptr) served[ray] = budget.Serves(ray) ? 1 : 0;
    if (counts != nullptr) counts[ray] = budget.CountOf(ray);
    if (offsets != nullptr)
      offsets[ray] =
          budget.Serves(ray) ? static_cast<int32_t>(budget.offsets[ray]) : budget.Total();
    if (starts != nullptr) starts[ray] = course.start();
    if (count > 0) counters.Increment(0, kRaysWithSamples);
    if (!(course.ray().near < course.ray().far)) counters.Increment(0, kRaysMissed);
    if (count == marcher.max_steps) counters.Increment(0, kRaysAtMaxSteps);
    if (!has_budget || budget.Serves(ray)) return;
    counters.Increment(0, kRaysNotServed);
    if (over_budget != nullptr) AtomicStore(over_budget, 1u);
  }
};

struct WriteSamples {
  SampleWalk walk;
  const uint32_t* first_stretches;
  Budget budget;
  Vec3* positions;
  Vec3* directions;
  float* distances;
  float* steps;
  int32_t* ray_ids;

  BR_HD void Write(int64_t row, int ray, Vec3 direction, const RayPoint& point) const {
    if (positions != nullptr) positions[row] = point.position;
    if (directions != nullptr) directions[row] = direction;
    if (distances != nullptr) distances[row] = point.t;
    if (steps != nullptr) steps[row] = point.step;
    if (ray_ids != nullptr) ray_ids[row] = ray;
  }

  BR_HD void operator()(int ray) const {
    if (ray >= budget.ray_count) {
      return ClearSpareRows(ray - budget.ray_count, budget.Total(), budget.max_samples,
                            [&](int row) { Write(row, -1, {}, {}); });
    }
    const int count = budget.CountOf(ray);
    if (count == 0) return;
    const Course course = walk.marcher.CourseOf(ray);
    const int64_t first = budget.offsets[ray];
    const int written = walk.Run(course, count, &first_stretches[ray],
                                 [&](int place, const RayPoint& point) {
                                   Write(first + place, ray, course.ray().direction, point);
                                 })
                            .count;
    if (written == count) return;
    ForEachLane([&](int lane) {  // It was interrupted, and later kernels trust the rays' ids.
      for (int place = written + lane; place < count; place += kWarpSize)
        Write(first + place, ray, {}, {});
    });
  }
};

struct MarchBackward {
  Budget budget;
  const float* distances;
  const Vec3* d_positions;
  const Vec3* d_sample_directions;
  Vec3* d_origins;
  Vec3* d_directions;

  BR_HD void operator()(int ray) const {
    const auto totals = MapLanes([&](int lane) {
      RayGradient total{};
      for (int place = lane; place < budget.CountOf(ray); place += kWarpSize) {
        const int64_t row = budget.offsets[ray] + place;
        if (d_positions != nullptr) total.Add(distances[row], d_positions[row]);
        if (d_sample_directions != nullptr)
          total.direction = total.direction + d_sample_directions[row];
      }
      return total;
    });
    const auto finish = [&](Vec3 RayGradient::* part, Vec3* gradients) {
      const auto sum = [&](int axis) {
        return SumOfLanes([&](int lane) { return (totals[lane].*part)[axis]; });
      };
      const Vec3 total{sum(0), sum(1), sum(2)};
      if (gradients != nullptr) OneLane([&] { gradients[ray] = total; });
    };
    finish(&RayGradient::origin, d_origins);
    finish(&RayGradient::direction, d_directions);
  }
};

struct Marched {
  Packing packing;
  Tensor distances;
};

class MarchRays : public Operator {
 public:
  explicit MarchRays(MarchRaysSettings settings) : settings_(std::move(settings)) {}

  void Declare(Declaration& plan) override {
    const MarchRaysSettings& s = settings_;
    in_ = MarchingRefs::Declare(plan, s.rays, s.cube, s.marching);
    const int64_t rows = s.max_samples;
    plan.Require(rows <= kMaxElementCount / 3, "max_samples", "times 3 exceeds the limit of 2^31",
                 absl::StatusCode::kResourceExhausted);
    if (!plan.ok()) return;
    const Shape& rays = in_.rays.shape;
    needed_ = plan.IndexOutput(s.needed, rays, 0, s.marching.max_steps + 1);
    served_ = plan.IndexOutput(s.served, rays, 0, 2);
    counts_ = plan.IndexOutput(s.counts, rays, 0, rows + 1);
    offsets_ = plan.IndexOutput(s.offsets, rays, 0, rows + 1);
    starts_ = plan.Output(s.starts, rays, {});
    positions_ = plan.Output(s.positions, {rows, 3}, {in_.rays.origins, in_.rays.directions});
    directions_ = plan.Output(s.directions, {rows, 3}, {in_.rays.directions});
    distances_ = plan.Output(s.distances, {rows}, {});
    steps_ = plan.Output(s.steps, {rows}, {});
    ray_ids_ = plan.IndexOutput(s.ray_ids, {rows}, -1, ElementCount(rays));
    plan.Scratch(CoarseOccupancy::Size(in_.settings.occupancy) +
                 (Packing::kSizePerOwner + int64_t{sizeof(uint32_t)}) * ElementCount(rays) +
                 rows * int64_t{sizeof(float)});
    tally_ =
        plan.Tally({"rays_with_samples", "rays_missed", "rays_at_max_steps", "rays_not_served"}, 1);
    over_budget_ = plan.Guard(absl::StatusCode::kResourceExhausted,
                              "the rays need more samples than max_samples");
  }

  void Forward(Context& context) const override {
    Device& device = context.device();
    const Marcher marcher = in_.Read(context);
    const int count = marcher.rays.count;
    const Buffer<uint8_t> blocks = CoarseOccupancy::Build(device, marcher.occupancy);
    const SampleWalk walk{marcher, {marcher.occupancy, marcher.rays.cube.bound, blocks.get()}};
    const Buffer<uint32_t> first_stretches = device.Allocate<uint32_t>(count);
    Marched marched{{device, count, [&](int64_t* counts) {
                       ParallelForWarps(device, "march_count", count,
                                        CountSamples{walk, counts, first_stretches.get()});
                     }}};
    const auto wants_any = [&](std::initializer_list<Ref> outputs) {
      return std::ranges::any_of(outputs, [&](Ref output) { return context.Wants(output); });
    };
    const bool wants_samples = wants_any({positions_, directions_, distances_, steps_, ray_ids_});
    ParallelFor(device, "march_rays", count,
                DescribeRay{marcher, BudgetOf(marched), context.Write<int32_t>(needed_),
                            context.Write<int32_t>(served_), context.Write<int32_t>(counts_),
                            context.Write<int32_t>(offsets_), context.Write(starts_),
                            wants_samples || wants_any({served_, counts_, offsets_}),
                            context.in_fit() ? context.guard(over_budget_) : nullptr,
                            context.counters(tally_)});
    if (!wants_samples) return;
    if (wants_any({positions_, distances_}))
      marched.distances = context.WriteAnyway(distances_, {.shape = {settings_.max_samples}});
    ParallelForWarps(device, "march_write", count + kClearingWarpCount,
                     WriteSamples{walk, first_stretches.get(), BudgetOf(marched),
                                  context.Write<Vec3>(positions_), context.Write<Vec3>(directions_),
                                  marched.distances.data<float>(), context.Write(steps_),
                                  context.Write<int32_t>(ray_ids_)});
    context.Save(std::move(marched));
  }

  void Backward(Context& context) const override {
    const auto& marched = context.Saved<Marched>();
    const Budget budget = BudgetOf(marched);
    ParallelForWarps(
        context.device(), "march_backward", budget.ray_count,
        MarchBackward{budget, marched.distances.data<float>(), context.Upstream<Vec3>(positions_),
                      context.Upstream<Vec3>(directions_),
                      context.WriteGradient<Vec3>(in_.rays.origins),
                      context.WriteGradient<Vec3>(in_.rays.directions)});
  }

 private:
  Budget BudgetOf(const Marched& marched) const {
    return {marched.packing.offsets(), static_cast<int>(ElementCount(in_.rays.shape)),
            static_cast<int>(settings_.max_samples)};
  }

  MarchRaysSettings settings_;
  MarchingRefs in_;
  Ref needed_, served_, counts_, offsets_, starts_, positions_, directions_, distances_, steps_,
      ray_ids_;
  int tally_ = 0, over_budget_ = 0;
};

// The grid's size follows from the count of its words.
Occupancy SizeOf(Declaration& plan, Ref words) {
  if (!words.exists()) return {};
  const Shape shape = plan.shape(words);
  int cells = 4;
  while (int64_t{cells} * cells * cells < 32 * shape[1]) cells *= 2;
  const bool is_cube = int64_t{cells} * cells * cells == 32 * shape[1];
  CheckOccupancySize(plan, "marching.occupancy", shape[0], is_cube ? cells : 0);
  return plan.ok() ? Occupancy{nullptr, static_cast<int>(shape[0]), cells} : Occupancy{};
}

}  // namespace

MarchingRefs MarchingRefs::Declare(Declaration& plan, const Rays& rays, const Cube& cube,
                                   const Marching& marching) {
  constexpr float kDiagonal = 3.46410162f;  // Of the cube of bound 1.
  constexpr int kMaxSteps = 1 << 16;
  constexpr float kMaxPoints = 1 << 20;
  MarchingRefs refs{RayRefs::Declare(plan, rays, cube)};
  if (!marching.occupancy.empty())
    refs.occupancy = plan.Indices("marching.occupancy", marching.occupancy, "_,_", INT32_MIN,
                                  int64_t{INT32_MAX} + 1);
  refs.jitter = refs.rays.PerRay(plan, "marching.jitter", marching.jitter);
  refs.guard = plan.ElementGuard("marching.jitter", refs.jitter, "is outside [0, 1]");
  plan.Require(!refs.jitter.exists() || !marching.seed, "marching.seed", "cannot go with jitter");
  plan.Require(marching.max_steps >= 1 && marching.max_steps <= kMaxSteps, "marching.max_steps",
               absl::StrCat("must lie in [1, ", kMaxSteps, "]"));
  const float growth = marching.step_growth;
  plan.Require(growth == 0 || (growth >= 1e-6f && growth <= 1), "marching.step_growth",
               "must be 0, or lie in [1e-6, 1]");
  const Occupancy occupancy = SizeOf(plan, refs.occupancy);
  if (!plan.ok()) return refs;

  const float greatest = refs.occupancy.exists() ? kDiagonal * PowerOfTwo(occupancy.levels - 1) /
                                                       ToFloat(occupancy.cells)
                                                 : kMaxFloat;
  const float least = Min(kDiagonal / ToFloat(marching.max_steps), greatest);
  const float points = 1.02f * kDiagonal * cube.bound / least + 2;
  plan.Require(points <= kMaxPoints, "bound", "is over the limit of 2^20 steps across the cube",
               absl::StatusCode::kResourceExhausted);
  // The quotient makes up for the rounding of 1 + growth (Goldberg 1991).
  const float log_ratio = growth == 0 ? 0 : Log(1 + growth) * (growth / ((1 + growth) - 1));
  refs.settings = {.rule = {least, greatest, growth, log_ratio},
                   .occupancy = occupancy,
                   .max_steps = static_cast<int>(marching.max_steps),
                   .max_points = ToInt(points),
                   .has_seed = marching.seed.has_value(),
                   .seed = marching.seed.value_or(0)};
  return refs;
}

Marcher MarchingRefs::Read(const Context& context) const {
  Marcher marcher = settings;
  marcher.rays = rays.Read(context);
  marcher.occupancy.words = context.Read<uint32_t>(occupancy);
  marcher.jitter = context.Read(jitter);
  marcher.fit_step = context.fit_step();
  if (context.first_view() > 0)
    marcher.first_ray = context.first_view() * (marcher.rays.count / rays.shape[0]);
  marcher.bad_jitter = context.guard(guard);
  marcher.interrupt = context.device().interrupt_check();
  return marcher;
}

OperatorPtr MakeOperator(const MarchRaysSettings& settings) {
  return std::make_unique<MarchRays>(settings);
}

}  // namespace bitraster
