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

struct WriteMean {
  const Ratio* sums;
  int items;
  float* mean;

  BR_HD void operator()(int64_t /*only*/) const {
    *mean =
        Quotient({SumInAnyOrder(items, [&](int i) { return Quotient(sums[i]); }), ToFloat(items)});
  }
};

}  // namespace

Tensor FinishRatios(Device& device, const Ratio* partials, int items, int per_item, float* total,
                    float* losses) {
  Sum sum(device);
  const SumSlot slot = sum.Reserve(2 * int64_t{items});
  sum.Run([&](const SumSink& sink) {
    ParallelFor(device, "loss_sum", int64_t{items} * per_item,
                SendPartials{partials, per_item, sink, slot});
  });
  Tensor result = sum.Result(slot, {items, 2});
  const Ratio* sums = result.data<Ratio>();
  ParallelFor(device, "loss_finish", int64_t{items} + 1, [=] BR_LAMBDA(int64_t item) {
    if (item < items && losses != nullptr) losses[item] = Quotient(sums[item]);
    if (item == items && total != nullptr) WriteMean{sums, items, total}(0);
  });
  return result;
}

void MergeTotal(Context& context, const Tensor& sums, Ref total) {
  context.Write(total);
  const auto finish = [&device = context.device(),
                       mean = context.tensor(total)](const Tensor& all) {
    if (!device.ok()) return;
    ParallelFor(device, "loss_finish", 1,
                WriteMean{all.data<Ratio>(), static_cast<int>(all.shape()[0]), mean.data<float>()});
  };
  Merges& merges = *context.merges(total);
  context.MayBeRead(total) ? finish(merges.Join(sums)) : merges.JoinLater(sums, finish);
}

}  // namespace bitraster::ratio_loss_internal
