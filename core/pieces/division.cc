#include "core/pieces/division.h"

#include <algorithm>
#include <set>

#include "core/base/status_macros.h"
#include "core/device/image_stack.h"
#include "core/numerics/scalar.h"
#include "core/pieces/piece_merges.h"
#include "core/pipeline/boundaries.h"

namespace bitraster {
namespace {

// Memory stands in for work. A further device must have this much of it, which is about a
// millisecond on a GPU...
constexpr int64_t kLeastSizePerDevice = 512 << 20;
// ...and this many times the memory of the merges, since links between GPUs are that much slower
// than their memory.
constexpr int64_t kLeastSizePerMergedByte = 8;

constexpr std::string_view kOneViewIsTooLarge = "one view alone does not fit";

// Of the inputs that a run uploads, cuts or widens.
int64_t StagedSize(const Program& program, const TensorMap& inputs) {
  const Plan& plan = *program.plan;
  int64_t size = 0;
  for (const auto& [name, tensor] : inputs) {
    const int id = plan.ids.at(name);
    const TensorType& type = plan.slots[id].type;
    if (!program.needed[id] || (tensor.host_rows() == nullptr && !plan.slots[id].is_piece))
      continue;
    size += type.size();
    if (tensor.host_rows() != nullptr && tensor.host_rows()->dtype() != type.dtype)
      size += ElementCount(type.shape) * ElementSize(tensor.host_rows()->dtype());
  }
  return size;
}

class Divider {
 public:
  Divider(const TensorMap& inputs, const Goal& goal, Division::Room room,
          const Resources& resources)
      : inputs_(inputs), goal_(goal), room_(room), resources_(resources) {}

  absl::StatusOr<Division> Choose() {
    absl::StatusOr<Division> whole = Try({});
    if (!whole.ok() && !absl::IsResourceExhausted(whole.status())) return whole;
    const bool fits =
        whole.ok() && whole->memory_estimate <= room_.whole && resources_.failed_piece_count == 0;
    const bool is_asked = resources_.max_piece_views > 0 || resources_.ranks != nullptr ||
                          (resources_.max_devices > 1 && resources_.insists_on_devices);
    if (fits && !is_asked &&
        (resources_.max_devices == 1 || whole->memory_estimate < 2 * kLeastSizePerDevice))
      return whole;

    const std::optional<Division> finest = FindAxis(whole);
    if (!finest) {
      if (IsOfMixingViews(failure_) && !whole.ok()) return failure_;
      if (whole.ok() && !fits)
        whole->obstacle = !failure_.ok()
                              ? failure_.message()
                              : (whole->plan().has_cameras ? kOneViewIsTooLarge
                                                           : "it has no views to cut between");
      return whole;
    }
    const int64_t views = finest->plan().cut.views;
    if (!fits && (finest->memory_estimate > room_.whole ||
                  resources_.failed_piece_count >=
                      DivideRoundingUp(views, finest->plan().cut.piece_views))) {
      // If it is refused either way, and cutting saves less than half, the error is of the whole
      // job.
      const int64_t factor = finest->program->memory_estimate > room_.whole ? 2 : 1;
      const bool stays_whole = whole.ok() && resources_.ranks == nullptr &&
                               whole->memory_estimate <= factor * finest->memory_estimate;
      Division closest = stays_whole ? *whole : *finest;
      closest.obstacle = Blame(*finest);
      return closest;
    }
    Division division = Widen(*finest, fits);
    division.device_count = CountDevices(*finest, division);
    const bool needs_no_cut = fits && division.plan().cut.piece_views == views &&
                              division.device_count == 1 && resources_.ranks == nullptr;
    return needs_no_cut ? *whole : division;
  }

 private:
  absl::StatusOr<Division> Try(Cut cut) const {
    BR_ASSIGN_OR_RETURN(auto plan, resources_.planner(inputs_, cut));
    BR_ASSIGN_OR_RETURN(auto program, Program::Compile(std::move(plan), goal_));
    const int64_t size =
        program->memory_estimate + program->merge_estimate + StagedSize(*program, inputs_);
    return Division{std::move(program), size};
  }

  // Any length that a first axis has could be the number of views. Each costs a plan, so of very
  // many these are the shortest, and those of the most memory.
  std::set<int64_t> LengthsToTry(const absl::StatusOr<Division>& whole) const {
    constexpr size_t kMostOfEach = 24;
    std::map<int64_t, int64_t> sizes;
    const auto note = [&](const TensorType& type) {
      if (!type.shape.empty() && type.shape[0] > 1) sizes[type.shape[0]] += type.size();
    };
    for (const auto& [name, tensor] : inputs_) note(tensor.type());
    for (size_t id = 0; whole.ok() && id < whole->plan().slots.size(); ++id)
      note(whole->plan().slots[id].type);
    std::vector<std::pair<int64_t, int64_t>> ordered(sizes.begin(), sizes.end());
    std::set<int64_t> lengths;
    const auto take_first = [&] {
      for (size_t i = 0; i < std::min(ordered.size(), kMostOfEach); ++i)
        lengths.insert(ordered[i].first);
    };
    take_first();
    std::ranges::stable_sort(ordered, std::greater<>(), &std::pair<int64_t, int64_t>::second);
    take_first();
    return lengths;
  }

