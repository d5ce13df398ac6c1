#include "core/mesh/texture/mipmaps.h"
#include "core/numerics/vector.h"
#include "core/parallel/blocks.h"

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

// Levels in a row in which each texel covers exactly four of the level before. One kernel takes
// them all, since most are too small to be worth a launch. It rounds as Average and Spread do.
struct EvenLevels {
  static constexpr int kMaxCount = 5;  // A tile of the first becomes one texel of the last.

  LevelShape shape;  // Of levels[0].
  int count = 0;     // Of those after it.
  float* levels[kMaxCount + 1] = {};

  static EvenLevels From(const LevelShape& shape, std::span<float* const> levels) {
    EvenLevels run{shape, 0, {levels[0]}};
    while (run.count < kMaxCount && run.count + 1 < std::ssize(levels) &&
           ((shape.height | shape.width) >> run.count) % 2 == 0) {
      ++run.count;
      run.levels[run.count] = levels[run.count];
    }
    return run;
  }

  BR_HD float& At(int level, int layer, int row, int column, int channel) const {
    const int texel = (layer * (shape.height >> level) + row) * (shape.width >> level) + column;
    return levels[level][texel * shape.channels + channel];
  }
};

struct AverageEven : EvenLevels {
  BR_HD void operator()(const Tile& tile) const {
    BR_UNROLL
    for (int level = 1; level <= kMaxCount; ++level) {
      if (level > count) break;
      const int side = kTileSide >> (level - 1);
      ForEachThread([&](int thread) {
        for (int i = thread; i < side * side * shape.channels; i += kBlockThreads) {
          const int texel = i / shape.channels, c = i - texel * shape.channels;
          const int row = (tile.top >> (level - 1)) + texel / side;
          const int column = (tile.left >> (level - 1)) + texel % side;
          if (row >= shape.height >> level || column >= shape.width >> level) continue;
          float total = 0;
          BR_UNROLL
          for (int k = 0; k < 4; ++k)
            total =
                Fma(0.25f, At(level - 1, tile.view, 2 * row + k / 2, 2 * column + k % 2, c), total);
          At(level, tile.view, row, column, c) = total;
        }
      });
      SyncBlock();
    }
  }
};

// A "pixel" here is one channel of two texels of the first level, one above the other.
struct SpreadEven : EvenLevels {
  BR_HD const void* FirstRead(Pixel at) const {
    Prefetch(&At(0, at.view, 2 * at.row + 1, 0, at.column));
    return &At(0, at.view, 2 * at.row, 0, at.column);
  }

  BR_HD void operator()(Pixel at) const {
    const int column = at.column / shape.channels, c = at.column - column * shape.channels;
    float parent = 0;
    BR_UNROLL
    for (int level = kMaxCount; level >= 1; --level) {
      if (level > count) continue;
      const float own =
          LoadConstant(&At(level, at.view, at.row >> (level - 1), column >> level, c));
      parent = level == count ? own : Fma(0.25f, parent, own);
    }
    float& upper = At(0, at.view, 2 * at.row, column, c);
    float& lower = At(0, at.view, 2 * at.row + 1, column, c);
    const Vec2 own{upper, lower};
    upper = Fma(0.25f, parent, own.x);
    lower = Fma(0.25f, parent, own.y);
  }
};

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
    Halving{shape.height}.ForEachParent(at.row, [&](int y, float y_weight) {
      Halving{shape.width}.ForEachParent(at.column, [&](int x, float x_weight) {
        for (int c = 0; c < shape.channels; ++c)
          own[c] = Fma(y_weight * x_weight, parent(y, x, c), own[c]);
      });
    });
  }
};

}  // namespace

void BuildMipLevels(Device& device, const LevelShape& shape, std::span<float* const> levels) {
  if (levels.size() < 2 || !device.ok()) return;
  const EvenLevels run = EvenLevels::From(shape, levels);
  if (run.count == 0) {
    ParallelForPixels(device, "mipmap", StackOf(shape.Next()),
                      Average{shape, levels[0], levels[1]});
  } else {
    ParallelForTiles(device, "mipmap", StackOf(shape.Next()), 0, AverageEven{run});
  }
  const int steps = Max(run.count, 1);
  BuildMipLevels(device, shape.Next(steps), levels.subspan(steps));
}

void MipLevelsBackward(Device& device, const LevelShape& shape, std::span<float* const> gradients) {
  if (gradients.size() < 2 || !device.ok()) return;
  const EvenLevels run = EvenLevels::From(shape, gradients);
  const int steps = Max(run.count, 1);
  MipLevelsBackward(device, shape.Next(steps), gradients.subspan(steps));
  if (run.count == 0) {
    ParallelForPixels(device, "mipmap_backward", StackOf(shape),
                      Spread{shape, gradients[1], gradients[0]});
  } else {
    ParallelForPixels(device, "mipmap_backward",
                      {shape.layers, shape.height / 2, shape.width * shape.channels},
                      SpreadEven{run});
  }
}

}  // namespace bitraster
