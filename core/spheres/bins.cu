#include "core/parallel/dealing.h"
#include "core/spheres/bins.h"

namespace bitraster {
namespace {

// In perspective, a sphere smaller than a pixel reaches this many pixels: past the nearest centre.
constexpr float kCentralReach = 0.75f;

// The least and the greatest x / z within a cone, from its axis and the sine of its half angle.
BR_HD Vec2 ConeExtent(float x, float z, float sine) {
  const float tangent = Sqrt(Max(Fma(x, x, Fma(z, z, -sine * sine)), 0.0f));
  const Vec2 depths{Fma(z, tangent, x * sine), Fma(z, tangent, -x * sine)};
  return {tangent > 0 && depths.x > 0 ? Fma(x, tangent, -z * sine) / depths.x : -Infinity(),
          tangent > 0 && depths.y > 0 ? Fma(x, tangent, z * sine) / depths.y : Infinity()};
}

struct MakeDiscs {
  SphereScene scene;
  Counters counters;
  SphereGuards guards;
  Disc* discs;
  ImageBox* boxes;
  uint64_t* keys;
  int32_t* order;

  BR_HD Disc Measure(Vec3 centre, float range, float radius, float opacity,
                     const Lens& lens) const {
    const float pixel = (scene.orthographic ? 1 : range) / Min(lens.focal.x, lens.focal.y);
    const bool tiny = radius < pixel;
    const float unit = tiny ? kCentralReach * pixel : radius;
    const float growth = opacity * kLog2E / (scene.gamma * (scene.far - scene.near));
    return {.centre = {centre.x / unit, centre.y / unit, scene.orthographic ? 0 : centre.z / unit},
            .scale = (scene.orthographic ? 1 : range) / unit,
            .range = range,
            .unit = unit,
            .curvature = scene.orthographic ? 0 : unit / (2 * range),
            .radius = radius / unit,
            .opacity = opacity,
            .exponent = growth * (scene.far - range),
            .steepness = growth * unit,
            .fade = tiny ? 0.0f : 1.0f};
  }

  BR_HD ImageBox Box(int view, const Disc& disc, Vec3 centre, const Lens& lens) const {
    Vec2 x{centre.x - disc.unit, centre.x + disc.unit};
    Vec2 y{centre.y - disc.unit, centre.y + disc.unit};
    if (!scene.orthographic) {  // The curvature is the sine of a quarter of the cone's angle.
      const float square = disc.curvature * disc.curvature;
      const float sine = square < 0.5f ? 2 * disc.curvature * Sqrt(1 - square) : 1;
      const Vec3 axis = Normalize(centre).unit;
      x = ConeExtent(axis.x, axis.z, sine);
      y = ConeExtent(axis.y, axis.z, sine);
    }
    if (scene.map.exists())
      return RayMap::PixelsIn<ImageBox>(scene.stack,
                                        scene.map.ImageOf(view, {{x.x, x.y}, {y.x, y.y}}));
    return ImageBox::Between(scene.stack, lens.Project({x.x, y.x}), lens.Project({x.y, y.y}));
  }

  BR_HD void operator()(int view, int sphere) const {
    const int index = view * scene.count + sphere;
    boxes[index] = {};
    keys[index] = 0;
    order[index] = index;
    const Vec3 centre = scene.centres[view][sphere];
    const float radius = scene.radii[view][sphere];
    const float opacity = scene.opacities.exists() ? scene.opacities[view][sphere] : 1;
    const Lens lens = Lens::Of(scene.intrinsics[view]);
    if (radius < 0) return RaiseAt(guards.radius, view * scene.radii.view_stride + sphere);
    if (opacity < 0 || opacity > 1)
      return RaiseAt(guards.opacity, view * scene.opacities.view_stride + sphere);
    if (!lens.is_valid()) return AtomicStore(guards.lens, 1u);
    if (radius == 0) return counters.Increment(view, kDegenerate);

    const float range = scene.orthographic ? centre.z : Sqrt(Dot(centre, centre));
    if ((!scene.orthographic && centre.z <= 0) || range - radius < scene.near)
      return counters.Increment(view, kBeforeNear);
    if (range - radius > scene.far) return counters.Increment(view, kBeyondFar);
    const Disc disc = Measure(centre, range, radius, opacity, lens);
    const ImageBox box = Box(view, disc, centre, lens);
    if (box.area() == 0) return counters.Increment(view, kOffScreen);
    if (!IsFinite(Fma(disc.steepness, 4, Abs(disc.exponent)) + disc.scale +
                  0x1p40f * disc.curvature * disc.curvature))
      return AtomicStore(guards.overflow, 1u);
    discs[index] = disc;
    boxes[index] = box;
    keys[index] = ~OrderedKey(disc.LargestLogWeight());
  }
};

// The squares of side `width` by `height` that a box touches.
BR_HD ImageBox Touched(ImageBox box, int width, int height) {
  return ImageBox::Of(box.left / width, box.top / height, DivideRoundingUp<int>(box.right, width),
                      DivideRoundingUp<int>(box.bottom, height));
}

BR_HD uint16_t BitsBetween(int first, int end) {
  return static_cast<uint16_t>((1 << end) - (1 << first));
}

struct CountBins {
  const ImageBox* boxes;
  const int32_t* order;

