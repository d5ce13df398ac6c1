#include "core/losses/ratio_loss.h"
#include "core/parallel/blocks.h"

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

// The same order-free sums, for one item within one block. That spares a GPU three launches.
struct SumPartialsInBlock {
  // With more of either, the kernels of a Sum are done sooner.
  static constexpr int kMaxItems = 1024;
  static constexpr int kMaxPartials = 16 * kBlockThreads;

  struct Shared {
    int64_t totals[2];
    uint32_t exponents[2];
  };

  const Ratio* partials;
  int per_item;
  Ratio* sums;

  BR_HD void operator()(int item) const {
    Shared& shared = *SharedMemory<Shared>();
    const auto for_each_partial = [&](int thread, const auto& take) {
      for (int i = thread; i < per_item; i += kBlockThreads)
        take(partials[int64_t{item} * per_item + i]);
    };
    ForEachThread([&](int thread) {
      if (thread == 0) shared = {};
    });
    SyncBlock();
    ForEachThread([&](int thread) {
      uint32_t largest[2] = {};
      for_each_partial(thread, [&](Ratio partial) {
        largest[0] = Max(largest[0], SumExponent(partial.numerator));
        largest[1] = Max(largest[1], SumExponent(partial.denominator));
      });
      for (int k = 0; k < 2; ++k) AtomicMax(&shared.exponents[k], largest[k]);
    });
    SyncBlock();
    ForEachThread([&](int thread) {
      int64_t totals[2] = {};
      for_each_partial(thread, [&](Ratio partial) {
        totals[0] += ToFixedPoint(partial.numerator, shared.exponents[0]);
        totals[1] += ToFixedPoint(partial.denominator, shared.exponents[1]);
      });
      for (int k = 0; k < 2; ++k) {
        if (CombineInWarp(0, totals[k], std::plus<>())) AtomicAdd(&shared.totals[k], totals[k]);
      }
    });
    SyncBlock();
    ForEachThread([&](int thread) {
      if (thread == 0)
        sums[item] = {FromFixedPoint(shared.totals[0], shared.exponents[0]),
                      FromFixedPoint(shared.totals[1], shared.exponents[1])};
    });
  }
};

Tensor AddPartials(Device& device, const Ratio* partials, int items, int per_item) {
  if (device.info().is_gpu && items <= SumPartialsInBlock::kMaxItems &&
      per_item <= SumPartialsInBlock::kMaxPartials) {
    Tensor sums(device, {.shape = {items, 2}});
    ParallelForBlocks(device, "loss_sum", items, sizeof(SumPartialsInBlock::Shared),
                      SumPartialsInBlock{partials, per_item, sums.data<Ratio>()});
    return sums;
  }
  Sum sum(device);
  const SumSlot slot = sum.Reserve(2 * int64_t{items});
  sum.Run([&](const SumSink& sink) {
    ParallelFor(device, "loss_sum", int64_t{items} * per_item,
                SendPartials{partials, per_item, sink, slot});
  });
  return sum.Result(slot, {items, 2});
}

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
  Tensor result = AddPartials(device, partials, items, per_item);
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
