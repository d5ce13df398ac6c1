// What all losses share. An item's loss is one sum over its elements divided by another, or 0 where
// the second is 0, and the total is the items' mean. For .cu files only.

#ifndef CORE_LOSSES_RATIO_LOSS_H_
#define CORE_LOSSES_RATIO_LOSS_H_

#include "core/parallel/warps.h"
#include "core/pipeline/context.h"
#include "core/pipeline/declaration.h"

namespace bitraster {

struct alignas(8) Ratio {
  float numerator;
  float denominator;
};

// The names of a loss's outputs.
struct LossOutputs {
  template <typename Settings>
  static LossOutputs Of(const Settings& settings) {
    return {.total = settings.total, .per_item = settings.per_item};
  }

  std::string total;
  std::string per_item;
};

namespace ratio_loss_internal {

// A thread's elements: every 32nd of a block, so that a warp's loads are contiguous.
template <int kLength>
struct Runs {
  int count;  // Of one item's elements.

  BR_HD int per_item() const {
    return static_cast<int>(DivideRoundingUp<int64_t>(count, kLength * kWarpSize)) * kWarpSize;
  }

  // Calls body(formula.Load(item, i)) in order, with several loads in flight.
  template <typename Formula, typename Body>
  BR_HD void ForEachElement(const Formula& formula, int item, int64_t run, const Body& body) const {
    const auto own = static_cast<int>(run - int64_t{item} * per_item());
    const int first = own / kWarpSize * (kLength * kWarpSize) + own % kWarpSize;
    constexpr int kInFlight = kLength < 8 ? kLength : 8;
    int k = 0;
    for (; k < kLength && (k + kInFlight - 1) * kWarpSize < count - first; k += kInFlight) {
      decltype(formula.Load(item, first)) loaded[kInFlight];
      BR_UNROLL
      for (int j = 0; j < kInFlight; ++j)
        loaded[j] = formula.Load(item, first + (k + j) * kWarpSize);
      BR_UNROLL
      for (int j = 0; j < kInFlight; ++j) body(loaded[j]);
    }
    for (; k < kLength && k * kWarpSize < count - first; ++k)
      body(formula.Load(item, first + k * kWarpSize));
  }
};

template <typename Formula, bool kWritesGradients>
struct AddRuns {
  Formula formula;
  Runs<Formula::kRunLength> runs;
  Ratio* partials;
  int block_count;
  Ratio d_term{};

  // The runs of one block are added in a tree.
  BR_HD void operator()(int nth) const {
    // A GPU's cache still holds the end of the values, and will then hold their gradient's start.
    const int block = Lane::count() == 1 ? nth : block_count - 1 - nth;
    const auto item = static_cast<int>(int64_t{block} * kWarpSize / runs.per_item());
    const auto totals =
        MapLanes([&](int lane) { return Add(item, int64_t{block} * kWarpSize + lane); });
    const Ratio sum{SumOfLanes([&](int lane) { return totals[lane].numerator; }),
                    SumOfLanes([&](int lane) { return totals[lane].denominator; })};
    OneLane([&] { partials[block] = sum; });
  }

  BR_HD Ratio Add(int item, int64_t run) const {
    Ratio total{};
    runs.ForEachElement(formula, item, run, [&](const auto& element) {
      const Ratio term = formula.Term(item, element);
      total = {total.numerator + term.numerator, total.denominator + term.denominator};
      if constexpr (kWritesGradients) formula.Backward(item, element, d_term);
    });
    return total;
  }
};

template <typename Formula>
struct Differentiate {
  Formula formula;
  Runs<Formula::kRunLength> runs;
  int items;
  const Ratio* sums;
  const float* d_total;
  const float* d_per_item;

