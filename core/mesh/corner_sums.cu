#include "core/device/parallel.h"
#include "core/mesh/corner_sums.h"

namespace bitraster {
namespace {

// A thread keeps to one column, and its neighbours take the others, so their atomics share lines.
struct ReplayRecords {
  Records records;
  ColumnList list;
  SumSink sink;
  int stride;

  BR_HD void operator()(int64_t thread) const {
    const int own = static_cast<int>(thread) % list.count;
    const Column column = list.columns[own];
    const auto count = static_cast<int>(records.count());
    for (int i = static_cast<int>(thread) / list.count; i < count; i += stride) {
      const Records::Owner owner = records.owners[i];
      column.Send(sink, owner.view, owner.face, records.sums[i * list.count + own]);
    }
  }
};

}  // namespace

RecordMemory::RecordMemory(Device& device, const ImageStack& stack, int column_count) {
  const int64_t capacity = stack.pixel_count() / kPixelsPerRecord;
  counts_ = device.AllocateFilled<Records::Counts>(1);
  owners_ = device.Allocate<Records::Owner>(capacity);
  sums_ = device.Allocate<Vec3>(capacity * column_count);
  records_ = {counts_.get(), owners_.get(), sums_.get(), static_cast<uint32_t>(capacity)};
}

void RecordMemory::Replay(Device& device, const char* name, const ColumnList& columns,
                          const SumSink& sink) const {
  if (!device.ok()) return;
  if (device.info().is_gpu) {
    constexpr int kThreadsPerProcessor = 2048;
    const int stride = device.info().processor_count * kThreadsPerProcessor / columns.count;
    return ParallelFor(device, name, int64_t{stride} * columns.count,
                       ReplayRecords{records_, columns, sink, stride});
  }
  device.Launch(name, [&] {
    constexpr int kGrain = 512;
    device.RunOnThreads(records_.count(), kGrain, [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i) {
        const Records::Owner owner = records_.owners[i];
        for (int c = 0; c < columns.count; ++c)
          columns.columns[c].Send(sink, owner.view, owner.face,
                                  records_.sums[i * columns.count + c]);
      }
    });
  });
}

}  // namespace bitraster
