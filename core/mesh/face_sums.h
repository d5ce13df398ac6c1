// The first level of the sums from pixels to the corners of their faces. For .cu files only.
//
// The image is cut into cells of 8 by 8. Within a cell, the terms of one face are added in float,
// in reading order. A face with more than kMaxWholeGroup pixels there has four such sums, by the
// parity of row and column, which are added in pairs. All of that decides bits, and belongs to the
// numerics version.

#ifndef CORE_MESH_FACE_SUMS_H_
#define CORE_MESH_FACE_SUMS_H_

#include <array>

#include "core/device/parallel.h"
#include "core/mesh/screen_mesh.h"

namespace bitraster {

// A column is one quantity, such as x or a channel, with a term for each of a face's corners.
template <int kCount>
using Columns = std::array<Vec3, kCount>;

struct ColumnRange {
  int first;
  int end;
};

// Pixels of one cell that show one face.
struct PixelGroup {
  static constexpr int kCellSide = 8;

  Pixel corner;
  int image_width;
  uint64_t bits;

  // Calls use(pixel, read(pixel)) for each. A GPU reads one pixel ahead.
  template <typename Read, typename Use>
  BR_HD void ForEach(const Read& read, const Use& use) const {
#ifdef __CUDA_ARCH__
    if (bits == 0) return;
    Pixel next = FirstOf(bits);
    auto ahead = read(next);
    for (uint64_t rest = bits; rest != 0;) {
      const Pixel pixel = next;
      const auto own = ahead;
      rest &= rest - 1;
      if (rest != 0) ahead = read(next = FirstOf(rest));
      use(pixel, own);
    }
#else
    for (uint64_t rest = bits; rest != 0; rest &= rest - 1) use(FirstOf(rest), read(FirstOf(rest)));
#endif
  }

  BR_HD Pixel FirstOf(uint64_t rest) const {
    const auto bit = static_cast<unsigned>(LowestBit64(rest));
    const auto y = static_cast<int>(bit / kCellSide), x = static_cast<int>(bit % kCellSide);
    return {corner.view, corner.row + y, corner.column + x, corner.index + y * image_width + x};
  }
};

namespace face_sums_internal {

inline constexpr int kCellSide = PixelGroup::kCellSide;
inline constexpr int kMaxWholeGroup = 8;
inline constexpr int kQuarters = 4;

BR_HD bool IsQuartered(uint64_t bits) {
  return PopCount(static_cast<uint32_t>(bits)) + PopCount(static_cast<uint32_t>(bits >> 32)) >
         kMaxWholeGroup;
}
BR_HD uint64_t Quarter(uint64_t bits, int quarter) {
  return bits & uint64_t{0x0055005500550055} << (quarter % 2 + quarter / 2 * kCellSide);
}
BR_HD Vec3 AddQuarters(Vec3 a, Vec3 b, Vec3 c, Vec3 d) { return (a + b) + (c + d); }

// On a GPU, a warp pools the groups of several cells. Each lane then sums a group or a quarter in
// its registers, and the warp sends the sums column by column, so that atomics share cache lines.
inline constexpr int kCellsAcross = 4;

template <int kColumns>
struct WarpMemory {
  static constexpr int kCapacity = 192;

  // Quartered groups from the front, whole ones from the back.
  uint64_t bits[kCapacity];
  int32_t faces[kCapacity];
  uint8_t cells[kCapacity];
  Vec3 sums[kWarpSize][kColumns | 1];  // An odd count keeps the lanes on different banks.
};

template <typename Body>
struct WarpOfCells {
  using Memory = WarpMemory<Body::kColumns>;

  const Body& body;
  const ImageStack& stack;
  ColumnRange columns;
  Memory& memory;
  Pixel corner;
  int lane;
  int quartered_count = 0;
  int whole_count = 0;

  struct Found {
    int face;
    uint64_t bits;  // 0 unless this lane speaks for the group.
  };

  __device__ Pixel CellCorner(int cell) const {
    return Pixel::At(stack, corner.view, corner.row + cell / kCellsAcross * kCellSide,
                     corner.column + cell % kCellsAcross * kCellSide);
  }

