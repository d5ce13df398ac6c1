// Edge gradients (Pidhorskyi et al. 2024). The image does not change. Backward treats the border
// between two pixels that show different faces as a small edge, moved by whichever face is in front
// there, or by both where their surfaces intersect.

#include "core/mesh/silhouette/crossings.h"
#include "core/mesh/silhouette/silhouette_stage.h"
#include "core/mesh/stages.h"
#include "core/mesh/surface/face_sums.h"

namespace bitraster {
namespace {

// Surfaces that are nearly parallel move their intersection without bound.
constexpr float kMaxIntersectionSpeed = 1e4f;

// Adds one image's share of the loss's rate of change as each pair's border moves along its axis.
template <typename Image>
struct AddBorderGradients {
  ImageStack stack;
  const int32_t* face_id;
  Image image;
  const float* upstream;
  float* borders;  // For each pair.

  BR_HD void operator()(Pixel pixel) const {
    for (int axis = 0; axis < 2; ++axis) {
      const Pixel next = PixelPair::From(stack, pixel, axis).second;
      if (next.row == stack.height || next.column == stack.width) continue;
      if (face_id[pixel.index] == face_id[next.index]) continue;
      const StoredImage d{upstream, image.channels()};
      float& border = borders[2 * pixel.index + axis];
      for (int c = 0; c < image.channels(); ++c) {
        border = Fma(0.5f * (d.At(pixel)[c] + d.At(next)[c]),
                     image.At(pixel)[c] - image.At(next)[c], border);
      }
    }
  }
};

// For each pixel, the gradient of its surface point's pixel X and Y, z / w, and w.
template <typename Optics>
struct WritePointGradients {
  Silhouettes silhouettes;
  Optics optics;
  const float* borders;
  Vec4* gradients;

  // The slope along `axis` of `depths`, taken as a plane on the screen.
  BR_HD float Slope(const Corners& clip, Vec3 depths, Pixel pixel, int axis) const {
    const ScreenMesh& mesh = silhouettes.mesh;
    const Hit hit(AllInFront(clip) ? DivideByW(clip) : clip, mesh.Centre(pixel));
    return Component(hit.ScreenDerivatives(mesh.half_pixel).Of(depths), axis);
  }

  // How far the pair's border moves as this pixel's point moves along the axis, in z / w, and in w.
  BR_HD Vec3 Speeds(const PixelPair& pair, bool is_first) const {
    const ScreenMesh& mesh = silhouettes.mesh;
    const Pixel own = is_first ? pair.first : pair.second;
    const Pixel other = is_first ? pair.second : pair.first;
    const int other_face = silhouettes.face_id[other.index];
    if (!optics.Sees(own) || !optics.Sees(other)) return {};
    if (other_face == kNoFace) return {1, 0, 0};
    const Corners own_clip =
        optics.From(mesh, own, mesh.CornersOf(own.view, silhouettes.face_id[own.index]));
    const Corners other_clip = optics.From(mesh, own, mesh.CornersOf(own.view, other_face));
    const bool hides_other = Hit(other_clip, mesh.Centre(own)).inside();
    const bool is_hidden = Hit(own_clip, mesh.Centre(other)).inside();
    if (hides_other != is_hidden) return {hides_other ? 1.0f : 0.0f, 0, 0};
    if (!hides_other) {  // A shared edge, unless the hidden face is too small to tell.
      if (silhouettes.own_face_only) return {};
      const Silhouettes::Found found = silhouettes.Between(pair, optics);
      return {found.exists() && found.first_is_nearer == is_first ? 1.0f : 0.0f, 0, 0};
    }

    bool orthographic = true;
    for (int k = 0; k < 3; ++k)
      orthographic &= own_clip[k].w == own_clip.x.w && other_clip[k].w == own_clip.x.w;
    const auto slope = [&](const Corners& clip, Pixel pixel) {
      return Slope(clip, orthographic ? Zs(DivideByW(clip)) : Ws(clip), pixel, pair.axis);
    };
    const float own_slope = slope(own_clip, own);
    const float difference = own_slope - slope(other_clip, other);
    if (difference == 0) return {};
    const float least = Sqrt(Fma(own_slope, own_slope, 1)) / kMaxIntersectionSpeed;
    const float inverse = (difference < 0 ? -1.0f : 1.0f) / Max(Abs(difference), least);
    return {own_slope * inverse, orthographic ? -inverse : 0, orthographic ? 0 : -inverse};
  }

  BR_HD void operator()(Pixel pixel) const {
    const ImageStack& stack = silhouettes.mesh.stack;
    if (silhouettes.face_id[pixel.index] == kNoFace) return;
    Vec4 total{};
    for (int direction = 0; direction < 4; ++direction) {
      const int axis = direction % 2;
      const int back = direction / 2;
      const Pixel first =
          Pixel::At(stack, pixel.view, pixel.row - back * axis, pixel.column - back * (1 - axis));
      if (first.row < 0 || first.column < 0) continue;
      const float border = borders[2 * first.index + axis];
      if (border == 0) continue;
      const Vec3 d = Speeds(PixelPair::From(stack, first, axis), back == 0) * border;
      total = {total.x + (axis == 0 ? d.x : 0), total.y + (axis == 1 ? d.x : 0), total.z + d.y,
               total.w + d.z};
    }
    gradients[pixel.index] = total;
  }
};

struct PointTerms {
  static constexpr int kPositions = 4;
  static constexpr int kChannels = 0;

  ScreenMesh mesh;
  const Vec4* gradients;

  BR_HD void Prefetch(int pixel, int /*face*/) const { bitraster::Prefetch(&gradients[pixel]); }

