// Convolves a cube map with GGX lobes, in time proportional to its texels.
//
// The widest lobes take every texel of a small cube map. A narrow one cannot be cut short, since
// its tail falls only with the fourth power of the angle, and a sun would end in a ring. But that
// tail is a quarter of the tail for twice the alpha. So each narrow level is a compact core, plus
// about a quarter of the next level.

#include <map>

#include "core/numerics/elementary.h"
#include "core/pbr/lighting/cube_filters.h"
#include "core/pbr/lighting/prefiltered_levels.h"
#include "core/pbr/lighting/steps.h"

namespace bitraster {
namespace {

// The integral of a head-on GGX lobe times n.l, for alpha < 1. It is 1 for a mirror.
float LobeIntegral(float alpha) {
  const float a = alpha * alpha, b = 1 - a, at_horizon = a + b / 2;
  return a / b * ((1 + 2 * a / b) * (1 / a - 1 / at_horizon) - 2 / b * Log(at_horizon / a));
}

// One filter into a level.
struct PrefilterPass {
  int level;
  bool from_next_level;  // Otherwise it is from the environment, at the level's own size.
  Lobe lobe;
  float share;
};

// In the order of the forward pass.
std::vector<PrefilterPass> PassesOf(PrefilteredLevels levels) {
  constexpr float kBlurRadius = 1.5f;  // In texels of the smaller cube, at the centre of a side.
  std::vector<PrefilterPass> passes;
  for (int level = levels.last(); level > 0; --level) {
    const float alpha = levels.Alpha(level), alpha2 = alpha * alpha;
    if (levels.Side(level) == PrefilteredLevels::kMinSize) {
      passes.push_back({level, false, {Lobe::kGgx, alpha2, 0.5f}, 1});
      continue;
    }
    const float tail = 0.25f * LobeIntegral(2 * alpha) / LobeIntegral(alpha);
    const float radius = kBlurRadius / ToFloat(levels.Side(level + 1));
    passes.push_back({level, false, {Lobe::kGgxCore, alpha2, Lobe::kCoreLimit * alpha2}, 1 - tail});
    passes.push_back({level, true, {Lobe::kBlur, 0, radius * radius}, tail});
  }
  return passes;
}

using PassScales = std::vector<Buffer<float>>;  // CubeFilter::scales, for each pass.

class Prefilter : public Operator {
 public:
  Prefilter(std::string cube_map, std::string output)
      : cube_name_(std::move(cube_map)), output_name_(std::move(output)) {}

  void Declare(Declaration& plan) override {
    cube_ = plan.Floats("texels", cube_name_, "B?,6,N,N,3");
    if (!plan.ok()) return;
    views_ = plan.ViewCount();
    levels_ = {plan.size('N')};
    passes_ = PassesOf(levels_);
    Shape shape{levels_.texel_count(), 3};
    if (plan.batched()) shape.insert(shape.begin(), views_);
    output_ = plan.Output("prefiltered", output_name_, shape, {cube_});
    // A copy of one view's levels, smaller copies of the environment, the scales and one filter's
    // terms.
    constexpr int64_t kSizePerTexel = 28;
    plan.Scratch(kSizePerTexel * levels_.texel_count());
  }

  void Forward(Context& context) const override {
    Device& device = context.device();
    Vec3* output = context.Write<Vec3>(output_);
    PassScales scales;
    for (const PrefilterPass& pass : passes_)
      scales.push_back(
          device.Allocate<float>(CubeTexels{nullptr, levels_.Side(pass.level)}.count()));
    const Buffer<Vec3> halves = device.Allocate<Vec3>(HalvedCount());
    device.Fill(output, 0, context.tensor(output_).type().size());
    for (int view = 0; view < views_ && device.ok(); ++view) {
      Vec3* levels = output + int64_t{view} * levels_.texel_count();
      std::map<int, CubeTexels> sources = Sources(levels, halves.get());
      device.Copy(levels, context.ReadPerView<Vec3>(cube_)[view], CubeSize());
      for (int side = levels_.size; side > PrefilteredLevels::kMinSize; side /= 2)
        HalveCube(device, sources[side], sources[side / 2]);
      for (size_t i = 0; i < passes_.size(); ++i) {
        const CubeTexels to = Level(levels, passes_[i].level);
        FilterOf(scales, i).Apply(
            device,
            passes_[i].from_next_level ? Level(levels, passes_[i].level + 1) : sources[to.side],
            to);
      }
    }
    context.Save(scales);
  }

  void Backward(Context& context) const override {
    Device& device = context.device();
    Vec3* gradient = context.WriteGradient<Vec3>(cube_);
    const Buffer<Vec3> memory = device.Allocate<Vec3>(levels_.texel_count());
    const Buffer<Vec3> halves = device.Allocate<Vec3>(HalvedCount());
    for (int view = 0; view < views_ && device.ok(); ++view) {
      Vec3* levels = memory.get();
      std::map<int, CubeTexels> sources = Sources(levels, halves.get());
      device.Copy(levels, context.Upstream<Vec3>(output_) + int64_t{view} * levels_.texel_count(),
                  levels_.texel_count() * int64_t{sizeof(Vec3)});
      device.Fill(halves.get(), 0, HalvedCount() * int64_t{sizeof(Vec3)});
      for (size_t i = passes_.size(); i-- > 0;) {
        const CubeTexels to = Level(levels, passes_[i].level);
        FilterOf(context.Saved<PassScales>(), i)
            .ApplyTransposed(
                device,
                passes_[i].from_next_level ? Level(levels, passes_[i].level + 1) : sources[to.side],
                to);
      }
      for (int side = PrefilteredLevels::kMinSize; side < levels_.size; side *= 2)
        AddHalvingGradient(device, sources[2 * side], sources[side]);
      device.Copy(gradient + int64_t{view} * Level(levels, 0).count(), levels, CubeSize());
    }
  }

 private:
  int64_t CubeSize() const { return levels_.FirstTexel(1) * int64_t{sizeof(Vec3)}; }
  int64_t HalvedCount() const { return levels_.FirstTexel(1) / 3; }

  CubeTexels Level(Vec3* levels, int level) const {
    return {levels + levels_.FirstTexel(level), levels_.Side(level)};
  }

  // The environment by its side: level 0, and the smaller copies within `halves`.
  std::map<int, CubeTexels> Sources(Vec3* levels, Vec3* halves) const {
    std::map<int, CubeTexels> sources{{levels_.size, Level(levels, 0)}};
    for (int side = levels_.size / 2; side >= PrefilteredLevels::kMinSize; side /= 2) {
      sources[side] = {halves, side};
      halves += sources[side].count();
    }
    return sources;
  }

  CubeFilter FilterOf(const PassScales& scales, size_t i) const {
    return {passes_[i].lobe, passes_[i].share, scales[i].get()};
  }

  std::string cube_name_, output_name_;
  PrefilteredLevels levels_{};
  std::vector<PrefilterPass> passes_;
  Ref cube_, output_;
  int views_ = 0;
};

}  // namespace

OperatorPtr MakePrefilter(std::string cube_map, std::string output) {
  return std::make_unique<Prefilter>(std::move(cube_map), std::move(output));
}

}  // namespace bitraster
