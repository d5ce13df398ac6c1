// For operators that gather a gradient's terms within a thread, by SumInAnyOrder. In a piece, the
// terms of an input that the views share must go through a Sum instead. For .cu files only.

#ifndef CORE_PIPELINE_SHARED_GRADIENT_H_
#define CORE_PIPELINE_SHARED_GRADIENT_H_

#include "core/parallel/loops.h"
#include "core/pipeline/context.h"

namespace bitraster {

// An element's terms are term(element, 0) to term(element, count - 1).
template <typename Term>
struct SendGatheredTerms {
  Term term;
  int count;
  SumSlot slot;
  SumSink sink;

  BR_HD void operator()(int64_t element) const {
    sink.AddSeries(slot, element, [&](const auto& take) {
      for (int k = 0; k < count; ++k) take(term(element, k));
    });
  }
};

template <typename Term>
void SumSharedGradient(Context& context, Ref input, int term_count, const Term& term) {
  Sum sum(context.device(), Sum::Senders::kOneForEachDestination);
  const SumSlot slot = context.ReserveGradient(sum, input);
  sum.Run([&](const SumSink& sink) {
    ParallelFor(context.device(), "shared_gradient", context.tensor(input).count(),
                SendGatheredTerms<Term>{term, term_count, slot, sink}, Min(term_count, 2048));
  });
  context.AddGradient(input, sum, slot);
}

}  // namespace bitraster

#endif  // CORE_PIPELINE_SHARED_GRADIENT_H_
