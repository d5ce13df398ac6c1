#include "core/losses/ratio_loss.h"

namespace bitraster::ratio_loss_internal {
namespace {

struct SendPartials {
  const Ratio* partials;
  int per_item;
  SumSink sink;
  SumSlot slot;

  BR_HD void operator()(int64_t run) const {
    const Ratio partial = partials[run];
    const int64_t first = 2 * (run / per_item);
    sink.AddShared(slot, first, partial.numerator);
    sink.AddShared(slot, first + 1, partial.denominator);
  }
};

BR_HD float Quotient(Ratio sum) {
  return sum.denominator == 0 ? 0 : sum.numerator / sum.denominator;
}

}  // namespace

Tensor FinishRatios(Device& device, const Ratio* partials, int items, int per_item, float* total,
                    float* losses, Merges* merges) {
  Sum sum(device);
  const SumSlot slot = sum.Reserve(2 * int64_t{items});
  sum.Run([&](const SumSink& sink) {
    ParallelFor(device, "loss_sum", int64_t{items} * per_item,
                SendPartials{partials, per_item, sink, slot});
  });
  Tensor result = sum.Result(slot, {items, 2});
  const Ratio* sums = result.data<Ratio>();
  const Tensor whole = merges != nullptr && total != nullptr ? merges->Join(result) : result;
  if (!device.ok()) return result;
  const Ratio* all = whole.data<Ratio>();
  const auto count = static_cast<int>(whole.shape()[0]);
  ParallelFor(device, "loss_finish", int64_t{items} + 1, [=] BR_LAMBDA(int64_t item) {
    if (item < items && losses != nullptr) losses[item] = Quotient(sums[item]);
    if (item < items || total == nullptr) return;
    *total =
        Quotient({SumInAnyOrder(count, [&](int i) { return Quotient(all[i]); }), ToFloat(count)});
  });
  return result;
}

}  // namespace bitraster::ratio_loss_internal
