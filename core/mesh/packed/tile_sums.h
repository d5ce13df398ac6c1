// Sums from pixels to the corners of their faces, in one kernel for each pass of the second level.
// The first level is that of face_sums.h, so the bits are too. This form adds each tile twice, but
// launches fewer kernels, keeps no records, and takes any number of channels. For .cu files only.

#ifndef CORE_MESH_PACKED_TILE_SUMS_H_
#define CORE_MESH_PACKED_TILE_SUMS_H_

#include "core/mesh/packed/guarded_faces.h"
#include "core/mesh/surface/face_sums.h"
#include "core/parallel/row_sends.h"

namespace bitraster {

namespace tile_sums_internal {

template <typename Body>
struct SendTile {
  static constexpr int kColumns = Body::kColumns;
  static constexpr int kTileWidth = face_sums_internal::kTileWidth;
  static constexpr int kTileHeight = face_sums_internal::kTileHeight;
  using Sender = RowSender<3, kColumns>;

  Body body;
  ImageStack stack;
  ImageStack tiles;
  GuardedFaces faces;
  SumSink sink;
  SumSlot slot;

  BR_HD void operator()(int index) const {
    const Pixel tile = Pixel::At(tiles, index);
    const auto pixel_of = [&](int lane) {
      return Pixel::At(stack, tile.view, tile.row * kTileHeight + lane / kTileWidth,
                       tile.column * kTileWidth + lane % kTileWidth);
    };
    PerLane<Index3> rows;
    const PerLane<int> ids = MapLanes([&](int lane) {
      const Pixel pixel = pixel_of(lane);
      if (pixel.row >= stack.height || pixel.column >= stack.width) return kNoFace;
      const int face = body.FaceAt(pixel);
      const bool has_face = faces.Find(face, rows[lane]);
      if constexpr (requires { body.Visit(pixel, has_face, rows[lane]); }) {
        if (sink.is_first_pass()) body.Visit(pixel, has_face, rows[lane]);
      }
      return has_face ? face : kNoFace;
    });
    if (Ballot([&](int lane) { return ids[lane] != kNoFace; }) == 0) return;

    const LaneGroups groups(ids);
    for (int first = 0; first < body.column_count(); first += kColumns) {
      groups.Sum(
          [](int face) { return face; },
          [&](int /*face*/, int lane) { return body.Terms(rows[lane], pixel_of(lane), first); },
          [&](int nth, int face, const CornerTerms<kColumns>& terms) {
            const Index3 own = faces.table[face];
            typename Sender::Entry& entry = Sender::Stage(nth);
            BR_UNROLL
            for (int corner = 0; corner < 3; ++corner) {
              entry.firsts[corner] = body.FirstElement(tile.view, own[corner]) + first;
              BR_UNROLL
              for (int c = 0; c < kColumns; ++c) entry.terms[corner][c] = terms[c][corner];
            }
          });
      Sender::Send(sink, slot, groups.count(), [](int c) { return Body::Offset(c); });
    }
  }
};

}  // namespace tile_sums_internal

// A Body has:
//   static constexpr int kColumns;  // How many it sums at once.
//   BR_HD int column_count() const;
//   BR_HD int FaceAt(Pixel) const;
//   BR_HD CornerTerms<kColumns> Terms(Index3 rows, Pixel, int first_column) const;
//   BR_HD int FirstElement(int view, int row) const;  // Of a row, within `slot`.
//   BR_HD static int Offset(int column);              // From there.
// If it has Visit(Pixel, bool has_face, Index3 rows), that is called once for each pixel.
template <typename Body>
void SumTilesIntoCorners(Device& device, const char* name, const ImageStack& stack,
                         const GuardedFaces& faces, Sum& sum, SumSlot slot, const Body& body) {
  using Kernel = tile_sums_internal::SendTile<Body>;
  const ImageStack tiles = face_sums_internal::TilesOf(stack);
  sum.Run([&](const SumSink& sink) {
    ParallelForWarps(device, name, tiles.pixel_count(),
                     Kernel{body, stack, tiles, faces, sink, slot},
                     Kernel::Sender::kSharedSizePerLane);
  });
}

}  // namespace bitraster

#endif  // CORE_MESH_PACKED_TILE_SUMS_H_
