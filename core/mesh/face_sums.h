// The first level of the sums from pixels to the corners of their faces. For .cu files only.
//
// The image is cut into cells of 8 by 8. Within a cell, the terms of one face are added in float,
// in reading order. A face with more than kMaxWholeGroup pixels there has four such sums, by the
// parity of row and column, which are added in pairs. All of that decides bits, and belongs to the
// numerics version.

#ifndef CORE_MESH_FACE_SUMS_H_
#define CORE_MESH_FACE_SUMS_H_

#include <optional>

#include "core/device/parallel.h"
#include "core/mesh/corner_sums.h"

namespace bitraster {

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
    int next = LowestBit64(bits);
    auto ahead = read(At(next));
    for (uint64_t rest = bits; rest != 0;) {
      const Pixel pixel = At(next);
      const auto own = ahead;
      rest &= rest - 1;
      if (rest != 0) ahead = read(At(next = LowestBit64(rest)));
      use(pixel, own);
    }
#else
    for (uint64_t rest = bits; rest != 0; rest &= rest - 1)
      use(At(LowestBit64(rest)), read(At(LowestBit64(rest))));
#endif
  }

  BR_HD Pixel At(int bit) const {
    const int y = bit >> 3, x = bit & (kCellSide - 1);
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

// One pass over an image.
struct Pass {
  ImageStack stack;
  const int32_t* face_id;
  ColumnList list;
  SumSink sink;
  Records records;
  // For each cell that a warp or a thread starts at: how many of its cells were recorded.
  uint8_t* recorded;

  BR_HD uint8_t& RecordedFrom(Pixel corner) const {
    return recorded[(corner.view * DivideRoundingUp(stack.height, kCellSide) +
                     corner.row / kCellSide) *
                        DivideRoundingUp(stack.width, kCellSide) +
                    corner.column / kCellSide];
  }

  // `record` is negative if there is none.
  BR_HD void Send(const Column& column, int nth_column, Records::Owner owner, Vec3 sum,
                  int record) const {
    column.Send(sink, owner.view, owner.face, sum);
    if (record < 0) return;
    records.sums[record * list.count + nth_column] = sum;
    if (nth_column == 0) records.owners[record] = owner;
  }
};

// On a GPU, a warp pools the groups of several cells. Each lane then sums a group or a quarter in
// its registers, and the warp sends the sums column by column, so that atomics share cache lines.
inline constexpr int kCellsAcross = 4;
inline constexpr int kThreadsInBlock = 64;
#define FS_BLOCKS 12

template <int kColumns>
struct WarpMemory {
  static constexpr int kCapacity = 192;

  // Quartered groups from the front, whole ones from the back.
  uint64_t bits[kCapacity];
  int32_t faces[kCapacity];
  uint8_t cells[kCapacity];
  int32_t round_faces[kWarpSize];
  Vec3 sums[kWarpSize][kColumns | 1];  // An odd count keeps the lanes on different banks.
};

template <typename Body>
struct WarpOfCells {
  using Memory = WarpMemory<Body::kColumns>;

  const Body& body;
  const Pass& pass;
  Memory& memory;
  Pixel corner;
  int lane;
  int reciprocal;  // Of the number of columns, times 256: exact enough to divide a lane by.
  int quartered_count = 0;
  int whole_count = 0;

  struct Found {
    int face;
    uint64_t bits;  // 0 unless this lane speaks for the group.
  };

  __device__ bool has_room() const {
    return quartered_count + whole_count + kCellSide * kCellSide <= Memory::kCapacity;
  }

  __device__ Pixel CellCorner(unsigned cell) const {
    return Pixel::At(pass.stack, corner.view,
                     corner.row + static_cast<int>(cell / kCellsAcross * kCellSide),
                     corner.column + static_cast<int>(cell % kCellsAcross * kCellSide));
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

  // Returns whether the groups were recorded.
  __device__ bool Drain() {
    const int quarter_count = kQuarters * quartered_count;
    const int job_count = quarter_count + whole_count;
    int record = -1;
    if (job_count == 0) return true;
    if (lane == 0 && pass.sink.is_first_pass())
      record = pass.records.Claim(quartered_count + whole_count);
    for (int first = 0; first < job_count; first += kWarpSize) {
      __syncwarp();
      if (const int job = first + lane; job < job_count) {
        const int slot = SlotOf(job);
        const uint64_t bits =
            job < quarter_count ? Quarter(memory.bits[slot], job % kQuarters) : memory.bits[slot];
        const int face = memory.round_faces[lane] = memory.faces[slot];
        const auto sums =
            body.Sum(face, PixelGroup{CellCorner(memory.cells[slot]), pass.stack.width, bits});
        BR_UNROLL
        for (int k = 0; k < Body::kColumns; ++k) memory.sums[lane][k] = sums[k];
      }
      __syncwarp();
      const int quartered = Clamp(quarter_count - first, 0, kWarpSize) / kQuarters;
      const int group_count = Min(job_count - first, kWarpSize) - (kQuarters - 1) * quartered;
      record = __shfl_sync(kWholeWarp, record, 0);
      Send(first, quartered, group_count, record);
      if (record >= 0) record += group_count;
    }
    __syncwarp();
    quartered_count = whole_count = 0;
    return record >= 0;
  }

  // Each lane takes one column of one group, and then of the group that is a whole round later.
  __device__ void Send(int first_job, int quartered, int group_count, int record) const {
    const int count = pass.list.count;
    const int first_group = lane * reciprocal >> 8, step = kWarpSize * reciprocal >> 8;
    if (first_group >= step) return;
    const int nth = lane - first_group * count;
    const Column column = pass.list.columns[nth];
    for (int group = first_group; group < group_count; group += step) {
      const int source = group + (kQuarters - 1) * Min(group, quartered);
      const Vec3* sums = &memory.sums[source][pass.list.first + nth];
      constexpr int kNext = Body::kColumns | 1;
      const Vec3 sum = group < quartered
                           ? AddQuarters(sums[0], sums[kNext], sums[2 * kNext], sums[3 * kNext])
                           : sums[0];
      pass.Send(column, nth, {corner.view, memory.round_faces[source]}, sum,
                record < 0 ? -1 : record + group);
    }
  }
};

template <typename Body>
__global__ void __launch_bounds__(kThreadsInBlock, FS_BLOCKS)
    FaceSumsKernel(const __grid_constant__ Pass pass, int cells_down, bool reversed,
                   const __grid_constant__ Body body) {
  using Warp = WarpOfCells<Body>;
  __shared__ typename Warp::Memory memory[kThreadsInBlock / kWarpSize];
  AwaitEarlierKernels();
  const ImageStack& stack = pass.stack;
  const auto lane = static_cast<int>(threadIdx.x % kWarpSize);
  const auto own = static_cast<int>(threadIdx.x / kWarpSize);
  const Pixel corner = Pixel::At(
      stack, static_cast<int>(blockIdx.z),
      (static_cast<int>(blockIdx.y) * (kThreadsInBlock / kWarpSize) + own) * cells_down * kCellSide,
      static_cast<int>(BlockIndex(reversed)) * kCellsAcross * kCellSide);
  if (corner.row >= stack.height) return;
  const int cell_count = kCellsAcross * cells_down;
  int cell = pass.sink.is_first_pass() || pass.recorded == nullptr ? 0 : pass.RecordedFrom(corner);
  if (cell == cell_count) return;

  const int last_row = stack.height - 1 - corner.row, last_column = stack.width - 1 - corner.column;
  const int32_t* faces = pass.face_id + corner.index;
  int all = kNoFace;  // This also brings the ids into the cache together.
#pragma unroll 8
  for (int y = 0; y < cells_down * kCellSide; ++y)
    all &= LoadConstant(&faces[Min(y, last_row) * stack.width + Min(lane, last_column)]);
  int recorded = cell_count;
  if (__all_sync(kWholeWarp, all == kNoFace)) cell = cell_count;

  Warp warp{body, pass, memory[own], corner, lane, 256 / pass.list.count + 1};
  const auto visit = [&](int y, int x) {
    const int face =
        y <= last_row && x <= last_column ? LoadConstant(&faces[y * stack.width + x]) : kNoFace;
    if (face != kNoFace) body.Prefetch(corner.index + y * stack.width + x);
    return typename Warp::Found{face};
  };
  while (cell < cell_count) {
    const int first_cell = cell;
    for (; cell < cell_count && warp.has_room(); ++cell) {
      const int y = cell / kCellsAcross * kCellSide + lane / kCellSide;
      const int x = cell % kCellsAcross * kCellSide + lane % kCellSide;
      typename Warp::Found upper = visit(y, x), lower = visit(y + kCellSide / 2, x);
      if (__all_sync(kWholeWarp, (upper.face & lower.face) == kNoFace)) continue;
      warp.Group(upper, lower);
      warp.Pool(cell, upper);
      warp.Pool(cell, lower);
    }
    if (!warp.Drain()) recorded = Min(recorded, first_cell);
  }
  if (lane == 0 && pass.sink.is_first_pass() && pass.recorded != nullptr)
    pass.RecordedFrom(corner) = static_cast<uint8_t>(recorded);
}

template <typename Body>
void SumCellOnCpu(const Pass& pass, Pixel corner, const Body& body) {
  const bool is_first_pass = pass.sink.is_first_pass();
  if (!is_first_pass && pass.recorded != nullptr && pass.RecordedFrom(corner) != 0) return;
  const ImageStack& stack = pass.stack;
  int faces[kCellSide * kCellSide];
  uint64_t bits[kCellSide * kCellSide];
  int count = 0;
  const int height = Min(kCellSide, stack.height - corner.row),
            width = Min(kCellSide, stack.width - corner.column);
  for (int y = 0; y < height; ++y) {
    const int32_t* row = pass.face_id + corner.index + y * stack.width;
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
  const int record = is_first_pass && count > 0 ? pass.records.Claim(count) : -1;
  if (is_first_pass && pass.recorded != nullptr)
    pass.RecordedFrom(corner) = record >= 0 || count == 0 ? 1 : 0;
  for (int i = 0; i < count; ++i) {
    const bool is_quartered = IsQuartered(bits[i]);
    CornerSums<Body::kColumns> sums[kQuarters];
    for (int k = 0; k < (is_quartered ? kQuarters : 1); ++k)
      sums[k] = body.Sum(
          faces[i], PixelGroup{corner, stack.width, is_quartered ? Quarter(bits[i], k) : bits[i]});
    for (int nth = 0, c = pass.list.first; nth < pass.list.count; ++nth, ++c) {
      pass.Send(
          pass.list.columns[nth], nth, {corner.view, faces[i]},
          is_quartered ? AddQuarters(sums[0][c], sums[1][c], sums[2][c], sums[3][c]) : sums[0][c],
          record < 0 ? -1 : record + i);
    }
  }
}

template <typename Body>
void RunPass(Device& device, const char* name, const Pass& pass, const Body& body) {
  const ImageStack& stack = pass.stack;
  const int cell_rows = DivideRoundingUp(stack.height, kCellSide);
  device.Launch(name, [&] {
    if (device.info().is_gpu) {
      // A larger pool leaves fewer lanes idle, but a small job needs more warps to fill the GPU.
      static const int tuned = Tune("CD", 0);
      constexpr int kLargeJob = 1 << 22;
      const int cells_down = tuned ? tuned : stack.pixel_count() < kLargeJob ? 1 : 2;
      const dim3 grid(BlockCount(stack.width, kCellsAcross * kCellSide),
                      BlockCount(cell_rows, kThreadsInBlock / kWarpSize * cells_down), stack.views);
      StartKernel(device, FaceSumsKernel<Body>, {grid, kThreadsInBlock}, pass, cells_down,
                  device.launch_shape().reversed, body);
      return;
    }
    device.RunOnThreads(int64_t{stack.views} * cell_rows, 1, [&](int64_t begin, int64_t end) {
      for (auto i = static_cast<int>(begin); i < end; ++i) {
        for (int column = 0; column < stack.width; column += kCellSide) {
          SumCellOnCpu(pass, Pixel::At(stack, i / cell_rows, i % cell_rows * kCellSide, column),
                       body);
        }
      }
    });
  });
}

}  // namespace face_sums_internal

// Serves one Sum::Run, which calls Send alike in both of its passes.
class FaceSums {
 public:
  // Bytes beyond the Sum's.
  static int64_t Size(const ImageStack& stack) {
    return RecordMemory::Size(stack) + CellCount(stack);
  }

  FaceSums(Device& device, const ImageStack& stack, const int32_t* face_id)
      : device_(device), stack_(stack), face_id_(face_id) {}

  // body.Sum(face, PixelGroup) gives CornerSums<Body::kColumns>. body.Prefetch(pixel index) may ask
  // early for what that will read.
  template <typename Body>
  void Send(const char* name, const SumSink& sink, const ColumnList& columns, const Body& body) {
    face_sums_internal::Pass pass{stack_, face_id_, columns, sink};
    // Of several calls in a pass, for many channels, only the first has records.
    if (sink.is_first_pass() && !records_) {
      records_.emplace(device_, stack_, columns.count);
      recorded_ = device_.Allocate<uint8_t>(CellCount(stack_));
    } else if (!sink.is_first_pass() && records_) {
      records_->Replay(device_, name, columns, sink);
    } else {
      return face_sums_internal::RunPass(device_, name, pass, body);
    }
    pass.records = records_->get();
    pass.recorded = recorded_.get();
    face_sums_internal::RunPass(device_, name, pass, body);
    if (!sink.is_first_pass()) records_.reset();
  }

 private:
  static int64_t CellCount(const ImageStack& stack) {
    return int64_t{stack.views} * DivideRoundingUp(stack.height, PixelGroup::kCellSide) *
           DivideRoundingUp(stack.width, PixelGroup::kCellSide);
  }

  Device& device_;
  ImageStack stack_;
  const int32_t* face_id_;
  std::optional<RecordMemory> records_;
  Buffer<uint8_t> recorded_;
};

}  // namespace bitraster

#endif  // CORE_MESH_FACE_SUMS_H_
