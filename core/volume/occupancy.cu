#include <bit>

#include "core/numerics/hash.h"
#include "core/parallel/loops.h"
#include "core/pipeline/context.h"
#include "core/volume/occupancy.h"
#include "core/volume/settings.h"

namespace bitraster {
namespace {

// The inverse of SpreadBits.
BR_HD int GatherBits(uint32_t x) {
  x &= 0x09249249u;
  x = (x | x >> 2) & 0x030c30c3u;
  x = (x | x >> 4) & 0x0300f00fu;
  x = (x | x >> 8) & 0x030000ffu;
  return static_cast<int>((x | x >> 16) & 0x3ffu);
}

struct PackWord {
  const float* grid;
  int cells;
  float threshold;
  uint32_t* words;

  BR_HD void operator()(int64_t word) const {
    const int level_size = cells * cells * cells;
    const float* level = grid + word * 32 / level_size * level_size;
    const auto first = static_cast<uint32_t>(word * 32 % level_size);
    uint32_t bits = 0;
    for (uint32_t bit = 0; bit < 32; ++bit) {
      const uint32_t code = first + bit;
      if (level[(GatherBits(code) * cells + GatherBits(code >> 1)) * cells +
                GatherBits(code >> 2)] > threshold)
        bits |= 1u << bit;
    }
    words[word] = bits;
  }
};

class PackOccupancy : public Operator {
 public:
  explicit PackOccupancy(PackOccupancySettings settings) : settings_(std::move(settings)) {}

  void Declare(Declaration& plan) override {
    grid_ = plan.Floats(settings_.grid);
    const int64_t cells = plan.size('G');
    CheckOccupancySize(plan, "grid", plan.size('L'), cells);
    plan.Require(IsFinite(settings_.threshold), "threshold", "must be finite");
    if (!plan.ok()) return;
    words_ = plan.IndexOutput(settings_.occupancy, {plan.size('L'), cells * cells * cells / 32},
                              INT32_MIN, int64_t{INT32_MAX} + 1);
  }

  void Forward(Context& context) const override {
    ParallelFor(context.device(), "occupancy_pack", ElementCount(context.shape(words_)),
                PackWord{context.Read(grid_), static_cast<int>(context.shape(grid_)[1]),
                         settings_.threshold, context.Write<uint32_t>(words_)},
                32);
  }

 private:
  PackOccupancySettings settings_;
  Ref grid_, words_;
};

struct PlacePoint {
  int cells;
  float bound;
  uint64_t seed, step;
  Vec3* points;

  BR_HD void operator()(int64_t index) const {
    const auto i = static_cast<int>(index);
    const float reach = LevelBound(i / (cells * cells * cells), bound);
    const auto along = [&](int cell, int axis) {
      return Fma(ToFloat(cell % cells) + RandomUniform(seed, step, 3 * index + axis),
                 2 / ToFloat(cells), -1) *
             reach;
    };
    points[i] = {along(i / (cells * cells), 0), along(i / cells, 1), along(i, 2)};
  }
};

class OccupancyPoints : public Operator {
 public:
  explicit OccupancyPoints(OccupancyPointsSettings settings) : settings_(std::move(settings)) {}

  void Declare(Declaration& plan) override {
    const int64_t cells = settings_.cells;
    CheckOccupancySize(plan, "cells", settings_.levels, cells);
    CheckBound(plan, "bound", settings_.bound);
    points_ = plan.Output(settings_.points, {settings_.levels, cells, cells, cells, 3}, {});
  }

  void Forward(Context& context) const override {
    ParallelFor(
        context.device(), "occupancy_points", ElementCount(context.shape(points_)) / 3,
        PlacePoint{static_cast<int>(settings_.cells), settings_.bound, settings_.seed,
                   static_cast<uint64_t>(context.fit_step()), context.Write<Vec3>(points_)});
  }

 private:
  OccupancyPointsSettings settings_;
  Ref points_;
};

class UpdateOccupancy : public Operator {
 public:
  explicit UpdateOccupancy(UpdateOccupancySettings settings) : settings_(std::move(settings)) {}

  void Declare(Declaration& plan) override {
    grid_ = plan.Floats(settings_.grid);
    densities_ = plan.Floats(settings_.densities);
    plan.Require(settings_.decay >= 0 && settings_.decay <= 1, "decay", "must lie in [0, 1]");
    output_ = plan.Output(settings_.output, /*sources=*/{});
  }

  void Forward(Context& context) const override {
    const float* grid = context.Read(grid_);
    const float* densities = context.Read(densities_);
    float* output = context.Write(output_);
    const float decay = settings_.decay;
    ParallelFor(context.device(), "occupancy_update", context.tensor(grid_).count(),
                [=] BR_LAMBDA(int64_t i) { output[i] = Max(decay * grid[i], densities[i]); });
  }

 private:
  UpdateOccupancySettings settings_;
  Ref grid_, densities_, output_;
};

}  // namespace

void CheckOccupancySize(Declaration& plan, std::string_view field, int64_t levels, int64_t cells) {
  plan.Require(
      levels >= 1 && levels <= kMaxOccupancyLevels && cells >= 4 && cells <= 1024 &&
          std::has_single_bit(static_cast<uint64_t>(cells)),
      field, "an occupancy grid has 1 to 16 levels, and its side is a power of two from 4 to 1024");
}

void CheckBound(Declaration& plan, std::string_view field, float bound) {
  plan.Require(bound >= 1e-9f && bound <= 1e9f, field, "must lie in [1e-9, 1e9]");
}

OperatorPtr MakeOperator(const PackOccupancySettings& settings) {
  return std::make_unique<PackOccupancy>(settings);
}

OperatorPtr MakeOperator(const OccupancyPointsSettings& settings) {
  return std::make_unique<OccupancyPoints>(settings);
}

OperatorPtr MakeOperator(const UpdateOccupancySettings& settings) {
  return std::make_unique<UpdateOccupancy>(settings);
}

}  // namespace bitraster
