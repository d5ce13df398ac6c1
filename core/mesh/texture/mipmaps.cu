#include "core/mesh/texture/mipmaps.h"
#include "core/parallel/loops.h"

namespace bitraster {
namespace {

// One axis of a level, and of the next.
struct Halving {
  int fine_size;

  BR_HD int coarse_size() const { return Max(fine_size / 2, 1); }
  // Coarse texel i covers fine texels 2 i to 2 i + taps() - 1.
  BR_HD int taps() const { return fine_size == 1 ? 1 : 2 + fine_size % 2; }
  BR_HD float Weight(int i, int tap) const {
    if (taps() < 3) return taps() == 1 ? 1.0f : 0.5f;
    const int n = coarse_size();
    return ToFloat(tap == 0 ? n - i : (tap == 1 ? n : i + 1)) / ToFloat(fine_size);
  }

  // Calls body(coarse texel, weight) for each that covers `fine`.
  template <typename Body>
  BR_HD void ForEachParent(int fine, const Body& body) const {
    const int i = fine / 2;
    if (taps() == 3 && fine % 2 == 0 && i > 0) body(i - 1, Weight(i - 1, 2));
    if (i < coarse_size()) body(i, Weight(i, fine % 2));
  }
};

BR_HD ImageStack StackOf(const LevelShape& shape) {
  return {shape.layers, shape.height, shape.width};
}

// Then each texel of the next level covers exactly four, and the loops below can be written out.
BR_HD bool IsEven(const LevelShape& shape) { return shape.height % 2 == 0 && shape.width % 2 == 0; }

struct Average {
  LevelShape shape;
  const float* fine;
  float* coarse;

  BR_HD void operator()(Pixel at) const {
    const Halving rows{shape.height};
    const Halving columns{shape.width};
    const int first = Pixel::At(StackOf(shape), at.view, 2 * at.row, 2 * at.column).index;
    const auto texel = [&](int y, int x, int c) {
      return LoadConstant(&fine[(first + y * shape.width + x) * shape.channels + c]);
    };
    if (IsEven(shape)) {
      return StorePixel(StackOf(shape.Next()), at, shape.channels, coarse, [&](int c) {
        float total = 0;
        BR_UNROLL
        for (int i = 0; i < 4; ++i) total = Fma(0.25f, texel(i / 2, i % 2, c), total);
        return total;
      });
    }
    for (int c = 0; c < shape.channels; ++c) {
      float total = 0;
      for (int y = 0; y < rows.taps(); ++y) {
        for (int x = 0; x < columns.taps(); ++x)
          total = Fma(rows.Weight(at.row, y) * columns.Weight(at.column, x), texel(y, x, c), total);
      }
      coarse[at.index * shape.channels + c] = total;
    }
  }
};

struct Spread {
  LevelShape shape;
  const float* d_coarse;
  float* d_fine;

  BR_HD const void* FirstRead(Pixel at) const { return &d_fine[at.index * shape.channels]; }

  BR_HD void operator()(Pixel at) const {
    float* own = d_fine + at.index * shape.channels;
    const auto parent = [&](int y, int x, int c) {
      return LoadConstant(
          &d_coarse[Pixel::At(StackOf(shape.Next()), at.view, y, x).index * shape.channels + c]);
    };
    if (IsEven(shape)) {
      return StorePixel(StackOf(shape), at, shape.channels, d_fine, [&](int c) {
        return Fma(0.25f, parent(at.row / 2, at.column / 2, c), own[c]);
      });
    }
    Halving{shape.height}.ForEachParent(at.row, [&](int y, float y_weight) {
      Halving{shape.width}.ForEachParent(at.column, [&](int x, float x_weight) {
        for (int c = 0; c < shape.channels; ++c)
          own[c] = Fma(y_weight * x_weight, parent(y, x, c), own[c]);
      });
    });
  }
};

}  // namespace

void Downsample(Device& device, const LevelShape& shape, const float* fine, float* coarse) {
  ParallelForPixels(device, "mipmap", StackOf(shape.Next()), Average{shape, fine, coarse});
}

void DownsampleBackward(Device& device, const LevelShape& shape, const float* d_coarse,
                        float* d_fine) {
  ParallelForPixels(device, "mipmap_backward", StackOf(shape), Spread{shape, d_coarse, d_fine});
}

}  // namespace bitraster
