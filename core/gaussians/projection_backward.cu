// From the records of a splat's tiles to the gradients of its Gaussian and of the camera.
//
// A small splat's records are added in the order of its slots. A large one's are dealt out to 32
// lanes in turn, which are then added as in SumOfLanes. Both orders decide bits.

#include <array>

#include "core/gaussians/ellipse.h"
#include "core/gaussians/passes.h"

namespace bitraster {
namespace {

// Records are read this many groups at a time: all that one with three channels has.
constexpr int kGroupsAtOnce = SplatRecords::kMomentGroups + 1;
using Groups = std::array<Vec4, kGroupsAtOnce>;

// Adds up some groups of every `stride`-th record in [first, end).
BR_HD Groups SumRecords(const SplatRecords& records, int first_group, int first, int end,
                        int stride) {
  Groups sums{};
  // The loads of several records are in flight together.
  constexpr int kAhead = 4;
  for (int64_t slot = first; slot < end; slot += kAhead * stride) {
    bool is_written[kAhead];
    BR_UNROLL
    for (int i = 0; i < kAhead; ++i)
      is_written[i] = slot + i * stride < end && records.is_written[slot + i * stride] != 0;
    BR_UNROLL
    for (int i = 0; i < kAhead; ++i) {
      BR_UNROLL
      for (int g = 0; g < kGroupsAtOnce; ++g) {
        if (is_written[i] && first_group + g < records.group_count())
          sums[g] =
              Fma(records.At(static_cast<int>(slot) + i * stride)[first_group + g], 1, sums[g]);
      }
    }
  }
  return sums;
}

// Leaves each large splat's total in its first record.
struct FoldLargeSplats {
  const Splat* splats;
  const int32_t *large_splats, *first_slots;
  const uint32_t* large_count;
  int warp_count;
  SplatRecords records;

  BR_HD void operator()(int warp) const {
    for (int64_t i = warp; i < *large_count; i += warp_count) Fold(large_splats[i]);
  }

  BR_HD void Fold(int splat) const {
    const int first = first_slots[splat], end = first + splats[splat].tiles.area();
    for (int group = 0; group < records.group_count(); group += kGroupsAtOnce) {
      const auto sums = MapLanes([&](int lane) {
        const Groups groups = SumRecords(records, group, first + lane, end, kWarpSize);
        std::array<float, kGroupsAtOnce * ChannelGroup::kSize> flat;
        memcpy(&flat, &groups, sizeof(flat));
        return flat;
      });
      SyncLanes();
      SumEachOverLanes(sums, [&](int k, float total) {
        if (group + k / ChannelGroup::kSize < records.group_count())
          (&records.At(first)[group].x)[k] = total;
      });
    }
    OneLane([&] { records.is_written[first] = 1; });
  }
};

// Without kIsGeneral, the camera has no lens and wants no gradient.
template <bool kIsGeneral>
struct DifferentiateGaussian {
  GaussianScene scene;
  const Splat* splats;
  const Vec4* values;
  const int32_t* first_slots;
  SplatRecords records;
  SplatUpstream upstream;
  SplatGradients gradients;
  CameraSlots slots;
  SumSink sink;

  struct Result {
    Vec3 mean, scales;
    Vec4 rotation;
    float opacity;
    Vec2 screen_offset, absolute_sums;
  };

  // What the values pass on.
  struct FromValues {
    Vec3 d_direction;
    float d_depth;
  };

  BR_HD void operator()(int view, int gaussian) const {
    const int index = view * scene.count + gaussian;
    Result d{};
    if (const int first = first_slots[index]; first >= 0) {
      const int tiles = splats[index].tiles.area();
      d = Differentiate(view, gaussian, first, first + (tiles > kMaxTilesOfSmallSplat ? 1 : tiles));
    } else {
      for (int g = 0; g < scene.group_count(); ++g)
        scene.Group(g).Store(gradients.colors, index, {});
    }
    const auto store = [&](auto* rows, auto value) {
      if (rows != nullptr) rows[index] = value;
    };
    store(gradients.means, d.mean);
    store(gradients.scales, d.scales);
    store(gradients.rotations, d.rotation);
    store(gradients.opacities, d.opacity);
    store(gradients.screen_offsets, d.screen_offset);
    store(gradients.absolute_probe, d.absolute_sums);
  }

  BR_HD void TakeValues(int view, int gaussian, int group, Vec4 d, FromValues& from) const {
    const int index = view * scene.count + gaussian;
    if (group == scene.group_count() - 1) from.d_depth = d.w;
    if (scene.harmonics.exists()) {
      const Vec4 color = values[int64_t{index} * scene.group_count() + group];
      const auto passed = [&](int c) { return color[c] > 0 ? d[c] : 0.0f; };
      d = {passed(0), passed(1), passed(2), passed(3)};
      if (scene.degree > 0 && !IsZero(d)) {
        from.d_direction =
            from.d_direction +
            scene.HarmonicsOf(view, gaussian)
                .DirectionBackward(scene.DirectionTo(view, gaussian).unit, scene.Group(group), d);
      }
    }
    scene.Group(group).Store(gradients.colors, index, d);
  }