  BR_HD Corners Load(int view, int face) const { return mesh.CornersOf(view, face); }

  BR_HD CornerTerms<kPositions> Terms(Corners clip, Pixel pixel) const {
    const Vec4 d_point = gradients[pixel.index];
    const Vec2 centre = mesh.Centre(pixel);
    const Hit hit(clip, centre);
    if (!AllInFront(
            clip)) {  // A corner behind the eye has no X and Y: the pixel's point stands in.
      const Vec4 point{centre.x * hit.w(), centre.y * hit.w(), 0, hit.w()};
      clip = {point, point, point};
    }
    const Vec3 weights = hit.weights();
    const CornerGradients d = DivideByWBackward(clip, weights * (d_point.x * mesh.half_size.x),
                                                weights * (d_point.y * mesh.half_size.y));
    // The gradient of z / w is not zero only where all corners have one w.
    const Vec3 d_z = weights * (d_point.z / clip.x.w);
    const Vec3 z = Zs(DivideByW(clip));
    const Vec3 d_w = Fma(weights, d_point.w, d.w) - Vec3{d_z.x * z.x, d_z.y * z.y, d_z.z * z.z};
    return {d.x, d.y, d_z, d_w};
  }
};

struct SendLensPoints {
  PointTerms points;
  LensOptics lens;
  const int32_t* face_id;
  SumSink sink;
  MeshSlots slots;

  BR_HD void operator()(Pixel pixel) const {
    const int face = face_id[pixel.index];
    if (face == kNoFace || IsZero(points.gradients[pixel.index])) return;
    const auto terms =
        points.Terms(lens.From(points.mesh, pixel, points.Load(pixel.view, face)), pixel);
    lens.Send(points.mesh, sink, slots, pixel, face, {terms[0], terms[1], terms[3]},
              /*reaches_jacobian=*/false);
  }
};

class EdgeGradient : public Operator {
 public:
  EdgeGradient(ProjectedMesh mesh, SilhouetteStage settings)
      : projected_(std::move(mesh)), settings_(std::move(settings)) {}

  void Declare(Declaration& plan) override {
    refs_ = SilhouetteStageRefs::Declare(plan, projected_, settings_);
    plan.Scratch(FoundSilhouettes::Size(refs_.mesh) + FaceSums::Size(refs_.mesh.stack) +
                 int64_t{sizeof(Vec2) + sizeof(Vec4)} * refs_.mesh.stack.pixel_count());
  }

  void Forward(Context& context) const override {
    for (const auto& image : refs_.images) {
      if (context.Wants(image.output)) context.Set(image.output, context.tensor(image.input));
    }
    if (!context.Wants(refs_.alpha)) return;
    WriteCoverage(context.device(), context.Read<int32_t>(refs_.face_id),
                  refs_.mesh.stack.pixel_count(), context.Write(refs_.alpha));
  }

  void Backward(Context& context) const override {
    for (const auto& image : refs_.images) {
      if (context.Upstream(image.output) == nullptr || !context.WantsGradient(image.input))
        continue;
      context.AddGradient(image.input, context.UpstreamTensor(image.output));
    }
    if (!context.WantsGradient(refs_.mesh.clip) && !context.WantsGradient(refs_.mesh.lens.rays))
      return;

    Device& device = context.device();
    const ImageStack stack = refs_.mesh.stack;
    const auto* face_id = context.Read<int32_t>(refs_.face_id);
    const Buffer<float> borders = device.AllocateFilled<float>(2 * int64_t{stack.pixel_count()});
    const auto add_image = [&]<typename Image>(const Image& image, const float* upstream) {
      if (upstream == nullptr) return;
      ParallelForPixels(device, "edge_borders", stack,
                        AddBorderGradients<Image>{stack, face_id, image, upstream, borders.get()});
    };
    for (const auto& image : refs_.images) {
      add_image(StoredImage{context.Read(image.input), image.channels},
                context.Upstream(image.output));
    }
    add_image(CoverageImage{face_id}, context.Upstream(refs_.alpha));

    const FoundSilhouettes found(context, refs_.mesh, face_id, settings_.own_face_only);
    const Buffer<Vec4> points = device.Allocate<Vec4>(stack.pixel_count());
    const auto write_points = [&]<typename Optics>(const Optics& optics) {
      ParallelForPixels(
          device, "edge_points", stack,
          WritePointGradients<Optics>{found.get(), optics, borders.get(), points.get()});
    };
    const LensOptics lens{refs_.mesh.lens.Read(context)};
    lens.map.exists() ? write_points(lens) : write_points(PinholeOptics{});

    Sum sum(device);
    const MeshSlots slots = refs_.mesh.ReserveGradients(context, sum);
    const PointTerms terms{found.get().mesh, points.get()};
    FaceSums faces(device, stack, face_id);
    sum.Run([&](const SumSink& sink) {
      if (lens.map.exists())
        return ParallelForPixels(device, "edge_backward", stack,
                                 SendLensPoints{terms, lens, face_id, sink, slots});
      faces.Send("edge_backward", sink, {CornerTensor::OfClip(terms.mesh, slots.clip)}, terms);
    });
    refs_.mesh.AddGradients(context, sum, slots);
  }

 private:
  ProjectedMesh projected_;
  SilhouetteStage settings_;
  SilhouetteStageRefs refs_;
};

}  // namespace

OperatorPtr MakeEdgeGradient(ProjectedMesh mesh, SilhouetteStage settings) {
  return std::make_unique<EdgeGradient>(std::move(mesh), std::move(settings));
}

}  // namespace bitraster
