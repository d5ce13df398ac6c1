#include "core/parallel/loops.h"
#include "core/pipeline/context.h"
#include "core/volume/occupancy.h"
#include "core/volume/settings.h"
#include "core/volume/voxels.h"

namespace bitraster {
namespace {

struct Lookup {
  VoxelGrid grid;
  int channels;
  const float* voxels;
  const Vec3* points;
};

struct Sample {
  Lookup in;
  float* values;

  BR_HD void operator()(int64_t point) const {
    const VoxelCell cell = in.grid.CellAt(in.points[point]);
    for (int c = 0; c < in.channels; ++c) {
      float value = 0;
      BR_UNROLL
      for (int k = 0; k < 8; ++k)
        value =
            Fma(cell.Weight(k), in.voxels[in.grid.Voxel(cell.first, k) * in.channels + c], value);
      values[point * in.channels + c] = value;
    }
  }
};

struct PointGradients {
  Lookup in;
  const float* upstream;
  Vec3* d_points;

  BR_HD void operator()(int64_t point) const {
    const VoxelCell cell = in.grid.CellAt(in.points[point]);
    Vec3 total{};
    for (int c = 0; c < in.channels; ++c) {
      BR_UNROLL
      for (int k = 0; k < 8; ++k) {
        total = Fma(cell.WeightGradient(k),
                    upstream[point * in.channels + c] *
                        in.voxels[in.grid.Voxel(cell.first, k) * in.channels + c],
                    total);
      }
    }
    d_points[point] = total;
  }
};

struct VoxelGradients {
  Lookup in;
  const float* upstream;
  SumSlot slot;
  SumSink sink;

  BR_HD void operator()(int64_t index) const {
    const auto i = static_cast<int>(index);
    const VoxelCell cell = in.grid.CellAt(in.points[i / in.channels]);
    int64_t elements[8];
    float terms[8];
    BR_UNROLL
    for (int k = 0; k < 8; ++k) {
      elements[k] = in.grid.Voxel(cell.first, k) * in.channels + i % in.channels;
      terms[k] = cell.Weight(k) * upstream[i];
    }
    sink.AddSeveral<8>(slot, elements, terms);
  }
};

class SampleVoxels : public Operator {
 public:
  explicit SampleVoxels(SampleVoxelsSettings settings) : settings_(std::move(settings)) {}

  void Declare(Declaration& plan) override {
    const bool has_channels = plan.WholeShape(settings_.voxels).size() != 3;
    voxels_ = plan.Floats("voxels", settings_.voxels, has_channels ? "X,Y,Z,C" : "X,Y,Z");
    plan.SplitsRows(settings_.points, 2);
    points_ = plan.Floats("points", settings_.points, "*,3");
    grid_ = VoxelGrid::Declare(plan, "voxels", settings_.bound);
    if (!plan.ok()) return;
    channels_ = plan.size('C');
    Shape shape = plan.shape(points_);
    shape.pop_back();
    if (has_channels) shape.push_back(channels_);
    values_ = plan.Output(settings_.values, shape, {voxels_, points_});
    plan.Scratch(Sum::kSizePerElement * ElementCount(plan.shape(voxels_)));
  }

  void Forward(Context& context) const override {
    ParallelFor(context.device(), "sample_voxels", context.tensor(points_).count() / 3,
                Sample{Read(context), context.Write(values_)});
  }

  void Backward(Context& context) const override {
    Device& device = context.device();
    const float* upstream = context.Upstream(values_);
    if (context.WantsGradient(points_)) {
      ParallelFor(device, "sample_voxels_backward", context.tensor(points_).count() / 3,
                  PointGradients{Read(context), upstream, context.WriteGradient<Vec3>(points_)});
    }
    Sum sum(device);
    const SumSlot slot = context.ReserveGradient(sum, voxels_);
    sum.Run([&](const SumSink& sink) {
      ParallelFor(device, "sample_voxels_backward", ElementCount(context.shape(values_)),
                  VoxelGradients{Read(context), upstream, slot, sink});
    });
    context.AddGradient(voxels_, sum, slot);
  }

 private:
  Lookup Read(const Context& context) const {
    return {grid_, channels_, context.Read(voxels_), context.Read<Vec3>(points_)};
  }

  SampleVoxelsSettings settings_;
  VoxelGrid grid_{};
  int channels_ = 0;
  Ref voxels_, points_, values_;
};

}  // namespace

VoxelGrid VoxelGrid::Declare(Declaration& plan, std::string_view field, float bound) {
  constexpr int kMaxSide = 1 << 16;
  const Index3 size{plan.size('X'), plan.size('Y'), plan.size('Z')};
  plan.Require(
      Min(size.x, Min(size.y, size.z)) >= 2 && Max(size.x, Max(size.y, size.z)) <= kMaxSide, field,
      "must have 2 to 65536 voxels along each axis");
  CheckBound(plan, "bound", bound);
  const auto scale = [&](int count) { return ToFloat(count - 1) / (2 * bound); };
  return {size, {scale(size.x), scale(size.y), scale(size.z)}, bound};
}

OperatorPtr MakeOperator(const SampleVoxelsSettings& settings) {
  return std::make_unique<SampleVoxels>(settings);
}

}  // namespace bitraster
