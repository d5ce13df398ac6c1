#include "core/device/parallel.h"
#include "core/mesh/mipmaps.h"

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

// The loops treat a level as images whose rows hold all channels.
BR_HD ImageStack RowsOf(const LevelShape& shape) {
  return {shape.layers, shape.height, shape.width * shape.channels};
}

struct Average {
  LevelShape shape;
  const float* fine;
  float* coarse;

  BR_HD void operator()(Pixel at) const {
    const Halving rows{shape.height};
    const Halving columns{shape.width};
    const int column = at.column / shape.channels;
    const int first =
        Pixel::At(RowsOf(shape), at.view, 2 * at.row, at.column + column * shape.channels).index;
    float total = 0;
    for (int y = 0; y < rows.taps(); ++y) {
      for (int x = 0; x < columns.taps(); ++x) {
        total = Fma(rows.Weight(at.row, y) * columns.Weight(column, x),
                    fine[first + (y * shape.width + x) * shape.channels], total);
      }
    }
    coarse[at.index] = total;
  }
};

struct Spread {
  LevelShape shape;
  const float* d_coarse;
  float* d_fine;

  BR_HD void operator()(Pixel at) const {
    const int column = at.column / shape.channels;
    const int channel = at.column - column * shape.channels;
    float total = d_fine[at.index];
    Halving{shape.height}.ForEachParent(at.row, [&](int y, float y_weight) {
      Halving{shape.width}.ForEachParent(column, [&](int x, float x_weight) {
        const Pixel parent =
            Pixel::At(RowsOf(shape.Next()), at.view, y, x * shape.channels + channel);
        total = Fma(y_weight * x_weight, d_coarse[parent.index], total);
      });
    });
    d_fine[at.index] = total;
  }
};

}  // namespace

void Downsample(Device& device, const LevelShape& shape, const float* fine, float* coarse) {
  ParallelForPixels(device, "mipmap", RowsOf(shape.Next()), Average{shape, fine, coarse});
}

void DownsampleBackward(Device& device, const LevelShape& shape, const float* d_coarse,
                        float* d_fine) {
  ParallelForPixels(device, "mipmap_backward", RowsOf(shape), Spread{shape, d_coarse, d_fine});
}

}  // namespace bitraster
