// The sums of face_sums.h for many groups of channels, in one kernel for each pass of the second
// level. A warp takes one tile through all groups, so it reads whole rows of the image's gradient,
// and no group needs kernels of its own. For .cu files only.

#ifndef CORE_MESH_SURFACE_MANY_CHANNELS_H_
#define CORE_MESH_SURFACE_MANY_CHANNELS_H_

#include "core/mesh/surface/face_sums.h"
#include "core/parallel/row_sends.h"

namespace bitraster {

namespace many_channels_internal {

template <typename Body>
struct SendGroupsOfTile {
  using Summer = face_sums_internal::PatchSummer<Body>;
  // A row of the clip positions for each corner, and then one of the attribute.
  using Sender = RowSender<6, 4>;

  Summer summer;
  ImageStack tiles;
  int group_count;
  CornerTargets targets;
  SumSink sink;

  BR_HD void Stage(ViewAndFace owner, int first_channel, const typename Summer::Terms& terms,
                   Sender::Entry& entry) const {
    entry = {};
    const auto stage = [&](const CornerTensor& tensor, int first_row, int first_element,
                           const auto& write) {
      if (!tensor.slot.wanted()) return;
      const Index3 rows = tensor.rows[owner.face];
      BR_UNROLL
      for (int k = 0; k < 3; ++k) {
        entry.firsts[first_row + k] = static_cast<uint32_t>(
            tensor.slot.first + tensor.RowOf(owner.view, rows[k]) * tensor.row_size +
            first_element);
        write(k, entry.terms[first_row + k]);
      }
    };
    stage(targets.clip, 0, 0, [&](int corner, float* row) {
      BR_UNROLL
      for (int c = 0; c < Body::kPositions; ++c)
        row[CornerTargets::Coordinate(c, Body::kPositions)] = terms[c][corner];
    });
    stage(targets.attribute, 3, first_channel, [&](int corner, float* row) {
      BR_UNROLL
      for (int c = 0; c < Body::kChannels; ++c) row[c] = terms[Body::kPositions + c][corner];
    });
  }

  BR_HD void operator()(int index) const {
    const Pixel tile = Pixel::At(tiles, index);
    const Pixel corner =
        Pixel::At(summer.stack, tile.view, tile.row * face_sums_internal::kTileHeight,
                  tile.column * face_sums_internal::kTileWidth);
    const LaneGroups groups(summer.FacesOf(corner, 0));
    if (groups.count() == 0) return;
    Summer own = summer;
    for (int group = 0; group < group_count; ++group, own.body.first += Body::kChannels) {
      own.SumTile(
          corner, 0, groups, [&](int face) { return own.body.Load(corner.view, face); }, 0,
          [&](int nth, ViewAndFace owner, const typename Summer::Terms& terms) {
            Stage(owner, group * Body::kChannels, terms, Sender::Stage(nth));
          });
      Sender::Send(sink, SumSlot{0}, groups.count(), [](int c) { return c; });
    }
  }
};

}  // namespace many_channels_internal

// As FaceSums::Send, for `group_count` groups of channels from `body.first` on. The Sum must have
// no other tensors than those of `targets`.
template <typename Body>
void SendManyChannels(Device& device, const char* name, const ImageStack& stack,
                      const int32_t* face_id, const SumSink& sink, const CornerTargets& targets,
                      const Body& body, int group_count) {
  using Kernel = many_channels_internal::SendGroupsOfTile<Body>;
  const ImageStack tiles = face_sums_internal::TilesOf(stack);
  ParallelForWarps(device, name, tiles.pixel_count(),
                   Kernel{{body, stack, face_id}, tiles, group_count, targets, sink},
                   Kernel::Sender::kSharedSizePerLane);
}

}  // namespace bitraster

#endif  // CORE_MESH_SURFACE_MANY_CHANNELS_H_
