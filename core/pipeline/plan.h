// A validated list of operators, with the type of every tensor that they read and write.

#ifndef CORE_PIPELINE_PLAN_H_
#define CORE_PIPELINE_PLAN_H_

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "core/device/tensor.h"
#include "core/pipeline/operator.h"

namespace bitraster {

// An operator as the caller listed it. `kind` is its name in messages.
struct ListedOperator {
  std::string kind;
  OperatorPtr op;
};

// Makes a plan that is for one piece of a job. A step that treats each index of a first axis of
// `views` by itself then runs on `piece_views` of them, and every other step runs whole.
struct Cut {
  int64_t views = 0;  // 0 if the job is not cut. Otherwise at least 2.
  int64_t piece_views = 0;

  bool exists() const { return views > 0; }
  bool Divides(const Shape& whole) const { return exists() && !whole.empty() && whole[0] == views; }
};

struct Plan {
  struct Slot {
    std::string name;  // Starts with '#' for a temporary.
    TensorType type;
    int producer = -1;         // The step that writes it; -1 for an input.
    std::vector<Ref> sources;  // That step's inputs which its gradient reaches.
    int gradient_mask = -1;    // The face ids outside which that step does not read its gradient.
    bool is_piece = false;     // It holds only the piece's rows.
  };

  struct Step {
    OperatorPtr op;
    int operator_index = 0;  // Of the listed operator that it is part of.
    std::vector<int> inputs;
    std::vector<int>
        input_masks;  // For each input: the face ids outside which it is not read, or -1.
    std::vector<int> outputs;
    std::vector<int> summed_inputs;     // Those whose gradients go through a Sum.
    std::vector<int> resizable_inputs;  // See Declaration::TakesAnyRowCount.
    int64_t scratch_size = 0;
    int prepares_beside = -1;  // A step. See Declaration::PreparesBeside.
    int64_t prepared_size = 0;
    bool is_elementwise = false;  // See Declaration::IsElementwise.
    bool is_linear = false;       // See Declaration::IsLinear.
    bool is_piece = false;        // It runs on the piece's rows.
    bool is_boundary = false;     // See boundaries.h.
  };

  // Named counts for each view, and where they lie among a run's counters.
  struct Tally {
    int operator_index;
    int step;
    std::vector<std::string> names;
    int views;
    int copies;
    int64_t first;
    bool is_per_view;  // Otherwise it has one count for the whole job.

    // One of its counters, for each view, from the words of a run.
    std::vector<int64_t> Read(const std::vector<uint32_t>& words, int counter) const;
  };

  // An error that kernels raise through a word of a run's counters.
  struct Guard {
    absl::StatusCode code;
    std::string subject;
    std::optional<Shape> shape;  // Of the tensor whose element the word names.
    std::string complaint;
    // If not 0, the word counts from the piece's first view, and a view has this many elements.
    int64_t view_element_count = 0;

    absl::Status Error(uint32_t word) const { return ErrorAt(~word); }
    absl::Status ErrorAt(int64_t element) const;
  };

  // Validates everything that a kernel relies on. An error names the operator and the field, and
  // for a bad index the element. Call it within a job of `device`, which holds `inputs`. They are
  // whole, even with a `cut`.
  static absl::StatusOr<std::shared_ptr<const Plan>> Create(Device& device, const TensorMap& inputs,
                                                            std::vector<ListedOperator> operators,
                                                            Cut cut = {});

  // The id of a tensor that a caller may name.
  absl::StatusOr<int> Find(std::string_view name) const;

  // Whether the plan can also run with this shape for one of its inputs. Only its estimate of
  // memory is then not exact.
  bool Accepts(int input, const Shape& shape) const;

  // A tensor's type in the uncut job.
  TensorType WholeType(int id) const;

  int64_t counter_count() const { return tally_word_count + std::ssize(guards); }

  Cut cut;
  bool has_cameras = false;        // Whether an operator has views,
  bool cuts_cameras = false;       // and whether those are what is cut.
  std::vector<std::string> kinds;  // Of the listed operators.
  std::vector<Slot> slots;
  std::map<std::string, int, std::less<>> ids;
  std::vector<Step> steps;
  std::vector<Tally> tallies;
  std::vector<Guard> guards;  // Their words follow those of the tallies.
  int64_t tally_word_count = 0;
  int last_counting_step = 0;  // No later step has a tally or a guard.
};

// `text` in quotes, escaped and cut short, for a message.
std::string Quote(std::string_view text);

}  // namespace bitraster

#endif  // CORE_PIPELINE_PLAN_H_
