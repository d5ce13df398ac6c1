// Pixels of one view in the lanes of a packet, for formulas that take either them or one Pixel.

#ifndef CORE_PARALLEL_PIXEL_PACKET_H_
#define CORE_PARALLEL_PIXEL_PACKET_H_

#include "core/device/image_stack.h"
#include "core/numerics/packet.h"

namespace bitraster {

struct PixelPacket {
  int view;
  IntPacket row, column, index;

#ifndef __CUDA_ARCH__
  // That pixel and the next ones of its row.
  BR_INLINE static PixelPacket From(Pixel first) {
    return {first.view, first.row, first.column + LaneNumbers(), first.index + LaneNumbers()};
  }
#endif
};

template <typename Integer>
using PixelsOf = std::conditional_t<std::is_same_v<Integer, int>, Pixel, PixelPacket>;

// value(Pixel), in a packet if there are several.
template <typename Value>
BR_HD auto AtEach(Pixel pixel, const Value& value) {
  return value(pixel);
}
template <typename Value>
BR_HD auto AtEach(const PixelPacket& pixels, const Value& value) {
  return PacketOf([&](int i) {
    return value(Pixel{pixels.view, LaneOf(pixels.row, i), LaneOf(pixels.column, i),
                       LaneOf(pixels.index, i)});
  });
}

}  // namespace bitraster

#endif  // CORE_PARALLEL_PIXEL_PACKET_H_