  BR_HD int operator()(int64_t rank) const {
    return Touched(boxes[order[rank]], kBinSide, kBinSide).area();
  }
};

// A warp deals out its discs' entries, so that neighbouring lanes write neighbouring ones.
struct WriteEntries {
  struct Job {
    ImageBox box;
    int disc;
    int first_entry;
  };

  SphereScene scene;
  const ImageBox* boxes;
  const int32_t* order;
  const int64_t* offsets;
  uint64_t* keys;
  int32_t* owners;

  BR_HD void operator()(int /*view*/, int rank) const {
    Job own{};
    if (rank < scene.stack.views * scene.count)
      own = {boxes[order[rank]], order[rank], static_cast<int>(offsets[rank])};
    DealParts(own, Touched(own.box, kBinSide, kBinSide).area(),
              [&](const Job& job, int nth, bool is_entry) {
                if (!is_entry) return;
                const ImageBox box = job.box, bins = Touched(box, kBinSide, kBinSide);
                const int top = (bins.top + nth / bins.width()) * kBinSide;
                const int left = (bins.left + nth % bins.width()) * kBinSide;
                const ImageBox moved = ImageBox::Of(box.left - left, box.top - top,
                                                    box.right - left, box.bottom - top);
                const ImageBox patches =
                    Touched(moved.Within({0, 0, kBinSide, kBinSide}), kPatchWidth, kPatchHeight);
                keys[job.first_entry + nth] =
                    BinEntry{static_cast<uint32_t>(scene.Bin(job.disc / scene.count, top, left)),
                             BitsBetween(patches.left, patches.right),
                             BitsBetween(patches.top, patches.bottom)}
                        .key();
                owners[job.first_entry + nth] = job.disc;
              });
  }
};

struct FindStarts {
  const uint64_t* keys;
  int count;
  int32_t* starts;

  BR_HD void operator()(int64_t bin) const {
    starts[bin] =
        FirstWhere(count, [&](int entry) { return BinEntry::Of(keys[entry]).bin >= bin; });
  }
};

}  // namespace

SphereBins::SphereBins(Device& device, const SphereScene& scene, Counters counters,
                       SphereGuards guards) {
  const int count = scene.stack.views * scene.count;
  discs_ = device.Allocate<Disc>(count);
  const Buffer<ImageBox> boxes = device.Allocate<ImageBox>(count);
  Pairs by_weight(device, count);
  ParallelForViews(device, "spheres_project", scene.stack.views, scene.count,
                   MakeDiscs{scene, counters, guards, discs_.get(), boxes.get(),
                             by_weight.keys.get(), by_weight.values.get()});
  by_weight.Sort(device, 32);

  const int32_t* order = by_weight.values.get();
  const Packing packing = Packing::Of(device, "spheres_bin", count, CountBins{boxes.get(), order});
  const int total = packing.Total(device, "pairs of a sphere and a square of 64 by 64 pixels");
  entries_ = Pairs(device, total);
  ParallelForViews(device, "spheres_bin", 1, DivideRoundingUp(count, kWarpSize) * kWarpSize,
                   WriteEntries{scene, boxes.get(), order, packing.offsets(), entries_.keys.get(),
                                entries_.values.get()},
                   /*weight=*/1, kDealingSize<WriteEntries::Job>);
  entries_.Sort(device, IndexBits(scene.bin_count()));
  device.Flush();  // A GPU has been idle since Total, and can sort while the host queues the rest.
  starts_ = device.Allocate<int32_t>(scene.bin_count() + 1);
  ParallelFor(device, "spheres_bin", scene.bin_count() + 1,
              FindStarts{entries_.keys.get(), total, starts_.get()});
}

}  // namespace bitraster