  // Each lane holds a pixel of the cell's upper half, and one of its lower half.
  __device__ void Group(Found& upper, Found& lower) const {
    const uint32_t same_above = __match_any_sync(kWholeWarp, upper.face);
    const uint32_t same_below = __match_any_sync(kWholeWarp, lower.face);
    const bool leads = upper.face != kNoFace && LowestBit(same_above) == lane;
    uint32_t continued = 0;
    bool is_taken = lower.face == kNoFace;
    for (uint32_t leaders = __ballot_sync(kWholeWarp, leads); leaders != 0;
         leaders &= leaders - 1) {
      const int face = __shfl_sync(kWholeWarp, upper.face, LowestBit(leaders));
      const uint32_t below = __ballot_sync(kWholeWarp, lower.face == face);
      if (upper.face == face) continued = below;
      is_taken |= lower.face == face;
    }
    upper.bits = leads ? uint64_t{continued} << 32 | same_above : 0;
    lower.bits = !is_taken && LowestBit(same_below) == lane ? uint64_t{same_below} << 32 : 0;
  }

  __device__ void Pool(int cell, Found found) {
    const bool is_quartered = IsQuartered(found.bits);
    const uint32_t quartered = __ballot_sync(kWholeWarp, is_quartered);
    const uint32_t whole = __ballot_sync(kWholeWarp, found.bits != 0) & ~quartered;
    const int rank = PopCount((is_quartered ? quartered : whole) & ((1u << lane) - 1));
    if (found.bits != 0) {
      const int slot =
          is_quartered ? quartered_count + rank : Memory::kCapacity - 1 - whole_count - rank;
      memory.bits[slot] = found.bits;
      memory.faces[slot] = found.face;
      memory.cells[slot] = static_cast<uint8_t>(cell);
    }
    quartered_count += PopCount(quartered);
    whole_count += PopCount(whole);
  }

  __device__ int SlotOf(int job) const {
    const int past = job - kQuarters * quartered_count;
    return past < 0 ? job / kQuarters : Memory::kCapacity - 1 - past;
  }

