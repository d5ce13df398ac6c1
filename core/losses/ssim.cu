// Structural similarity (Wang et al. 2004).
//
// Forward blurs the images, their squares and their product, and keeps the derivatives of each
// pixel's similarity with respect to those moments. The window is symmetric, so Backward blurs
// those in the same way.

#include <array>

#include "absl/strings/str_cat.h"
#include "core/losses/settings.h"
#include "core/parallel/blocks.h"
#include "core/pipeline/context.h"
#include "core/pipeline/declaration.h"

namespace bitraster {
namespace {

constexpr int kSsimRadius = 5;
constexpr int kSsimTaps = 2 * kSsimRadius + 1;

// exp(-d^2 / 4.5) at a distance d, over the sum of all taps.
BR_HD float SsimWeight(int tap) {
  constexpr float kWeights[] = {0.266011725f,  0.213005538f,   0.109360690f,
                                0.0360007721f, 0.00759875814f, 0.00102838008f};
  return kWeights[tap < kSsimRadius ? kSsimRadius - tap : tap - kSsimRadius];
}

// One channel of one image.
struct Plane {
  int item, channel;
};

// A stack of images with interleaved channels.
struct PlaneStack {
  int height, width, channels;

  BR_HD bool Has(int row, int column) const {
    return row >= 0 && row < height && column >= 0 && column < width;
  }
  BR_HD int IndexOf(Plane plane, int row, int column) const {
    return ((plane.item * height + row) * width + column) * channels + plane.channel;
  }
};

// Blurs kCount quantities along the rows and then along the columns, with a block for each tile of
// each plane of the result.
template <int kRead, int kCount>
struct TileBlur {
  using Pixel = std::array<float, kRead>;
  using Sums = std::array<float, kCount>;

  // Each thread sums this many neighbours, which share most of their taps.
  static constexpr int kRun = 4;
  static constexpr int kSide = 32;
  static constexpr int kSpan = kSide + kSsimTaps - 1;
  static constexpr int kPixelStride = kSpan + 1, kSumStride = kSide + 1;  // Odd, for the banks.
  static constexpr size_t kSharedSize =
      (kRead * kPixelStride + kCount * kSumStride) * kSpan * sizeof(float);
  static_assert(kSide * kSide == kRun * kBlockThreads && kSharedSize <= kMaxSharedSize);

  PlaneStack from, to;
  int margin;  // A window starts this far above and to the left of its result.

  BR_HD static int TileCount(int size) { return (size - 1) / kSide + 1; }
  int BlockCount(int items) const {
    return items * TileCount(to.height) * TileCount(to.width) * to.channels;
  }

  // Calls give(k, sums) for kRun windows in a line, whose first starts at tap(0).
  template <typename Tap, typename Give>
  BR_HD static void BlurRun(const Tap& tap, const Give& give) {
    Sums sums[kRun] = {};
    BR_UNROLL
    for (int place = 0; place < kRun + kSsimTaps - 1; ++place) {
      const Sums terms = tap(place);
      BR_UNROLL
      for (int k = 0; k < kRun; ++k) {
        if (place < k || place >= k + kSsimTaps) continue;
        BR_UNROLL
        for (int m = 0; m < kCount; ++m)
          sums[k][m] = Fma(SsimWeight(place - k), terms[m], sums[k][m]);
      }
    }
    BR_UNROLL
    for (int k = 0; k < kRun; ++k) give(k, sums[k]);
  }

