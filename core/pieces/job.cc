#include "core/pieces/job.h"

#include <algorithm>
#include <future>
#include <set>

#include "absl/cleanup/cleanup.h"
#include "core/base/status_macros.h"
#include "core/numerics/hash.h"
#include "core/pieces/crew.h"
#include "core/pieces/piece_counts.h"

namespace bitraster {
namespace {

// What all of a job's devices know.
struct CutJob {
  const Device& home;
  const TensorMap& inputs;
  const PieceOptions& options;
  int64_t views;
  int64_t pieces_per_peer;
  int peer_count;
  uint64_t order_seed;
  std::map<int64_t, std::shared_ptr<const Program>> programs;  // By the piece's number of views.

  int64_t piece_count() const { return pieces_per_peer * peer_count; }

  // Every peer has equally many, so that all complete their merges in the same order.
  std::vector<Piece> PiecesOf(int peer) const {
    std::vector<Piece> pieces;
    for (int64_t i = peer * pieces_per_peer; i < (peer + 1) * pieces_per_peer; ++i) {
      const int64_t first = views * i / piece_count(), end = views * (i + 1) / piece_count();
      pieces.push_back({.first_view = first,
                        .view_count = std::max<int64_t>(end - first, 1),
                        .index = i,
                        .is_spare = end == first});
    }
    for (size_t i = 1; i < pieces.size() && order_seed != 0; ++i)
      std::swap(pieces[i], pieces[RandomBits(order_seed, peer, i) % (i + 1)]);
    return pieces;
  }
};

// One device's part of a job.
class Share {
 public:
  Share(Device& device, const CutJob& job, Peers* peers, PieceInputs& staged)
      : device_(device),
        job_(job),
        peers_(peers),
        staged_(staged),
        pieces_(job.PiecesOf(peers == nullptr ? 0 : peers->index())),
        merges_(device, pieces_, job.views, peers),
        counts_(job.programs.begin()->second, job.piece_count()) {}

  absl::StatusOr<JobResults> Run() {
    // Each two rounds complete at least one merge, and a step has few.
    const size_t max_runs =
        pieces_.size() * 8 * (job_.programs.begin()->second->plan->steps.size() + 1);
    for (size_t run = 0; device_.ok() && !RunPiece(static_cast<int>(run % pieces_.size())); ++run) {
      if (run == max_runs) device_.Fail(absl::InternalError("the pieces' merges do not complete"));
    }
    if (merges_.HasOverflowed()) counts_.NoteOverflow();
    BR_ASSIGN_OR_RETURN(results_.counts, counts_.Finish(device_, peers_));
    return std::move(results_);
  }

 private:
  // True once the results are complete.
  bool RunPiece(int index) {
    const Piece& piece = pieces_[index];
    const std::shared_ptr<const Program>& program = job_.programs.at(piece.view_count);
    results_ = {};
    merges_.BeginRun(index);
    Execution run(
        device_, program,
        staged_.Stage(device_, job_.home, *program, job_.inputs, piece.first_view),
        {.fit_step = job_.options.fit_step, .merges = &merges_, .first_view = piece.first_view});
    if (!device_.ok()) return false;
    bool is_complete = merges_.EndRun() && run.is_complete();
    int key = 0;  // A step's are not negative.
    for (const bool is_gradient : {false, true}) {
      const TensorMap& found = is_gradient ? run.gradients() : run.outputs();
      TensorMap& results = is_gradient ? results_.gradients : results_.outputs;
      const std::vector<int>& ids = is_gradient ? program->gradients : program->outputs;
      for (const int id : std::set(ids.begin(), ids.end())) {
        const Plan::Slot& slot = program->plan->slots[id];
        const auto tensor = found.find(slot.name);
        --key;
        if (tensor == found.end()) continue;
        if (!slot.is_piece) {
          results[slot.name] = tensor->second;
        } else if (job_.options.sink != nullptr) {
          std::set<int>& delivered = delivered_[key];
          if (delivered.insert(index).second && !piece.is_spare)
            job_.options.sink->Take(device_, slot.name, is_gradient, piece.first_view,
                                    tensor->second);
          is_complete = is_complete && delivered.size() == pieces_.size();
        } else {
          merges_.BeginStep(key);
          results[slot.name] = merges_.Join(tensor->second);
          is_complete = merges_.EndStep() && is_complete;
        }
      }
    }
    counts_.Note(piece, run);
    return is_complete;
  }

