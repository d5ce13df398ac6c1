// The texture operator: materials, their pyramids, and the sums into their texels.

#include "absl/strings/str_cat.h"
#include "core/mesh/stages.h"
#include "core/mesh/texture/mipmaps.h"
#include "core/mesh/texture/texture_kernels.h"

namespace bitraster {
namespace {

// Beyond this a float's u no longer tells positions within a texel apart.
constexpr int64_t kMaxTextureSide = 1 << 16;

struct Material {
  Ref texels, usage;
  std::vector<LevelShape> levels;
  int second_level = 0;

  int Entry(int material, int level) const { return LevelEntry(material, second_level, level); }
};

// The table of levels on the device, with the memory that it points to.
struct Pyramids {
  std::vector<Buffer<float>> levels;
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
    stack_ = plan.Images("uv");
    uv_slopes_ =
        plan.OptionalFloats("uv_slopes", settings_.uv_slopes, cube_ ? "B,H,W,3,2" : "B,H,W,2,2");

    entry_count_ = static_cast<int>(settings_.textures.size());
    std::vector<Ref> sources;
    for (const TextureMap& map : settings_.textures) {
      DeclareMaterial(plan, map);
      if (!plan.ok()) return;
      sources.push_back(materials_.back().texels);
      if (map.filter != Filter::kNearest) sources.push_back(uv_);
      if (map.filter == Filter::kTrilinear) sources.push_back(uv_slopes_);
    }
    channels_ = plan.size('C');

    plan.Require(materials_.size() == 1 || !settings_.face_materials.empty(), "face_materials",
                 "is required with several textures");
    if (!settings_.face_materials.empty()) {
      face_materials_ = plan.Indices(settings_.face_materials, 0, std::ssize(materials_));
      face_id_ = DeclareFaceIds(plan, "face_id", settings_.face_id);
    } else if (!settings_.face_id.empty()) {
      face_id_ = plan.Indices(settings_.face_id, kNoFace, kMaxElementCount);
    }
    image_ = plan.Output(settings_.image, sources);
    plan.ReadsOnlyWhereCovered(uv_, face_id_);
    plan.ReadsOnlyWhereCovered(uv_slopes_, face_id_);
    plan.ReadsGradientOnlyWhereCovered(image_, face_id_);
  }

  void Forward(Context& context) const override {
    const Pyramids pyramids = BuildPyramids(context);
    const TextureSampler sampler = Read(context, pyramids);
    float* image = context.Write(image_);
    for (ChannelGroup group{0, channels_}; group.count() > 0 && image != nullptr;
         group.first += ChannelGroup::kSize) {
      WithChannelCount<3>(channels_, [&]<int kChannels>() {
        ParallelForPixels(context.device(), "texture", stack_,
                          SampleTextures<kChannels>{sampler, stack_, group, image});
      });
    }
    SumIntoTexels(
        context, sampler, nullptr, 1, [&](const Material& m) { return context.Wants(m.usage); },
        [&](const Material& m, const Sum& sum, SumSlot slot) {
          context.Set(m.usage, sum.Result(slot, context.shape(m.usage)));
        });
    context.Save(pyramids);
  }

  void Backward(Context& context) const override {
    const TextureSampler sampler = Read(context, context.Saved<Pyramids>());
    const float* upstream = context.Upstream(image_);
    const auto to_uv = [&] {
      float* d_uv = context.WriteGradient(uv_);
      Vec2* d_derivatives = context.WriteGradient<Vec2>(uv_slopes_);
      if (d_uv == nullptr && d_derivatives == nullptr) return;
      if (cube_) {
        DifferentiateUv<0, true>(context, sampler, d_uv, d_derivatives);
      } else {
        WithChannelCount<3>(channels_, [&]<int kChannels>() {
          DifferentiateUv<kChannels, false>(context, sampler, d_uv, d_derivatives);
        });
      }
    };
    const auto to_texels = [&] {
      SumIntoTexels(
          context, sampler, upstream, channels_,
          [&](const Material& m) { return context.WantsGradient(m.texels); },
          [&](const Material& m, const Sum& sum, SumSlot slot) {
            context.AddGradient(m.texels, sum, slot);
          });
    };
    context.device().SideBySide(to_texels, to_uv);
  }

 private:
  template <int kChannels, bool kCube>
  void DifferentiateUv(const Context& context, const TextureSampler& sampler, float* d_uv,
                       Vec2* d_derivatives) const {
    const bool covered_only = context.IsGradientReadOnlyWhereCovered(uv_, face_id_) &&
                              context.IsGradientReadOnlyWhereCovered(uv_slopes_, face_id_);
    ParallelForPixels(context.device(), "texture_uv_backward", stack_,
                      WriteUvGradients<kChannels, kCube>{sampler, context.Upstream(image_), d_uv,
                                                         d_derivatives, covered_only});
  }