  // read(plane, row, column) gives a Pixel of `from`, expand(Pixel) the quantities to blur, and
  // write(plane, row, column, Sums) takes the result at a pixel of `to`. Outside `from` all is 0.
  template <typename Read, typename Expand, typename Write>
  BR_HD void Run(int block, const Read& read, const Expand& expand, const Write& write) const {
    const int tile = block / to.channels, line = tile / TileCount(to.width);
    const Plane plane{line / TileCount(to.height), block % to.channels};
    const int top = line % TileCount(to.height) * kSide, left = tile % TileCount(to.width) * kSide;
    float* pixels = SharedMemory<float>();
    float* row_sums = pixels + kRead * kSpan * kPixelStride;

    ForEachThread([&](int thread) {
      BR_UNROLL
      for (int first = 0; first < kSpan * kSpan; first += kBlockThreads) {
        const int y = (first + thread) / kSpan, x = (first + thread) % kSpan;
        if (y >= kSpan) continue;
        const int row = top + y - margin, column = left + x - margin;
        const Pixel pixel = from.Has(row, column) ? read(plane, row, column) : Pixel{};
        BR_UNROLL
        for (int m = 0; m < kRead; ++m) pixels[(m * kSpan + y) * kPixelStride + x] = pixel[m];
      }
    });
    SyncBlock();
    ForEachThread([&](int thread) {
      for (int i = thread; i < kSpan * kSide / kRun; i += kBlockThreads) {
        const int y = i % kSpan, x = i / kSpan * kRun;
        const auto tap = [&](int place) {
          Pixel pixel;
          BR_UNROLL
          for (int m = 0; m < kRead; ++m)
            pixel[m] = pixels[(m * kSpan + y) * kPixelStride + x + place];
          return expand(pixel);
        };
        BlurRun(tap, [&](int k, const Sums& sums) {
          BR_UNROLL
          for (int m = 0; m < kCount; ++m) row_sums[(m * kSpan + y) * kSumStride + x + k] = sums[m];
        });
      }
    });
    SyncBlock();
    ForEachThread([&](int thread) {
      const int y = thread / kSide * kRun, x = thread % kSide;
      const auto tap = [&](int place) {
        Sums terms;
        BR_UNROLL
        for (int m = 0; m < kCount; ++m)
          terms[m] = row_sums[(m * kSpan + y + place) * kSumStride + x];
        return terms;
      };
      BlurRun(tap, [&](int k, const Sums& sums) {
        if (to.Has(top + y + k, left + x)) write(plane, top + y + k, left + x, sums);
      });
    });
  }
};

// Of the similarity, with respect to the window's means of x, of y, of x^2 + y^2, and of x y. Each
// is [items, channels, rows, columns], and null if no gradient needs it.
struct SsimPartials {
  float* means[2];
  float* squares;
  float* product;

  BR_HD static int IndexOf(const PlaneStack& stack, Plane plane, int row, int column) {
    return ((plane.item * stack.channels + plane.channel) * stack.height + row) * stack.width +
           column;
  }
};

struct CompareWindows {
  using Blur = TileBlur<2, 4>;

  Blur blur;
  const float* image;
  const float* target;
  float c1, c2;
  float* output;
  SsimPartials partials;

  BR_HD void Finish(Plane plane, int row, int column, const Blur::Sums& means) const {
    const float x = means[0], y = means[1];
    const float mean_product = 2 * (x * y), mean_squares = x * x + y * y;
    const float luminance_scale = 1 / (mean_squares + c1);
    const float structure_scale = 1 / (means[2] - mean_squares + c2);
    const float luminance = (mean_product + c1) / (mean_squares + c1);
    const float structure = (2 * means[3] - mean_product + c2) / (means[2] - mean_squares + c2);
    const float similarity = luminance * structure;
    output[blur.to.IndexOf(plane, row, column)] = similarity;
    if (partials.product == nullptr) return;
    const int i = SsimPartials::IndexOf(blur.to, plane, row, column);
    const float d_mean_product = structure * luminance_scale - luminance * structure_scale;
    const float d_mean_squares = similarity * (structure_scale - luminance_scale);
    if (partials.means[0] != nullptr)
      partials.means[0][i] = 2 * Fma(y, d_mean_product, x * d_mean_squares);
    if (partials.means[1] != nullptr)
      partials.means[1][i] = 2 * Fma(x, d_mean_product, y * d_mean_squares);
    partials.squares[i] = -similarity * structure_scale;
    partials.product[i] = 2 * luminance * structure_scale;
  }

  BR_HD void operator()(int block) const {
    blur.Run(
        block,
        [&](Plane plane, int row, int column) {
          const int i = blur.from.IndexOf(plane, row, column);
          return Blur::Pixel{image[i], target[i]};
        },
        [](const Blur::Pixel& p) {
          return Blur::Sums{p[0], p[1], p[0] * p[0] + p[1] * p[1], p[0] * p[1]};
        },
        [&](Plane plane, int row, int column, const Blur::Sums& means) {
          Finish(plane, row, column, means);
        });
  }
};

// For either image. The formula treats the two alike.
struct SpreadSimilarityGradient {
  using Blur = TileBlur<3, 3>;

  Blur blur;
  const float* upstream;
  const float* d_mean;
  SsimPartials partials;
  const float* own;
  const float* other;
  float* gradient;