  BR_HD Result Differentiate(int view, int gaussian, int first, int end) const {
    const int index = view * scene.count + gaussian;
    const Groups sums = SumRecords(records, 0, first, end, 1);
    const auto moment = [&](Moment k) { return sums[k / 4][k % 4]; };
    FromValues from{};
    BR_NO_UNROLL
    for (int g = 0; g < scene.group_count(); ++g) {
      constexpr int kFirst = SplatRecords::kMomentGroups;
      TakeValues(view, gaussian, g,
                 g == 0 ? sums[kFirst] : SumRecords(records, kFirst + g, first, end, 1)[0], from);
    }
    // In a dense scene, most splats are hidden.
    if (IsZero(sums[0]) && IsZero(sums[1]) &&
        IsZero({from.d_direction.x, from.d_direction.y, from.d_direction.z, from.d_depth}) &&
        !upstream.centres && !upstream.conics && !upstream.depths)
      return {};
    const auto given = [&]<typename T>(const T* rows) { return rows ? rows[index] : T{}; };

    const PosedGaussian posed = PosedGaussian::Of(scene, view, gaussian);
    const auto linear = Linearization<kIsGeneral>::Of(scene, view, posed.ToCamera(posed.mean, 1));
    const TwoRows unscaled = posed.UnscaledAxes(linear.jacobian);
    const Ellipse ellipse = Ellipse::Of(posed.Scale(unscaled), scene.blur);
    constexpr float kPerSquareUnit = 1 / (kUnitsPerDeviation * kUnitsPerDeviation);
    const Vec2 d_centre =
        splats[index].whitening.Transposed({moment(kU), moment(kV)}) * -kPerSquareUnit;
    const TwoRows d_axes =
        ellipse.Backward(Vec3{moment(kUU), moment(kUV), moment(kVV)} * kPerSquareUnit,
                         given(upstream.conics), scene.antialiased ? moment(kOne) : 0);
    const TwoRows d_unscaled = posed.Scale(d_axes);
    const TwoRows d_world{posed.rotation.Rotate(d_unscaled.x), posed.rotation.Rotate(d_unscaled.y)};
    Vec3 d_position =
        linear.Backward(scene, view, d_centre + given(upstream.centres),
                        {posed.ToCamera(d_world.x, 0), posed.ToCamera(d_world.y, 0)},
                        [&](const auto& term) { scene.lens.Send(sink, slots.lens, view, term); });
    d_position.z += from.d_depth + given(upstream.depths);
    const Vec3 d_from_eye = scene.harmonics.exists()
                                ? scene.DirectionTo(view, gaussian).Backward(from.d_direction)
                                : Vec3{};
    if constexpr (kIsGeneral)
      SendCamera(view, posed.mean, linear.jacobian, d_world, d_position, d_from_eye);

    return {
        posed.FromCamera(d_position) + d_from_eye,
        Scaled(d_axes.x, unscaled.x) + Scaled(d_axes.y, unscaled.y),
        posed.rotation.Backward(Cross(d_unscaled.x, unscaled.x) + Cross(d_unscaled.y, unscaled.y)),
        moment(kOne) / scene.opacities[view][gaussian],
        d_centre,
        Vec2{moment(kAbsoluteX), moment(kAbsoluteY)} * kPerSquareUnit};
  }

  BR_HD void SendCamera(int view, Vec3 mean, TwoRows jacobian, TwoRows d_world, Vec3 d_position,
                        Vec3 d_from_eye) const {
    BR_NO_UNROLL
    for (int i = 0; i < 12; ++i) {
      const int row = i / 4, column = i % 4;
      if (slots.pose.wanted()) {
        const float turn =
            Fma(jacobian.x[row], d_world.x[column], jacobian.y[row] * d_world.y[column]);
        sink.AddShared(slots.pose, 4 * view * scene.pose.view_stride + i,
                       column == 3 ? d_position[row] : Fma(d_position[row], mean[column], turn));
      }
      if (slots.to_eye.wanted() && column == 3)
        sink.AddShared(slots.to_eye, 4 * view * scene.to_eye.view_stride + i, -d_from_eye[row]);
    }
  }
};

}  // namespace

void DifferentiateProjection(Device& device, const GaussianFrame& frame, const TileLists& lists,
                             const SplatRecords& records, const SplatUpstream& upstream,
                             const SplatGradients& gradients, CameraSlots slots, Sum& sum) {
  const GaussianScene& scene = frame.scene;
  // Only the device knows how many large splats there are. This many warps fill a GPU twice over.
  const int warps = Min(scene.splat_count(), 128 * device.info().processor_count);
  ParallelForWarps(device, "gaussians_gather", warps,
                   FoldLargeSplats{frame.splats, lists.large_splats.get(), frame.first_slots,
                                   lists.large_count.get(), warps, records});
  const auto run = [&]<bool kIsGeneral>(const SumSink& sink) {
    constexpr int kWeight = 32;
    ParallelForViews(
        device, "gaussians_project_backward", scene.stack.views, scene.count,
        DifferentiateGaussian<kIsGeneral>{scene, frame.splats, frame.values, frame.first_slots,
                                          records, upstream, gradients, slots, sink},
        kWeight);
  };
  sum.Run([&](const SumSink& sink) { run.operator()<true>(sink); });
  if (sum.empty()) scene.has_lens ? run.operator()<true>({}) : run.operator()<false>({});
}

}  // namespace bitraster
