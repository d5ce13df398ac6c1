// The texture operator: materials and their pyramids.

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "core/mesh/stages.h"
#include "core/mesh/texture/anisotropic.h"
#include "core/mesh/texture/mipmaps.h"
#include "core/mesh/texture/texel_sums.h"
#include "core/mesh/texture/texture_kernels.h"

namespace bitraster {
namespace {

struct Material {
  Ref texels, usage;
  std::vector<Ref> own_levels;  // From level 1 on, if the caller gave them.
  std::vector<LevelShape> levels;
  int second_level = 0;

  int Entry(int material, int level) const { return LevelEntry(material, second_level, level); }
  // Whether its later levels are averages of the first.
  bool is_averaged() const { return own_levels.empty(); }
  // The input that holds a level, if one does.
  Ref InputOf(int level) const {
    return level == 0 ? texels : (is_averaged() ? Ref{} : own_levels[level - 1]);
  }
};

// The table of levels on the device, with the memory that it points to.
struct Pyramids {
  std::vector<Buffer<float>> levels;  // One for each material.
  Buffer<TextureLevel> table;
};

class Texture : public Operator {
 public:
  explicit Texture(TextureSettings settings) : settings_(std::move(settings)) {}

  void Declare(Declaration& plan) override {
    plan.Require(!settings_.textures.empty(), "textures", "is empty");
    if (!plan.ok()) return;
    cube_ = settings_.textures[0].boundary == Boundary::kCube;
    uv_ = plan.Floats("uv", settings_.uv, cube_ ? "B,H,W,3" : "B,H,W,2");
    stack_ = plan.Samples("uv");
    level_bias_ = plan.OptionalFloats(settings_.level_bias);
    uv_slopes_ = plan.OptionalFloats("uv_slopes", settings_.uv_slopes,
                                     cube_ ? "B,H,W,3,2|B,H,W,6" : "B,H,W,2,2|B,H,W,4");

    entry_count_ = static_cast<int>(settings_.textures.size());
    std::vector<Ref> sources, levels;
    for (const TextureMap& map : settings_.textures) {
      DeclareMaterial(plan, map);
      if (!plan.ok()) return;
      const Material& material = materials_.back();
      levels.push_back(material.texels);
      levels.insert(levels.end(), material.own_levels.begin(), material.own_levels.end());
      if (map.filter != Filter::kNearest) sources.push_back(uv_);
      anisotropic_ |= map.filter == Filter::kAnisotropic;
      if (map.filter == Filter::kTrilinear || map.filter == Filter::kAnisotropic)
        sources.insert(sources.end(), {uv_slopes_, level_bias_});
    }
    channels_ = plan.size('C');
    plan.Require(!anisotropic_ || stack_.pixel_count() <= Probes::kMaxSamples, "uv",
                 "anisotropic filtering exceeds its limit of 2^24 samples",
                 absl::StatusCode::kResourceExhausted);

    plan.Require(materials_.size() == 1 || !settings_.face_materials.empty(), "face_materials",
                 "is required with several textures");
    if (!settings_.face_materials.empty()) {
      face_materials_ = plan.Indices(settings_.face_materials, 0, std::ssize(materials_));
      face_id_ = DeclareFaceIds(plan, "face_id", settings_.face_id);
    } else if (!settings_.face_id.empty()) {
      face_id_ = plan.Indices(settings_.face_id, kNoFace, kMaxElementCount);
    }
    sources.insert(sources.end(), levels.begin(), levels.end());
    image_ = plan.Output(settings_.image, sources);
    plan.PreparesBeside(face_id_, levels, PyramidsSize());
    plan.ReadsOnlyWhereCovered(uv_, face_id_);
    plan.ReadsOnlyWhereCovered(uv_slopes_, face_id_);
    plan.ReadsGradientOnlyWhereCovered(image_, face_id_);
  }

  std::any Prepare(const Context& context) const override { return BuildPyramids(context); }

