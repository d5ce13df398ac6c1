// Blends each pixel's hits front to back, and takes the gradients back through them.

#include "core/arrays/over.h"
#include "core/camera/camera.h"
#include "core/tets/hits.h"

namespace bitraster {
namespace {

constexpr float kLeastTransmittance = 1e-4f;

struct Layers {
  TetScene scene;
  PerView<float> features;
  int channels;
  int hit_count;
  const TetTile* tiles;
  const TetHit* hits;
  const int32_t* sorted;
  const int32_t* starts;
  Vec3* normals;          // For each tile, or null.
  float* transmittances;  // For each hit: what reaches it. They start as zeros.
  int32_t* blended;       // For each pixel: how many of its hits count.

  // Whether a walk through a pixel's hits should stop at its `nth`.
  BR_HD bool IsInterrupted(int nth) const { return scene.interrupt.RequestedAt<256>(nth); }

  BR_HD const float* FeaturesOf(int view, const TetHit& hit) const {
    return features[view] + tiles[hit.tile].tet * channels;
  }
};

struct Images {
  float* color;
  float* alpha;
  float* depth;
  Vec3* normal;
};

struct Upstream {
  const float* color;
  const float* alpha;
  const float* depth;
  const Vec3* normal;

  // The gradient of a hit's own depth.
  BR_HD float OfDepth(const TetHit& hit, float weight) const {
    return depth == nullptr ? 0 : weight * depth[hit.pixel];
  }
};

struct FindNormals {
  Layers layers;
  const int64_t* offsets;

  BR_HD void operator()(int64_t i) const {
    if (offsets[i] == offsets[i + 1]) return;
    const TetTile tile = layers.tiles[i];
    layers.normals[i] =
        Normalize(FieldGradient(layers.scene.tets.CornersOf(tile.view, tile.tet)).value()).unit;
  }
};

struct BlendPixel {
  Layers layers;
  Images images;
  Counters counters;

  BR_HD void operator()(int view, int within) const {
    const int pixel = view * layers.scene.stack.height * layers.scene.stack.width + within;
    const int start = layers.starts[pixel];
    float transmittance = 1, alpha = 0, depth = 0;
    Vec3 normal{};
    int end = start;
    for (; end >= 0 && end < layers.hit_count && transmittance >= kLeastTransmittance; ++end) {
      const int index = layers.sorted[end];
      const TetHit hit = layers.hits[index];
      if (hit.pixel != pixel || layers.IsInterrupted(end - start)) break;
      const float weight = transmittance * hit.alpha;
      layers.transmittances[index] = transmittance;
      transmittance *= 1 - hit.alpha;
      alpha += weight;
      depth = Fma(weight, hit.depth, depth);
      if (images.normal != nullptr) normal = Fma(layers.normals[hit.tile], weight, normal);
    }
    layers.blended[pixel] = end - start;
    if (end > start) counters.Increment(view, kPixelsCovered);
    if (images.alpha != nullptr) images.alpha[pixel] = alpha;
    if (images.depth != nullptr) images.depth[pixel] = depth;
    if (images.normal != nullptr) images.normal[pixel] = normal;

    for (int first = 0; images.color != nullptr && first < layers.channels;
         first += ChannelGroup::kSize) {
      const ChannelGroup group{first, layers.channels};
      Vec4 color{};
      for (int place = start; place < end; ++place) {
        if (layers.IsInterrupted(place - start)) return;
        const int index = layers.sorted[place];
        const TetHit hit = layers.hits[index];
        color = Fma(group.Load(layers.FeaturesOf(view, hit), 0),
                    layers.transmittances[index] * hit.alpha, color);
      }
      group.Store(images.color, pixel, color);
    }
  }
};

// Back to front, which needs no division by 1 - alpha.
struct AlphaGradients {
  Layers layers;
  Upstream upstream;
  float* d_alphas;