  Device& device_;
  const CutJob& job_;
  Peers* peers_;
  PieceInputs& staged_;
  const std::vector<Piece> pieces_;
  PieceMerges merges_;
  PieceCounts counts_;
  std::map<int, std::set<int>> delivered_;  // For each result, the pieces that the sink has had.
  JobResults results_;
};

absl::Status AnnounceRows(const Program& program, RowSink* sink) {
  for (const bool is_gradient : {false, true}) {
    const std::vector<int>& ids = is_gradient ? program.gradients : program.outputs;
    for (const int id : std::set(ids.begin(), ids.end())) {
      const Plan::Slot& slot = program.plan->slots[id];
      if (!slot.is_piece) continue;
      const TensorType whole = program.plan->WholeType(id);
      BR_RETURN_IF_ERROR(WithContext("the result " + Quote(slot.name), CheckShape(whole.shape)));
      if (sink != nullptr) BR_RETURN_IF_ERROR(sink->Expect(slot.name, is_gradient, whole));
    }
  }
  return absl::OkStatus();
}

// Gives every rank the most pieces that any needs.
absl::Status AgreeWithRanks(Device& device, Peers& ranks, CutJob& job) {
  const auto state = static_cast<int64_t>(job.options.state_fingerprint >> 1);
  const int64_t step = job.options.fit_step.value_or(0);
  const std::vector<int64_t> own{job.views, -job.views,         step, -step, state,
                                 -state,    job.pieces_per_peer};
  const std::vector<int64_t> most = ranks.AllReduce(device, Reduction::kMaxOfInt64, own);
  BR_RETURN_IF_ERROR(device.status());
  job.pieces_per_peer = most.back();
  if (std::equal(own.begin(), own.end() - 1, most.begin())) return absl::OkStatus();
  return absl::AbortedError(
      absl::StrCat("the ranks differ after step ", step,
                   ": each must take the same steps, and make the same changes to the fit"));
}

absl::StatusOr<JobResults> RunWithHelpers(Device& device, const CutJob& job, Helpers& helpers,
                                          std::deque<PieceInputs>& staged,
                                          int64_t& exchanged_size) {
  Crew crew(job.peer_count);
  const int64_t size = job.programs.rbegin()->second->memory_estimate;
  device.Synchronize();
  BR_RETURN_IF_ERROR(device.status());
  const auto help = [&](int helper) {
    // Unless it has finished, no exception may leave the others waiting.
    absl::Cleanup abandon = [&] { crew.Disband(absl::InternalError("a helping device stopped")); };
    crew.Disband(helpers.Run(helper, size, [&](Device& own) -> absl::Status {
      BR_RETURN_IF_ERROR(crew.status());
      Crew::Member member(crew, helper + 1);
      Share(own, job, &member, staged[helper + 1]).Run().IgnoreError();
      crew.Disband(own.status());
      return own.status();
    }));
    std::move(abandon).Cancel();
  };
  std::vector<std::future<void>> threads;
  absl::Cleanup abandon = [&] { crew.Disband(absl::InternalError("the leading device stopped")); };
  threads.reserve(helpers.count());
  for (int helper = 0; helper < helpers.count(); ++helper)
    threads.push_back(std::async(std::launch::async, help, helper));
  Crew::Member leader(crew, 0);
  absl::StatusOr<JobResults> results = Share(device, job, &leader, staged[0]).Run();
  crew.Disband(device.status());
  std::move(abandon).Cancel();
  threads.clear();
  exchanged_size = leader.exchanged_size();
  if (const absl::Status status = crew.status(); !status.ok())
    device.Fail(absl::AbortedError(status.message()));
  BR_RETURN_IF_ERROR(device.status());
  return results;
}

}  // namespace

absl::StatusOr<JobResults> RunInPieces(Device& device, const Division& division,
                                       const TensorMap& inputs, const Goal& goal,
                                       const Resources& resources, const PieceOptions& options) {
  const std::unique_ptr<Helpers> helpers = division.device_count > 1 && resources.recruit
                                               ? resources.recruit(division.device_count - 1)
                                               : nullptr;
  Peers* ranks = resources.ranks;
  const Cut& cut = division.plan().cut;
  const int peer_count = ranks != nullptr ? ranks->count() : (helpers ? helpers->count() + 1 : 1);
  CutJob job{device,
             inputs,
             options,
             cut.views,
             DivideRoundingUp(cut.views, cut.piece_views * peer_count),
             peer_count,
             resources.order_seed};
  const int64_t exchanged_before = ranks == nullptr ? 0 : ranks->exchanged_size();
  if (ranks != nullptr) BR_RETURN_IF_ERROR(AgreeWithRanks(device, *ranks, job));

  Usage ignored;
  Usage& usage = resources.usage == nullptr ? ignored : *resources.usage;
  usage = {std::min(job.piece_count(), cut.views), peer_count, 0, division.obstacle};
  for (const int64_t size : {std::max<int64_t>(cut.views / job.piece_count(), 1),
                             DivideRoundingUp(cut.views, job.piece_count())}) {
    if (job.programs.contains(size)) continue;
    BR_ASSIGN_OR_RETURN(auto plan, resources.planner(inputs, {cut.views, size}));
    BR_ASSIGN_OR_RETURN(job.programs[size], Program::Compile(std::move(plan), goal));
  }

  BR_RETURN_IF_ERROR(AnnounceRows(*job.programs.begin()->second, options.sink));

  std::deque<PieceInputs> own_inputs;
  std::deque<PieceInputs>& staged =
      options.kept_inputs == nullptr ? own_inputs : *options.kept_inputs;
  staged.resize(helpers ? peer_count : 1);
  absl::StatusOr<JobResults> results =
      helpers ? RunWithHelpers(device, job, *helpers, staged, usage.exchanged_size)
              : Share(device, job, ranks, staged[0]).Run();
  if (ranks != nullptr) usage.exchanged_size = ranks->exchanged_size() - exchanged_before;
  if (!device.ok()) staged.clear();  // A copy may be unfinished.
  if (device.ok() && job.pieces_per_peer > 1)
    staged[0] = {};  // Its memory is better used otherwise.
  return results;
}

}  // namespace bitraster