  void Forward(Context& context) const override {
    const auto pyramids = context.Prepared<Pyramids>();
    const TextureSampler sampler = Read(context, pyramids);
    const SampleGrid grid = SampleGrid::Of(stack_);
    float* image = context.Write(image_);
    for (ChannelGroup group{0, channels_}; group.count() > 0 && image != nullptr;
         group.first += ChannelGroup::kSize) {
      if (anisotropic_) {
        ParallelForSamples(context.device(), "texture", grid,
                           SampleProbes{{sampler, grid.stack, group, image}});
        continue;
      }
      WithTextureKind(channels_, cube_, [&]<int kChannels, bool kCube>() {
        ParallelForSamples(context.device(), "texture", grid,
                           SampleTextures<kChannels, kCube>{sampler, grid.stack, group, image});
      });
    }
    WriteUsage(context, sampler);
    context.Save(pyramids);
  }

  void Backward(Context& context) const override {
    const TextureSampler sampler = Read(context, context.Saved<Pyramids>());
    context.device().SideBySide([&] { DifferentiateTexels(context, sampler); },
                                [&] { DifferentiateUv(context, sampler); });
  }

 private:
  void DifferentiateUv(Context& context, const TextureSampler& sampler) const {
    float* d_uv = context.WriteGradient(uv_);
    Vec2* d_derivatives = context.WriteGradient<Vec2>(uv_slopes_);
    float* d_level_bias = context.WriteGradient(level_bias_);
    if (d_uv == nullptr && d_derivatives == nullptr && d_level_bias == nullptr) return;
    if (anisotropic_) {
      return ParallelForSamples(context.device(), "texture_uv_backward", SampleGrid::Of(stack_),
                                WriteProbeUvGradients{{sampler, context.Upstream(image_), d_uv,
                                                       d_derivatives, d_level_bias}});
    }
    const bool covered_only = context.IsGradientReadOnlyWhereCovered(uv_, face_id_) &&
                              context.IsGradientReadOnlyWhereCovered(uv_slopes_, face_id_) &&
                              d_level_bias == nullptr;
    WithTextureKind(channels_, cube_, [&]<int kChannels, bool kCube>() {
      ParallelForSamples(
          context.device(), "texture_uv_backward", SampleGrid::Of(stack_),
          WriteUvGradients<kChannels, kCube>{sampler, context.Upstream(image_), d_uv, d_derivatives,
                                             d_level_bias, covered_only});
    });
  }

  void DifferentiateTexels(Context& context, const TextureSampler& sampler) const {
    TexelSums sums(context.device(), entry_count_, channels_);
    const auto is_wanted = [&](const Material& material) {
      return context.WantsGradient(material.texels) ||
             std::ranges::any_of(material.own_levels,
                                 [&](Ref level) { return context.WantsGradient(level); });
    };
    for (int m = 0; m < std::ssize(materials_); ++m) {
      const Material& material = materials_[m];
      for (int l = 0; l < std::ssize(material.levels) && is_wanted(material); ++l) {
        const Ref input = material.InputOf(l);
        sums.Reserve(
            material.Entry(m, l), material.levels[l],
            context.WantsGradient(input) ? context.TakeGradientDestination(input) : Tensor(),
            context.merges(material.texels));
      }
    }
    sums.Run(sampler, stack_, context.Upstream(image_));
    for (int m = 0; m < std::ssize(materials_); ++m) {
      const Material& material = materials_[m];
      if (!is_wanted(material)) continue;
      if (material.is_averaged()) AddLevelsToFirst(sums, m);
      for (int l = 0; l < std::ssize(material.levels); ++l) {
        const Ref input = material.InputOf(l);
        if (context.WantsGradient(input))
          context.AddGradient(input, sums.Result(material.Entry(m, l), context.shape(input)));
      }
    }
  }