  BR_HD void operator()(int view, int within) const {
    const int pixel = view * layers.scene.stack.height * layers.scene.stack.width + within;
    const int start = layers.starts[pixel];
    float behind = 0;
    for (int place = start + layers.blended[pixel] - 1; place >= start; --place) {
      if (layers.IsInterrupted(place - start)) return;
      const int index = layers.sorted[place];
      const TetHit hit = layers.hits[index];
      float own = upstream.alpha == nullptr ? 0 : upstream.alpha[pixel];
      if (upstream.depth != nullptr) own = Fma(upstream.depth[pixel], hit.depth, own);
      if (upstream.normal != nullptr) own += Dot(upstream.normal[pixel], layers.normals[hit.tile]);
      for (int c = 0; upstream.color != nullptr && c < layers.channels; ++c)
        own =
            Fma(upstream.color[pixel * layers.channels + c], layers.FeaturesOf(view, hit)[c], own);
      d_alphas[index] = layers.transmittances[index] * (own - behind);
      behind = Fma(hit.alpha, own - behind, behind);
    }
  }
};

// What one tile's hits add up to.
struct alignas(16) TileGradient {
  Corners projected;  // As TetScene::Project gives them.
  Vec3 normal;
  bool is_seen;
};

struct TileHits {
  Layers layers;
  const int64_t* offsets;

  // Calls body(index, hit, weight) for those that count.
  template <typename Body>
  BR_HD void ForEach(int64_t tile, const Body& body) const {
    for (int64_t i = offsets[tile]; i < offsets[tile + 1]; ++i) {
      const float transmittance = layers.transmittances[i];
      if (transmittance != 0) body(i, layers.hits[i], transmittance * layers.hits[i].alpha);
    }
  }
};

// One hit's gradient of the corners, as they are sheared for the ray through `at`.
BR_HD Corners ShearedGradient(const TetScene& scene, const Corners& corners, Vec2 at, float d_alpha,
                              float d_depth) {
  Passage passage = scene.Through(corners, at);
  passage.Find(scene.near, scene.far);
  return passage.Backward(d_alpha, d_depth);
}

struct SumTile {
  TileHits hits;
  Upstream upstream;
  const float* d_alphas;
  TileGradient* gradients;

  BR_HD void operator()(int64_t index) const {
    const TetScene& scene = hits.layers.scene;
    const TetTile tile = hits.layers.tiles[index];
    const Corners corners = scene.Project(tile.view, tile.tet);
    TileGradient total{};
    hits.ForEach(index, [&](int64_t i, const TetHit& hit, float weight) {
      const Pixel pixel = Pixel::At(scene.stack, hit.pixel);
      const Vec2 at = scene.DeviceCoordinates(pixel.view, pixel.row, pixel.column);
      Corners d = ShearedGradient(scene, corners, at, d_alphas[i], upstream.OfDepth(hit, weight));
      BR_UNROLL
      for (int k = 0; k < 4; ++k) {
        if (!scene.orthographic) d.at[k].z -= Dot(Vec2{d.at[k].x, d.at[k].y}, at);
        total.projected.at[k] = Fma(d.at[k], 1, total.projected.at[k]);
      }
      if (upstream.normal != nullptr)
        total.normal = Fma(upstream.normal[hit.pixel], weight, total.normal);
      total.is_seen = true;
    });
    gradients[index] = total;
  }
};

// With a lens: each hit's gradient of its pixel's ray.
struct SendTetRays {
  TileHits hits;
  Upstream upstream;
  const float* d_alphas;
  SumSlot slot;
  SumSink sink;

  BR_HD void operator()(int64_t index) const {
    const TetScene& scene = hits.layers.scene;
    const Corners corners =
        scene.Project(hits.layers.tiles[index].view, hits.layers.tiles[index].tet);
    hits.ForEach(index, [&](int64_t i, const TetHit& hit, float weight) {
      const Pixel pixel = Pixel::At(scene.stack, hit.pixel);
      const Corners d = ShearedGradient(scene, corners, scene.lens.At(pixel).point, d_alphas[i],
                                        upstream.OfDepth(hit, weight));
      Vec2 d_point{};
      BR_UNROLL
      for (int k = 0; k < 4; ++k)
        d_point = Fma(Vec2{d.at[k].x, d.at[k].y}, -corners.at[k].z, d_point);
      scene.lens.Send(sink, slot, pixel, {d_point});
    });
  }
};

struct SendTile {
  TileHits hits;
  Upstream upstream;
  const TileGradient* gradients;
  TetSlots grid;
  SumSlot clip, sharpness, features;
  SumSink sink;

