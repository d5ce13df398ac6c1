#include "core/arrays/products/products.h"
#include "core/numerics/vector.h"
#include "core/parallel/blocks.h"

namespace bitraster {
namespace {

// One chunk of one product.
struct ProductPart {
  const float* left;
  const float* right;
  int length;
};

// The parts that one launch makes.
struct ProductParts {
  Products::Factor left, right;
  int inner_size, chunk_count;
  int first_part, part_count;
  float* results;

  BR_HD ProductPart At(int index) const {
    const int kept = index / part_count;
    const int part = first_part + index % part_count;
    const int first = part % chunk_count * kProductChunk;
    const auto start = [&](const Products::Factor& factor) {
      return factor.elements + factor.kept_start(kept) + factor.summed_start(part / chunk_count) +
             first * factor.inner_stride;
    };
    return {start(left), start(right), Min(inner_size - first, kProductChunk)};
  }
};

// Tiles are padded with zeros, which turn a total of -0 into 0. This does so for every total.
BR_HD float WithoutNegativeZero(float total) { return total + 0.0f; }

// A thread for each element, for matrices too small to fill a tile.
struct MultiplyDirectly {
  ProductParts parts;
  InterruptCheck interrupt;

  BR_HD void operator()(int64_t index) const {
    const auto i = static_cast<int>(index);
    const int line = i / parts.right.outer_size;
    const ProductPart part = parts.At(line / parts.left.outer_size);
    if (part.length == kProductChunk && interrupt.Requested()) return;
    const float* row = part.left + line % parts.left.outer_size * parts.left.outer_stride;
    const float* column = part.right + i % parts.right.outer_size * parts.right.outer_stride;
    float total = 0;
    for (int k = 0; k < part.length; ++k)
      total = Fma(row[k * parts.left.inner_stride], column[k * parts.right.inner_stride], total);
    parts.results[i] = WithoutNegativeZero(total);
  }
};

constexpr int kPanelDepth = 16;  // Along the shared axis.

// A block's share of a factor, as [kPanelDepth, kWidth] in shared memory. Each thread first reads
// its elements into registers, so that the reads of one panel overlap the arithmetic of the last.
template <int kWidth>
struct Panel {
  static constexpr int kStride =
      kWidth + 4;  // Spreads a column over the banks, and keeps alignment.
  static constexpr int kSize = kPanelDepth * kStride;
  static constexpr int kPerThread = kPanelDepth * kWidth / kBlockThreads;

  struct Share {
    float values[kPerThread];
  };
  // A thread's first element, and the step to its next. Threads follow the axis that runs along
  // memory.
  struct Walk {
    int outer, inner, outer_step, inner_step;
  };

  const Products::Factor& factor;
  const float* first;
  int width, length;  // How much of the matrix is left from `first` on.
  float* shared;

  BR_HD Walk WalkOf(int thread) const {
    if (factor.inner_stride == 1)
      return {thread / kPanelDepth, thread % kPanelDepth, kBlockThreads / kPanelDepth, 0};
    return {thread % kWidth, thread / kWidth, 0, kBlockThreads / kWidth};
  }

  BR_HD Share Read(int thread, int depth) const {
    const Walk walk = WalkOf(thread);
    const int64_t step = int64_t{walk.outer_step} * factor.outer_stride +
                         int64_t{walk.inner_step} * factor.inner_stride;
    const int64_t start = int64_t{walk.outer} * factor.outer_stride +
                          int64_t{depth + walk.inner} * factor.inner_stride;
    Share share;
    if (width >= kWidth && depth + kPanelDepth <= length) {
      BR_UNROLL
      for (int i = 0; i < kPerThread; ++i) share.values[i] = LoadConstant(first + start + i * step);
      return share;
    }
    BR_UNROLL
    for (int i = 0; i < kPerThread; ++i) {
      const bool exists = walk.outer + i * walk.outer_step < width &&
                          depth + walk.inner + i * walk.inner_step < length;
      share.values[i] = exists ? first[start + i * step] : 0;
    }
    return share;
  }