  void WriteUsage(Context& context, const TextureSampler& sampler) const {
    TexelSums sums(context.device(), entry_count_, /*channels=*/1);
    for (int m = 0; m < std::ssize(materials_); ++m) {
      const Material& material = materials_[m];
      for (int l = 0; l < std::ssize(material.levels) && context.Wants(material.usage); ++l)
        sums.Reserve(material.Entry(m, l), material.levels[l], {}, context.merges(material.usage));
    }
    sums.Run(sampler, stack_, /*upstream=*/nullptr);
    for (int m = 0; m < std::ssize(materials_); ++m) {
      const Ref usage = materials_[m].usage;
      if (!context.Wants(usage)) continue;
      AddLevelsToFirst(sums, m);
      context.Set(usage, sums.Result(m, context.shape(usage)));
    }
  }

  void AddLevelsToFirst(const TexelSums& sums, int m) const {
    const Material& material = materials_[m];
    std::vector<int> entries(material.levels.size());
    for (int l = 0; l < std::ssize(entries); ++l) entries[l] = material.Entry(m, l);
    sums.AddLevelsToFirst(material.levels[0], entries);
  }

  void DeclareMaterial(Declaration& plan, const TextureMap& map) {
    const std::string field = absl::StrCat("textures[", materials_.size(), "]");
    plan.Require(cube_ == (map.boundary == Boundary::kCube), field + ".boundary",
                 "all textures must be cube maps, or none");
    plan.Require(!map.boundary_v || (!cube_ && map.boundary_v != Boundary::kCube),
                 field + ".boundary_v", "goes only with flat textures, and cannot be cube");
    plan.Require(map.filter != Filter::kAnisotropic || (!cube_ && uv_slopes_.exists()),
                 field + ".filter", "anisotropic filtering needs uv_slopes, and a flat texture");
    plan.Require(!HasMipLevels(map) || uv_slopes_.exists() || level_bias_.exists(),
                 field + ".filter",
                 absl::StrCat(map.filter == Filter::kOneLevel ? "one_level" : "trilinear",
                              " filtering needs uv_slopes; give them, or choose bilinear"));
    Material material{
        .texels = plan.Floats(field + ".texels", map.texels, cube_ ? "B?,6,_,_,C" : "B?,_,_,C"),
        .second_level = entry_count_};
    if (!plan.ok()) return;
    Shape shape = plan.shape(material.texels);
    shape.pop_back();
    const int64_t height = shape[shape.size() - 2];
    const int64_t width = shape.back();
    plan.Require(height > 0 && width > 0 && plan.size('C') > 0 && (!cube_ || height == width),
                 field + ".texels", "must not be empty, and a cube's sides must be square");
    const int layers = (material.texels.view_stride == 0 ? 1 : stack_.views) * (cube_ ? 6 : 1);
    plan.Require(Max(height, width) <= kMaxTextureSide && layers <= kMaxViews, field + ".texels",
                 absl::StrCat("exceeds the limits of ", kMaxTextureSide, " texels a side and ",
                              kMaxViews, " images"),
                 absl::StatusCode::kResourceExhausted);
    if (!plan.ok()) return;
    material.usage = plan.Output(field + ".usage", map.usage, shape, {});
    if (!plan.IsPiece(material.texels)) plan.SharesOutput(material.usage);

    material.levels = {{layers, static_cast<int>(height), static_cast<int>(width), plan.size('C')}};
    const int64_t last_level = !HasMipLevels(map) ? 0
                               : map.levels.empty()
                                   ? map.max_level.value_or(INT32_MAX)
                                   : Min(std::ssize(map.levels), map.max_level.value_or(INT32_MAX));
    while (std::ssize(material.levels) <= last_level && !material.levels.back().is_last()) {
      material.levels.push_back(material.levels.back().Next());
      ++entry_count_;
    }
    if (!map.levels.empty()) {
      plan.Require(last_level < std::ssize(material.levels), field + ".levels",
                   "go on after a level of one texel");
      DeclareOwnLevels(plan, field, map, material);
    }
    for (const LevelShape& level : material.levels)
      plan.Scratch((4 + Sum::kSizePerElement) * level.count());
    materials_.push_back(std::move(material));
  }

