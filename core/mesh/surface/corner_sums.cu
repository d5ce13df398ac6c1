#include "core/mesh/surface/corner_sums.h"
#include "core/parallel/combining_sums.h"

namespace bitraster {
namespace {

// Reads kPositions of a corner's terms and up to kChannels of the rest. To read both kinds, the two
// tensors must share their indices.
template <int kPositions, int kChannels>
struct RecordLayout {
  static constexpr int kWidth = kPositions + kChannels;
  static constexpr bool kHasTags = kPositions > 0 && kChannels > 0;
  static constexpr int kLog2Entries = 9;

  Records records;
  CornerTargets targets;
  int position_count;
  int channel_count;

  static constexpr int LaneOfColumn(int column) {
    if (column < kPositions) return CornerTargets::Coordinate(column, kPositions);
    return (kHasTags ? 4 : 0) + column - kPositions;
  }
  BR_HD ColumnTarget TargetOf(int column) const {
    if (column < kPositions)
      return {targets.clip.slot.first + CornerTargets::Coordinate(column, kPositions), 4, false};
    return {targets.attribute.slot.first + column - kPositions,
            static_cast<uint32_t>(targets.attribute.row_size), kHasTags};
  }

  BR_HD void FetchIndices(int record) const {
    const Index3* table = (kPositions > 0 ? targets.clip : targets.attribute).rows.table;
    if (table != nullptr) Prefetch(&table[BitsOf(records.At(record, 0).y)]);
  }

  BR_HD Vector3<TermRow<kWidth>> Read(int record) const {
    const Vec4 head = records.At(record, 0);
    const auto view = static_cast<int>(BitsOf(head.x));
    const CornerTensor& keyed = kPositions > 0 ? targets.clip : targets.attribute;
    const Index3 indices = keyed.rows[static_cast<int>(BitsOf(head.y))];
    Vec4 planes[Records::PlaneCount(kWidth)] = {head};
    constexpr int kPlanesRead = kHasTags ? Records::PlaneCount(kWidth) : 0;
    BR_UNROLL
    for (int i = 1; i < kPlanesRead; ++i) planes[i] = records.At(record, i);
    const auto read = [&](int corner) {
      TermRow<kWidth> row{static_cast<uint32_t>(keyed.RowOf(view, indices[corner])),
                          static_cast<uint32_t>(targets.attribute.RowOf(view, indices[corner]))};
      BR_UNROLL
      for (int c = 0; c < kWidth; ++c) {
        if constexpr (kHasTags) {  // It takes the whole record.
          row.terms[c] = planes[(2 + corner * kWidth + c) / 4][(2 + corner * kWidth + c) % 4];
        } else if (kPositions > 0 || c < channel_count) {
          const int word = 2 + corner * (position_count + channel_count) +
                           (kPositions == 0 ? position_count : 0) + c;
          row.terms[c] = (&records.At(record, word / 4).x)[word % 4];
        }
      }
      return row;
    };
    return {read(0), read(1), read(2)};
  }
};

// A vertex has about four corners within a patch, so a record for each thread leaves the table less
// than half full.
template <typename Layout>
struct SendChunk {
  static constexpr int kMaxRegisters = 48;

  Layout layout;
  CombiningSink<Layout> sink;

  BR_HD int count() const { return layout.records.count(); }

  // The records of a large face follow each other. If most of a warp's are such, the table has room
  // for several copies of their few vertices.
  __device__ static uint32_t CopyFor(uint32_t key) {
    constexpr uint32_t kCopies = 4;
    const uint32_t repeats = __ballot_sync(kWholeWarp, __shfl_xor_sync(kWholeWarp, key, 1) == key);
    return PopCount(repeats) >= kWarpSize * 3 / 4 ? threadIdx.x % kCopies : 0;
  }

  BR_HD void operator()(int first, int count) const {
#ifndef __CUDA_ARCH__
    const int end = Min(first + kBlockThreads, count);
    for (int record = first; record < end; ++record) layout.FetchIndices(record);
    // A record's destinations are fetched while those before it are added.
    constexpr int kAhead = 8;
    Vector3<TermRow<Layout::kWidth>> waiting[kAhead];
    for (int record = first; record < end + kAhead; ++record) {
      auto& rows = waiting[record % kAhead];
      if (record >= first + kAhead) {
        BR_UNROLL
        for (int corner = 0; corner < 3; ++corner) sink.Add(rows[corner], true);
      }
      if (record >= end) continue;
      rows = layout.Read(record);
      BR_UNROLL
      for (int corner = 0; corner < 3; ++corner) sink.Fetch(rows[corner]);
    }
#else
    const auto rows =
        MapThreads([&](int thread) { return layout.Read(Min(first + thread, count - 1)); });
    sink.Combine([&] {
      ForEachThread([&](int thread) {
        const uint32_t copy = CopyFor(rows[thread][0].key);
        BR_UNROLL
        for (int corner = 0; corner < 3; ++corner)
          sink.Add(rows[thread][corner], first + thread < count, copy);
      });
    });
#endif
  }
};

template <typename Layout>
void SendColumns(Device& device, const char* name, const Layout& layout, const SumSink& plain) {
  const CombiningSink sink(plain, layout);
  ParallelForChunks(device, name, sink.shared_size(), SendChunk<Layout>{layout, sink});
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