  BR_HD void Write(int thread, const Share& share) const {
    const Walk walk = WalkOf(thread);
    float* own = shared + walk.inner * kStride + walk.outer;
    BR_UNROLL
    for (int i = 0; i < kPerThread; ++i)
      own[i * (walk.inner_step * kStride + walk.outer_step)] = share.values[i];
  }

  BR_HD Vec4 Quad(int k, int outer) const {
    return *reinterpret_cast<const Vec4*>(shared + k * kStride + outer);
  }
};

// A block for each tile of the result. Each thread has kQuads squares of 4 by 4, one above the
// other.
template <int kQuads>
struct MultiplyTiles {
  static constexpr int kSquare = 4 * kTileSide;
  static constexpr int kRows = kQuads * kSquare, kColumns = kSquare;
  static constexpr int kMaxRegisters = kQuads == 1 ? 64 : 128;
  static constexpr size_t kSharedSize =
      (Panel<kRows>::kSize + Panel<kColumns>::kSize) * sizeof(float);

  struct Totals {
    float values[4 * kQuads][4];
  };

  ProductParts parts;
  int row_tiles, column_tiles;
  InterruptCheck interrupt;

  // A warp has 4 by 8 threads' squares, so each of its reads of a panel is one line of the banks.
  BR_HD static int RowOf(int thread) { return (thread / 64 * 4 + thread % 32 / 8) * 4; }
  BR_HD static int ColumnOf(int thread) { return (thread / 32 % 2 * 8 + thread % 8) * 4; }

  BR_HD static void Accumulate(int thread, const Panel<kRows>& left, const Panel<kColumns>& right,
                               Totals& totals) {
    Totals own = totals;
    BR_UNROLL
    for (int k = 0; k < kPanelDepth; ++k) {
      const Vec4 b = right.Quad(k, ColumnOf(thread));
      const float columns[4] = {b.x, b.y, b.z, b.w};
      BR_UNROLL
      for (int q = 0; q < kQuads; ++q) {
        const Vec4 a = left.Quad(k, q * kSquare + RowOf(thread));
        const float rows[4] = {a.x, a.y, a.z, a.w};
        BR_UNROLL
        for (int i = 0; i < 4; ++i) {
          BR_UNROLL
          for (int j = 0; j < 4; ++j)  // Fma's barrier would keep a CPU from using vectors.
            own.values[4 * q + i][j] = fmaf(rows[i], columns[j], own.values[4 * q + i][j]);
        }
      }
    }
    totals = own;
  }

  BR_HD void Store(int thread, const Totals& totals, float* corner, int height, int width) const {
    const int stride = parts.right.outer_size;
    const int column = ColumnOf(thread);
    BR_UNROLL
    for (int i = 0; i < 4 * kQuads; ++i) {
      const int row = i / 4 * kSquare + RowOf(thread) + i % 4;
      if (row >= height || column >= width) continue;
      const auto total = [&](int j) { return WithoutNegativeZero(totals.values[i][j]); };
      float* line = corner + row * stride + column;
      if (stride % 4 == 0) {
        *reinterpret_cast<Vec4*>(line) = {total(0), total(1), total(2), total(3)};
        continue;
      }
      BR_UNROLL
      for (int j = 0; j < 4; ++j) {
        if (column + j < width) line[j] = total(j);
      }
    }
  }