  __device__ void Drain() {
    const int quarter_count = kQuarters * quartered_count;
    const int job_count = quarter_count + whole_count;
    const int column_count = columns.end - columns.first;
    const int groups_at_once = kWarpSize / column_count;
    const int own_group = lane / column_count < groups_at_once ? lane / column_count : kWarpSize;
    const int column = columns.first + lane % column_count;
    for (int first = 0; first < job_count; first += kWarpSize) {
      __syncwarp();
      if (const int job = first + lane; job < job_count) {
        const int slot = SlotOf(job);
        const uint64_t bits =
            job < quarter_count ? Quarter(memory.bits[slot], job % kQuarters) : memory.bits[slot];
        const auto sums = body.Sum(memory.faces[slot],
                                   PixelGroup{CellCorner(memory.cells[slot]), stack.width, bits});
        BR_UNROLL
        for (int k = 0; k < Body::kColumns; ++k) memory.sums[lane][k] = sums[k];
      }
      __syncwarp();
      const int quartered = Clamp(quarter_count - first, 0, kWarpSize) / kQuarters;
      const int group_count = Min(job_count - first, kWarpSize) - (kQuarters - 1) * quartered;
      for (int group = own_group; group < group_count; group += groups_at_once) {
        const int source = group + (kQuarters - 1) * Min(group, quartered);
        const auto* sums = memory.sums + source;
        Vec3 sum = sums[0][column];
        if (group < quartered)
          sum = AddQuarters(sum, sums[1][column], sums[2][column], sums[3][column]);
        body.Send(corner.view, memory.faces[SlotOf(first + source)], column, sum);
      }
    }
    __syncwarp();
    quartered_count = whole_count = 0;
  }
};

template <typename Body>
__global__ void __launch_bounds__(kMaxBlockSize, 2)
    FaceSumsKernel(const __grid_constant__ ImageStack stack, const int32_t* face_id,
                   ColumnRange columns, int cells_down, bool reversed,
                   const __grid_constant__ Body body) {
  using Warp = WarpOfCells<Body>;
  extern __shared__ uint64_t face_sums_memory[];
  AwaitEarlierKernels();
  const auto lane = static_cast<int>(threadIdx.x % kWarpSize);
  const auto own = static_cast<int>(threadIdx.x / kWarpSize);
  const Pixel corner = Pixel::At(
      stack, static_cast<int>(blockIdx.z),
      static_cast<int>(blockIdx.y * (blockDim.x / kWarpSize) + own) * cells_down * kCellSide,
      static_cast<int>(BlockIndex(reversed)) * kCellsAcross * kCellSide);
  const auto face_at = [&](int y, int x) {
    return corner.row + y < stack.height && corner.column + x < stack.width
               ? LoadConstant(&face_id[corner.index + y * stack.width + x])
               : kNoFace;
  };
  int all = kNoFace;  // This also brings the ids into the cache together.
#pragma unroll 16
  for (int y = 0; y < cells_down * kCellSide; ++y) all &= face_at(y, lane);
  if (__all_sync(kWholeWarp, all == kNoFace)) return;

  Warp warp{body,   stack, columns, reinterpret_cast<typename Warp::Memory*>(face_sums_memory)[own],
            corner, lane};
  for (int cell = 0; cell < kCellsAcross * cells_down;) {
    for (; cell < kCellsAcross * cells_down; ++cell) {
      const int y = cell / kCellsAcross * kCellSide + lane / kCellSide;
      const int x = cell % kCellsAcross * kCellSide + lane % kCellSide;
      typename Warp::Found upper{face_at(y, x)}, lower{face_at(y + kCellSide / 2, x)};
      if (__all_sync(kWholeWarp, (upper.face & lower.face) == kNoFace)) continue;
      if (warp.quartered_count + warp.whole_count + kCellSide * kCellSide > Warp::Memory::kCapacity)
        break;
      warp.Group(upper, lower);
      warp.Pool(cell, upper);
      warp.Pool(cell, lower);
    }
    warp.Drain();
  }
}

template <typename Body>
void SumCellOnCpu(const ImageStack& stack, const int32_t* face_id, ColumnRange columns,
                  Pixel corner, const Body& body) {
  int faces[kCellSide * kCellSide];
  uint64_t bits[kCellSide * kCellSide];
  int count = 0;
  const int height = Min(kCellSide, stack.height - corner.row),
            width = Min(kCellSide, stack.width - corner.column);
  for (int y = 0; y < height; ++y) {
    const int32_t* row = face_id + corner.index + y * stack.width;
    for (int x = 0, i = 0; x < width; ++x) {
      if (row[x] == kNoFace) continue;
      if (x == 0 || row[x] != row[x - 1]) {
        for (i = count - 1; i >= 0 && faces[i] != row[x];) --i;
        if (i < 0) {
          faces[i = count++] = row[x];
          bits[i] = 0;
        }
      }
      bits[i] |= uint64_t{1} << (y * kCellSide + x);
    }
  }
  for (int i = 0; i < count; ++i) {
    const bool is_quartered = IsQuartered(bits[i]);
    Columns<Body::kColumns> sums[kQuarters];
    for (int k = 0; k < (is_quartered ? kQuarters : 1); ++k)
      sums[k] = body.Sum(
          faces[i], PixelGroup{corner, stack.width, is_quartered ? Quarter(bits[i], k) : bits[i]});
    for (int c = columns.first; c < columns.end; ++c) {
      body.Send(
          corner.view, faces[i], c,
          is_quartered ? AddQuarters(sums[0][c], sums[1][c], sums[2][c], sums[3][c]) : sums[0][c]);
    }
  }
}

}  // namespace face_sums_internal

// body.Sum(face, PixelGroup) gives Columns<Body::kColumns>, and body.Send(view, face, column, Vec3)
// takes each of `columns` for each face of each cell.
template <typename Body>
void SumOverFaces(Device& device, const char* name, const ImageStack& stack, const int32_t* face_id,
                  ColumnRange columns, const Body& body) {
  namespace internal = face_sums_internal;
  using internal::kCellSide;
  device.Launch(name, [&] {
    const LaunchShape shape = device.launch_shape();
    const int cell_rows = DivideRoundingUp(stack.height, kCellSide);
    if (device.info().is_gpu) {
      // A larger pool leaves fewer lanes idle, but a small job needs more warps to fill the GPU.
      static const int tuned = Tune("CD", 0);
      constexpr int kLargeJob = 1 << 22;
      const int cells_down = tuned ? tuned : stack.pixel_count() < kLargeJob ? 1 : 2;
      static const int tuned_warps = Tune("FW", 0);
      const int warps = tuned_warps ? tuned_warps : shape.block_size / kWarpSize;
      const dim3 grid(BlockCount(stack.width, internal::kCellsAcross * kCellSide),
                      BlockCount(cell_rows, warps * cells_down), stack.views);
      StartKernel(device, internal::FaceSumsKernel<Body>,
                  {grid, warps * kWarpSize, warps * sizeof(internal::WarpMemory<Body::kColumns>)},
                  stack, face_id, columns, cells_down, shape.reversed, body);
      return;
    }
    device.RunOnThreads(int64_t{stack.views} * cell_rows, 1, [&](int64_t begin, int64_t end) {
      for (auto i = static_cast<int>(begin); i < end; ++i) {
        for (int column = 0; column < stack.width; column += kCellSide) {
          internal::SumCellOnCpu(stack, face_id, columns,
                                 Pixel::At(stack, i / cell_rows, i % cell_rows * kCellSide, column),
                                 body);
        }
      }
    });
  });
}

}  // namespace bitraster

#endif  // CORE_MESH_FACE_SUMS_H_