  BR_HD void operator()(int64_t index) const {
    if (!gradients[index].is_seen) return;
    const TileGradient d = gradients[index];
    const Layers& layers = hits.layers;
    const TetScene& scene = layers.scene;
    const TetTile tile = layers.tiles[index];
    const Index4 vertices = scene.tets.indices[tile.tet];
    Corners in_world{};
    if (upstream.normal != nullptr) {
      const FieldGradient gradient(scene.tets.CornersOf(tile.view, tile.tet));
      in_world = gradient.Backward(Normalize(gradient.value()).Backward(d.normal));
    }
    float d_sharpness = 0;
    BR_UNROLL
    for (int k = 0; k < 4; ++k) {
      const Vec4 own = d.projected.at[k];
      const int64_t first = (tile.view * scene.clip.view_stride + vertices.at[k]) * 4;
      if (clip.wanted())
        sink.AddSeveral<3>(clip, {first, first + 1, first + (scene.orthographic ? 2 : 3)},
                           {own.x, own.y, own.z});
      in_world.at[k].w = Fma(own.w, *scene.sharpness[tile.view], in_world.at[k].w);
      grid.Send(sink, scene.tets, tile.view, vertices.at[k], in_world.at[k]);
      d_sharpness = Fma(own.w, scene.tets.sdf[tile.view][vertices.at[k]], d_sharpness);
    }
    if (sharpness.wanted())
      sink.AddShared(sharpness, tile.view * scene.sharpness.view_stride, d_sharpness);
    for (int c = 0; features.wanted() && c < layers.channels; ++c) {
      float total = 0;
      hits.ForEach(index, [&](int64_t /*i*/, const TetHit& hit, float weight) {
        total = Fma(upstream.color[hit.pixel * layers.channels + c], weight, total);
      });
      sink.Add(features, tile.view * layers.features.view_stride + tile.tet * layers.channels + c,
               total);
    }
  }
};

struct Rendered {
  TetHits hits;
  Buffer<Vec3> normals;
  Buffer<float> transmittances;
  Tensor blended;
};

// Its colour has no background.
class Blend : public Operator {
 public:
  Blend(RenderTetsSettings settings, std::string clip, RayMapNames lens)
      : settings_(std::move(settings)), clip_name_(std::move(clip)), lens_names_(std::move(lens)) {}

  void Declare(Declaration& plan) override {
    const RenderTetsSettings& s = settings_;
    grid_ = TetRefs::Declare(plan, s.grid);
    clip_ = plan.Floats("grid.vertices", clip_name_, "B?,V,4");
    sharpness_ = SharpnessRef::Declare(plan, s.opacity);
    features_ = plan.OptionalFloats(s.features);
    plan.Require(features_.exists() || s.color.empty(), "features", "are required for a colour");
    stack_ = DeclarePosedCamera(plan, s.camera);
    lens_ = RayMapRefs::Declare(plan, lens_names_);
    channels_ = features_.exists() ? plan.size('C') : 0;
    const Ref sharpness = sharpness_.ref;
    color_ = plan.Output(s.color, stack_.shape(channels_),
                         {clip_, lens_.rays, grid_.sdf, sharpness, features_});
    alpha_ = plan.Output(s.alpha, stack_.shape(), {clip_, lens_.rays, grid_.sdf, sharpness});
    depth_ = plan.Output(s.depth, stack_.shape(), {clip_, lens_.rays, grid_.sdf, sharpness});
    normal_ = plan.Output(s.normal, stack_.shape(3),
                          {clip_, lens_.rays, grid_.sdf, sharpness, grid_.vertices});
    hit_count_ = plan.IndexOutput(s.hit_count, stack_.shape(), 0, plan.size('N') + int64_t{1});
    if (!plan.ok()) return;
    // The hits take more, but how many there are is known only once they are counted.
    plan.Scratch(Packing::kSizePerOwner * plan.size('N') + 8 * int64_t{stack_.pixel_count()} +
                 Sum::kSizePerElement * ElementCount(plan.shape(clip_)));
    plan.SumsGradientOf(features_);
    tally_ = plan.Tally({"covered_pixels", "tets_kept", "tets_before_near", "tets_beyond_far",
                         "tets_off_screen", "tets_degenerate"},
                        stack_.views);
  }

  void Forward(Context& context) const override {
    Device& device = context.device();
    const Counters counters = context.counters(tally_);
    sharpness_.ReadChecked(context);
    Rendered rendered{{device, SceneOf(context), counters}};
    if (context.Wants(normal_)) rendered.normals = device.Allocate<Vec3>(rendered.hits.tile_count);
    rendered.transmittances = device.AllocateFilled<float>(rendered.hits.count);
    rendered.blended = context.WriteAnyway(hit_count_, {DType::kInt32, stack_.shape()});
    const Layers layers = LayersOf(context, rendered);
    if (context.Wants(normal_))
      ParallelFor(device, "tets_normals", rendered.hits.tile_count,
                  FindNormals{layers, rendered.hits.by_tile.offsets()});
    const Images images{context.Write(color_), context.Write(alpha_), context.Write(depth_),
                        context.Write<Vec3>(normal_)};
    ParallelForViews(device, "tets_blend", stack_.views, stack_.height * stack_.width,
                     BlendPixel{layers, images, counters});
    context.Save(std::move(rendered));
  }