  BR_HD void operator()(int64_t run) const {
    const auto item = static_cast<int>(run / runs.per_item());
    const float d_loss = (d_total == nullptr ? 0 : *d_total / ToFloat(items)) +
                         (d_per_item == nullptr ? 0 : d_per_item[item]);
    const Ratio sum = sums[item];
    Ratio d_term{};
    if (sum.denominator != 0) {
      d_term.numerator = d_loss / sum.denominator;
      d_term.denominator = -d_term.numerator * (sum.numerator / sum.denominator);
    }
    runs.ForEachElement(formula, item, run,
                        [&](const auto& element) { formula.Backward(item, element, d_term); });
  }
};

// Adds each item's partial sums, and writes whichever outputs are not null. Returns [items, 2].
Tensor FinishRatios(Device& device, const Ratio* partials, int items, int per_item, float* total,
                    float* losses);
// In a piece: writes the total over the items of all pieces, given this one's `sums`.
void MergeTotal(Context& context, const Tensor& sums, Ref total);

}  // namespace ratio_loss_internal

// A Formula has:
//   static constexpr int kRunLength;  // Terms that are added in float. It decides bits.
//   BR_HD Element Load(int item, int i) const;  // What the next two need; it may be just i.
//   BR_HD Ratio Term(int item, Element element) const;
//   // Writes that element of the inputs' gradients, given the gradient of any term of the item.
//   BR_HD void Backward(int item, Element element, Ratio d_term) const;
// It may have IsMean(), true if each denominator is 1 and Backward does not read its gradient.
template <typename Formula>
class RatioLoss : public Operator {
 public:
  void Forward(Context& context) const final {
    namespace internal = ratio_loss_internal;
    Device& device = context.device();
    const Buffer<Ratio> partials = device.Allocate<Ratio>(block_count());
    const bool differentiated = AddAndDifferentiate(context, partials.get());
    if (!differentiated) {
      ParallelForWarps(
          device, "loss", block_count(),
          internal::AddRuns<Formula, false>{Read(context), runs_, partials.get(), block_count()});
    }
    const bool is_merged = context.Wants(total_) && context.merges(total_) != nullptr;
    const Tensor sums = internal::FinishRatios(
        device, partials.get(), items_, runs_.per_item() / kWarpSize,
        is_merged ? nullptr : context.Write(total_), context.Write(per_item_));
    if (is_merged) internal::MergeTotal(context, sums, total_);
    context.Save(differentiated ? Tensor{} : sums);
  }

  void Backward(Context& context) const final {
    if (!context.Saved<Tensor>().exists()) return;
    Formula formula = Read(context);
    AttachGradients(context, formula);
    ParallelFor(context.device(), "loss_backward", run_count(),
                ratio_loss_internal::Differentiate<Formula>{
                    formula, runs_, whole_items_, context.Saved<Tensor>().data<Ratio>(),
                    context.Upstream(total_), context.Upstream(per_item_)},
                Formula::kRunLength);
  }

 protected:
  virtual Formula Read(const Context& context) const = 0;
  virtual void AttachGradients(Context& context, Formula& formula) const = 0;

  // There are `items`, of `count` elements each.
  void DeclareOutputs(Declaration& plan, const LossOutputs& outputs, int64_t items, int64_t count,
                      const std::vector<Ref>& sources) {
    items_ = static_cast<int>(items);
    whole_items_ = static_cast<int>(plan.WholeCount(items));
    runs_ = {static_cast<int>(count)};
    total_ = plan.Output("total", outputs.total, {}, sources);
    plan.SharesOutput(total_);
    per_item_ = plan.Output("per_item", outputs.per_item, {items}, sources);
    plan.Scratch(run_count() / kWarpSize * int64_t{sizeof(Ratio)} +
                 2 * items * Sum::kSizePerElement);
  }

 private:
  // The gradient of a mean does not depend on its value, so one reading of the inputs serves both.
  bool AddAndDifferentiate(Context& context, Ratio* partials) const {
    if constexpr (requires(Formula formula) { formula.IsMean(); }) {
      Formula formula = Read(context);
      const std::optional<float> d_total = context.KnownUpstream(total_);
      const std::optional<float> d_item = context.KnownUpstream(per_item_);
      if (!formula.IsMean() || !d_total || !d_item || run_count() == 0) return false;
      AttachGradients(context, formula);
      const Ratio d_term{(*d_total / ToFloat(whole_items_) + *d_item) / ToFloat(runs_.count), 0};
      ParallelForWarps(context.device(), "loss", block_count(),
                       ratio_loss_internal::AddRuns<Formula, true>{formula, runs_, partials,
                                                                   block_count(), d_term});
      return true;
    }
    return false;
  }

  int block_count() const { return static_cast<int>(run_count() / kWarpSize); }
  int64_t run_count() const { return int64_t{items_} * runs_.per_item(); }

  int items_ = 0;
  int whole_items_ = 0;  // With those of the job's other pieces.
  ratio_loss_internal::Runs<Formula::kRunLength> runs_{};
  Ref total_, per_item_;
};

}  // namespace bitraster

#endif  // CORE_LOSSES_RATIO_LOSS_H_
