// The merges of one job on one device. Each collects the contributions of that device's pieces,
// over several runs, and is then completed with any peers.
//
// A sum takes two rounds: one for the largest exponents, and one for the integers that those scale.
// Results that were finished with a piece's own exponents could not be merged to the same bits.

#ifndef CORE_PIECES_PIECE_MERGES_H_
#define CORE_PIECES_PIECE_MERGES_H_

#include <map>

#include "core/parallel/merges.h"
#include "core/pieces/peers.h"

namespace bitraster {

inline constexpr int64_t kMaxPieces = 65535;

struct Piece {
  int64_t first_view;
  int64_t view_count;
  int64_t index;  // Among all of the job's.
  // With more pieces than views, the spare ones run on a view only to take part in the merges.
  bool is_spare;
};

class PieceMerges final : public Merges {
 public:
  // `pieces` are this device's, of a job of `views`. `peers` may be null.
  PieceMerges(Device& device, const std::vector<Piece>& pieces, int64_t views, Peers* peers)
      : device_(device), pieces_(pieces), views_(views), peers_(peers) {}

  void BeginRun(int piece) { piece_ = piece; }
  // Makes the joins that were left for later. True if they had every piece's contribution.
  bool EndRun();

  void MergeExponents(const SharedDestinations& sum) override;
  void MergeTotals(const SharedDestinations& sum) override;
  Tensor Join(const Tensor& rows) override;
  void JoinLater(const Tensor& rows, std::function<void(const Tensor&)> use) override;
  void BeginStep(int key) override;
  bool EndStep() override;

  // Whether a total may have left 64 bits. Waits for the device.
  bool HasOverflowed() const;

 private:
  // Which of this device's pieces have contributed to one reduction.
  struct Round {
    std::vector<bool> has_given;
    size_t given_count = 0;
  };

  struct Merge {
    Round first, second;
    Buffer<uint8_t> exponents;
    Buffer<int64_t> totals;
    Tensor whole;
  };

  struct LaterJoin {
    int key, ordinal;
    Tensor rows;
    std::function<void(const Tensor&)> use;
  };

  bool IsComplete(const Round& round) const { return round.given_count == pieces_.size(); }
  // Calls `give` unless this piece has contributed. After the last piece, it reduces `memory` with
  // the peers.
  void Contribute(Round& round, absl::FunctionRef<void()> give, Reduction reduction,
                  const Buffer<void>& memory, int64_t count);
  Merge& current() { return merges_[{key_, ordinal_}]; }
  void Finish(const Round& last_round);

  Device& device_;
  const std::vector<Piece>& pieces_;
  int64_t views_;
  Peers* peers_;
  std::map<std::pair<int, int>, Merge> merges_;
  std::vector<LaterJoin> later_;
  Buffer<uint32_t> overflow_;
  int piece_ = 0;
  int key_ = 0, ordinal_ = 0;  // The step, and how many merges it has made.
  bool is_step_complete_ = true;
};

}  // namespace bitraster

#endif  // CORE_PIECES_PIECE_MERGES_H_
