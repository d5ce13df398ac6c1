#include "core/pieces/piece_counts.h"

#include <algorithm>
#include <numeric>

#include "core/base/status_macros.h"

namespace bitraster {

PieceCounts::PieceCounts(std::shared_ptr<const Program> program, int64_t piece_count)
    : program_(std::move(program)), piece_count_(piece_count) {
  const Plan& plan = *program_->plan;
  int64_t count = std::ssize(plan.guards) + 1;
  for (const Plan::Tally& tally : plan.tallies) count += std::ssize(tally.names) * LengthOf(tally);
  numbers_.resize(count);
}

int64_t PieceCounts::LengthOf(const Plan::Tally& tally) const {
  const Plan& plan = *program_->plan;
  if (!plan.steps[tally.step].is_piece) return tally.views;
  return tally.is_per_view ? plan.cut.views : piece_count_;
}

void PieceCounts::Note(const Piece& piece, Execution& run) {
  const Plan& plan = *run.program().plan;
  const std::vector<uint32_t> words = run.ReadCounters();
  if (piece.is_spare) return;
  int64_t* next = numbers_.data();
  const auto raise = [](int64_t& number, int64_t value) { number = std::max(number, value); };
  for (size_t i = 0; i < plan.guards.size(); ++i, ++next) {
    const Plan::Guard& guard = plan.guards[i];
    const uint32_t word = words[plan.tally_word_count + i];
    if (word != 0) raise(*next, INT64_MAX - piece.first_view * guard.view_element_count - ~word);
  }
  for (const Plan::Tally& tally : plan.tallies) {
    int64_t first = tally.is_per_view ? piece.first_view : piece.index;
    if (!plan.steps[tally.step].is_piece) first = 0;
    for (int counter = 0; counter < std::ssize(tally.names); ++counter) {
      const std::vector<int64_t> counts = tally.Read(words, counter);
      for (size_t view = 0; view < counts.size(); ++view) raise(next[first + view], counts[view]);
      next += LengthOf(tally);
    }
  }
}

absl::StatusOr<std::vector<Count>> PieceCounts::Finish(Device& device, Peers* peers) {
  const Plan& plan = *program_->plan;
  if (peers != nullptr) numbers_ = peers->AllReduce(device, Reduction::kMaxOfInt64, numbers_);
  BR_RETURN_IF_ERROR(device.status());
  const int64_t* next = numbers_.data();
  for (const Plan::Guard& guard : plan.guards) {
    if (const int64_t number = *next++) return guard.ErrorAt(INT64_MAX - number);
  }
  if (numbers_.back() != 0)
    return absl::OutOfRangeError(
        "a sum across the views has too many large terms for 64 bits: send fewer views");
  std::vector<Count> counts;
  for (const Plan::Tally& tally : plan.tallies) {
    for (const std::string& name : tally.names) {
      std::vector<int64_t> per_view(next, next + LengthOf(tally));
      next += per_view.size();
      if (!tally.is_per_view) per_view = {std::reduce(per_view.begin(), per_view.end())};
      if (program_->runs_forward[tally.step])
        counts.push_back({tally.operator_index, name, std::move(per_view)});
    }
  }
  return counts;
}

}  // namespace bitraster
