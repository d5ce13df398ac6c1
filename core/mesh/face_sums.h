// The first level of the sums from pixels to the corners of their faces. For .cu files only.
//
// The image is cut into tiles of 8 by 4. Within a tile, the terms of one face are added in float,
// in reading order. Both facts decide bits, and belong to the numerics version.

#ifndef CORE_MESH_FACE_SUMS_H_
#define CORE_MESH_FACE_SUMS_H_

#include "core/device/parallel.h"
#include "core/mesh/screen_mesh.h"

namespace bitraster {

// A column is one quantity, such as x or a channel, with a term for each of a face's corners.
inline constexpr int kMaxFaceSumColumns = 11;

// Where a pixel writes its terms.
struct PixelTerms {
  Vec3* columns;

  BR_HD void Set(int column, Vec3 terms) const { columns[column] = terms; }
};

namespace face_sums_internal {

inline constexpr int kTileWidth = 8;
inline constexpr int kTileHeight = kWarpSize / kTileWidth;
// Side by side, so that a warp reads whole cache lines.
inline constexpr int kTilesPerWarp = 4;

// An odd count of Vec3 keeps the lanes on different banks of shared memory.
BR_HD int Stride(int columns) { return columns | 1; }

BR_HD Vec3 AddInOrder(const Vec3* terms, int stride, uint32_t pixels) {
  Vec3 total{};
  for (; pixels != 0; pixels &= pixels - 1) total = total + terms[LowestBit(pixels) * stride];
  return total;
}

struct Group {
  uint32_t pixels;
  int face;
};

inline constexpr int SharedSizePerWarp(int stride) {
  return kWarpSize * static_cast<int>(sizeof(Group) + stride * sizeof(Vec3));
}

template <typename Body>
__global__ void __launch_bounds__(parallel_internal::kMaxBlockSize)
    FaceSumsKernel(ImageStack stack, const int32_t* face_id, int columns, bool reversed,
                   Body body) {
  extern __shared__ Group shared_memory[];
  const auto lane = static_cast<int>(threadIdx.x % kWarpSize);
  const auto warp = static_cast<int>(threadIdx.x / kWarpSize);
  const int stride = Stride(columns);
  auto* groups = reinterpret_cast<Group*>(reinterpret_cast<char*>(shared_memory) +
                                          warp * SharedSizePerWarp(stride));
  auto* terms = reinterpret_cast<Vec3*>(groups + kWarpSize);

  const auto view = static_cast<int>(blockIdx.z);
  const int row = static_cast<int>(blockIdx.y * (blockDim.x / kWarpSize) + warp) * kTileHeight +
                  lane / kTileWidth;
  const int first_column =
      static_cast<int>(parallel_internal::BlockIndex(reversed)) * kTilesPerWarp * kTileWidth +
      lane % kTileWidth;
  const auto load = [&](int tile) {
    const int column = first_column + tile * kTileWidth;
    return row < stack.height && column < stack.width
               ? face_id[Pixel::At(stack, view, row, column).index]
               : kNoFace;
  };
  const int faces[kTilesPerWarp] = {load(0), load(1), load(2), load(3)};
  if (__all_sync(kWholeWarp, (faces[0] & faces[1] & faces[2] & faces[3]) == kNoFace)) return;

  // Each lane sums one column of one group, and then of the group that is a whole round later.
  const int groups_per_round = kWarpSize / columns;
  const int own_column = lane % columns;
  const int first_group = lane / columns < groups_per_round ? lane / columns : kWarpSize;
#pragma unroll 1
  for (int tile = 0; tile < kTilesPerWarp; ++tile) {
    const int face =
        tile < 2 ? (tile == 0 ? faces[0] : faces[1]) : (tile == 2 ? faces[2] : faces[3]);
    const uint32_t same = __match_any_sync(kWholeWarp, face);
    const bool leads = face != kNoFace && LowestBit(same) == lane;
    const uint32_t leaders = __ballot_sync(kWholeWarp, leads);
    if (leads) groups[PopCount(leaders & ((1u << lane) - 1))] = {same, face};
    if (face != kNoFace) {
      body.Terms(Pixel::At(stack, view, row, first_column + tile * kTileWidth), face,
                 PixelTerms{terms + lane * stride});
    }
    __syncwarp();
    for (int i = first_group; i < PopCount(leaders); i += groups_per_round) {
      body.Send(view, groups[i].face, own_column,
                AddInOrder(terms + own_column, stride, groups[i].pixels));
    }
    __syncwarp();
  }
}

template <typename Body>
void SumTileOnCpu(const ImageStack& stack, const int32_t* face_id, int columns, Pixel corner,
                  const Body& body) {
  Vec3 terms[kWarpSize * kMaxFaceSumColumns];
  Group groups[kWarpSize];
  int group_count = 0;
  for (int y = 0; y < Min(kTileHeight, stack.height - corner.row); ++y) {
    for (int x = 0; x < Min(kTileWidth, stack.width - corner.column); ++x) {
      const Pixel pixel = Pixel::At(stack, corner.view, corner.row + y, corner.column + x);
      const int face = face_id[pixel.index];
      if (face == kNoFace) continue;
      const int lane = y * kTileWidth + x;
      body.Terms(pixel, face, PixelTerms{terms + lane * columns});
      int i = group_count - 1;
      while (i >= 0 && groups[i].face != face) --i;
      if (i < 0) groups[i = group_count++] = {0, face};
      groups[i].pixels |= 1u << lane;
    }
  }
  for (int i = 0; i < group_count; ++i) {
    for (int column = 0; column < columns; ++column) {
      body.Send(corner.view, groups[i].face, column,
                AddInOrder(terms + column, columns, groups[i].pixels));
    }
  }
}

}  // namespace face_sums_internal

// Calls body.Terms(Pixel, face, PixelTerms) for each covered pixel, which sets all `columns`, and
// body.Send(view, face, column, Vec3 total) for each face of each tile.
template <typename Body>
void SumOverFaces(Device& device, const char* name, const ImageStack& stack, const int32_t* face_id,
                  int columns, const Body& body) {
  namespace internal = face_sums_internal;
  if (columns == 0) return;
  device.Launch(name, [&] {
    const LaunchShape shape = device.launch_shape();
    const int tile_rows = DivideRoundingUp(stack.height, internal::kTileHeight);
    if (device.info().is_gpu) {
      const int warps = shape.block_size / kWarpSize;
      const dim3 grid(DivideRoundingUp(stack.width, internal::kTilesPerWarp * internal::kTileWidth),
                      DivideRoundingUp(tile_rows, warps), stack.views);
      internal::FaceSumsKernel<<<grid, shape.block_size,
                                 warps * internal::SharedSizePerWarp(internal::Stride(columns)),
                                 parallel_internal::StreamOf(device)>>>(stack, face_id, columns,
                                                                        shape.reversed, body);
      return;
    }
    device.RunOnThreads(int64_t{stack.views} * tile_rows, 1, [&](int64_t begin, int64_t end) {
      for (auto i = static_cast<int>(begin); i < end; ++i) {
        for (int column = 0; column < stack.width; column += internal::kTileWidth) {
          const Pixel corner =
              Pixel::At(stack, i / tile_rows, i % tile_rows * internal::kTileHeight, column);
          internal::SumTileOnCpu(stack, face_id, columns, corner, body);
        }
      }
    });
  });
}

}  // namespace bitraster

#endif  // CORE_MESH_FACE_SUMS_H_