  void DeclareMaterial(Declaration& plan, const TextureMap& map) {
    const std::string field = absl::StrCat("textures[", materials_.size(), "]");
    plan.Require(cube_ == (map.boundary == Boundary::kCube), field + ".boundary",
                 "all textures must be cube maps, or none");
    plan.Require(!HasMipLevels(map) || uv_slopes_.exists(), field + ".filter",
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

    material.levels = {{layers, static_cast<int>(height), static_cast<int>(width), plan.size('C')}};
    while (HasMipLevels(map) && std::ssize(material.levels) <= map.max_level.value_or(INT32_MAX) &&
           !material.levels.back().is_last()) {
      material.levels.push_back(material.levels.back().Next());
      ++entry_count_;
    }
    for (const LevelShape& level : material.levels)
      plan.Scratch((4 + Sum::kSizePerElement) * level.count());
    materials_.push_back(std::move(material));
  }

  Pyramids BuildPyramids(const Context& context) const {
    Device& device = context.device();
    Pyramids pyramids;
    std::vector<TextureLevel> table(entry_count_);
    for (int m = 0; m < std::ssize(materials_); ++m) {
      const Material& material = materials_[m];
      const float* texels = context.Read(material.texels);
      for (int l = 0; l < std::ssize(material.levels); ++l) {
        const LevelShape& shape = material.levels[l];
        if (l > 0) {
          pyramids.levels.push_back(device.Allocate<float>(shape.count()));
          Downsample(device, material.levels[l - 1], texels, pyramids.levels.back().get());
          texels = pyramids.levels.back().get();
        }
        const int sides = material.texels.view_stride == 0 ? 0 : shape.layers / stack_.views;
        table[material.Entry(m, l)] = {
            .texels = texels,
            .height = shape.height,
            .width = shape.width,
            .texels_per_view = sides * shape.height * shape.width,
            .second_level = material.second_level,
            .last_level = static_cast<int>(material.levels.size()) - 1,
            .nearest = settings_.textures[m].filter == Filter::kNearest,
            .one_level = settings_.textures[m].filter == Filter::kOneLevel,
            .boundary = settings_.textures[m].boundary};
      }
    }
    pyramids.table = device.AllocateCopy(table);
    return pyramids;
  }

  TextureSampler Read(const Context& context, const Pyramids& pyramids) const {
    return {pyramids.table.get(),
            context.Read(uv_),
            context.Read<Vec2>(uv_slopes_),
            context.Read<int32_t>(face_id_),
            context.Read<int32_t>(face_materials_),
            channels_,
            cube_};
  }

  // Sums `upstream` into every level of the wanted materials, and hands on each one's level 0.
  void SumIntoTexels(const Context& context, const TextureSampler& sampler, const float* upstream,
                     int channels, absl::FunctionRef<bool(const Material&)> is_wanted,
                     absl::FunctionRef<void(const Material&, const Sum&, SumSlot)> deliver) const {
    Device& device = context.device();
    const auto shape_of = [&](const Material& material, int level) {
      LevelShape shape = material.levels[level];
      shape.channels = channels;
      return shape;
    };
    Sum sum(device);
    std::vector<SumSlot> slots(entry_count_);
    std::vector<int64_t> first_texels(entry_count_, -1);
    int64_t texel_count = 0;
    for (int m = 0; m < std::ssize(materials_); ++m) {
      for (int l = 0; l < std::ssize(materials_[m].levels) && is_wanted(materials_[m]); ++l) {
        // Whole groups of texels need no padding, so every level starts at a whole texel of the
        // sum.
        const int entry = materials_[m].Entry(m, l);
        const int64_t texels =
            DivideRoundingUp(shape_of(materials_[m], l).count() / channels, Sum::kAlignment) *
            Sum::kAlignment;
        slots[entry] = sum.Reserve(texels * channels);
        first_texels[entry] = std::exchange(texel_count, texel_count + texels);
      }
    }
    if (sum.empty()) return;

    if (texel_count >= UINT32_MAX)
      return device.Fail(absl::ResourceExhaustedError(
          "textures: their levels exceed the limit of 2^32 texels with gradients"));

    const Buffer<int64_t> table = device.AllocateCopy(first_texels);
    sum.Run([&](const SumSink& sink) {
      for (ChannelGroup group{0, channels}; group.count() > 0; group.first += ChannelGroup::kSize) {
        WithChannelCount<3>(channels, [&]<int kChannels>() {
          SumOverTiles(device, "texture_backward", stack_,
                       CombiningSink(sink, TexelLayout<kChannels>{group}),
                       SendTexelGradients<kChannels>{sampler, upstream, group, table.get()});
        });
      }
    });
    for (int m = 0; m < std::ssize(materials_); ++m) {
      const Material& material = materials_[m];
      if (!slots[m].wanted()) continue;
      const auto totals = [&](int level) {
        return sum.Result(slots[material.Entry(m, level)], {}).data<float>();
      };
      for (int l = static_cast<int>(material.levels.size()) - 2; l >= 0; --l) {
        DownsampleBackward(device, shape_of(material, l), totals(l + 1), totals(l));
      }
      deliver(material, sum, slots[m]);
    }
  }

  TextureSettings settings_;
  ImageStack stack_;
  std::vector<Material> materials_;
  int entry_count_ = 0;
  int channels_ = 0;
  bool cube_ = false;
  Ref uv_, uv_slopes_, face_id_, face_materials_, image_;
};

}  // namespace

OperatorPtr MakeOperator(const TextureSettings& settings) {
  return std::make_unique<Texture>(settings);
}

}  // namespace bitraster