  // An axis of cameras comes before others, and then the one that saves most. It gives the smallest
  // pieces along that axis.
  std::optional<Division> FindAxis(const absl::StatusOr<Division>& whole) {
    const auto rank = [&](const Division& division) {
      const bool is_hopeless =
          division.memory_estimate > room_.whole && resources_.ranks == nullptr;
      return std::tuple(is_hopeless, !division.plan().cuts_cameras, division.memory_estimate);
    };
    std::optional<Division> best;
    for (const int64_t views : LengthsToTry(whole)) {
      absl::StatusOr<Division> tried = Try({views, DivideRoundingUp(views, kMaxPieces)});
      if (!tried.ok()) {
        if (failure_.ok() || IsOfMixingViews(tried.status())) failure_ = tried.status();
        continue;
      }
      const bool has_cameras = tried->plan().cuts_cameras;
      if (!RunsInPieces(*tried->program) || (has_cameras && views > kMaxViews)) continue;
      // A job with cameras is not shared out along some other axis, which would save it little.
      const bool saves_half = !whole.ok() || 2 * tried->memory_estimate <= whole->memory_estimate;
      if (!has_cameras && !saves_half && whole->plan().has_cameras) continue;
      if (!best || rank(*tried) < rank(*best)) best = *std::move(tried);
    }
    return best;
  }

  static bool RunsInPieces(const Program& program) {
    const std::vector<Plan::Step>& steps = program.plan->steps;
    for (size_t i = 0; i < steps.size(); ++i) {
      if (program.runs_forward[i] && steps[i].is_piece && !steps[i].is_boundary) return true;
    }
    return false;
  }

  // The largest pieces that are allowed and fit. `all_fit` is true if the uncut job does.
  Division Widen(Division division, bool all_fit) const {
    const int64_t views = division.plan().cut.views;
    int64_t most = DivideRoundingUp(views, std::max<int64_t>(2 * resources_.failed_piece_count, 1));
    if (resources_.max_piece_views > 0) most = std::min(most, resources_.max_piece_views);
    for (int64_t least = division.plan().cut.piece_views, size = most; least < most;
         size = (least + most + 1) / 2) {
      absl::StatusOr<Division> tried = Try({views, size});
      if (tried.ok() && (all_fit || tried->memory_estimate <= room_.pieces)) {
        division = *std::move(tried);
        least = size;
      } else {
        most = size - 1;
      }
    }
    return division;
  }

  int CountDevices(const Division& finest, const Division& widest) const {
    const Cut &small = finest.plan().cut, &large = widest.plan().cut;
    int64_t count = std::min<int64_t>(resources_.max_devices, large.views);
    if (resources_.insists_on_devices || large.piece_views == small.piece_views)
      return static_cast<int>(count);
    const int64_t view_size =
        (widest.memory_estimate - finest.memory_estimate) / (large.piece_views - small.piece_views);
    const int64_t least =
        std::max(kLeastSizePerDevice, kLeastSizePerMergedByte * finest.program->merge_estimate);
    return static_cast<int>(std::clamp<int64_t>(view_size * large.views / least, 1, count));
  }

  // Names a renderer that is not cut, or else the step that reads the largest tensor of all views,
  // if such tensors take much of the memory.
  static std::string Blame(const Division& finest) {
    const Plan& plan = finest.plan();
    for (const Plan::Tally& tally : plan.tallies) {
      if (!finest.program->runs_forward[tally.step] || plan.steps[tally.step].is_piece ||
          tally.views == 1)
        continue;
      return absl::StrCat("operators[", tally.operator_index, "] (",
                          plan.kinds[tally.operator_index], ") has ", tally.views,
                          " views and another has ", plan.cut.views,
                          ", but a job is cut along only one axis: send them in separate calls");
    }
    const Plan::Step* reader = nullptr;
    int64_t largest = 0, total = 0;
    for (size_t i = 0; i < plan.steps.size(); ++i) {
      const Plan::Step& step = plan.steps[i];
      if (!finest.program->runs_forward[i] || step.is_piece) continue;
      for (const int id : step.inputs) {
        const TensorType& type = plan.slots[id].type;
        if (!plan.cut.Divides(type.shape)) continue;
        total += type.size();
        if (type.size() <= largest) continue;
        largest = type.size();
        reader = &step;
      }
    }
    // Its gradient, copies and scratch take several times as much.
    constexpr int64_t kShareToBlame = 16;
    if (reader == nullptr || kShareToBlame * total < finest.memory_estimate)
      return std::string(kOneViewIsTooLarge);
    return absl::StrCat(
        "operators[", reader->operator_index, "] (", plan.kinds[reader->operator_index],
        ") mixes views, so it cannot be cut, and reads ", largest, " bytes of them at once");
  }

  const TensorMap& inputs_;
  const Goal& goal_;
  const Division::Room room_;
  const Resources& resources_;
  absl::Status failure_;  // Why an axis could not be cut.
};

}  // namespace

absl::StatusOr<Division> Division::Choose(const TensorMap& inputs, const Goal& goal, Room room,
                                          const Resources& resources) {
  absl::StatusOr<Division> division = Divider(inputs, goal, room, resources).Choose();
  if (division.ok()) division->NoteIn(resources);
  return division;
}

void Division::NoteIn(const Resources& resources) const {
  const int64_t pieces = is_cut() ? DivideRoundingUp(plan().cut.views, plan().cut.piece_views) : 1;
  if (resources.usage != nullptr) *resources.usage = {.piece_count = pieces, .obstacle = obstacle};
}

Division::Room Division::Room::Of(const Device& device, int64_t held, int64_t reserved) {
  // Lists that are counted as the job runs, and gaps in the memory pool, need the rest.
  const int64_t whole = device.info().memory_limit - held;
  return {whole, (whole - reserved) / 4 * 3};
}

}  // namespace bitraster