  static void DeclareOwnLevels(Declaration& plan, const std::string& field, const TextureMap& map,
                               Material& material) {
    Shape shape = plan.shape(material.texels);
    for (size_t l = 1; l < material.levels.size() && plan.ok(); ++l) {
      shape[shape.size() - 3] = material.levels[l].height;
      shape[shape.size() - 2] = material.levels[l].width;
      if (plan.IsPiece(material.texels)) plan.SplitsRows(map.levels[l - 1]);
      material.own_levels.push_back(plan.Floats(absl::StrCat(field, ".levels[", l - 1, "]"),
                                                map.levels[l - 1], absl::StrJoin(shape, ",")));
    }
  }

  // Where each of a material's levels lies. It builds those that are averages.
  static std::vector<float*> FindLevels(const Context& context, const Material& material,
                                        Pyramids& pyramids) {
    std::vector<float*> levels(material.levels.size());
    const auto padded_count = [&](size_t l) {
      return DivideRoundingUp(material.levels[l].count(), Sum::kAlignment) * Sum::kAlignment;
    };
    int64_t count = 0;
    for (size_t l = 0; l < levels.size(); ++l) {
      levels[l] = context.tensor(material.InputOf(static_cast<int>(l))).data<float>();
      if (l > 0 && material.is_averaged()) count += padded_count(l);
    }
    if (count == 0) return levels;
    float* next = pyramids.levels.emplace_back(context.device().Allocate<float>(count)).get();
    for (size_t l = 1; l < levels.size() && next != nullptr; ++l)
      levels[l] = std::exchange(next, next + padded_count(l));
    BuildMipLevels(context.device(), material.levels[0], levels);
    return levels;
  }

  int64_t PyramidsSize() const {
    int64_t size = entry_count_ * int64_t{sizeof(TextureLevel)};
    for (const Material& material : materials_) {
      for (size_t l = 1; l < material.levels.size() && material.is_averaged(); ++l)
        size += int64_t{sizeof(float)} * (material.levels[l].count() + Sum::kAlignment);
    }
    return size;
  }

  Pyramids BuildPyramids(const Context& context) const {
    Pyramids pyramids;
    std::vector<TextureLevel> table(entry_count_);
    for (int m = 0; m < std::ssize(materials_); ++m) {
      const Material& material = materials_[m];
      const std::vector<float*> texels = FindLevels(context, material, pyramids);
      for (int l = 0; l < std::ssize(material.levels); ++l) {
        const LevelShape& shape = material.levels[l];
        const int sides = material.texels.view_stride == 0 ? 0 : shape.layers / stack_.views;
        table[material.Entry(m, l)] = {
            .texels = texels[l],
            .height = shape.height,
            .width = shape.width,
            .texels_per_view = sides * shape.height * shape.width,
            .second_level = material.second_level,
            .last_level = static_cast<int>(material.levels.size()) - 1,
            .nearest = settings_.textures[m].filter == Filter::kNearest,
            .one_level = settings_.textures[m].filter == Filter::kOneLevel,
            .anisotropic = settings_.textures[m].filter == Filter::kAnisotropic,
            .borders = {settings_.textures[m].boundary,
                        settings_.textures[m].boundary_v.value_or(settings_.textures[m].boundary)}};
      }
    }
    pyramids.table = context.device().AllocateCopy(table);
    return pyramids;
  }

  TextureSampler Read(const Context& context, const Pyramids& pyramids) const {
    return {pyramids.table.get(),
            context.Read(uv_),
            context.Read<Vec2>(uv_slopes_),
            context.Read(level_bias_),
            context.Read<int32_t>(face_id_),
            context.Read<int32_t>(face_materials_),
            channels_,
            cube_,
            anisotropic_};
  }

  TextureSettings settings_;
  ImageStack stack_;
  std::vector<Material> materials_;
  int entry_count_ = 0;
  int channels_ = 0;
  bool cube_ = false;
  bool anisotropic_ = false;
  Ref uv_, uv_slopes_, level_bias_, face_id_, face_materials_, image_;
};

}  // namespace

OperatorPtr MakeOperator(const TextureSettings& settings) {
  return std::make_unique<Texture>(settings);
}

}  // namespace bitraster