  void Backward(Context& context) const override {
    Device& device = context.device();
    const auto& rendered = context.Saved<Rendered>();
    const TileHits hits{LayersOf(context, rendered), rendered.hits.by_tile.offsets()};
    const Upstream upstream{context.Upstream(color_), context.Upstream(alpha_),
                            context.Upstream(depth_), context.Upstream<Vec3>(normal_)};
    const int tile_count = rendered.hits.tile_count;
    const Buffer<float> d_alphas = device.Allocate<float>(rendered.hits.count);
    ParallelForViews(device, "tets_blend_backward", stack_.views, stack_.height * stack_.width,
                     AlphaGradients{hits.layers, upstream, d_alphas.get()});
    const Buffer<TileGradient> gradients = device.Allocate<TileGradient>(tile_count);
    ParallelFor(device, "tets_backward", tile_count,
                SumTile{hits, upstream, d_alphas.get(), gradients.get()});

    Sum sum(device);
    SendTile send{hits,
                  upstream,
                  gradients.get(),
                  grid_.Reserve(context, sum),
                  context.ReserveGradient(sum, clip_),
                  context.ReserveGradient(sum, sharpness_.ref),
                  context.ReserveGradient(sum, features_)};
    const SumSlot rays = context.ReserveGradient(sum, lens_.rays);
    sum.Run([&](const SumSink& sink) {
      send.sink = sink;
      ParallelFor(device, "tets_sum", tile_count, send);
      if (rays.wanted())
        ParallelFor(device, "tets_sum_rays", tile_count,
                    SendTetRays{hits, upstream, d_alphas.get(), rays, sink});
    });
    grid_.AddGradients(context, sum, send.grid);
    context.AddGradient(clip_, sum, send.clip);
    context.AddGradient(sharpness_.ref, sum, send.sharpness);
    context.AddGradient(features_, sum, send.features);
    context.AddGradient(lens_.rays, sum, rays);
  }

 private:
  TetScene SceneOf(const Context& context) const {
    const Camera& camera = settings_.camera;
    return {stack_,
            camera.projection == Projection::kOrthographic,
            camera.near,
            camera.far == 0 ? Infinity() : camera.far,
            settings_.opacity.alpha_threshold,
            grid_.Read(context, stack_.views),
            context.ReadPerView<Vec4>(clip_),
            context.ReadPerView(sharpness_.ref),
            context.device().interrupt_check(),
            lens_.Read(context)};
  }

  Layers LayersOf(const Context& context, const Rendered& rendered) const {
    const TetHits& hits = rendered.hits;
    return {SceneOf(context),
            context.ReadPerView(features_),
            channels_,
            hits.count,
            hits.tiles.get(),
            hits.hits.get(),
            hits.sorted.get(),
            hits.starts.get(),
            rendered.normals.get(),
            rendered.transmittances.get(),
            rendered.blended.data<int32_t>()};
  }

  RenderTetsSettings settings_;
  std::string clip_name_;
  RayMapNames lens_names_;
  RayMapRefs lens_;
  ImageStack stack_;
  int channels_ = 0, tally_ = 0;
  TetRefs grid_;
  SharpnessRef sharpness_{};
  Ref clip_, features_, color_, alpha_, depth_, normal_, hit_count_;
};

}  // namespace

OperatorPtr MakeOperator(const RenderTetsSettings& settings) {
  return MakeComposition([settings](Declaration& plan) {
    plan.Floats(settings.grid.vertices, "grid");
    DeclarePosedCamera(plan, settings.camera);
    const std::string clip = AddClipPositions(plan, settings.camera, settings.grid.vertices);
    const RayMapNames lens = RayMapNames::Add(plan, settings.camera);
    AddWithBackground(plan, settings.background, settings.color, settings.alpha,
                      [&](const auto& color, const auto& alpha) {
                        RenderTetsSettings blend = settings;
                        blend.color = color;
                        blend.alpha = alpha;
                        plan.Add(std::make_unique<Blend>(std::move(blend), clip, lens));
                      });
  });
}

}  // namespace bitraster
