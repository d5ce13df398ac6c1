// Spreads the pixels of faces' bounding boxes over warps, whatever their sizes. For .cu files only.

#ifndef CORE_MESH_RASTER_BOXES_H_
#define CORE_MESH_RASTER_BOXES_H_

#include "core/parallel/image_box.h"
#include "core/parallel/loops.h"

namespace bitraster {

// How far apart one lane's pixels lie in a row. A warp covers 8 by 4 pixels at a time.
BR_HD constexpr int RunStep() { return Lane::count() == 1 ? 1 : 8; }

// Calls body(row, first column, count) for each row of a lane's pixels.
template <typename Body>
BR_HD void ForEachRun(const Box& box, Lane lane, const Body& body) {
  const int column = box.left + lane.index % RunStep();
  const int count = DivideRoundingUp(box.right - column, RunStep());
  for (int row = box.top + lane.index / RunStep(); row < box.bottom;
       row += Lane::count() / RunStep())
    body(row, column, count);
}

// Calls body(row, column) for each pixel, on one of the lanes.
template <typename Body>
BR_HD void ForEachPixel(const Box& box, Lane lane, const Body& body) {
  ForEachRun(box, lane, [&](int row, int first, int /*count*/) {
    for (int column = first; column < box.right; column += RunStep()) body(row, column);
  });
}

// One warp's share of a box. The pieces start at the box's corner, so they depend on it alone.
struct Pieces {
  static constexpr int kSide = 32;

  int first;
  int step;

  BR_HD static int Count(const Box& box) {
    return DivideRoundingUp(box.width(), kSide) * DivideRoundingUp(box.height(), kSide);
  }

  template <typename Body>
  BR_HD void ForEach(const Box& box, const Body& body) const {
    const int across = DivideRoundingUp(box.width(), kSide);
    for (int piece = first, count = Count(box); piece < count; piece += step) {
      const int left = box.left + piece % across * kSide;
      const int top = box.top + piece / across * kSide;
      body(Box{left, top, Min(left + kSide, box.right), Min(top + kSide, box.bottom)});
    }
  }
};

// Two queues in one array: boxes for one warp from the front, boxes for many from the back.
struct BoxQueues {
  static constexpr int kMaxPiecesForOneWarp = 9;
  // A dozen faces that fill the frame then keep a large GPU busy.
  static constexpr int kWarpsForLargeBox = 512;

  uint32_t* sizes;
  int32_t* items;
  int capacity;

  BR_HD void Push(const Box& box, int item) const {
    if (Pieces::Count(box) > kMaxPiecesForOneWarp) return PushLarge(item);
    items[ClaimSlots(&sizes[0])] = item;
  }
  BR_HD void PushLarge(int item) const { items[capacity - 1 - AtomicAdd(&sizes[1], 1u)] = item; }
};

// Owns empty queues with room for `capacity` items.
struct BoxQueueMemory {
  BoxQueueMemory(Device& device, int64_t capacity)
      : sizes(device.AllocateFilled<uint32_t>(2)),
        items(device.Allocate<int32_t>(capacity)),
        queues{sizes.get(), items.get(), static_cast<int>(capacity)} {}

  Buffer<uint32_t> sizes;
  Buffer<int32_t> items;
  BoxQueues queues;
};

namespace boxes_internal {

template <typename Body>
struct Dequeue {
  const int32_t* first_item;
  int direction;
  int parts;
  Body body;
  InterruptCheck interrupt;

  BR_HD void operator()(int slot, int part, Lane lane) const {
    body(first_item[slot * direction], Pieces{part, parts}, lane);
  }
};

}  // namespace boxes_internal

// Calls body(item, Pieces, Lane) on whole teams, until every piece of every box has had one. The
// large boxes go to `large_body`. Each other box has `teams`, a power of two.
template <Team kTeam = Team::kWarp, typename Body, typename LargeBody>
void ForEachQueuedBox(Device& device, const char* name, const BoxQueues& queues, const Body& body,
                      const LargeBody& large_body, int teams = 1) {
  using boxes_internal::Dequeue;
  if (queues.capacity == 0 || !device.ok()) return;
  ParallelForQueue<kTeam>(device, name, queues.sizes, teams,
                          Dequeue<Body>{queues.items, 1, teams, body, device.interrupt_check()});
  const int parts = device.info().is_gpu ? BoxQueues::kWarpsForLargeBox : 32;
  ParallelForQueue<kTeam>(device, name, queues.sizes + 1, parts,
                          Dequeue<LargeBody>{queues.items + queues.capacity - 1, -1, parts,
                                             large_body, device.interrupt_check()});
}

template <Team kTeam = Team::kWarp, typename Body>
void ForEachQueuedBox(Device& device, const char* name, const BoxQueues& queues, const Body& body) {
  ForEachQueuedBox<kTeam>(device, name, queues, body, body);
}

}  // namespace bitraster

#endif  // CORE_MESH_RASTER_BOXES_H_