  BR_HD void operator()(int block) const {
    blur.Run(
        block,
        [&](Plane plane, int row, int column) {
          const float d = upstream[blur.from.IndexOf(plane, row, column)];
          const int i = SsimPartials::IndexOf(blur.from, plane, row, column);
          return Blur::Pixel{d * d_mean[i], d * partials.squares[i], d * partials.product[i]};
        },
        [](const Blur::Pixel& pixel) { return pixel; },
        [&](Plane plane, int row, int column, const Blur::Sums& d) {
          const int i = blur.to.IndexOf(plane, row, column);
          gradient[i] = Fma(2 * own[i], d[1], Fma(other[i], d[2], d[0]));
        });
  }
};

class Ssim : public Operator {
 public:
  explicit Ssim(SsimSettings settings) : settings_(std::move(settings)) {}

  void Declare(Declaration& plan) override {
    plan.SplitsRows(settings_.image, 4);
    plan.SplitsRows(settings_.target, 4);
    images_[0] = plan.Floats(settings_.image);
    images_[1] = plan.Floats(settings_.target);
    plan.Require(settings_.data_range >= 1e-6f && settings_.data_range <= 1e6f, "data_range",
                 "must lie in [1e-6, 1e6]");
    const int least = settings_.pad ? 1 : kSsimTaps;
    plan.Require(Min(plan.size('H'), plan.size('W')) >= least, "image",
                 absl::StrCat("must have at least ", least, " rows and columns"));
    plan.Require(Max(plan.size('H'), plan.size('W')) <= kMaxImageSide, "image",
                 absl::StrCat("exceeds the limit of ", kMaxImageSide, " pixels a side"),
                 absl::StatusCode::kResourceExhausted);
    if (!plan.ok()) return;
    Shape shape = plan.shape(images_[0]);
    items_ = static_cast<int>(ElementCount({shape.begin(), shape.end() - 3}));
    pixels_ = {plan.size('H'), plan.size('W'), plan.size('C')};
    windows_ = {pixels_.height - least + 1, pixels_.width - least + 1, pixels_.channels};
    shape.end()[-3] = windows_.height;
    shape.end()[-2] = windows_.width;
    output_ = plan.Output(settings_.output, shape, {images_[0], images_[1]});
    plan.Scratch(4 * TensorType{.shape = shape}.size());
  }

  void Forward(Context& context) const override {
    Device& device = context.device();
    const auto allocate = [&](bool is_wanted) {
      return is_wanted ? Tensor(device, {.shape = context.shape(output_)}) : Tensor();
    };
    const bool wants[] = {context.WantsGradient(images_[0]), context.WantsGradient(images_[1])};
    const Saved saved{allocate(wants[0]), allocate(wants[1]), allocate(wants[0] || wants[1]),
                      allocate(wants[0] || wants[1])};
    const float range = settings_.data_range;
    const CompareWindows::Blur blur{pixels_, windows_, margin()};
    ParallelForBlocks(
        device, "ssim", blur.BlockCount(items_), CompareWindows::Blur::kSharedSize,
        CompareWindows{blur, context.Read(images_[0]), context.Read(images_[1]),
                       0.01f * range * (0.01f * range), 0.03f * range * (0.03f * range),
                       context.Write(output_), PartialsOf(saved)});
    context.Save(saved);
  }

  void Backward(Context& context) const override {
    using Blur = SpreadSimilarityGradient::Blur;
    const SsimPartials partials = PartialsOf(context.Saved<Saved>());
    const Blur blur{windows_, pixels_, kSsimTaps - 1 - margin()};
    for (int side = 0; side < 2; ++side) {
      if (!context.WantsGradient(images_[side])) continue;
      ParallelForBlocks(
          context.device(), "ssim_backward", blur.BlockCount(items_), Blur::kSharedSize,
          SpreadSimilarityGradient{blur, context.Upstream(output_), partials.means[side], partials,
                                   context.Read(images_[side]), context.Read(images_[1 - side]),
                                   context.WriteGradient(images_[side])});
    }
  }

 private:
  using Saved = std::array<Tensor, 4>;

  static SsimPartials PartialsOf(const Saved& saved) {
    return {{saved[0].data<float>(), saved[1].data<float>()},
            saved[2].data<float>(),
            saved[3].data<float>()};
  }
  int margin() const { return settings_.pad ? kSsimRadius : 0; }

  SsimSettings settings_;
  Ref images_[2], output_;
  int items_ = 0;
  PlaneStack pixels_{}, windows_{};
};

}  // namespace

OperatorPtr MakeOperator(const SsimSettings& settings) { return std::make_unique<Ssim>(settings); }

}  // namespace bitraster
