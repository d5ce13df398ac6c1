#include "core/device/combining_sums.h"
#include "core/mesh/corner_sums.h"

namespace bitraster {
namespace {

// Reads kPositions of a corner's terms and up to kChannels of the rest. To read both kinds, the two
// tensors must share their indices.
template <int kPositions, int kChannels>
struct RecordLayout {
  static constexpr int kWidth = kPositions + kChannels;
  static constexpr bool kHasTags = kPositions > 0 && kChannels > 0;
  static constexpr int kLog2Entries = 9;

  static constexpr int kMaxRegisters = 48;

  Records records;
  CornerTargets targets;
  int position_count;
  int channel_count;

  BR_HD ColumnPlace Place(int column) const {
    if (column < kPositions)
      return {targets.clip.slot.first + CornerTargets::Coordinate(column, kPositions), 4, false};
    return {targets.attribute.slot.first + column - kPositions,
            static_cast<uint32_t>(targets.attribute.row_size), kHasTags};
  }

  BR_HD TermRow<kWidth> Read(int record, int corner) const {
    const int columns = kHasTags ? kWidth : position_count + channel_count;
    const float* words = &records.words[int64_t{record} * Records::Stride(columns)].x;
    const auto view = static_cast<int>(BitsOf(LoadConstant(words)));
    const auto face = static_cast<int>(BitsOf(LoadConstant(words + 1)));
    const float* terms = words + 2 + corner * columns + (kPositions == 0 ? position_count : 0);
    TermRow<kWidth> row;
    BR_UNROLL
    for (int c = 0; c < kWidth; ++c)
      row.terms[c] = kPositions > 0 || c < channel_count ? LoadConstant(terms + c) : 0;
    const CornerTensor& keyed = kPositions > 0 ? targets.clip : targets.attribute;
    const int index = keyed.rows.Of(face, corner);
    row.key = keyed.RowOf(view, index);
    row.tag = targets.attribute.RowOf(view, index);
    return row;
  }
};

// A vertex has about four corners within a patch, so this many leave the table less than half full.
constexpr int kMaxRounds = 3;

template <typename Layout>
__global__ void __launch_bounds__(kMaxBlockSize, kMinBlocks<Layout>)
    SendRecordsKernel(Layout layout, CombiningSink<Layout> sink) {
  constexpr int kThreads = CombiningSink<Layout>::kThreads;
  const int count = 3 * layout.records.count();
  const int rounds =
      Clamp(DivideRoundingUp(count, static_cast<int>(gridDim.x) * kThreads), 1, kMaxRounds);
  const int share = rounds * kThreads;
  for (int first = static_cast<int>(blockIdx.x) * share; first < count;
       first += static_cast<int>(gridDim.x) * share) {
    const int own = first + static_cast<int>(threadIdx.x);
    TermRow<Layout::kWidth> rows[kMaxRounds];
    BR_UNROLL
    for (int round = 0, i = own; round < kMaxRounds; ++round, i += kThreads) {
      if (round < rounds && i < count) rows[round] = layout.Read(i / 3, i % 3);
    }
    sink.Combine([&] {
      BR_UNROLL
      for (int round = 0, i = own; round < kMaxRounds; ++round, i += kThreads) {
        if (round < rounds && i < count) sink.Add(rows[round]);
        __syncwarp();
      }
    });
    __syncthreads();
  }
}

template <typename Layout>
void SendColumns(Device& device, const char* name, const Layout& layout, const SumSink& plain) {
  const CombiningSink sink(plain, layout);
  device.Launch(name, [&] {
    if (device.info().is_gpu) {
      constexpr unsigned kBlocksPerProcessor = 5;  // What its registers hold.
      StartKernel(device, SendRecordsKernel<Layout>,
                  {device.info().processor_count * kBlocksPerProcessor, 1, 1, sink.kThreads,
                   sink.shared_size()},
                  layout, sink);
      return;
    }
    constexpr int kGrain = 512;
    device.RunOnThreads(layout.records.count(), kGrain, [&](int64_t begin, int64_t end) {
      for (auto record = static_cast<int>(begin); record < end; ++record) {
        for (int corner = 0; corner < 3; ++corner) sink.Add(layout.Read(record, corner));
      }
    });
  });
}

}  // namespace

void SendRecords(Device& device, const char* name, const Records& records, int position_count,
                 int channel_count, const CornerTargets& targets, const SumSink& sink) {
  const auto send = [&]<int kPositions, int kChannels>() {
    SendColumns(
        device, name,
        RecordLayout<kPositions, kChannels>{records, targets, position_count, channel_count}, sink);
  };
  const int positions = targets.clip.slot.wanted() ? position_count : 0;
  const int channels = targets.attribute.slot.wanted() ? channel_count : 0;
  if (positions == 3 && channels == 3 && targets.clip.rows.table == targets.attribute.rows.table)
    return send.template operator()<3, 3>();
  if (positions == 3) send.template operator()<3, 0>();
  if (positions == 4) send.template operator()<4, 0>();
  if (channels > 0) send.template operator()<0, ChannelGroup::kSize>();
}

}  // namespace bitraster
