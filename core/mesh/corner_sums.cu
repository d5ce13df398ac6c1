#include "core/mesh/corner_sums.h"

namespace bitraster {
namespace {

struct RecordReader {
  Records records;
  CornerTargets targets;
  int position_count;
  int channel_count;

  template <typename Sink>
  BR_HD void Send(const Sink& sink, int record, int corner) const {
    const int columns = position_count + channel_count;
    const Vec4* own = records.words + int64_t{record} * Records::Stride(columns);
    const float* words = &own->x;
    const ViewAndFace owner{static_cast<int>(BitsOf(LoadConstant(words))),
                            static_cast<int>(BitsOf(LoadConstant(words + 1)))};
    const float* terms = words + 2 + corner * columns;
    targets.Send(sink, owner, corner, position_count, channel_count,
                 [&](int column) { return LoadConstant(terms + column); });
  }
};

using CornerSink = CombiningSink<ChannelGroup::kSize>;

// A block takes as many corners as leave its table of vertices about half full.
__global__ void __launch_bounds__(CornerSink::kThreads)
    SendRecordsKernel(RecordReader reader, CornerSink sink, int max_rounds) {
  AwaitEarlierKernels();
  const int count = 3 * reader.records.count();
  const int rounds = Clamp(
      DivideRoundingUp(count, static_cast<int>(gridDim.x) * CornerSink::kThreads), 1, max_rounds);
  const int share = rounds * CornerSink::kThreads;
  for (int first = static_cast<int>(blockIdx.x) * share; first < count;
       first += static_cast<int>(gridDim.x) * share) {
    sink.Combine([&] {
      for (int round = 0; round < rounds; ++round) {
        const int i = first + round * CornerSink::kThreads + static_cast<int>(threadIdx.x);
        if (i < count) reader.Send(sink, i / 3, i % 3);
        __syncwarp();
      }
    });
    __syncthreads();
  }
}

}  // namespace

void SendRecords(Device& device, const char* name, const Records& records, int position_count,
                 int channel_count, const CornerTargets& targets, const SumSink& sink) {
  const RecordReader reader{records, targets, position_count, channel_count};
  device.Launch(name, [&] {
    if (device.info().is_gpu) {
      constexpr unsigned kBlocksPerProcessor = 6;  // What its shared memory holds.
      const CornerSink combining(sink);
      StartKernel(device, SendRecordsKernel,
                  {device.info().processor_count * kBlocksPerProcessor, 1, 1, CornerSink::kThreads,
                   combining.shared_size()},
                  reader, combining, Tune("ROUNDS", 2));
      return;
    }
    constexpr int kGrain = 512;
    device.RunOnThreads(records.count(), kGrain, [&](int64_t begin, int64_t end) {
      for (auto record = static_cast<int>(begin); record < end; ++record) {
        for (int corner = 0; corner < 3; ++corner) reader.Send(RowSink{sink}, record, corner);
      }
    });
  });
}

}  // namespace bitraster