  BR_HD void operator()(int block) const {
    const int index = block / column_tiles / row_tiles;
    const int top = block / column_tiles % row_tiles * kRows,
              side = block % column_tiles * kColumns;
    const ProductPart part = parts.At(index);
    if (part.length == kProductChunk &&
        AnyThread(MapThreads([&](int thread) { return thread == 0 && interrupt.Requested(); })))
      return;
    const Panel<kRows> left{parts.left, part.left + top * parts.left.outer_stride,
                            parts.left.outer_size - top, part.length, SharedMemory<float>()};
    const Panel<kColumns> right{parts.right, part.right + side * parts.right.outer_stride,
                                parts.right.outer_size - side, part.length,
                                left.shared + Panel<kRows>::kSize};
    PerThread<Totals> totals{};
    auto left_shares = MapThreads([&](int thread) { return left.Read(thread, 0); });
    auto right_shares = MapThreads([&](int thread) { return right.Read(thread, 0); });
    for (int depth = kPanelDepth;; depth += kPanelDepth) {
      ForEachThread([&](int thread) {
        left.Write(thread, left_shares[thread]);
        right.Write(thread, right_shares[thread]);
      });
      SyncBlock();
      ForEachThread([&](int thread) {
        if (depth < part.length) {
          left_shares[thread] = left.Read(thread, depth);
          right_shares[thread] = right.Read(thread, depth);
        }
        Accumulate(thread, left, right, totals[thread]);
      });
      if (depth >= part.length) break;
      SyncBlock();
    }
    float* corner =
        parts.results + (index * parts.left.outer_size + top) * parts.right.outer_size + side;
    ForEachThread(
        [&](int thread) { Store(thread, totals[thread], corner, left.width, right.width); });
  }
};

template <int kQuads>
void QueueTiles(Device& device, const ProductParts& parts, int count) {
  using Kernel = MultiplyTiles<kQuads>;
  const Kernel kernel{parts, static_cast<int>(BlockCount(parts.left.outer_size, Kernel::kRows)),
                      static_cast<int>(BlockCount(parts.right.outer_size, Kernel::kColumns)),
                      device.interrupt_check()};
  ParallelForBlocks(device, "matmul", count * kernel.row_tiles * kernel.column_tiles,
                    Kernel::kSharedSize, kernel);
}

// `count` is the number of matrices that it writes.
void QueueProducts(Device& device, const ProductParts& parts, int count) {
  // A tile costs the same however little of it, or of its panels, is filled.
  constexpr int kLeastSide = 16;
  constexpr int kLeastWork = kLeastSide * kLeastSide * kPanelDepth / 2;
  const int rows = parts.left.outer_size, columns = parts.right.outer_size;
  if (Min(rows, columns) < kLeastSide || int64_t{rows} * columns * parts.inner_size < kLeastWork) {
    ParallelFor(device, "matmul", int64_t{count} * rows * columns,
                MultiplyDirectly{parts, device.interrupt_check()},
                Min(parts.inner_size, kProductChunk));
  } else if (rows <= MultiplyTiles<1>::kRows) {
    QueueTiles<1>(device, parts, count);
  } else {
    QueueTiles<2>(device, parts, count);
  }
}

// `matrices` has the outer axis as its rows.
Products::Factor FactorOf(const Matrices& matrices, const Shape& batch, const AxisSet& summed) {
  Shape strides = BroadcastStrides(matrices.batch, batch.size());
  for (int64_t& stride : strides) stride *= matrices.rows * matrices.columns;
  const auto rows = static_cast<int>(matrices.rows), columns = static_cast<int>(matrices.columns);
  return {.kept_start = {Select(batch, summed, false), Select(strides, summed, false)},
          .summed_start = {Select(batch, summed, true), Select(strides, summed, true)},
          .outer_size = rows,
          .outer_stride = matrices.is_transposed ? 1 : columns,
          .inner_stride = matrices.is_transposed ? rows : 1};
}

int64_t ChunkCount(int64_t inner_size) {
  return DivideRoundingUp<int64_t>(inner_size, kProductChunk);
}

}  // namespace

Products::Products(const Shape& batch, const Matrices& left, const Matrices& right,
                   const Shape& result_batch)
    : inner_size_(static_cast<int>(left.columns)) {
  const AxisSet summed = RepeatedAxes(result_batch, batch);
  left_ = FactorOf(left, batch, summed);
  right_ = FactorOf(right.Transposed(), batch, summed);
  partials_ = {ElementCount(result_batch),
               ElementCount(Select(batch, summed, true)) * ChunkCount(inner_size_),
               left.rows * right.columns};
}

Tensor Products::Run(Device& device, const float* left, const float* right, const Shape& shape,
                     Merges* merges) const {
  return partials_.Total(
      device, shape,
      [&](int first, int count, float* results) {
        ProductParts parts{left_, right_, inner_size_, static_cast<int>(ChunkCount(inner_size_)),
                           first, count,  results};
        parts.left.elements = left;
        parts.right.elements = right;
        QueueProducts(device, parts, static_cast<int>(partials_.count) * count);
      },
      merges);
}

}  // namespace bitraster
